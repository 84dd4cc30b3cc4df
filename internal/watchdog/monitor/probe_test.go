package monitor

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/watchdog"
)

func TestSilentPeerWarnsAndThenFails(t *testing.T) {
	runJob(t, 3, func(j *job) {
		reporter, finder, silent := j.monitor(0), j.monitor(1), j.peer(2)
		pass(time.Minute)
		silent.Hold(true)
		pass(testWarn - fastInterval)
		finder.wantPrinted(0, "sluice")

		pass(time.Second)
		finder.wantPrinted(1, "looks like peer-stalled: rank 2 does not answer rank 1")
		pass(testTimeout - testWarn - time.Second)
		finder.wantCalls()

		pass(2 * time.Second)
		reporter.wantCalls("apply peer-stalled: rank 2")
		reporter.wantPrinted(1, "sluice watchdog: cause=peer-stalled culprit=2\n")
		finder.wantCalls("apply peer-stalled: rank 2")
		finder.wantPrinted(1, "sluice: warning:")
		finder.wantPrinted(1, "rank 0 prints the report")
		finder.wantPrinted(0, "cleared")
	})
}

func TestWarningClearsWhenThePeerAnswers(t *testing.T) {
	for action, silence := range map[string]time.Duration{flags.ActionError: testTimeout - time.Second, flags.ActionWarn: 5 * testTimeout} {
		runJob(t, 2, func(j *job) {
			finder, slow := j.monitor(0, withAction(action)), j.peer(1)
			for round := 1; round <= 2; round++ {
				pass(time.Second)
				slow.Hold(true)
				pass(silence)
				finder.wantPrinted(round, "looks like peer-stalled")
				finder.wantPrinted(round-1, "cleared")
				slow.Hold(false)
				pass(time.Second)
				finder.wantPrinted(round, "sluice: cleared: rank 0 no longer sees peer-stalled of rank 1\n")
			}
			finder.wantCalls()
		})
	}
}

func TestConnThatLosesItsPacketsIsReplacedBeforeAWarning(t *testing.T) {
	runJob(t, 2, func(j *job) {
		finder, healthy := j.monitor(0), j.peer(1)
		pass(time.Second)
		healthy.DropPackets()
		pass(2 * testTimeout)
		finder.wantPrinted(0, "sluice")
	})
}

func TestChangedConfirmationsArePassedOnOnce(t *testing.T) {
	runJob(t, 3, func(j *job) {
		waiting, _, far := j.monitor(0), j.peer(1), j.peer(2)
		far.send(0, verdictOf(2, 1, watchdog.LinkFailed, 0, 2))
		far.confirmed.Store(&ledger.Confirmations{0: ledger.WritesEnded})
		pass(2 * probeLinger)
		const applied = "apply link-failed: ranks 0,2"
		waiting.wantCalls(applied)

		// Rank 2 is not the next rank, so it is pinged only once its confirmations are awaited.
		waiting.config.Ledger.SetUnconfirmed([]int{2})
		pass(2 * time.Second)
		waiting.wantCalls(applied, "rank 2 confirmed map[0:1]")

		far.Cut()
		far.confirmed.Store(&ledger.Confirmations{0: ledger.WritesEnded | ledger.Drained})
		pass(2 * time.Second)
		waiting.wantCalls(applied, "rank 2 confirmed map[0:1]", "rank 2 confirmed map[0:3]")
	})
}

func TestPongCarriesTheLedgersConfirmations(t *testing.T) {
	runJob(t, 2, func(j *job) {
		waiting, confirming := j.monitor(0), j.monitor(1)
		pass(time.Second)
		waiting.wantCalls()
		confirming.config.Ledger.Confirm(0, ledger.WritesEnded)
		pass(time.Second)
		waiting.wantCalls("rank 1 confirmed map[0:1]")
	})
}

func TestProbeBudgetAllowsABurstAndThenASteadyRate(t *testing.T) {
	const ranksPerCore = 5
	var budget probeBudget
	spend := func(now time.Duration) (probes int) {
		for budget.take(now, ranksPerCore) {
			probes++
		}
		return probes
	}
	got := [...]int{spend(0), spend(time.Second / 2), spend(time.Hour)}
	if want := [...]int{probeBurst, probesPerCore / ranksPerCore / 2, probeBurst}; got != want {
		t.Errorf("the budget had %v probes at first, after half a second and after an hour, want %v", got, want)
	}
}
