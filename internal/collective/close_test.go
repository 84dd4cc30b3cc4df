package collective

import (
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

var errNotQuiet = errors.New("the rank could not establish that the job is quiet")

// quiesce calls Quiesce on some ranks. Each call fails with errNotQuiet, or else with the verdict if there is one.
func (s *script) quiesce(ranks ...int) (calls []*testpeer.Call) {
	for _, rank := range ranks {
		calls = append(calls, s.Go(func() error {
			quiet, verdict := s.engines[rank].Quiesce(0)
			switch {
			case !quiet:
				return errNotQuiet
			case verdict != nil:
				return verdict
			}
			return nil
		}))
	}
	return calls
}

// serve begins or ends a piece of work on a rank.
func (s *script) serve(rank int, begun bool) {
	s.Rank(rank).Do(func() { s.engines[rank].core.Serve(begun) })
}

func (s *script) expectSteps(want int) {
	s.t.Helper()
	if got := s.Relay(0, 1).Delivered(wire.Step); got != want {
		s.t.Errorf("rank 0 sent rank 1 %d steps, want %d", got, want)
	}
}

func TestAQuietJobClosesAfterTwoChecks(t *testing.T) {
	runScript(t, 2, func(_ *testing.T, s *script) {
		first := s.quiesce(0)[0]
		first.ExpectBlocked()
		s.quiesce(1)[0].ExpectSuccess()
		first.ExpectSuccess()
		s.expectSteps(2)
	})
}

func TestWorkThatReachesAnIdleRankNeedsAnotherCheck(t *testing.T) {
	runScript(t, 2, func(_ *testing.T, s *script) {
		s.serve(1, true)
		calls := s.quiesce(0, 1)
		s.serve(0, true) // Rank 0 has already said that it is idle.
		s.serve(1, false)
		calls[1].ExpectBlocked()
		s.serve(0, false)
		calls[0].ExpectSuccess()
		calls[1].ExpectSuccess()
		s.expectSteps(3)
	})
}

func TestCloseFailsAUserEventThatNothingCanTrigger(t *testing.T) {
	runScript(t, 2, func(t *testing.T, s *script) {
		forgotten, core := s.engines[1].core.NewUserEvent("forgotten", 0), s.engines[0].core
		merged := core.Merge(t.Context(), 1, func(int) event.ID { return forgotten })
		waited := s.Go(func() error { return core.WaitFor(t.Context(), merged) })
		first := s.quiesce(0)[0]
		waited.ExpectBlocked() // Rank 1 may still trigger it.

		s.quiesce(1)[0].ExpectSuccess()
		first.ExpectSuccess()
		waited.ExpectError(fault.Closed, "forgotten", "nothing is left that could trigger it")
	})
}

func TestCloseKeepsAUserEventWhileAFrameIsInFlight(t *testing.T) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		s := &script{Job: job, t: t}
		s.engines = []*Engine{NewEngine(s.newCopyEngine(0), s, nil)}
		core := s.engines[0].core
		job.Start()
		// answer completes one check, by returning rank 0's step with another value.
		answer := func(sum idleSum) {
			body, value := job.Peer(1).Expect(wire.Step), sum.encode()
			copy(body[len(body)-len(value):], value)
			job.Peer(1).Send(wire.Step, body)
		}
		id := core.NewUserEvent("", 0)
		waited := job.Go(func() error { return core.WaitFor(t.Context(), id) })
		closed := s.quiesce(0)[0]
		for range 3 {
			answer(idleSum{open: 1, framesInFlight: 1}) // The frame may yet lead to a trigger.
		}
		waited.ExpectBlocked()

		answer(idleSum{open: 1})
		waited.ExpectError(fault.Closed)
		answer(idleSum{changed: 1})
		answer(idleSum{})
		closed.ExpectSuccess()
	})
}

func TestCloseInPlaceOfACollectiveIsAMismatch(t *testing.T) {
	// In a group of three, each rank has a different role.
	for closing, others := range [][]int{{1, 2}, {0, 2}, {0, 1}} {
		for _, value := range []string{"short", strings.Repeat("long", 5000)} {
			runScript(t, 3, func(_ *testing.T, s *script) {
				s.spendEagerCredit(others[0], closing)
				early := s.call(others[0], value)
				closed := s.quiesce(closing)
				late := s.call(others[1], value)
				s.mismatchVerdict(others[0])
				early.ExpectError(fault.Mismatch, "called Close")
				late.ExpectError(fault.Mismatch, "called Close")
				for _, c := range append(closed, s.quiesce(others...)...) {
					c.ExpectSuccess()
				}
			})
		}
	}
}

func TestCloseBecauseOfAVerdictIsNotAMismatch(t *testing.T) {
	runScript(t, 3, func(t *testing.T, s *script) {
		s.verdict(rank2Lost, 0)
		closed := s.quiesce(0)
		call := s.call(1, "b")
		call.ExpectBlocked()
		s.verdict(rank2Lost, 1)
		call.ExpectError(fault.Verdict, "peer-lost")
		if len(s.findings[1]) > 0 {
			t.Errorf("rank 1 has reported %+v", s.findings[1])
		}
		for _, c := range append(closed, s.quiesce(1)...) {
			c.ExpectError(fault.Verdict, "peer-lost")
		}
	})
}

func TestSurvivorsCloseWithoutARankThatIsLostMeanwhile(t *testing.T) {
	runScript(t, 3, func(_ *testing.T, s *script) {
		calls := s.quiesce(0, 1)
		s.verdict(rank2Lost, 1)
		calls[1].ExpectBlocked()
		s.verdict(rank2Lost, 0)
		for _, c := range calls {
			c.ExpectError(fault.Verdict, "peer-lost")
		}
	})
}

func TestCloseGoesAroundACutLink(t *testing.T) {
	runScript(t, 3, func(_ *testing.T, s *script) {
		s.verdict(cut(0, 1), 0, 1, 2)
		calls := s.quiesce(0, 2)
		calls[0].ExpectBlocked()
		for _, c := range append(calls, s.quiesce(1)...) {
			c.ExpectError(fault.Verdict, "link-failed")
		}
		s.expectSteps(0)
	})
}

func TestARankClosesAloneIfNoneCanReachAllTheOthers(t *testing.T) {
	runScript(t, 2, func(_ *testing.T, s *script) {
		s.verdict(cut(0, 1), 0)
		s.serve(0, true)
		closed := s.quiesce(0)[0]
		closed.ExpectBlocked()
		s.serve(0, false)
		closed.ExpectError(errNotQuiet)
	})
}

func TestLeaveWaitsForTheOthersUnlessOneHasFinished(t *testing.T) {
	runScript(t, 2, func(_ *testing.T, s *script) {
		leave := func(rank int) *testpeer.Call {
			return s.Go(func() error {
				s.engines[rank].Leave()
				return nil
			})
		}
		s.quiesce(0, 1)
		s.Relay(1, 0).Hold(wire.Step)
		first := leave(0)
		leave(1).ExpectSuccess()
		first.ExpectBlocked()
		s.engines[0].NotePeerLeft()
		first.ExpectSuccess()
	})
}
