package detect

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// An Activity is what one rank's application has been doing.
type Activity struct {
	// Quiet is how long the rank has completed nothing, and used neither a CPU nor a GPU.
	Quiet time.Duration
	// Waited is how long some goroutine has been waiting inside Sluice, other than in Close.
	// SinceLastWait is how long ago the latest wait began.
	Waited, SinceLastWait time.Duration
	// Streams is set while the application has work on a GPU, even if that seems idle.
	Streams bool `json:",omitempty"`
	// Goroutines is nil unless the count was asked for, since it stops the process for a moment.
	Goroutines *snapshot.Goroutines `json:",omitempty"`
}

// A Decision is what the backstop wants done about a job.
type Decision struct {
	Remedy  snapshot.Remedy
	Finding snapshot.Finding
	// RecheckIn is how soon the decision could be different.
	RecheckIn time.Duration
}

// A Backstop catches the hangs that no detector finds. It decides on any job that stands still:
// something waits, nothing completes, and no rank's application uses a CPU or a GPU. Its fields
// are -wd:timeout and -wd:idle, and Idle is 0 if that flag is not set.
type Backstop struct{ Timeout, Idle time.Duration }

// RemedyDelay is how long a job that only an error can free must stand still first. The delay
// allows for a pending time.AfterFunc, which Go does not show.
func (b Backstop) RemedyDelay() time.Duration { return shortTimeout(b.Timeout) }

// Decide takes the snapshot of every rank that is still in the job, and their activities by rank.
// tryRemedies is false once remedies have been tried and have changed nothing.
func (b Backstop) Decide(snapshots []snapshot.Snapshot, activities map[int]Activity, tryRemedies bool) Decision {
	job := summarizeJob(snapshots, activities)
	still, delay := standstillTime(snapshots), b.RemedyDelay()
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
	onlyErrorHelps := job.sinceLastWait >= delay && job.allBlocked || job.closing && job.sinceLastWait >= b.Timeout && job.tasksBlocked
	switch {
	case canRefuse && onlyErrorHelps:
		return Decision{Remedy: snapshot.RefuseSubmits, RecheckIn: time.Second}
	case canFailEvents && onlyErrorHelps:
		return Decision{Remedy: snapshot.FailUserEvents, RecheckIn: time.Second}
	case !job.counted && (lasted >= b.Timeout || (canRefuse || canFailEvents) && job.sinceLastWait >= delay):
		return Decision{Remedy: snapshot.CountGoroutines}
	}

	// While nothing changes, the goroutines are counted less and less often.
	d := Decision{Finding: snapshot.Finding{Cause: watchdog.AppStalled, Stalled: b.Timeout}, RecheckIn: min(b.Timeout, max(lasted-b.Timeout, time.Second))}
	switch {
	case lasted < b.Timeout:
		d.RecheckIn = b.Timeout - lasted
	case !job.running:
		d.Remedy = snapshot.Report
		d.Finding.Proved, d.Finding.Warning = job.allInSluice, !job.allInSluice
	}
	if canRefuse || canFailEvents {
		d.RecheckIn = min(d.RecheckIn, max(delay-job.sinceLastWait, (still-delay)/2))
	}
	switch {
	case b.Idle == 0:
	case still < b.Idle:
		d.RecheckIn = min(d.RecheckIn, b.Idle-still)
	case slices.ContainsFunc(snapshots, hasWaits):
		d.Remedy = snapshot.Report
		d.Finding.Stalled = b.Idle
		d.Finding.Warning = false
	}
	return d
}

// A jobState sums up the ranks.
type jobState struct {
	// quiet and sinceLastWait are the minimum over the ranks, and waited is the maximum.
	quiet, sinceLastWait, waited time.Duration
	// counted is set if the goroutines have been counted.
	counted bool
	// closing is set if every rank is in Close. The other three are set if any rank awaits a user
	// event, has a submit that waits at -ll:inflight, or has a running goroutine.
	closing, awaitsTrigger, atLimit, running bool
	// allInSluice is set if every goroutine waits inside Sluice with no deadline. allBlocked also allows
	// waits for other goroutines. tasksBlocked is like allInSluice, but only for the goroutines of tasks.
	allInSluice, allBlocked, tasksBlocked bool
}

func summarizeJob(snapshots []snapshot.Snapshot, activities map[int]Activity) jobState {
	first := activities[snapshots[0].Rank]
	job := jobState{quiet: first.Quiet, sinceLastWait: first.SinceLastWait, closing: true, allInSluice: true, allBlocked: true, tasksBlocked: true}
	// A goroutine that waits in another job of the same process counts as not blocked.
	processes, endless := map[string]*snapshot.Goroutines{}, map[string]int{}
	for _, s := range snapshots {
		a := activities[s.Rank]
		job.quiet = min(job.quiet, a.Quiet)
		job.waited = max(job.waited, a.Waited)
		job.sinceLastWait = min(job.sinceLastWait, a.SinceLastWait, a.Quiet)
		job.closing = job.closing && s.ClosedAt != ""
		job.atLimit = job.atLimit || s.Waits.AtLimit > 0
		job.awaitsTrigger = job.awaitsTrigger || slices.ContainsFunc(s.Backlog, func(b watchdog.Backlog) bool { return b.Wait == watchdog.WaitTrigger })
		g := a.Goroutines
		if g == nil || g.Unseen || a.Streams || s.Waits.Timed > 0 {
			job.allBlocked, job.tasksBlocked = false, false
		}
		// A rank that a verdict has removed may still wake, and end the wait for its memory.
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
