package journal

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const second = time.Second

// fourRanks returns a job whose records all end at 30 s. The missing ranks have no record.
func fourRanks(missing ...int) *Job {
	j := &Job{Ranks: 4}
	for rank := range j.Ranks {
		if !slices.Contains(missing, rank) {
			j.RankRecords = append(j.RankRecords, RankRecord{
				Identity: Identity{Rank: rank, Ranks: j.Ranks, Host: "h", PID: 100 + rank, Warn: 10 * second, Timeout: 60 * second},
				State:    State{At: 30 * second, Snapshot: snapshot.Snapshot{Rank: rank}},
			})
		}
	}
	return j
}

func (j *Job) warn(on, finder int, at time.Duration, cause watchdog.Cause, culprits ...int) *Incident {
	s := &j.Of(on).State
	s.Incidents = append(s.Incidents, Incident{At: at, Finder: finder, Finding: snapshot.Finding{Cause: cause, Culprits: culprits, Stalled: 10 * second, Warning: true}})
	return &s.Incidents[len(s.Incidents)-1]
}

// stopFinder makes rank 1 warn about rank 2, and be stopped itself before rank 2 resumes. It returns that warning.
func (j *Job) stopFinder() *Incident {
	j.Of(1).State.At, j.Of(2).State.Resumed = 11*second, 12*second
	j.warn(0, 0, 21*second, watchdog.PeerStalled, 1)
	return j.warn(1, 1, 10*second, watchdog.PeerStalled, 2)
}

func (j *Job) addVerdict(at time.Duration, cause watchdog.Cause, culprits ...int) {
	j.RankRecords[0].Verdict = &Verdict{At: at, Report: &watchdog.Report{Cause: cause, Culprits: culprits}}
}

// addLoss makes some ranks record the loss of another at 29 s.
func (j *Job) addLoss(lost int, on ...int) {
	for _, rank := range on {
		j.Of(rank).Verdict = &Verdict{At: 29 * second, Report: &watchdog.Report{Cause: watchdog.PeerLost, Culprits: []int{lost}}}
	}
}

func TestDiagnosis(t *testing.T) {
	const stalled = watchdog.PeerStalled
	for _, c := range []struct {
		name    string
		missing []int
		setUp   func(*Job)
		basis   Basis
		want    string
	}{
		{"nothing", nil, func(*Job) {}, Healthy, "nothing is stuck"},
		{"an idle service", nil, func(j *Job) {
			for rank := range j.Ranks {
				j.Of(rank).State.Snapshot.Still, j.Of(rank).State.Snapshot.Idle = 20*second, 20*second
			}
			s := &j.Of(0).State.Snapshot
			s.Unfinished, s.Waits.Endless = 1, 1
			s.Pending = []watchdog.Operation{{Kind: "receive", Wait: watchdog.WaitRequest, Message: &watchdog.Message{From: watchdog.Any}}}
			s.Backlog = []watchdog.Backlog{{Kind: "receive", Wait: watchdog.WaitRequest, Count: 1}}
		}, Healthy, "nothing is stuck"},
		{"no records", []int{0, 1, 2, 3}, func(*Job) {}, Healthy, "nothing is stuck"},
		{"a warning", []int{3}, func(j *Job) { j.warn(2, 2, 20*second, stalled, 3) }, ByWarning, "cause=peer-stalled culprit=3"},
		{"two stopped ranks", []int{1, 3}, func(j *Job) {
			j.warn(2, 2, 20*second, stalled, 3)
			j.warn(0, 0, 21*second, stalled, 1)
		}, ByWarning, "cause=peer-stalled culprit=1,3"},
		{"an effect that warned first", nil, func(j *Job) {
			j.warn(0, 0, 19*second, watchdog.Unknown, 1)
			j.warn(1, 1, 20*second, watchdog.GPUStalled, 1)
		}, ByWarning, "cause=gpu-stalled culprit=1"},
		{"a warning that cleared", nil, func(j *Job) {
			j.warn(2, 2, 20*second, stalled, 3).Cleared = 22 * second
			j.warn(1, 2, 20*second, stalled, 3)
		}, Healthy, "nothing is stuck"},
		{"a stopped rank that was woken to be killed", []int{3}, func(j *Job) {
			j.warn(2, 2, 20*second, stalled, 3).Cleared = 30*second - time.Millisecond
		}, ByWarning, "cause=peer-stalled culprit=3"},
		{"a rank that resumed after its finder had stopped", nil, func(j *Job) {
			j.stopFinder()
		}, ByWarning, "cause=peer-stalled culprit=1"},
		{"the same, without the finder's record", []int{1}, func(j *Job) {
			j.warn(0, 1, 10*second, stalled, 2)
			j.Of(2).State.Resumed = 12 * second
			j.warn(0, 0, 21*second, stalled, 1)
		}, ByWarning, "cause=peer-stalled culprit=1"},
		{"the same, with the finder woken to be killed", nil, func(j *Job) {
			j.stopFinder().Cleared = 30 * second
			j.Of(1).State.At, j.Of(1).State.Resumed = 30*second, 30*second-time.Millisecond
		}, ByWarning, "cause=peer-stalled culprit=1"},
		{"the same, before anyone has warned of the finder", nil, func(j *Job) {
			j.stopFinder()
			j.Of(0).State.Incidents = nil
			j.Of(0).State.Silent = []snapshot.Silence{{Suspect: watchdog.Suspect{Rank: 1}, For: 6 * second}}
			j.Of(1).State.Silent = []snapshot.Silence{{Suspect: watchdog.Suspect{Rank: 2}, For: 11 * second}}
		}, BySuspicion, "cause=peer-stalled culprit=1"},
		{"a rank that resumed, and was stopped again", nil, func(j *Job) {
			j.stopFinder()
			j.Of(2).State.At = 15 * second
		}, ByWarning, "cause=peer-stalled culprit=1,2"},
		{"the same briefly, before anyone has warned of the finder", nil, func(j *Job) {
			j.stopFinder()
			j.Of(0).State.Incidents, j.Of(2).State.Resumed = nil, 30*second
			j.Of(0).State.Silent = []snapshot.Silence{{Suspect: watchdog.Suspect{Rank: 1}, For: 8 * second}}
		}, ByWarning, "cause=peer-stalled culprit=1,2"},
		{"a finder that is slow to answer, and still records", []int{3}, func(j *Job) {
			j.warn(2, 2, 20*second, stalled, 3)
			j.Of(0).State.Silent = []snapshot.Silence{{Suspect: watchdog.Suspect{Rank: 2}, For: 3 * second}}
		}, ByWarning, "cause=peer-stalled culprit=3"},
		{"a rank that resumed only to be killed", nil, func(j *Job) {
			j.stopFinder()
			j.Of(2).State.Resumed = 29 * second
		}, ByWarning, "cause=peer-stalled culprit=1,2"},
		{"a rank that was cut off, and never stopped", nil, func(j *Job) {
			j.stopFinder()
			j.Of(2).State.Resumed = 0
		}, ByWarning, "cause=peer-stalled culprit=1,2"},
		{"a rank that resumed, and was cut off later", []int{1}, func(j *Job) {
			j.Of(2).State.Resumed = 5 * second
			j.warn(0, 1, 20*second, stalled, 2)
		}, ByWarning, "cause=peer-stalled culprit=2"},
		{"a rank that resumed, and still does not answer", nil, func(j *Job) {
			j.warn(1, 1, 10*second, stalled, 2)
			j.Of(2).State.Resumed = 12 * second
		}, ByWarning, "cause=peer-stalled culprit=2"},
		{"the same, with a late pause of the finder", nil, func(j *Job) {
			j.warn(1, 1, 10*second, stalled, 2)
			j.Of(1).State.Resumed, j.Of(2).State.Resumed = 29*second, 12*second
			j.Of(1).State.Silent = []snapshot.Silence{{Suspect: watchdog.Suspect{Rank: 2}, For: 29 * second}}
		}, BySuspicion, "cause=peer-stalled culprit=2"},
		{"a job that ended just after its warning cleared", nil, func(j *Job) {
			j.warn(2, 2, 20*second, stalled, 3)
			j.Of(2).State.Closed = true
		}, Healthy, "nothing is stuck"},
		{"a finder without a journal", []int{2, 3}, func(j *Job) { j.warn(0, 2, 20*second, stalled, 3) }, ByWarning, "cause=peer-stalled culprit=3"},
		{"the same, too long ago to be active", []int{2, 3}, func(j *Job) {
			j.warn(0, 2, 20*second, stalled, 3)
			j.Of(0).State.At = time.Hour
		}, Healthy, "nothing is stuck"},
		{"a verdict after its warning", []int{3}, func(j *Job) {
			j.warn(2, 2, 20*second, stalled, 3)
			j.addVerdict(29*second, stalled, 3)
		}, ByVerdict, "cause=peer-stalled culprit=3"},
		{"only the stopped rank was killed", []int{3}, func(j *Job) {
			j.warn(2, 2, 20*second, stalled, 3)
			j.addVerdict(29*second, watchdog.PeerLost, 3)
		}, ByVerdict, "cause=peer-lost culprit=3"},
		{"all were killed, one by one", []int{3}, func(j *Job) {
			j.warn(2, 2, 20*second, stalled, 3)
			j.addVerdict(29*second, watchdog.PeerLost, 1)
		}, ByWarning, "cause=peer-stalled culprit=3"},
		{"all were killed just after a stopped rank was woken", nil, func(j *Job) {
			j.warn(1, 1, 20*second, stalled, 2).Cleared = 28*second + time.Millisecond
			j.addLoss(3, 0, 2)
		}, ByWarning, "cause=peer-stalled culprit=2"},
		{"one died alone just after a stopped rank resumed", nil, func(j *Job) {
			j.warn(1, 1, 20*second, stalled, 2).Cleared = 28*second + time.Millisecond
			j.addLoss(3, 0, 1, 2)
		}, ByVerdict, "cause=peer-lost culprit=3"},
		{"the same, and it was the stopped finder", nil, func(j *Job) {
			j.warn(1, 1, 20*second, stalled, 2)
			j.Of(1).State.At, j.Of(2).State.Resumed = 27*second, 28*second+time.Millisecond
			j.addLoss(1, 0, 2, 3)
		}, ByVerdict, "cause=peer-lost culprit=1"},
		{"a stall after a verdict that the job survived", nil, func(j *Job) {
			j.addVerdict(5*second, watchdog.Deadlock, 0)
			j.warn(1, 1, 20*second, watchdog.LinkStalled, 1, 2)
		}, ByWarning, "cause=link-stalled culprit=1,2"},
		{"a verdict that only the job's folder has", []int{0}, func(j *Job) {
			j.warn(2, 2, 20*second, watchdog.LinkStalled, 0, 2)
			j.Verdict = &Verdict{Report: &watchdog.Report{Cause: watchdog.PeerLost, Culprits: []int{2}}}
		}, ByVerdict, "cause=peer-lost culprit=2"},
		{"a cause from a later release", []int{3}, func(j *Job) {
			j.warn(1, 1, 19*second, "novel", 1)
			j.warn(2, 2, 20*second, stalled, 3)
		}, ByWarning, "cause=peer-stalled culprit=3"},
		{"a silence too short for a warning", nil, func(j *Job) {
			j.Of(0).State.Silent = []snapshot.Silence{{Suspect: watchdog.Suspect{Rank: 1}, For: 3 * second}}
		}, BySuspicion, "cause=peer-stalled culprit=1"},
		{"a silence too short for that", nil, func(j *Job) {
			j.Of(0).State.Silent = []snapshot.Silence{{Suspect: watchdog.Suspect{Rank: 1}, For: second}}
		}, Healthy, "nothing is stuck"},
		{"a task that never returns", nil, func(j *Job) {
			for i := range j.RankRecords {
				j.RankRecords[i].State.Snapshot.Still = 20 * second
			}
			s := &j.Of(2).State.Snapshot
			s.Unfinished, s.Pending = 1, []watchdog.Operation{{Kind: "task", Rank: 2, Wait: watchdog.WaitTask}}
		}, BySuspicion, "cause=app-stalled culprit=2"},
	} {
		j := fourRanks(c.missing...)
		c.setUp(j)
		if d := j.Diagnose(2 * second); d.Basis != c.basis || d.Headline() != c.want {
			t.Errorf("%s: %s by %s, want %s by %s", c.name, d.Headline(), d.Basis, c.want, c.basis)
		}
	}
}

func TestStoppedRankIsDescribedAsLastKnown(t *testing.T) {
	j := fourRanks()
	j.warn(2, 2, 20*second, watchdog.PeerStalled, 3)
	j.Of(3).State.At, j.Of(3).State.Snapshot.Started = 10*second, 7
	d := j.Diagnose(0)
	if s := d.Suspects[0]; d.Answered != 3 || d.StalledSeconds != 20 || s.PID != 103 || s.State.Started != 7 || s.StateAgeSeconds != 20 {
		t.Errorf("the report is:\n%v", &d.Report)
	}
}
