package rendezvous

import (
	"bytes"
	"context"
	"fmt"
	"io"
)

// InProcess makes a job whose ranks all live in this process. It starts no
// goroutine and waits only on channels, so it works in a testing/synctest
// bubble. Closing a rank's Launcher stands for its exit: it fails the rounds
// that the rank has not completed. No process ends, so Fate never knows.
func InProcess(size, nodes int) []Job {
	meeting, secret := newRendezvous(size), newSecret()
	jobs := make([]Job, size)
	for rank := range jobs {
		jobs[rank] = Job{
			Rank:     rank,
			Size:     size,
			Node:     nodeName(rank, size, nodes),
			Secret:   bytes.Clone(secret),
			Launcher: &local{rank: rank, meeting: meeting},
		}
	}
	return jobs
}

type local struct {
	rank    int
	meeting *rendezvous
	// callers is set for rank 0 of a job that meets there: see Server.describeCallers.
	callers func() string
}

func (l *local) Exchange(ctx context.Context, card []byte, _ bool) ([][]byte, error) {
	if err := checkCard(card); err != nil {
		return nil, err
	}
	told := make(chan outcome, 1)
	s := &seat{rank: l.rank, card: bytes.Clone(card), tell: func(o outcome) { told <- o }}
	l.meeting.join(s)
	progressOf(ctx).enter(l.rank, func() (string, bool) {
		absent, warns := l.meeting.ask(s)
		// Nobody else can say what has reached rank 0.
		return waitingFor(absent) + l.describeCallers(), absent != "" && (warns || l.callers != nil)
	})

	var o outcome
	select {
	case o = <-told:
	case <-ctx.Done():
		l.meeting.giveUp(s)
		if o = <-told; o.err != nil {
			o.err = fmt.Errorf("%w%s", o.err, l.describeCallers())
		}
	}
	shared, err := o.result(ctx)
	if err != nil {
		return nil, err
	}
	// Each rank owns its result, as it would in a process of its own.
	cards := make([][]byte, len(shared))
	for rank, card := range shared {
		cards[rank] = bytes.Clone(card)
	}
	return cards, nil
}

func (l *local) describeCallers() string {
	if l.callers == nil {
		return ""
	}
	return l.callers()
}

func (*local) Verdict([]int, bool) {}

func (*local) Fate(int) (string, bool) { return "", false }

func (l *local) Close() error {
	l.meeting.end(l.rank, "closed")
	return nil
}

// A Guest is a rank that does not own its process, and so never ends or stops it.
type Guest struct {
	Job    Job
	Stderr io.Writer
}

type guestKey struct{}

// WithGuest returns a context that makes runtime.Init start a guest. That spares
// the public API an entry for it.
func WithGuest(ctx context.Context, guest Guest) context.Context {
	return context.WithValue(ctx, guestKey{}, guest)
}

// GuestOf returns what WithGuest was given, if it was called.
func GuestOf(ctx context.Context) (Guest, bool) {
	guest, ok := ctx.Value(guestKey{}).(Guest)
	return guest, ok
}
