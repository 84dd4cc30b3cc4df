package task

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

// request has a peer spawn a task with a short argument on rank 0.
func (s *script) request(peer int, number uint64, argument string) {
	s.Peer(peer).Send(wire.Spawn, spawnBody(scripted, int32(peer), number, []byte(argument)))
}

// reserveAllRoom has rank 1 ask for the whole budget, which must be granted at once.
func (s *script) reserveAllRoom() {
	s.t.Helper()
	s.Peer(1).Send(wire.AskRoom, askRoomBody(roomBytes))
	s.Peer(1).Expect(wire.Room)
}

func TestCreditReturnsWhenATaskStartsAndTheResultWhenItEnds(t *testing.T) {
	runScript(t, func(t *testing.T, s *script) {
		peer := s.Peer(1)
		s.request(1, 1, "first")
		first := s.expectStart([]byte("first"))
		peer.SendItem(wire.LongSpawn, nil, spawnBody(scripted, 1, 2, pattern(halfWindowBytes)))
		s.expectNoStart()
		if credit := peer.CreditReturned(wire.RootTask); credit > 1 {
			t.Errorf("%d units of credit have returned while the task is queued", credit)
		}

		s.finish(first, []byte("short"), nil)
		peer.ExpectBody(wire.Result, resultBody(1, []byte("short"), nil))
		second := s.expectStart(pattern(halfWindowBytes))
		if credit := peer.CreditReturned(wire.RootTask); credit != 1+halfWindowUnits {
			t.Errorf("%d units of credit have returned, want those of both tasks", credit)
		}
		s.finish(second, pattern(longBytes), nil)
		s.expectMessage(wire.LongResult, resultBody(2, pattern(longBytes), nil))
	})
}

func TestAnUnknownTaskIsAnsweredWithAnError(t *testing.T) {
	for want, d := range map[string]*Definition{
		"no task of that name, only [scripted]": {Name: "other", Signature: scripted.Signature},
		"registered it as func(bytes) bytes":    {Name: scripted.Name, Signature: "func(int) int"},
	} {
		runScript(t, func(t *testing.T, s *script) {
			d.Identify()
			s.Peer(1).Send(wire.Spawn, spawnBody(d, 1, 1, nil))
			r := wire.NewReader(s.Peer(1).Expect(wire.Result)[8:])
			if err := wire.ReadError(&r); err == nil || err.Code != fault.Mismatch || !strings.Contains(err.Text, want) {
				t.Errorf("the answer is %v, want a mismatch that says %q", err, want)
			}
		})
	}
}

func TestStopEndsAQueuedTaskAndCancelsARunningOne(t *testing.T) {
	runScript(t, func(t *testing.T, s *script) {
		peer := s.Peer(1)
		s.request(1, 1, "running")
		s.request(1, 2, "queued")
		task := s.expectStart([]byte("running"))
		peer.Send(wire.StopTask, numberBody(2))
		peer.ExpectBody(wire.Result, resultBody(2, nil, ops.ErrCanceled))

		peer.Send(wire.StopTask, numberBody(1))
		peer.ExpectNothing()
		if task.ctx.Err() == nil {
			t.Fatal("the task's context was not canceled")
		}
		s.finish(task, nil, errors.New("only a symptom"))
		peer.ExpectBody(wire.Result, resultBody(1, nil, ops.ErrCanceled))

		peer.Send(wire.StopTask, numberBody(1)) // It has crossed the result.
		peer.ExpectNothing()
		s.expectNoStart()
	})
}

func TestAWaitingTaskGivesUpItsSlotAndGetsItBackBeforeANewTask(t *testing.T) {
	runScript(t, func(_ *testing.T, s *script) {
		s.spawn(0, []byte("parent"))
		parent := s.expectStart([]byte("parent"))
		child := s.spawnUnder(parent.ctx, 0, []byte("child"))
		s.spawn(0, []byte("new"))
		s.expectNoStart()

		waited := s.Go(func() error { return s.core.WaitFor(parent.ctx, child.id) })
		s.finish(s.expectStart([]byte("child")), nil, nil)
		waited.ExpectSuccess()
		s.expectNoStart()
		s.finish(parent, nil, nil)
		s.expectStart([]byte("new"))
	})
}

func TestAPanicFailsOnlyItsTask(t *testing.T) {
	runScript(t, func(_ *testing.T, s *script) {
		task := s.spawn(0, nil)
		s.spawn(0, []byte("next"))
		s.expectStart(nil).last <- func() ([]byte, error) { panic("on purpose") }
		s.wait(task.id).ExpectError(fault.Task, "panic: on purpose", "serve_test.go")
		s.expectStart([]byte("next"))
	})
}

func TestAPeerThatTakesNoResultsHasNoMoreTasksStarted(t *testing.T) {
	runScript(t, func(_ *testing.T, s *script) {
		s.request(1, 1, "first")
		s.request(1, 2, "held")
		s.request(2, 1, "healthy")
		s.Peer(1).HoldCredit()
		s.finish(s.expectStart([]byte("first")), pattern(maxUnsentResultBytes), nil)
		s.finish(s.expectStart([]byte("healthy")), nil, nil)
		s.expectNoStart()
		s.Peer(1).ReleaseCredit()
		s.expectStart([]byte("held"))
	})
}

func TestRoomIsHeldUntilItsTaskStarts(t *testing.T) {
	runScript(t, func(_ *testing.T, s *script) {
		s.spawn(0, nil)
		busy := s.expectStart(nil)
		s.reserveAllRoom()
		s.Peer(1).SendItem(wire.LargeSpawn, nil, spawnBody(scripted, 1, 1, pattern(largeBytes)))
		s.Peer(2).Send(wire.AskRoom, askRoomBody(1))
		time.Sleep(10 * stallCheckInterval) // A task that has arrived in full never counts as stalled.
		s.Peer(2).ExpectNothing()

		s.finish(busy, nil, nil)
		s.expectStart(pattern(largeBytes))
		s.Peer(2).Expect(wire.Room)
	})
}

func TestAStalledSenderLosesItsRoom(t *testing.T) {
	message := spawnBody(scripted, 1, 1, pattern(largeBytes))
	raw := append(testpeer.Opening(wire.LargeSpawn, nil, len(message)).Bytes(), testpeer.Frame{Kind: wire.Fragment, Body: message}.Bytes()...)
	for _, sent := range []int{0, len(raw) / 2} {
		runScript(t, func(_ *testing.T, s *script) {
			stalled, healthy := s.Peer(1), s.Peer(2)
			s.reserveAllRoom()
			stalled.HoldCredit()
			stalled.Write(raw[:sent])
			healthy.Send(wire.AskRoom, askRoomBody(roomBytes))
			time.Sleep(stallCheckInterval)
			healthy.ExpectNothing()
			time.Sleep(stallCheckInterval)
			healthy.Expect(wire.Room)

			stalled.Write(raw[sent:])
			stalled.ExpectBody(wire.Reject, wire.AppendError(numberBody(0), errRevoked))
			s.expectNoStart()
			stalled.Send(wire.ReturnRoom, nil)
			healthy.Send(wire.ReturnRoom, nil)
			s.reserveAllRoom()
		})
	}
}

func TestAFrameThatBreaksTheProtocolBreaksTheLink(t *testing.T) {
	for name, send := range map[string]func(p *testpeer.Peer){
		"a short spawn":               func(p *testpeer.Peer) { p.Send(wire.Spawn, numberBody(1)) },
		"a result for no task":        func(p *testpeer.Peer) { p.Send(wire.Result, resultBody(1, nil, nil)) },
		"room that was not asked for": func(p *testpeer.Peer) { p.Send(wire.Room, nil) },
		"a return of no room":         func(p *testpeer.Peer) { p.Send(wire.ReturnRoom, nil) },
		"a request for too much":      func(p *testpeer.Peer) { p.Send(wire.AskRoom, askRoomBody(roomBytes+1)) },
		"a large spawn with no room":  func(p *testpeer.Peer) { p.SendItem(wire.LargeSpawn, nil, spawnBody(scripted, 1, 1, nil)) },
	} {
		runScript(t, func(t *testing.T, s *script) {
			send(s.Peer(1))
			s.expectNoStart()
			if s.Rank(0).BrokenLinks() != 1 {
				t.Errorf("%s did not break the link", name)
			}
		})
	}
}
