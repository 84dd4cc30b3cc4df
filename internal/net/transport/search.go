package transport

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// An address has this long to itself before the next is tried too: connectLead until its
	// host answers, and then proofLead, which a busy process may need.
	connectHeadStart = 200 * time.Millisecond
	proofHeadStart   = 2 * time.Second

	shortestPause = 10 * time.Millisecond
	longestPause  = 500 * time.Millisecond
)

// A Search finds which of a peer's addresses leads to it.
type Search struct {
	Connect func(ctx context.Context, addr string) (Stream, error)
	// Prove finds out who has answered, and returns the stream to use from then on.
	// Closing s interrupts it.
	Prove func(s Stream) (Stream, error)
	// Retry says whether an address is worth trying again after an error.
	Retry func(error) bool
}

// Run tries the addresses in turn, without letting a silent one hold up the rest, and
// returns the first that is proved. It fails once all have failed for good or ctx has
// ended, with an error for each.
func (s Search) Run(ctx context.Context, addrs []string) (found Stream, addr string, errs []error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		tries sync.WaitGroup
		first sync.Once
	)
	errs = make([]error, len(addrs))
	tried := 0
	for i, candidate := range addrs {
		if i > 0 && ctx.Err() != nil {
			break
		}
		tried++
		turnOver := make(chan struct{})
		lead := time.AfterFunc(connectHeadStart, sync.OnceFunc(func() { close(turnOver) }))
		defer lead.Stop()
		tries.Go(func() {
			stream, err := s.tryRepeatedly(ctx, candidate, lead)
			if errs[i] = err; err != nil {
				return
			}
			first.Do(func() { found, addr, stream = stream, candidate, nil })
			if cancel(); stream != nil {
				_ = stream.Close()
			}
		})
		if i < len(addrs)-1 {
			select {
			case <-turnOver:
			case <-ctx.Done():
			}
		}
	}
	if tries.Wait(); found != nil {
		return found, addr, nil
	}
	return nil, "", errs[:tried]
}

func (s Search) tryRepeatedly(ctx context.Context, addr string, lead *time.Timer) (Stream, error) {
	var telling error
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		stream, err := s.try(ctx, addr, lead)
		if err == nil {
			return stream, nil
		}
		lead.Reset(0)
		if ctx.Err() == nil && !s.Retry(err) {
			return nil, err
		}
		if ctx.Err() == nil || telling == nil {
			telling = err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, abandonedError{last: telling, cause: ctx.Err()}
		}
	}
}

func (s Search) try(ctx context.Context, addr string, lead *time.Timer) (Stream, error) {
	stream, err := s.Connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	lead.Reset(proofHeadStart)
	stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
	proved, err := s.Prove(stream)
	if !stop() {
		// The stream is being closed, even if the proof got to its end.
		err = ctx.Err()
	}
	if err != nil {
		_ = stream.Close()
		return nil, fmt.Errorf("handshake with %s: %w", addr, err)
	}
	return proved, nil
}

// An abandonedError try reads as the last thing that went wrong with it, but is its context's error.
type abandonedError struct{ last, cause error }

func (a abandonedError) Error() string { return a.last.Error() }
func (a abandonedError) Unwrap() error { return a.cause }
