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

// A policy decides when ranks must go, and what the job's status is. It does no
// I/O and reads no clock. A zero time is a deadline that is not set.
type policy struct {
	timing    timing
	running   []bool
	succeeded []int // The ranks that ended with status 0.
	someEnded bool
	report    rendezvous.Report

	status        int    // Of the first failure or signal.
	note          string // What to tell the user about it.
	interrupted   bool
	beforeVerdict bool // The signal came first, so a verdict is only its echo.

	termAt time.Time // When the ranks that do not outlive a failure get SIGTERM, but see termTime.
	killAt time.Time // When those in doomed get SIGKILL.
	doomed []int

	evictAt time.Time // When the ranks that are left, all of them culprits, are killed.

	endAt    time.Time // When everything is killed.
	endAfter string    // What set endAt.

	asked syscall.Signal // The last one sent to ask ranks to exit.
}

func newPolicy(ranks int, t timing) *policy {
	return &policy{timing: t, running: make([]bool, ranks), report: rendezvous.Report{Ranks: make([]rendezvous.RankReport, ranks)}}
}

// describe gives a wait status as a shell would, and in words.
func describe(ws unix.WaitStatus) (status int, fate string) {
	if ws.Signaled() {
		return statusSignal + int(ws.Signal()), "was killed by " + signalName(ws.Signal())
	}
	return ws.ExitStatus(), fmt.Sprintf("exited with status %d", ws.ExitStatus())
}

func (p *policy) started(rank int) { p.running[rank] = true }

func (p *policy) ended(now time.Time, rank, status int, fate string) {
	p.running[rank], p.someEnded = false, true
	if status == 0 {
		p.succeeded = append(p.succeeded, rank)
		return
	}
	p.fail(status, fmt.Sprintf("rank %d %s", rank, fate))
	if p.termAt.IsZero() && p.killAt.IsZero() {
		p.termAt = now.Add(p.timing.Failure)
	}
}

func (p *policy) fail(status int, note string) {
	if p.status == 0 {
		p.status, p.note = status, note
	}
}

// interrupt reports whether sig is the first, and so is to be forwarded.
func (p *policy) interrupt(sig syscall.Signal) bool {
	if p.interrupted {
		return false
	}
	p.interrupted, p.beforeVerdict, p.asked = true, !p.report.Verdict, sig
	p.fail(statusSignal+int(sig), "")
	return true
}

// forwarded starts the time that the ranks have to obey the first signal.
func (p *policy) forwarded(now time.Time) { p.endBy(now.Add(p.timing.Signal), signalName(p.asked)) }

// hear takes the latest report. Call it after each rank that ends, too.
func (p *policy) hear(now time.Time, report rendezvous.Report) {
	// On a crowded machine a verdict takes seconds to reach every rank and its journal, so
	// the time to exit starts again with each rank that has got that far.
	if report.Exiting > p.report.Exiting && !p.interrupted {
		p.endAt = time.Time{}
	}
	p.report = report
	if report.Fatal {
		p.endBy(now.Add(p.timing.Verdict), "the watchdog's verdict")
	}
	// A verdict may take out every rank. Until one has ended, all may be handling the error.
	innocent := p.ranks(func(r rendezvous.RankReport) bool { return !r.Culprit })
	switch {
	case report.Fatal || !report.Verdict || !p.someEnded || len(innocent) > 0:
		p.evictAt = time.Time{}
	case p.evictAt.IsZero():
		p.evictAt = now.Add(p.timing.Evicted)
	}
}

// killsTheRest reports whether a verdict has settled that the ranks which are left will be killed.
func (p *policy) killsTheRest() bool { return p.report.Fatal || !p.evictAt.IsZero() }

func (p *policy) endBy(at time.Time, after string) {
	if p.endAt.IsZero() || at.Before(p.endAt) {
		p.endAt, p.endAfter = at, after
	}
}

// termTime puts termAt off if there has been a verdict, before the failure or after it. The ranks
// will then end by themselves, once they have written their journals.
func (p *policy) termTime() time.Time {
	if p.termAt.IsZero() || !p.report.Verdict {
		return p.termAt
	}
	return p.termAt.Add(rendezvous.JournalTime)
}

// due returns the ranks to signal now, and whether the job's time is up.
func (p *policy) due(now time.Time) (ranks []int, sig syscall.Signal, timeUp bool) {
	switch {
	case passed(p.endAt, now), passed(p.evictAt, now):
		return nil, 0, true
	case passed(p.termTime(), now):
		p.termAt = time.Time{}
		if p.interrupted || p.report.Fatal {
			break // The ranks are on their way out, and were promised until endAt.
		}
		p.doomed = p.ranks(func(r rendezvous.RankReport) bool { return !r.Outlives })
		p.killAt, p.asked = now.Add(p.timing.Terminate), unix.SIGTERM
		return p.doomed, unix.SIGTERM, false
	case passed(p.killAt, now):
		p.killAt = time.Time{}
		return p.doomed, unix.SIGKILL, false
	}
	return nil, 0, false
}

// deadline is when due next has something to do.
func (p *policy) deadline() time.Time { return earliest(p.termTime(), p.killAt, p.evictAt, p.endAt) }

// inGrace reports whether the time that came with p.asked is still running.
func (p *policy) inGrace() bool { return p.interrupted || !p.killAt.IsZero() }

// left returns the ranks that are running.
func (p *policy) left() []int { return p.ranks(func(rendezvous.RankReport) bool { return true }) }

func (p *policy) ranks(match func(rendezvous.RankReport) bool) []int {
	var ranks []int
	for rank, running := range p.running {
		if running && match(p.report.Ranks[rank]) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// result sums up a job whose remaining ranks have just been killed.
func (p *policy) result() result {
	status, note := p.status, p.note
	if p.report.Verdict && !p.beforeVerdict {
		if status == statusVerdict {
			note = "" // That rank only obeyed the verdict, and is not to be blamed.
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
	switch killed := p.left(); {
	case len(killed) == 0:
	case !p.evictAt.IsZero() && !p.interrupted:
		r.Notes = append(r.Notes, fmt.Sprintf("killed %s, which the watchdog's verdict had taken out of the job, "+
			"since the other ranks had ended", watchdog.NameRanks(killed)))
	case note == "" && p.endAfter != "":
		r.Notes = append(r.Notes, fmt.Sprintf("killed %s, which had not exited after %s", watchdog.NameRanks(killed), p.endAfter))
	}
	return r
}

// unclosed returns the ranks that seemed to succeed but skipped Close. It is right only once
// all that they sent has been read.
func (p *policy) unclosed() []int {
	return slices.DeleteFunc(slices.Sorted(slices.Values(p.succeeded)), func(rank int) bool { return p.report.Ranks[rank].Unclosed == 0 })
}

// earliest ignores zero times, and returns one if there is no other.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
