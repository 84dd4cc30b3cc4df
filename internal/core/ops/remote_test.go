package ops

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
)

func TestSubscribersGetTheResultBeforeAndAfterTheEventFires(t *testing.T) {
	for _, result := range []*fault.Error{nil, errOnPurpose} {
		runScript(t, 16, func(t *testing.T, s *script) {
			w, early, late := s.start(), s.Peer(1), s.Peer(2)
			early.Send(wire.Subscribe, subscribeBody(w.id, true))
			early.ExpectNothing()
			s.finish(w, result)
			early.ExpectBody(wire.Trigger, triggerBody(w.id, result))

			s.start() // It reuses the event's slot.
			late.Send(wire.Subscribe, subscribeBody(w.id, true))
			late.ExpectBody(wire.Trigger, triggerBody(w.id, result))
			if failure := s.core.Unobserved(); failure != nil {
				t.Errorf("Close would report %v, which other ranks have received", failure)
			}
		})
	}
}

func TestAWithdrawnSubscriptionGetsNoResult(t *testing.T) {
	runScript(t, 16, func(_ *testing.T, s *script) {
		w, peer := s.start(), s.Peer(1)
		peer.Send(wire.Subscribe, subscribeBody(w.id, true))
		peer.Send(wire.Subscribe, subscribeBody(w.id, false))
		s.finish(w, nil)
		peer.ExpectNothing()
		s.drain(-2).ExpectSuccess()
	})
}

func TestAllWaitersShareOneSubscription(t *testing.T) {
	runScript(t, 16, func(_ *testing.T, s *script) {
		remote, owner := s.eventOf(1, 7), s.Peer(1)
		waited := s.wait(remote)
		dependent := s.start(remote)
		owner.ExpectBody(wire.Subscribe, subscribeBody(remote, true))
		owner.ExpectNothing()
		waited.ExpectBlocked()

		owner.Send(wire.Trigger, triggerBody(remote, errOnPurpose))
		waited.ExpectError(fault.Memory, "on purpose")
		s.wait(dependent.id).ExpectError(fault.Memory, "on purpose")
		s.drain(0).ExpectSuccess()
	})
}

func TestACanceledWaitUnsubscribesAndOneThatTimesOutDoesNot(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		remote, owner := s.eventOf(1, 7), s.Peer(1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		waited := s.waitUnder(ctx, remote)
		time.Sleep(time.Second)
		waited.ExpectError(context.DeadlineExceeded)
		owner.ExpectBody(wire.Subscribe, subscribeBody(remote, true))

		ctx, cancel = context.WithCancel(t.Context())
		waited = s.waitUnder(ctx, remote)
		owner.ExpectNothing()
		cancel()
		waited.ExpectError(context.Canceled)
		owner.ExpectBody(wire.Subscribe, subscribeBody(remote, false))

		owner.Send(wire.Trigger, triggerBody(remote, nil)) // It was already on its way.
		if s.Rank(0).BrokenLinks() != 0 {
			t.Error("a late result broke the link")
		}
	})
}

func TestOnlyTheOwnerMaySendAnEventsResult(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		remote := s.eventOf(1, 7)
		waited := s.wait(remote)
		s.Peer(2).Send(wire.Trigger, triggerBody(remote, nil))
		waited.ExpectBlocked()
		if s.Rank(0).BrokenLinks() != 1 {
			t.Error("the malformed frame did not break the link")
		}
	})
}

func TestATriggerPassesItsPreconditionsFailureToAnotherRank(t *testing.T) {
	runScript(t, 1, func(_ *testing.T, s *script) {
		target, owner := s.eventOf(1, 7), s.Peer(1)
		before := s.start() // It fills the limit, which does not apply to triggers.
		trigger := s.trigger(target, before.id)
		owner.ExpectBody(wire.Bind, bindBody(target, true))

		s.finish(before, errOnPurpose)
		owner.ExpectBody(wire.Fire, fireBody(trigger.Number, target, errOnPurpose))
		waited := s.wait(trigger)
		waited.ExpectBlocked()
		owner.Send(wire.Fired, firedBody(trigger.Number, nil))
		waited.ExpectError(errOnPurpose)
	})
}

func TestAUserEventFiresOnce(t *testing.T) {
	runScript(t, 16, func(_ *testing.T, s *script) {
		id, peer := s.userEvent(""), s.Peer(1)
		peer.Send(wire.Fire, fireBody(5, id, nil))
		peer.ExpectBody(wire.Fired, firedBody(5, nil))
		s.wait(s.trigger(id)).ExpectError(fault.Invalid, "triggered before")
		s.wait(id).ExpectSuccess()
	})
}
