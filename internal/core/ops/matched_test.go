package ops

import (
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/wire"
)

// A sharedWork is an operation that other ranks count on. Like a collective, it starts when it is stopped.
type sharedWork struct {
	Op
	id                    event.ID
	starts                int
	precondition, stopped *fault.Error
}

func (w *sharedWork) Start()   { w.starts, w.precondition = w.starts+1, w.PreconditionError() }
func (w *sharedWork) Recycle() {}

func (w *sharedWork) Stop(err *fault.Error) {
	w.stopped = err
	w.core.SkipPreconditions(&w.Op)
}

func (s *script) launchAlways(after ...event.ID) *sharedWork {
	w := new(sharedWork)
	s.Rank(0).Do(func() {
		ticket, _ := s.core.AdmitUncounted(s.t.Context())
		w.id = s.core.Open(&w.Op, w, ledger.Collective, ticket)
		s.core.LaunchAlways(&w.Op, after)
	})
	return w
}

func TestLaunchAlwaysStartsAfterAFailedPreconditionAndInheritsItsError(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		failing, slow := s.start(), s.start()
		w := s.launchAlways(failing.id, slow.id)
		s.finish(failing, errOnPurpose)
		if w.starts != 0 {
			t.Error("it started before all its preconditions had fired")
		}
		s.finish(slow, nil)
		if w.starts != 1 || w.precondition == nil || w.precondition.Code != fault.Memory {
			t.Fatalf("it started %d times, with %v", w.starts, w.precondition)
		}
		waited := s.wait(w.id)
		waited.ExpectBlocked()
		s.Rank(0).Do(func() { s.core.FinishOrInherit(&w.Op, nil) })
		waited.ExpectError(fault.Memory, "on purpose")
	})
}

func TestCancelStartsAnOperationOfLaunchAlwaysOnceAndWithdrawsItsWaits(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		fired, local, remote := s.start(), s.start(), s.eventOf(1, 7)
		w := s.launchAlways(fired.id, local.id, remote)
		s.Peer(1).ExpectBody(wire.Subscribe, subscribeBody(remote, true))
		s.finish(fired, nil)

		safe := s.wait(s.cancel(w.id))
		s.Peer(1).ExpectBody(wire.Subscribe, subscribeBody(remote, false))
		s.wait(w.id).ExpectError(fault.Canceled)
		safe.ExpectBlocked()
		s.finish(local, nil)
		s.Rank(0).Do(func() {
			s.core.SkipPreconditions(&w.Op)
			if w.starts != 1 || w.precondition != nil || w.stopped != ErrCanceled {
				t.Errorf("it started %d times, with %v, and was stopped with %v", w.starts, w.precondition, w.stopped)
			}
			s.core.FinishOrInherit(&w.Op, w.stopped)
		})
		safe.ExpectSuccess()
	})
}
