package monitor

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/watchdog"
)

func TestNoticeSaysEnoughToActOn(t *testing.T) {
	v := verdict{ID: verdictID{Reporter: 1}, Report: &watchdog.Report{Cause: watchdog.OBCount, Culprits: []int{3, 4}, Rerun: "-gex:obcount 7"}}
	const bare = "sluice: rank 2: obcount: ranks 3-4 (rerun with -gex:obcount 7); rank 1 prints the report"
	if got := v.notice(2); got != bare {
		t.Errorf("without a journal: %s", got)
	}
	v.Report.Inspect = reportCommand("my job")
	if got := v.notice(2); got != bare+"; to see it again, run: sluice report 'my job'" {
		t.Errorf("with a journal: %s", got)
	}
}

func TestVerdictIsSentOnEachNewConnUntilItIsAcknowledged(t *testing.T) {
	runJob(t, 3, func(j *job) {
		_, next, reporter := j.monitor(0), j.peer(1), j.peer(2)
		pass(time.Second)
		reporter.send(0, verdictOf(2, 1, watchdog.LinkFailed, 0, 2), verdictOf(2, 2, watchdog.LinkFailed, 1, 2))
		next.take(2, verdictMessages)
		reconnect := func() {
			next.Cut()
			pass(time.Second)
		}
		reconnect()
		first := next.take(2, verdictMessages)[0]

		first.reply(message{Acknowledged: first.Sequence})
		pass(0)
		reconnect()
		second := next.take(1, verdictMessages)[0]
		if second.Verdict.ID.Number != 2 {
			t.Fatalf("verdict %+v was sent again after its acknowledgement", second.Verdict.ID)
		}

		second.reply(message{Acknowledged: second.Sequence})
		pass(0)
		reconnect()
		next.take(0, verdictMessages)
	})
}

func TestRepeatedVerdictIsAcknowledgedButAppliedOnce(t *testing.T) {
	runJob(t, 2, func(j *job) {
		r, reporter := j.monitor(0), j.peer(1)
		// A deadlock can recur, so only its ID shows that a verdict is a repeat.
		for range 2 {
			reporter.send(0, verdictOf(1, 1, watchdog.Deadlock, 1))
			reporter.take(1, acknowledgements)
		}
		r.wantCalls("apply deadlock: rank 1")
		reporter.send(0, verdictOf(1, 2, watchdog.Deadlock, 1))
		r.wantCalls("apply deadlock: rank 1", "apply deadlock: rank 1")
	})
}

const testGrace = 3 * time.Second

func TestActionDecidesWhatFollowsAVerdict(t *testing.T) {
	const applied = "apply deadlock: rank 1"
	for action, want := range map[string][]string{
		flags.ActionError: {applied}, flags.ActionExit: {applied, "exit 70"}, flags.ActionFreeze: {"stop", applied, "exit 70"},
	} {
		runJob(t, 2, func(j *job) {
			r, reporter := j.monitor(0, withAction(action)), j.peer(1)
			reporter.send(0, verdictOf(1, 1, watchdog.Deadlock, 1))
			pass(testGrace - time.Second)
			r.wantCalls(slices.DeleteFunc(slices.Clone(want), func(call string) bool { return call == "exit 70" })...)
			pass(time.Second)
			r.wantCalls(want...)
		})
	}
}

func TestVerdictWaitsForTheJournal(t *testing.T) {
	runJob(t, 2, func(j *job) {
		written := make(chan struct{})
		r, reporter := j.monitor(0, func(c *Config) { c.Recorder = fakeRecorder{written} }), j.peer(1)
		reporter.send(0, verdictOf(1, 1, watchdog.Deadlock, 1))
		pass(minJournalTime / 2)
		r.wantCalls()
		close(written)
		pass(0)
		r.wantCalls("apply deadlock: rank 1")
	})
}

func TestHeldLockIsReportedThoughStderrAndTheJournalHang(t *testing.T) {
	runJob(t, 1, func(j *job) {
		release := make(chan struct{})
		defer close(release)
		unread, stderr := io.Pipe()
		defer func() { _ = unread.Close() }()
		r := j.monitor(0, func(c *Config) {
			c.TouchLock = func() { <-release }
			c.Stderr = stderr
			c.Recorder = fakeRecorder{release}
		})
		pass(testTimeout)
		r.wantCalls()
		pass(lockInterval + minJournalTime + time.Second)
		r.wantCalls("apply lock-held: rank 0")
	})
}

func TestWhatAVerdictCovers(t *testing.T) {
	of := func(cause watchdog.Cause, culprits ...int) snapshot.Finding {
		return snapshot.Finding{Cause: cause, Culprits: culprits}
	}
	gpuError := func(ordinal int) snapshot.Finding {
		return snapshot.Finding{Cause: watchdog.GPUError, Culprits: []int{1}, GPU: &watchdog.GPUFault{Ordinal: ordinal}}
	}
	for name, c := range map[string]struct {
		verdict, later snapshot.Finding
		covered        bool
	}{
		"one of several lost ranks":     {of(watchdog.PeerLost, 1, 2), of(watchdog.PeerLost, 2), true},
		"another lost rank":             {of(watchdog.PeerLost, 1), of(watchdog.PeerLost, 1, 2), false},
		"the silence of a lost rank":    {of(watchdog.PeerLost, 1), of(watchdog.PeerStalled, 1), true},
		"the death of a stalled rank":   {of(watchdog.PeerStalled, 1), of(watchdog.PeerLost, 1), false},
		"a link to a removed rank":      {of(watchdog.GPULost, 1), failedLink(0, 1), true},
		"the failure of a stalled link": {of(watchdog.LinkStalled, 0, 1), failedLink(0, 1), true},
		"another link of the same rank": {failedLink(0, 1), failedLink(1, 2), false},
		"an error of a lost GPU":        {of(watchdog.GPULost, 1), gpuError(0), true},
		"an error of another GPU":       {gpuError(0), gpuError(1), false},
		"a pool that has starved again": {of(watchdog.OBCount, 1), of(watchdog.OBCount, 1), false},
	} {
		vs := verdicts{settled: map[string]bool{}, lost: map[int]bool{}, removed: map[int]bool{}}
		vs.settle(c.verdict)
		if got := vs.covers(c.later); got != c.covered {
			t.Errorf("%s: covered is %v, want %v", name, got, c.covered)
		}
	}
}
