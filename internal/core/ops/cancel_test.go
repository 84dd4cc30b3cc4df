package ops

import (
	"errors"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/net/wire"
)

func TestCancelBeforeTheStartWithdrawsWhatOtherRanksHold(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		remote, target, peer := s.eventOf(1, 7), s.eventOf(1, 8), s.Peer(1)
		w := s.start(remote)
		trigger := s.trigger(target, w.id)
		peer.Expect(wire.Subscribe)
		peer.Expect(wire.Bind)

		s.wait(s.cancel(trigger, w.id)).ExpectSuccess()
		peer.ExpectBody(wire.Bind, bindBody(target, false))
		peer.ExpectBody(wire.Subscribe, subscribeBody(remote, false))
		if w.started || s.core.Unobserved() != nil {
			t.Errorf("started is %v, and Close would report %v", w.started, s.core.Unobserved())
		}
		s.wait(w.id).ExpectError(fault.Canceled)
	})
}

func TestCancelAfterCompletionChangesNothing(t *testing.T) {
	runScript(t, 16, func(_ *testing.T, s *script) {
		w := s.start()
		s.finish(w, nil)
		next := s.start() // It reuses the event's slot.
		s.wait(s.cancel(w.id)).ExpectSuccess()
		s.wait(w.id).ExpectSuccess()
		s.wait(next.id).ExpectBlocked()
	})
}

func TestCancelFailsAtOnceButMemoryIsSafeOnlyOnceTheWorkStops(t *testing.T) {
	runScript(t, 16, func(_ *testing.T, s *script) {
		first, second := s.start(), s.start()
		dependent := s.start(first.id, second.id)
		canceled := s.wait(s.cancel(first.id, second.id))
		waited := s.wait(dependent.id)
		waited.ExpectError(fault.Canceled, "may still be read or written")
		failure, _ := errors.AsType[*event.Failure](waited.Result())
		safe := s.wait(failure.Safe)

		s.finish(first, nil)
		canceled.ExpectBlocked()
		safe.ExpectBlocked()
		s.finish(second, errOnPurpose)
		canceled.ExpectSuccess()
		safe.ExpectSuccess()
		s.wait(first.id).ExpectError(fault.Canceled) // Its late success does not count.
	})
}

func TestAnotherRankCancelsAnOperation(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		w := s.admit(t.Context(), &work{stopsAtOnce: true})
		s.Peer(1).Send(wire.Subscribe, subscribeBody(w.id, true))
		s.Peer(1).Send(wire.Cancel, event.AppendID(nil, w.id))
		s.Peer(1).ExpectBody(wire.Trigger, triggerBody(w.id, ErrCanceled))
	})
}

func TestCancelOfARemoteEventCrossesItsSuccess(t *testing.T) {
	runScript(t, 16, func(_ *testing.T, s *script) {
		remote, owner := s.eventOf(1, 7), s.Peer(1)
		waited := s.wait(remote)
		canceled := s.wait(s.cancel(remote))
		owner.Expect(wire.Subscribe)
		owner.ExpectBody(wire.Cancel, event.AppendID(nil, remote))
		canceled.ExpectBlocked()

		owner.Send(wire.Trigger, triggerBody(remote, nil))
		waited.ExpectSuccess()
		canceled.ExpectSuccess()
	})
}

func TestCancelOfARemoteEventWaitsUntilItsMemoryIsSafe(t *testing.T) {
	runScript(t, 16, func(_ *testing.T, s *script) {
		remote, safe, owner := s.eventOf(1, 7), s.eventOf(1, 8), s.Peer(1)
		canceled := s.wait(s.cancel(remote))
		owner.Expect(wire.Cancel)
		owner.Expect(wire.Subscribe)
		owner.Send(wire.Trigger, appendFailure(event.AppendID(nil, remote), &event.Failure{Err: ErrCanceled, Safe: safe}))
		owner.ExpectBody(wire.Subscribe, subscribeBody(safe, true))
		canceled.ExpectBlocked()
		owner.Send(wire.Trigger, triggerBody(safe, nil))
		canceled.ExpectSuccess()
	})
}

func TestATriggerMayLoseTheRaceWithCancel(t *testing.T) {
	runScript(t, 16, func(_ *testing.T, s *script) {
		id := s.userEvent("")
		s.cancel(id)
		s.wait(s.trigger(id)).ExpectSuccess()
		s.wait(id).ExpectError(fault.Canceled)
	})
}

func TestTheResultOfACanceledOperationIsProgressThoughItsWorkGoesOn(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		work := s.start()
		before := s.core.Ledger.Snapshot().Progress
		canceled := s.wait(s.cancel(work.id))
		s.wait(work.id).ExpectError(fault.Canceled)
		canceled.ExpectBlocked()
		if s.core.Ledger.Snapshot().Progress == before {
			t.Error("the application has a new result, but the watchdog sees no progress")
		}
		s.finish(work, nil)
		canceled.ExpectSuccess()
	})
}
