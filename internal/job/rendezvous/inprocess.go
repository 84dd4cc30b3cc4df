package rendezvous

import (
	"bytes"
	"context"
	"fmt"
	"io"
)

// InProcess returns every rank's Job for a job that runs inside this process. It starts no goroutine and waits
// only on channels, so it works in a testing/synctest bubble. Closing a rank's Launcher counts as that rank's
// exit, and fails the rounds that it has not completed. No process ends, so no exit reason is ever known.
func InProcess(size, nodes int) []Job {
	round, secret := newRoundState(size), newSecret()
	jobs := make([]Job, size)
	for rank := range jobs {
		jobs[rank] = Job{
			Rank:     rank,
			Size:     size,
			Node:     nodeName(rank, size, nodes),
			Secret:   bytes.Clone(secret),
			Launcher: &localLauncher{rank: rank, round: round},
		}
	}
	return jobs
}

// A localLauncher is the Launcher of a rank whose own process holds the roundState, so it needs no connection.
type localLauncher struct {
	rank  int
	round *roundState
	// describeConns is set only for a rank 0 that runs a Server. See Server.describeConns.
	describeConns func() string
}

func (l *localLauncher) Exchange(ctx context.Context, addrs []byte, _ bool) ([][]byte, error) {
	if err := checkAddrsSize(addrs); err != nil {
		return nil, err
	}
	done := make(chan outcome, 1)
	w := &waiter{rank: l.rank, addrs: bytes.Clone(addrs), notify: func(o outcome) { done <- o }}
	l.round.join(w)
	progressOf(ctx).enter(l.rank, func() (string, bool) {
		absent, warns := l.round.ask(w)
		// A rank 0 that runs the Server always warns, because only it can describe the Server's connections.
		return waitingFor(absent) + l.connsText(), absent != "" && (warns || l.describeConns != nil)
	})

	var o outcome
	select {
	case o = <-done:
	case <-ctx.Done():
		l.round.giveUp(w)
		o = <-done
		if o.err != nil {
			o.err = fmt.Errorf("%w%s", o.err, l.connsText())
		}
	}
	shared, err := o.result(ctx)
	if err != nil {
		return nil, err
	}
	// Each rank owns its result, as it would in a process of its own.
	allAddrs := make([][]byte, len(shared))
	for rank, addrs := range shared {
		allAddrs[rank] = bytes.Clone(addrs)
	}
	return allAddrs, nil
}

func (l *localLauncher) connsText() string {
	if l.describeConns == nil {
		return ""
	}
	return l.describeConns()
}

func (*localLauncher) Verdict([]int, bool) {}

func (*localLauncher) Fate(int) (string, bool) { return "", false }

func (l *localLauncher) Close() error {
	l.round.rankExited(l.rank, "closed")
	return nil
}

// An EmbeddedRank shares its process with other ranks, as in a test. It never exits or stops the process.
type EmbeddedRank struct {
	Job    Job
	Stderr io.Writer
}

type embeddedRankKey struct{}

// WithEmbeddedRank returns a context that makes runtime.Init start the given rank. Passing the rank in the context
// keeps it out of the public API.
func WithEmbeddedRank(ctx context.Context, rank EmbeddedRank) context.Context {
	return context.WithValue(ctx, embeddedRankKey{}, rank)
}

// EmbeddedRankOf returns the rank that the context carries, if it has one.
func EmbeddedRankOf(ctx context.Context) (EmbeddedRank, bool) {
	rank, ok := ctx.Value(embeddedRankKey{}).(EmbeddedRank)
	return rank, ok
}
