package task

import (
	"bytes"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/wire"
)

func TestResultsMayArriveInAnyOrder(t *testing.T) {
	runScript(t, func(t *testing.T, s *script) {
		peer := s.Peer(1)
		failing, short, long := s.spawn(1, []byte("a")), s.spawn(1, []byte("b")), s.spawn(1, nil)
		for _, task := range []*spawned{failing, short, long} {
			peer.ExpectBody(wire.Spawn, task.body())
		}
		peer.Send(wire.Result, resultBody(short.id.Number, []byte("short"), nil))
		peer.SendItem(wire.LongResult, nil, resultBody(long.id.Number, pattern(longBytes), nil))
		s.wait(short.id).ExpectSuccess()
		s.wait(long.id).ExpectSuccess()
		s.wait(failing.id).ExpectBlocked()

		peer.Send(wire.Result, resultBody(failing.id.Number, nil, fault.New(fault.Task, "on purpose")))
		s.wait(failing.id).ExpectError(fault.Task, "scripted on rank 1", "on purpose")
		if string(short.result) != "short" || !bytes.Equal(long.result, pattern(longBytes)) {
			t.Errorf("the results are %q and %.20q", short.result, long.result)
		}
	})
}

func TestATaskEndsOnlyOnceTheLinkHasReleasedItsArgument(t *testing.T) {
	runScript(t, func(_ *testing.T, s *script) {
		peer := s.Peer(1)
		peer.HoldCredit()
		task := s.spawn(1, pattern(longBytes))
		s.expectMessage(wire.LongSpawn, task.body())
		peer.Send(wire.Result, resultBody(task.id.Number, nil, nil))
		waited := s.wait(task.id)
		waited.ExpectBlocked()
		peer.ReleaseCredit()
		waited.ExpectSuccess()
	})
}

func TestRootTasksWaitForCreditWhileNestedOnesPass(t *testing.T) {
	runScript(t, func(_ *testing.T, s *script) {
		peer := s.Peer(1)
		for range 2 {
			s.expectMessage(wire.LongSpawn, s.spawn(1, pattern(halfWindowBytes)).body())
		}
		canceled, queued := s.spawn(1, nil), s.spawn(1, nil)
		s.cancel(canceled).ExpectSuccess()
		peer.ExpectNothing()

		s.spawn(0, nil)
		s.spawnUnder(s.expectStart(nil).ctx, 1, nil)
		peer.Expect(wire.Spawn)
		peer.ExpectNothing()
		peer.ReturnCredit(wire.RootTask, halfWindowUnits)
		peer.ExpectBody(wire.Spawn, queued.body())
	})
}

func TestCancelCrossesTheResult(t *testing.T) {
	runScript(t, func(t *testing.T, s *script) {
		peer, task := s.Peer(1), s.spawn(1, nil)
		safe := s.cancel(task)
		s.wait(task.id).ExpectError(fault.Canceled)
		peer.Expect(wire.Spawn)
		peer.ExpectBody(wire.StopTask, numberBody(task.id.Number))
		safe.ExpectBlocked()

		peer.Send(wire.Result, resultBody(task.id.Number, []byte("late"), nil))
		safe.ExpectSuccess()
		if task.result != nil {
			t.Errorf("the result %q was stored after the event had failed", task.result)
		}
	})
}

func TestCancelDoesNotOvertakeALongArgument(t *testing.T) {
	runScript(t, func(_ *testing.T, s *script) {
		peer := s.Peer(1)
		peer.HoldCredit()
		task := s.spawn(1, pattern(longBytes))
		safe := s.cancel(task)
		s.expectMessage(wire.LongSpawn, task.body())
		peer.ExpectNothing()

		peer.ReleaseCredit()
		peer.ExpectBody(wire.StopTask, numberBody(task.id.Number))
		safe.ExpectBlocked()
		peer.Send(wire.Result, resultBody(task.id.Number, nil, ops.ErrCanceled))
		safe.ExpectSuccess()
	})
}

func TestALargeArgumentWaitsForRoomAndAsksAgainIfThatIsRevoked(t *testing.T) {
	runScript(t, func(_ *testing.T, s *script) {
		peer, task := s.Peer(1), s.spawn(1, pattern(largeBytes))
		peer.ExpectBody(wire.AskRoom, askRoomBody(largeBytes))
		peer.ExpectNothing()
		peer.HoldCredit()
		peer.Send(wire.Room, nil)
		s.expectMessage(wire.LargeSpawn, task.body())

		peer.Send(wire.Reject, wire.AppendError(numberBody(0), errRevoked))
		peer.ReleaseCredit()
		peer.Expect(wire.ReturnRoom)
		peer.ExpectBody(wire.AskRoom, askRoomBody(largeBytes))
		peer.Send(wire.Room, nil)
		s.expectMessage(wire.LargeSpawn, task.body())
		peer.Send(wire.Result, resultBody(task.id.Number, nil, nil))
		s.wait(task.id).ExpectSuccess()
	})
}

func TestRoomForACanceledTaskIsReturned(t *testing.T) {
	runScript(t, func(_ *testing.T, s *script) {
		peer, canceled := s.Peer(1), s.spawn(1, pattern(largeBytes))
		s.spawn(1, pattern(largeBytes+1))
		s.cancel(canceled).ExpectSuccess()
		peer.ExpectBody(wire.AskRoom, askRoomBody(largeBytes))
		peer.ExpectNothing()

		peer.Send(wire.Room, nil)
		peer.Expect(wire.ReturnRoom)
		peer.ExpectBody(wire.AskRoom, askRoomBody(largeBytes+1))
	})
}
