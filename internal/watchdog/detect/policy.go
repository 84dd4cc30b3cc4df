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
	// Streams is set while the application has unfinished work on a GPU, even if the GPU seems idle.
	Streams bool `json:",omitempty"`
	// Goroutines is nil unless the count was asked for, since it stops the process for a moment.
	Goroutines *snapshot.Goroutines `json:",omitempty"`
}

// A Decision is what to do about a standstill.
type Decision struct {
	Remedy  snapshot.Remedy
	Finding snapshot.Finding
	// RecheckIn is how soon the decision could be different.
	RecheckIn time.Duration
}

// A StandstillPolicy handles the hangs that no Detector finds: something waits, nothing completes, and no rank's
// application uses a CPU or a GPU. Timeout is -wd:timeout. Idle is -wd:idle, or 0 if that is not set.
type StandstillPolicy struct{ Timeout, Idle time.Duration }

// RemedyDelay is how long a job must stand still before a remedy fails its blocked submits or its user events. The
// delay gives a pending time.AfterFunc, which no stack shows, time to run.
func (p StandstillPolicy) RemedyDelay() time.Duration { return shortTimeout(p.Timeout) }

// Decide takes the snapshot of every rank that is still in the job, and their activities by rank.
// tryRemedies is false once remedies have been tried and have changed nothing.
func (p StandstillPolicy) Decide(snapshots []snapshot.Snapshot, activities map[int]Activity, tryRemedies bool) Decision {
	if f, found := findOverdue(snapshots); found {
		return Decision{Remedy: snapshot.Report, Finding: f, RecheckIn: p.Timeout}
	}
	job := summarizeJob(snapshots, activities)
	still, delay := standstillTime(snapshots), p.RemedyDelay()
	canRefuse, canFailEvents := job.atLimit && tryRemedies, job.closing && job.awaitsTrigger && tryRemedies
	// stalled is how long the job has stood still while something waited.
	stalled := min(job.quiet, job.waited)
	switch {
	case job.allInSluice:
		stalled = job.sinceLastWait
	case job.closing:
		stalled = max(stalled, job.sinceLastWait)
	}
	// Only an error can end the waits if every goroutine is blocked. Once all ranks are in Close, only tasks can submit
	// or trigger anything, so it is enough that their goroutines are.
	allWaitsStuck := job.sinceLastWait >= delay && job.allBlocked || job.closing && job.sinceLastWait >= p.Timeout && job.tasksBlocked
	switch {
	case canRefuse && allWaitsStuck:
		return Decision{Remedy: snapshot.RefuseSubmits, RecheckIn: time.Second}
	case canFailEvents && allWaitsStuck:
		return Decision{Remedy: snapshot.FailUserEvents, RecheckIn: time.Second}
	case !job.counted && (stalled >= p.Timeout || (canRefuse || canFailEvents) && job.sinceLastWait >= delay):
		return Decision{Remedy: snapshot.CountGoroutines}
	}

	// A service that listens for requests is idle, unless no goroutine is left that could send one.
	idle := !job.allBlocked && OnlyListens(snapshots)

	// While nothing changes, the goroutines are counted less and less often.
	d := Decision{Finding: snapshot.Finding{Cause: watchdog.AppStalled, Stalled: p.Timeout}, RecheckIn: min(p.Timeout, max(stalled-p.Timeout, time.Second))}
	switch {
	case stalled < p.Timeout:
		d.RecheckIn = p.Timeout - stalled
	case !job.running && !idle:
		d.Remedy = snapshot.Report
		d.Finding.Proved, d.Finding.Warning = job.allInSluice, !job.allInSluice
	}
	// An expected operation draws the warning even while ranks use a CPU or a GPU, since they may only be spinning.
	switch {
	case !job.expects || d.Remedy == snapshot.Report:
	case still < p.Timeout:
		d.RecheckIn = min(d.RecheckIn, p.Timeout-still)
	default:
		d.Remedy, d.Finding.Warning = snapshot.Report, true
	}
	if canRefuse || canFailEvents {
		d.RecheckIn = min(d.RecheckIn, max(delay-job.sinceLastWait, (still-delay)/2))
	}
	// -wd:idle ends the job even if goroutines are running.
	switch {
	case p.Idle == 0:
	case still < p.Idle:
		d.RecheckIn = min(d.RecheckIn, p.Idle-still)
	case slices.ContainsFunc(snapshots, hasWaits) && !idle:
		d.Remedy = snapshot.Report
		d.Finding.Stalled = p.Idle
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
	// closing is set if every rank is in Close. The other three are set if any rank awaits a user event, a
	// counter or a message, has a submit that waits at -ll:inflight, or has a running goroutine.
	closing, awaitsTrigger, atLimit, running bool
	// expects is set if an expected operation waits on any rank.
	expects bool
	// allInSluice is set if every goroutine waits inside Sluice with no deadline. allBlocked also allows
	// waits for other goroutines. tasksBlocked is like allInSluice, but only for the goroutines of tasks.
	allInSluice, allBlocked, tasksBlocked bool
}

func summarizeJob(snapshots []snapshot.Snapshot, activities map[int]Activity) jobState {
	first := activities[snapshots[0].Rank]
	job := jobState{quiet: first.Quiet, sinceLastWait: first.SinceLastWait, closing: true, allInSluice: true, allBlocked: true, tasksBlocked: true}
	// endless counts only this job's waits, so a goroutine that waits in another job of its process is not blocked.
	processes, endless := map[string]*snapshot.Goroutines{}, map[string]int{}
	for _, s := range snapshots {
		a := activities[s.Rank]
		job.quiet = min(job.quiet, a.Quiet)
		job.waited = max(job.waited, a.Waited)
		job.sinceLastWait = min(job.sinceLastWait, a.SinceLastWait, a.Quiet)
		job.closing = job.closing && s.ClosedAt != ""
		job.expects = job.expects || len(s.Expected) > 0
		job.atLimit = job.atLimit || s.Waits.AtLimit > 0
		job.awaitsTrigger = job.awaitsTrigger || slices.ContainsFunc(s.Backlog, func(b watchdog.Backlog) bool {
			return b.Wait == watchdog.WaitTrigger || b.Wait == watchdog.WaitCounter || isUnmatched(b.Wait)
		})
		g := a.Goroutines
		if g == nil || g.Unseen || a.Streams || s.Waits.Timed > 0 {
			job.allBlocked, job.tasksBlocked = false, false
		}
		// A disowned operation may yet end, if the rank that a verdict removed resumes, so the hang is not proved.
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
