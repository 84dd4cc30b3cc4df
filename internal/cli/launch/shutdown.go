package launch

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/watchdog"
)

const helperDied = "one of the launcher's helper processes died, so the job was killed"

// A shutdownPolicy decides when to signal the ranks, and what the job's exit status is. It does no I/O and reads no
// clock. A zero time means that a deadline is not set.
type shutdownPolicy struct {
	timing    timing
	running   []bool
	succeeded []int // The ranks that ended with status 0.
	someEnded bool
	report    rendezvous.JobState

	status        int    // The status of the first failure or signal.
	note          string // What to tell the user about it.
	interrupted   bool
	beforeVerdict bool // A signal came before any verdict, so a later verdict is only a result of it.

	termAt     time.Time // When the ranks get SIGTERM, except those that survive a peer's loss. See also termTime.
	killAt     time.Time // When the ranks in terminated get SIGKILL.
	terminated []int

	evictAt time.Time // When the remaining ranks, which are all culprits, are killed.

	endAt    time.Time // When everything is killed.
	endAfter string    // What set endAt, for the message.

	lastSignal syscall.Signal // The latest signal that asked the ranks to exit.
}

func newShutdownPolicy(ranks int, t timing) *shutdownPolicy {
	return &shutdownPolicy{timing: t, running: make([]bool, ranks), report: rendezvous.JobState{Ranks: make([]rendezvous.RankState, ranks)}}
}

// describeExit returns the exit status that a shell would report, and a description for messages.
func describeExit(ws unix.WaitStatus) (status int, reason string) {
	if ws.Signaled() {
		return statusSignal + int(ws.Signal()), "was killed by " + signalName(ws.Signal())
	}
	return ws.ExitStatus(), fmt.Sprintf("exited with status %d", ws.ExitStatus())
}

func (p *shutdownPolicy) started(rank int) { p.running[rank] = true }

func (p *shutdownPolicy) ended(now time.Time, rank, status int, reason string) {
	p.running[rank] = false
	p.someEnded = true
	if status == 0 {
		p.succeeded = append(p.succeeded, rank)
		return
	}
	p.fail(status, fmt.Sprintf("rank %d %s", rank, reason))
	if p.termAt.IsZero() && p.killAt.IsZero() {
		p.termAt = now.Add(p.timing.Failure)
	}
}

func (p *shutdownPolicy) fail(status int, note string) {
	if p.status == 0 {
		p.status, p.note = status, note
	}
}

// interrupt records a terminating signal. It reports whether that is the first one, which must be forwarded.
func (p *shutdownPolicy) interrupt(sig syscall.Signal) bool {
	if p.interrupted {
		return false
	}
	p.interrupted = true
	p.beforeVerdict = !p.report.Verdict
	p.lastSignal = sig
	p.fail(statusSignal+int(sig), "")
	return true
}

// forwarded starts the grace period, in which the ranks may exit by themselves after the first signal.
func (p *shutdownPolicy) forwarded(now time.Time) {
	p.endBy(now.Add(p.timing.Signal), signalName(p.lastSignal))
}

// update records what the ranks have sent to the rendezvous Server so far. It must also be called after each rank
// exits.
func (p *shutdownPolicy) update(now time.Time, report rendezvous.JobState) {
	// On an oversubscribed host, a verdict takes seconds to reach every rank and its journal. So the deadline
	// restarts whenever another rank reports that it is exiting.
	if report.Exiting > p.report.Exiting && !p.interrupted {
		p.endAt = time.Time{}
	}
	p.report = report
	if report.Fatal {
		var grace time.Duration
		for _, rank := range p.remaining() {
			grace = max(grace, report.Ranks[rank].Grace)
		}
		p.endBy(now.Add(grace).Add(p.timing.Verdict), "the watchdog's verdict")
	}
	// A verdict may name every rank as a culprit. Until one has exited, they may all be handling the error.
	others := p.ranks(func(r rendezvous.RankState) bool { return !r.Culprit })
	switch {
	case report.Fatal || !report.Verdict || !p.someEnded || len(others) > 0:
		p.evictAt = time.Time{}
	case p.evictAt.IsZero():
		p.evictAt = now.Add(p.timing.Evicted)
	}
}

// willKillRemaining reports whether a verdict means that the remaining ranks will be killed.
func (p *shutdownPolicy) willKillRemaining() bool { return p.report.Fatal || !p.evictAt.IsZero() }

func (p *shutdownPolicy) endBy(at time.Time, after string) {
	if p.endAt.IsZero() || at.Before(p.endAt) {
		p.endAt, p.endAfter = at, after
	}
}

// termTime returns termAt, postponed if there has been a verdict before or after the failure. The ranks will then exit
// by themselves, once they have written their journals.
func (p *shutdownPolicy) termTime() time.Time {
	if p.termAt.IsZero() || !p.report.Verdict {
		return p.termAt
	}
	return p.termAt.Add(rendezvous.JournalTime)
}

// due returns the ranks to signal now, and whether the job's time is up.
func (p *shutdownPolicy) due(now time.Time) (ranks []int, sig syscall.Signal, timeUp bool) {
	switch {
	case passed(p.endAt, now), passed(p.evictAt, now):
		return nil, 0, true
	case passed(p.termTime(), now):
		p.termAt = time.Time{}
		if p.interrupted || p.report.Fatal {
			break // The ranks are already exiting, and have until endAt.
		}
		p.terminated = p.ranks(func(r rendezvous.RankState) bool { return !r.SurvivesPeerLoss })
		p.killAt = now.Add(p.timing.Terminate)
		p.lastSignal = unix.SIGTERM
		return p.terminated, unix.SIGTERM, false
	case passed(p.killAt, now):
		p.killAt = time.Time{}
		return p.terminated, unix.SIGKILL, false
	}
	return nil, 0, false
}

// deadline returns the time at which due must next be called.
func (p *shutdownPolicy) deadline() time.Time {
	return earliest(p.termTime(), p.killAt, p.evictAt, p.endAt)
}

// inGrace reports whether the grace period after lastSignal is still running.
func (p *shutdownPolicy) inGrace() bool { return p.interrupted || !p.killAt.IsZero() }

func (p *shutdownPolicy) remaining() []int {
	return p.ranks(func(rendezvous.RankState) bool { return true })
}

func (p *shutdownPolicy) ranks(match func(rendezvous.RankState) bool) []int {
	var ranks []int
	for rank, running := range p.running {
		if running && match(p.report.Ranks[rank]) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// result returns the outcome of a job whose remaining ranks have just been killed.
func (p *shutdownPolicy) result() result {
	status, note := p.status, p.note
	if p.report.Verdict && !p.beforeVerdict {
		if status == statusVerdict {
			note = "" // That rank exited because of the verdict, so it is not the cause.
		}
		status = statusVerdict
	}
	r := result{Status: status}
	if note != "" {
		r.Notes = append(r.Notes, note)
	}
	if unclosed := p.unclosed(); len(unclosed) > 0 && !p.interrupted {
		r.Status = cmp.Or(r.Status, statusFailure)
		r.Notes = append(r.Notes, watchdog.NameRanks(unclosed)+" called Init and exited with status 0 without finishing Close, "+
			"so work may have been lost; every rank must call Close before it ends")
	}
	switch killed := p.remaining(); {
	case len(killed) == 0:
	case !p.evictAt.IsZero() && !p.interrupted:
		r.Notes = append(r.Notes, fmt.Sprintf("killed %s, which the watchdog's verdict had taken out of the job, "+
			"since the other ranks had ended", watchdog.NameRanks(killed)))
	case note == "" && p.endAfter != "":
		r.Notes = append(r.Notes, fmt.Sprintf("killed %s, which had not exited after %s", watchdog.NameRanks(killed), p.endAfter))
	}
	return r
}

// unclosed returns the ranks that exited with status 0 but skipped Close. The result is correct only once the Server
// has read everything that they sent.
func (p *shutdownPolicy) unclosed() []int {
	return slices.DeleteFunc(slices.Sorted(slices.Values(p.succeeded)), func(rank int) bool { return p.report.Ranks[rank].Unclosed == 0 })
}

// earliest returns the earliest time that is not zero, or zero if there is none.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
