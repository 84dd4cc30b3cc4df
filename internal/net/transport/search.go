package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// The next address is tried in parallel once the current one has taken connectHeadStart to connect, or
	// proofHeadStart to authenticate. The latter is longer because the peer's process may be busy.
	connectHeadStart = 200 * time.Millisecond
	proofHeadStart   = 2 * time.Second
)

// The pause between two dials doubles from ShortestPause to LongestPause.
const (
	ShortestPause = 10 * time.Millisecond
	LongestPause  = 500 * time.Millisecond
)

// NextPause returns the pause that follows one, which may be 0.
func NextPause(last time.Duration) time.Duration {
	return min(max(2*last, ShortestPause), LongestPause)
}

// A Search finds which of a peer's addresses reaches it.
type Search struct {
	Connect func(ctx context.Context, addr string) (Stream, error)
	// Prove authenticates the other end, and returns the stream to use from then on. Closing s interrupts it.
	Prove func(s Stream) (Stream, error)
	// Retry says whether an address is worth trying again after an error.
	Retry func(error) bool
	// RetryMeanwhile, unless it is nil, says whether an address is worth trying again for as long as another has not
	// failed. A silent address then does not keep the search from one that has recovered.
	RetryMeanwhile func(error) bool
}

// HungUp reports whether an error says that the other end has closed or reset the connection.
func HungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// Run tries the addresses in order, without letting a silent one delay the rest, and returns the first that passes
// Prove. If all fail permanently or ctx ends, it returns an error for each address that it tried.
func (s Search) Run(ctx context.Context, addrs []string) (found Stream, addr string, errs []error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		tries  sync.WaitGroup
		first  sync.Once
		failed atomic.Int64
	)
	allFailed := make(chan struct{})
	errs = make([]error, len(addrs))
	tried := 0
	for i, candidate := range addrs {
		if i > 0 && ctx.Err() != nil {
			break
		}
		tried++
		tryNext := make(chan struct{})
		headStart := time.AfterFunc(connectHeadStart, sync.OnceFunc(func() { close(tryNext) }))
		defer headStart.Stop()
		tries.Go(func() {
			fail := sync.OnceValue(func() <-chan struct{} {
				if failed.Add(1) == int64(len(addrs)) {
					close(allFailed)
				}
				return allFailed
			})
			stream, err := s.tryRepeatedly(ctx, candidate, headStart, fail)
			if err != nil {
				errs[i] = err
				return
			}
			first.Do(func() { found, addr, stream = stream, candidate, nil })
			cancel()
			if stream != nil {
				_ = stream.Close()
			}
		})
		if i < len(addrs)-1 {
			select {
			case <-tryNext:
			case <-ctx.Done():
			}
		}
	}
	tries.Wait()
	if found != nil {
		return found, addr, nil
	}
	return nil, "", errs[:tried]
}

// tryRepeatedly calls fail after an error that Retry rejects. That returns a channel which is closed once every address has
// had such an error.
func (s Search) tryRepeatedly(ctx context.Context, addr string, headStart *time.Timer, fail func() <-chan struct{}) (Stream, error) {
	var (
		lastErr   error
		allFailed <-chan struct{}
	)
	for pause := ShortestPause; ; pause = NextPause(pause) {
		stream, err := s.try(ctx, addr, headStart)
		if err == nil {
			return stream, nil
		}
		headStart.Reset(0)
		if ctx.Err() == nil && !s.Retry(err) {
			allFailed = fail()
			if s.RetryMeanwhile == nil || !s.RetryMeanwhile(err) {
				return nil, err
			}
		}
		if ctx.Err() == nil || lastErr == nil {
			lastErr = err
		}
		select {
		case <-time.After(pause):
		case <-allFailed:
			return nil, lastErr
		case <-ctx.Done():
			return nil, abandonedError{last: lastErr, cause: ctx.Err()}
		}
	}
}

func (s Search) try(ctx context.Context, addr string, headStart *time.Timer) (Stream, error) {
	stream, err := s.Connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	headStart.Reset(proofHeadStart)
	stop := context.AfterFunc(ctx, func() { _ = stream.Close() })
	proved, err := s.Prove(stream)
	if !stop() {
		// The stream is being closed, even if Prove succeeded.
		err = ctx.Err()
	}
	if err != nil {
		_ = stream.Close()
		return nil, fmt.Errorf("handshake with %s: %w", addr, err)
	}
	return proved, nil
}

// An abandonedError has the text of an address's last failure, and wraps the error of the context that has ended.
type abandonedError struct{ last, cause error }

func (a abandonedError) Error() string { return a.last.Error() }
func (a abandonedError) Unwrap() error { return a.cause }
