package task

import (
	"context"
	"errors"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/watchdog"
)

// safeEvent returns the event which says that the memory of a task that a verdict has failed is safe.
func (s *script) safeEvent(task *spawned) event.ID {
	s.t.Helper()
	waited := s.wait(task.id)
	waited.ExpectError(fault.Verdict)
	failure, _ := errors.AsType[*event.Failure](waited.Result())
	return failure.Safe
}

func TestALostPeerFailsItsTasksAndKeepsNoRoom(t *testing.T) {
	runScript(t, func(_ *testing.T, s *script) {
		s.reserveAllRoom()
		s.Peer(2).Send(wire.AskRoom, askRoomBody(roomBytes))
		sent, unsent, healthy := s.spawn(1, nil), s.spawn(1, pattern(largeBytes)), s.spawn(2, nil)
		s.Peer(2).Expect(wire.Spawn)

		s.Peer(1).Close()
		s.wait(sent.id).ExpectBlocked() // Only a verdict proves the loss.
		s.verdict(watchdog.PeerLost, 1)
		for _, task := range []*spawned{sent, unsent, s.spawn(1, nil)} {
			s.wait(s.safeEvent(task)).ExpectSuccess()
		}
		s.Peer(2).Expect(wire.Room)
		s.Peer(2).Send(wire.Result, resultBody(healthy.id.Number, nil, nil))
		s.wait(healthy.id).ExpectSuccess()
	})
}

func TestATaskBeyondACutLinkIsSafeOnceThePeerConfirms(t *testing.T) {
	for _, size := range []int{0, longBytes} {
		runScript(t, func(_ *testing.T, s *script) {
			s.Peer(1).HoldCredit() // A long argument stays unacknowledged, but its task may be running.
			task := s.spawn(1, pattern(size))
			s.verdict(watchdog.LinkFailed, 0, 1)
			safe := s.wait(s.safeEvent(task))
			s.core.ReceiveConfirmations(1, ledger.Confirmations{0: ledger.CopiesEnded})
			safe.ExpectBlocked()
			s.core.ReceiveConfirmations(1, ledger.Confirmations{0: ledger.TasksEnded})
			safe.ExpectSuccess()
		})
	}
}

func TestARankConfirmsOnlyOnceThePeersTasksHaveReturned(t *testing.T) {
	runScript(t, func(t *testing.T, s *script) {
		confirmed := func() bool { return s.core.Ledger.Confirmations()[1]&ledger.TasksEnded != 0 }
		s.request(1, 1, "running")
		s.request(1, 2, "queued")
		s.request(2, 1, "healthy")
		task := s.expectStart([]byte("running"))

		s.verdict(watchdog.LinkFailed, 0, 1)
		if cause := context.Cause(task.ctx); !errors.Is(cause, fault.Verdict) || confirmed() {
			t.Fatalf("the task's context has the cause %v, and confirmed is %v", cause, confirmed())
		}
		s.finish(task, nil, nil)
		if !confirmed() {
			t.Error("the rank has not confirmed that the tasks have ended")
		}
		s.expectStart([]byte("healthy"))
	})
}
