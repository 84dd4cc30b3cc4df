package rendezvous

import (
	"context"
	"fmt"
	"io"
	"math/bits"
	"sync/atomic"
	"time"
)

const (
	// maxWarningRanks is how many of the ranks that wait for the same thing warn of it.
	maxWarningRanks = 4
	// warningBackoff is the factor by which the time waited grows from one warning to the next.
	warningBackoff = 4
)

// A step says what a rank is waiting for now, and whether this rank is one of the few that
// warn of it. It may take a second to find out.
type step func() (text string, warns bool)

// A progress is the step of start-up that a rank has reached. It travels in the context, since
// every layer of start-up has a step to add.
type progress struct {
	rank    atomic.Int64
	current atomic.Pointer[step]
}

type progressKey struct{}

// Watch returns the context in which to call [Detect], [Job.Introduce] and Exchange. If they take
// longer than warn, it says on stderr what they are waiting for, and again at ever longer
// intervals. stop does not wait for a stderr that blocks.
func Watch(ctx context.Context, warn time.Duration, stderr io.Writer) (_ context.Context, stop context.CancelFunc) {
	p, began := new(progress), time.Now()
	ctx, stop = context.WithCancel(p.in(ctx))
	go func() {
		var said string
		for waited := warn; waited > 0; waited *= warningBackoff {
			select {
			case <-time.After(waited - time.Since(began)):
			case <-ctx.Done():
				return
			}
			describe := p.current.Load()
			if describe == nil {
				continue
			}
			text, warns := (*describe)()
			if warns && text != said && ctx.Err() == nil {
				said = text
				fmt.Fprintf(stderr, "sluice: warning: rank %d is still in Init after %v: %s\n", p.rank.Load(), waited, text)
			}
		}
	}()
	return ctx, stop
}

// progressOf returns one that nobody reads if ctx is not watched.
func progressOf(ctx context.Context) *progress {
	if p, ok := ctx.Value(progressKey{}).(*progress); ok {
		return p
	}
	return new(progress)
}

func (p *progress) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, progressKey{}, p)
}

func (p *progress) enter(rank int, s step) {
	p.rank.Store(int64(rank))
	p.current.Store(&s)
}

// note enters a step of which there is no more to say than text.
func (p *progress) note(rank int, text string) {
	p.enter(rank, func() (string, bool) { return text, warnsAlone(rank) })
}

// warnsAlone picks the ranks that warn when they cannot ask who else does: the first few,
// and the powers of two, which lie on other hosts.
func warnsAlone(rank int) bool { return rank < maxWarningRanks || bits.OnesCount(uint(rank)) == 1 }
