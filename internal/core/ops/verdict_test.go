package ops

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/watchdog"
)

func TestWhichPairsOfRanksAVerdictFails(t *testing.T) {
	pairs := [][2]int{{0, 0}, {0, 1}, {0, 2}, {1, 2}}
	for _, test := range []struct {
		cause    watchdog.Cause
		culprits []int
		failed   [][2]int
		evicts1  bool
	}{
		{watchdog.PeerLost, []int{1}, [][2]int{{0, 1}, {1, 2}}, true},
		{watchdog.PeerStalled, []int{0}, pairs, true},
		{watchdog.LinkFailed, []int{0, 1}, [][2]int{{0, 1}, {1, 2}}, false}, // Rank 0 cannot ask rank 1 for anything.
		{watchdog.LinkStalled, []int{1, 2}, [][2]int{{1, 2}}, false},
		{watchdog.CollectiveMismatch, []int{0, 1}, nil, false},
	} {
		runScript(t, 16, func(t *testing.T, s *script) {
			s.verdict(test.cause, test.culprits...)
			failed := slices.DeleteFunc(slices.Clone(pairs), func(p [2]int) bool { return s.core.PairError(p[0], p[1]) == nil })
			if !slices.Equal(failed, test.failed) || s.core.Evicted(1) != test.evicts1 {
				t.Errorf("%+v: the pairs %v fail, and Evicted(1) is %v", test, failed, s.core.Evicted(1))
			}
		})
	}
}

func TestRecurringVerdictsAddNothingToWhatEveryCopyChecks(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		s.verdict(watchdog.LinkStalled, 1, 2)
		for range 100 {
			s.verdict(watchdog.Deadlock, 0, 1)
			s.verdict(watchdog.OBCount, 0)
		}
		if checked := len(s.core.linkVerdicts); checked != 1 {
			t.Errorf("every copy checks %d verdicts, want only the one on a link", checked)
		}
	})
}

func TestALostPeerFailsOnlyWhatNeedsIt(t *testing.T) {
	runScript(t, 1, func(t *testing.T, s *script) {
		local, bound, unbound := s.start(), s.userEvent("bound"), s.userEvent("unbound")
		s.Peer(1).Send(wire.Bind, bindBody(bound, true))
		s.Peer(1).Send(wire.Bind, bindBody(unbound, true))
		s.Peer(1).Send(wire.Bind, bindBody(unbound, false))
		lostWait, healthyWait := s.wait(s.eventOf(1, 7)), s.wait(s.eventOf(2, 7))
		lostSubmit, healthySubmit := s.submit(t.Context(), &work{rank: 1}), s.submit(t.Context(), &work{rank: 2})
		trigger, canceled := s.trigger(s.eventOf(1, 8)), s.cancel(s.eventOf(1, 9))

		s.verdict(watchdog.PeerLost, 1)
		lostWait.ExpectError(fault.Verdict, "peer-lost")
		lostSubmit.ExpectError(fault.Verdict)
		for _, id := range []event.ID{bound, trigger, canceled, s.eventOf(1, 10)} {
			s.wait(id).ExpectError(fault.Verdict)
		}
		if !s.Peer(1).Closed() {
			t.Error("the link to the lost rank is still open")
		}

		s.wait(unbound).ExpectBlocked()
		s.finish(local, nil)
		healthySubmit.ExpectSuccess()
		s.Peer(2).Send(wire.Trigger, triggerBody(s.eventOf(2, 7), nil))
		healthyWait.ExpectSuccess()
	})
}

func TestARemoteErrorWaitsBrieflyForItsVerdict(t *testing.T) {
	for _, reason := range []string{"only the full report has a reason", ""} {
		runScript(t, 16, func(t *testing.T, s *script) {
			report := &watchdog.Report{Cause: watchdog.PeerLost, Culprits: []int{2}, Reason: reason}
			waited := s.wait(s.eventOf(1, 7))
			s.Peer(1).Send(wire.Trigger, triggerBody(s.eventOf(1, 7), fault.FromReport(report)))
			waited.ExpectBlocked()
			if reason != "" {
				s.core.ApplyVerdict(report, false)
			} else { // The verdict never arrives.
				time.Sleep(remoteErrorTimeout)
			}
			if verdict, ok := errors.AsType[*watchdog.Error](waited.Result()); !ok || verdict.Report.Reason != reason {
				t.Errorf("the wait gave %v, want a report with the reason %q", waited.Result(), reason)
			}
		})
	}
}

func TestADeadlockVerdictFailsTheCycleAndItsDependents(t *testing.T) {
	runScript(t, 16, func(_ *testing.T, s *script) {
		id := s.userEvent("")
		inCycle := s.start(id)
		s.trigger(id, inCycle.id)
		unrelated := s.start()
		cycle := []watchdog.Operation{{Requester: 0, Number: inCycle.id.Number}, {Requester: 1, Number: unrelated.id.Number}}
		s.core.ApplyVerdict(&watchdog.Report{Cause: watchdog.Deadlock, Cycle: cycle}, false)
		s.wait(id).ExpectError(fault.Verdict, "deadlock")
		s.wait(unrelated.id).ExpectBlocked()
	})
}

// abandonOnVerdict treats w as an engine treats work that rank 1 is carrying out. It returns the event which says that
// w's memory is safe.
func (s *script) abandonOnVerdict(w *work, cause watchdog.Cause, culprits ...int) event.ID {
	s.core.OnVerdict(func(v *Verdict) {
		if !w.recycled {
			w.GiveUp(v.Err)
			s.core.Disown(&w.Op)
		}
	})
	s.core.OnRecheck(func() {
		switch {
		case w.recycled:
		case s.core.Confirmed(1, 0, ledger.Drained|ledger.CopiesEnded):
			s.core.Finish(&w.Op, nil)
		default:
			s.core.AskToConfirm(1)
		}
	})
	s.verdict(cause, culprits...)
	waited := s.wait(w.id)
	waited.ExpectError(fault.Verdict)
	failure, _ := errors.AsType[*event.Failure](waited.Result())
	return failure.Safe
}

func TestWorkInFlightIsSafeOnceThePeerHasConfirmedEverything(t *testing.T) {
	runScript(t, 1, func(t *testing.T, s *script) {
		safe := s.wait(s.abandonOnVerdict(s.start(), watchdog.LinkFailed, 0, 1))
		s.start() // The disowned operation has given up its place.

		s.core.ReceiveConfirmations(1, ledger.Confirmations{0: ledger.Drained, 2: ledger.CopiesEnded})
		s.core.ReceiveConfirmations(2, ledger.Confirmations{0: ledger.CopiesEnded})
		safe.ExpectBlocked()
		if asked := s.core.Ledger.Unconfirmed(); !slices.Equal(asked, []int{1}) {
			t.Errorf("the watchdog would ping the ranks %v, want rank 1", asked)
		}
		s.core.ReceiveConfirmations(1, ledger.Confirmations{0: ledger.CopiesEnded})
		safe.ExpectSuccess()
		if asked := s.core.Ledger.Unconfirmed(); len(asked) > 0 {
			t.Errorf("the watchdog would still ping the ranks %v", asked)
		}
	})
}

func TestADeadRankNeedsToConfirmNothing(t *testing.T) {
	runScript(t, 1, func(_ *testing.T, s *script) {
		safe := s.wait(s.abandonOnVerdict(s.start(), watchdog.PeerStalled, 1))
		safe.ExpectBlocked()
		s.verdict(watchdog.PeerLost, 1)
		safe.ExpectSuccess()
	})
}

func TestCloseDoesNotWaitForAConfirmation(t *testing.T) {
	runScript(t, 1, func(_ *testing.T, s *script) {
		safe := s.wait(s.abandonOnVerdict(s.start(), watchdog.PeerStalled, 1))
		s.drain(0).ExpectSuccess()
		safe.ExpectError(errNeverSafe)
	})
}
