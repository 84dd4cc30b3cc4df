package ops

import (
	"context"
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
	"github.com/sluice/sluice/watchdog"
)

var errOnPurpose = fault.New(fault.Memory, "on purpose")

// A script drives the Core of rank 0 in a job of three. Ranks 1 and 2 are scripted peers.
type script struct {
	*testpeer.Job
	t    *testing.T
	core *Core
}

// runScript calls f with a Core whose -ll:inflight is limit.
func runScript(t *testing.T, limit int, f func(t *testing.T, s *script)) {
	t.Helper()
	testpeer.Run(t, testpeer.Config{Ranks: 3}, func(t *testing.T, job *testpeer.Job) {
		rank := job.Rank(0)
		s := &script{Job: job, t: t, core: NewCore(rank.Node, rank.Ledger, job.Incarnations, limit)}
		t.Cleanup(s.core.Halt)
		job.Start()
		f(t, s)
	})
}

// A work is an operation that runs until the test finishes it.
type work struct {
	Op
	// rank is the other rank that it involves, or 0.
	rank, bytes int
	label       string
	after       []event.ID
	// stopsAtOnce makes Stop finish it.
	stopsAtOnce bool

	id                event.ID
	started, recycled bool
}

func (w *work) Start()   { w.started = true }
func (w *work) Recycle() { w.recycled = true }

func (w *work) Stop(err *fault.Error) {
	if w.stopsAtOnce {
		w.core.Finish(&w.Op, err)
	}
}

// submit submits w on a goroutine of its own.
func (s *script) submit(ctx context.Context, w *work) *testpeer.Call {
	return s.Go(func() error {
		s.core.Node.Lock()
		defer s.core.Node.FlushAndUnlock()
		ticket, err := s.core.Admit(ctx, 0, w.rank, w.bytes)
		if err != nil {
			return err
		}
		w.id = s.core.Open(&w.Op, w, ledger.Stream, ticket)
		w.Entry.Label = w.label
		s.core.Launch(&w.Op, w.after)
		return nil
	})
}

// admit is submit for an operation that must be admitted at once.
func (s *script) admit(ctx context.Context, w *work) *work {
	s.t.Helper()
	s.submit(ctx, w).ExpectSuccess()
	return w
}

// start admits a local operation of the application.
func (s *script) start(after ...event.ID) *work {
	s.t.Helper()
	return s.admit(s.t.Context(), &work{after: after})
}

func (s *script) finish(w *work, err *fault.Error) {
	s.Rank(0).Do(func() { s.core.Finish(&w.Op, err) })
}

func (s *script) wait(ids ...event.ID) *testpeer.Call { return s.waitUnder(s.t.Context(), ids...) }

func (s *script) waitUnder(ctx context.Context, ids ...event.ID) *testpeer.Call {
	return s.Go(func() error { return s.core.Wait(ctx, len(ids), func(i int) event.ID { return ids[i] }) })
}

func (s *script) userEvent(label string) event.ID { return s.core.NewUserEvent(label, 0) }
func (s *script) cancel(ids ...event.ID) event.ID { return s.core.Cancel(ids) }

func (s *script) trigger(target event.ID, after ...event.ID) event.ID {
	return s.core.Trigger(s.t.Context(), target, after, "")
}

// verdict applies a verdict that does not end the job.
func (s *script) verdict(cause watchdog.Cause, culprits ...int) {
	s.core.ApplyVerdict(&watchdog.Report{Cause: cause, Culprits: culprits}, false)
	s.Settle()
}

// task returns the context of a new task, which has a worker whenever it needs one.
func (s *script) task(family uint64, depth int64) context.Context {
	caller := &Caller{Worker: freeWorker{s.core.Node}, Family: Family{Number: family}, Depth: depth}
	return context.WithValue(s.t.Context(), s.core, caller)
}

type freeWorker struct{ node *progress.Node }

func (freeWorker) Suspend(context.Context, ledger.Wait, event.ID) {}
func (w freeWorker) Resume(waiter *progress.Waiter)               { w.node.Signal(waiter) }

// eventOf makes up an event of a scripted rank.
func (s *script) eventOf(rank int, number uint64) event.ID {
	return event.ID{Number: number, Rank: int32(rank), Incarnation: s.Incarnations[rank]}
}

func subscribeBody(id event.ID, wanted bool) []byte { return event.AppendID(nil, id).Bool(wanted) }
func bindBody(id event.ID, bound bool) []byte       { return event.AppendID(wire.Body(nil).Bool(bound), id) }

func triggerBody(id event.ID, err *fault.Error) []byte {
	return appendFailure(event.AppendID(nil, id), newFailure(err))
}

func fireBody(number uint64, id event.ID, err *fault.Error) []byte {
	return append(wire.Body(nil).Uint64(number), triggerBody(id, err)...)
}

func firedBody(number uint64, err *fault.Error) []byte {
	return wire.AppendError(wire.Body(nil).Uint64(number), err)
}

// drain calls Drain, which fails unless it finds no open operation and that many frames in flight.
func (s *script) drain(framesInFlight int64) *testpeer.Call {
	return s.Go(func() error {
		s.core.Node.Lock()
		defer s.core.Node.FlushAndUnlock()
		idle := s.core.Drain([]int{1, 2})
		if idle.Open != 0 || idle.FramesInFlight != framesInFlight {
			return fmt.Errorf("the idle state is %+v", idle)
		}
		return nil
	})
}
