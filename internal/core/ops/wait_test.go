package ops

import (
	"context"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
)

func TestAnOperationStartsAfterItsLastPrecondition(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		done, first, second := s.start(), s.start(), s.start()
		s.finish(done, nil)
		w := s.start(event.ID{}, done.id, first.id, second.id)
		s.finish(second, nil)
		if w.started {
			t.Fatal("the operation started before its preconditions had fired")
		}
		s.finish(first, nil)
		if !w.started {
			t.Fatal("the operation did not start")
		}
		s.wait(w.id).ExpectBlocked()
	})
}

func TestAFailureReachesEveryDependentWithTheRootError(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		root, slow := s.start(), s.start()
		child := s.start(root.id)
		grandchild := s.start(slow.id, child.id)
		s.finish(root, errOnPurpose)
		late := s.start(root.id)
		if s.core.Unobserved() == nil {
			t.Error("the failure counts as observed, though nothing has waited for it")
		}

		// A dependent fails only when all its preconditions have fired, because they may still use memory.
		waited := s.wait(grandchild.id)
		waited.ExpectBlocked()
		s.finish(slow, fault.New(fault.Task, "a second failure"))
		waited.ExpectError(errOnPurpose)
		if failure := s.core.Unobserved(); failure != nil {
			t.Errorf("Close would report %v", failure)
		}
		for _, w := range []*work{child, grandchild, late} {
			s.wait(w.id).ExpectError(errOnPurpose)
			if w.started || !w.recycled {
				t.Errorf("%v: started is %v, and recycled is %v", w.id, w.started, w.recycled)
			}
		}
	})
}

func TestAnInterruptedWaitNamesTheRootOfItsChain(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		middle := s.start(s.userEvent("root"))
		last := s.admit(t.Context(), &work{label: "last", after: []event.ID{middle.id}})
		ctx, cancel := context.WithCancel(t.Context())
		waited := s.waitUnder(ctx, last.id)
		cancel()
		waited.ExpectError(context.Canceled, `"last"`, "comes 2 operations after", `"root"`)
	})
}

func TestWaitKeepsAnEarlyFailureWhileLaterOnesDisplaceIt(t *testing.T) {
	runScript(t, 16, func(_ *testing.T, s *script) {
		early, late := s.userEvent("early"), s.userEvent("late")
		waited := s.wait(early, late)
		s.cancel(early)
		s.Settle()
		for range 5000 {
			s.cancel(s.userEvent(""))
		}
		s.wait(early).ExpectError(fault.Forgotten)
		s.trigger(late)
		waited.ExpectError(fault.Canceled, "early")
	})
}

func TestWaitForSeveralEndsWithItsContextAndLeavesNoWatch(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		first, last := s.userEvent("first"), s.userEvent("last")
		ctx, cancel := context.WithCancel(t.Context())
		waited := s.waitUnder(ctx, first, last)
		cancel()
		waited.ExpectError(context.Canceled)

		// This wait reuses the memory of that one, whose watches must not end it.
		waited = s.wait(first)
		s.cancel(last)
		waited.ExpectBlocked()
		s.trigger(first)
		waited.ExpectSuccess()
	})
}
