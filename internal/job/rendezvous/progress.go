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
	// maxWarningRanks limits how many ranks print a warning when they all wait for the same thing.
	maxWarningRanks = 4
	// warningBackoff is the factor by which the time waited grows from one warning to the next.
	warningBackoff = 4
)

// A step is a function for one stage of start-up. It describes what the rank is waiting for now, and reports whether
// this rank is one of the few that print a warning. It may block for a second.
type step func() (text string, warns bool)

// A progress holds the step of start-up that a rank has reached. It is passed in the context, since every layer
// of start-up has a step to add.
type progress struct {
	rank    atomic.Int64
	current atomic.Pointer[step]
}

type progressKey struct{}

// Watch returns the context in which to run the stages of start-up. If they take longer than warn, it prints
// what they are waiting for on stderr, and checks again at growing intervals. stop does not wait for a write to
// stderr that has blocked.
func Watch(ctx context.Context, warn time.Duration, stderr io.Writer) (_ context.Context, stop context.CancelFunc) {
	p, began := new(progress), time.Now()
	ctx, stop = context.WithCancel(p.attachTo(ctx))
	go func() {
		var printed string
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
			if warns && text != printed && ctx.Err() == nil {
				printed = text
				fmt.Fprintf(stderr, "sluice: warning: rank %d is still in Init after %v: %s\n", p.rank.Load(), waited, text)
			}
		}
	}()
	return ctx, stop
}

// progressOf returns the progress in ctx, or an unused one if ctx does not come from Watch.
func progressOf(ctx context.Context) *progress {
	if p, ok := ctx.Value(progressKey{}).(*progress); ok {
		return p
	}
	return new(progress)
}

func (p *progress) attachTo(ctx context.Context) context.Context {
	return context.WithValue(ctx, progressKey{}, p)
}

func (p *progress) enter(rank int, s step) {
	p.rank.Store(int64(rank))
	p.current.Store(&s)
}

func (p *progress) enterText(rank int, text string) {
	p.enter(rank, func() (string, bool) { return text, warnsByDefault(rank) })
}

// warnsByDefault reports whether a rank prints a warning if the Server cannot be asked to decide. It picks the first
// few ranks, and the powers of two, which are likely to be on other hosts.
func warnsByDefault(rank int) bool { return rank < maxWarningRanks || bits.OnesCount(uint(rank)) == 1 }
