package detect

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// No detector is complete, so the backstop judges any job that stands still: something
// waits, nothing completes, and no rank's application uses a CPU or a GPU.

// An Activity is what one rank's application has been doing.
type Activity struct {
	// Quiet is how long the rank has completed nothing, and used neither a CPU nor a GPU.
	Quiet time.Duration
	// Waited is how long some goroutine has been waiting inside Sluice, other than in Close.
	// SinceLastWait is how long ago the latest wait began.
	Waited, SinceLastWait time.Duration
	// Streams is set while the application has work on a GPU, even if that seems idle.
	Streams bool `json:",omitempty"`
	// Goroutines is nil unless they were asked for, since counting them stops the process for a moment.
	Goroutines *snapshot.Goroutines `json:",omitempty"`
}

// A Judgement is what the backstop makes of a job.
type Judgement struct {
	Remedy  snapshot.Remedy
	Finding snapshot.Finding
	// Again is how soon another could differ.
	Again time.Duration
}

// A Backstop has the settings -wd:timeout and -wd:idle. The second is 0 if it is not set.
type Backstop struct{ Timeout, Idle time.Duration }

// Patience is how long a job that can only be freed by an error waits for a time.AfterFunc,
// which Go does not show.
func (b Backstop) Patience() time.Duration { return shortTimeout(b.Timeout) }

// Judge takes the snapshot of every rank that is still in the job, and their activities by rank.
// tryRemedies is false once those have changed nothing.
func (b Backstop) Judge(snapshots []snapshot.Snapshot, activities map[int]Activity, tryRemedies bool) Judgement {
	job := surveyJob(snapshots, activities)
	still, patience := Standstill(snapshots), b.Patience()
	canRefuse, canFailEvents := job.atLimit && tryRemedies, job.closing && job.awaitsTrigger && tryRemedies
	// The job has stood still, with something waiting, for this long.
	lasted := min(job.quiet, job.waited)
	switch {
	case job.allInSluice:
		lasted = job.sinceLastWait
	case job.closing:
		lasted = max(lasted, job.sinceLastWait)
	}
	// Once all ranks are closing, only tasks can submit or trigger anything.
	hopeless := job.sinceLastWait >= patience && job.allBlocked || job.closing && job.sinceLastWait >= b.Timeout && job.tasksBlocked
	switch {
	case canRefuse && hopeless:
		return Judgement{Remedy: snapshot.RefuseSubmits, Again: time.Second}
	case canFailEvents && hopeless:
		return Judgement{Remedy: snapshot.FailUserEvents, Again: time.Second}
	case !job.counted && (lasted >= b.Timeout || (canRefuse || canFailEvents) && job.sinceLastWait >= patience):
		return Judgement{Remedy: snapshot.CountGoroutines}
	}

	// While nothing changes, the goroutines are counted less and less often.
	j := Judgement{Finding: snapshot.Finding{Cause: watchdog.AppStalled, Stalled: b.Timeout}, Again: min(b.Timeout, max(lasted-b.Timeout, time.Second))}
	switch {
	case lasted < b.Timeout:
		j.Again = b.Timeout - lasted
	case !job.running:
		j.Remedy, j.Finding.Proved, j.Finding.Warning = snapshot.Report, job.allInSluice, !job.allInSluice
	}
	if canRefuse || canFailEvents {
		j.Again = min(j.Again, max(patience-job.sinceLastWait, (still-patience)/2))
	}
	switch {
	case b.Idle == 0:
	case still < b.Idle:
		j.Again = min(j.Again, b.Idle-still)
	case slices.ContainsFunc(snapshots, waits):
		j.Remedy, j.Finding.Stalled, j.Finding.Warning = snapshot.Report, b.Idle, false
	}
	return j
}

// A jobState sums up the ranks.
type jobState struct {
	// quiet and sinceLastWait are the least of any rank, and waited the most.
	quiet, sinceLastWait, waited time.Duration
	// counted is set if the goroutines have been.
	counted bool
	// closing is set if every rank is in Close; the other three if any rank has such a thing.
	closing, awaitsTrigger, atLimit, running bool
	// allInSluice says that every goroutine waits inside Sluice with no deadline, and allBlocked that
	// each does so or waits for other goroutines. tasksBlocked is allInSluice for those of tasks alone.
	allInSluice, allBlocked, tasksBlocked bool
}

func surveyJob(snapshots []snapshot.Snapshot, activities map[int]Activity) jobState {
	first := activities[snapshots[0].Rank]
	job := jobState{quiet: first.Quiet, sinceLastWait: first.SinceLastWait, closing: true, allInSluice: true, allBlocked: true, tasksBlocked: true}
	// A goroutine that waits in some other job of its process counts as free.
	processes, endless := map[string]*snapshot.Goroutines{}, map[string]int{}
	for _, s := range snapshots {
		a := activities[s.Rank]
		job.quiet, job.sinceLastWait, job.waited = min(job.quiet, a.Quiet), min(job.sinceLastWait, a.SinceLastWait, a.Quiet), max(job.waited, a.Waited)
		job.closing = job.closing && s.ClosedAt != ""
		job.atLimit = job.atLimit || s.Waits.AtLimit > 0
		job.awaitsTrigger = job.awaitsTrigger || slices.ContainsFunc(s.Backlog, func(b watchdog.Backlog) bool { return b.Wait == watchdog.WaitTrigger })
		g := a.Goroutines
		if g == nil || g.Unseen || a.Streams || s.Waits.Timed > 0 {
			job.allBlocked, job.tasksBlocked = false, false
		}
		// A rank that was given up on may yet wake, and end the wait for its memory.
		job.allInSluice = job.allInSluice && s.Disowned == 0
		if g != nil {
			job.counted = true
			processes[g.Process] = g
			endless[g.Process] += s.Waits.Endless + s.Waits.AtLimit
		}
	}
	for process, g := range processes {
		job.running = job.running || g.Running > 0
		job.allInSluice = job.allInSluice && g.All == endless[process]
		job.allBlocked = job.allBlocked && g.All-g.Joining == endless[process]
		job.tasksBlocked = job.tasksBlocked && g.FreeInTasks == 0
	}
	job.allInSluice = job.allInSluice && job.allBlocked
	return job
}
