package runtime

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// These are the bounds that the watchdog promises.
const (
	verdictWithin = 2 * time.Second
	spreadsWithin = time.Second
	exitWithin    = 3 * time.Second
)

// evicts reports whether a verdict takes a rank out of the job.
func evicts(report *watchdog.Report, rank int) bool {
	return (&faultKind{cause: report.Cause}).evicts() && slices.Contains(report.Culprits, rank)
}

// matches reports whether a verdict is the one that the fault must cause. A verdict on lost or stalled ranks may also
// name the victims of other faults.
func (f *simFault) matches(report *watchdog.Report) bool {
	culprits := f.culprits
	switch c := report.Calls; {
	case report.Cause != f.cause:
		return false
	case f.evicts() && f.inject != nil:
		return slices.Contains(report.Culprits, f.victim)
	case f.mismatches && len(c) == 2 && len(c[0].Ranks)+len(c[1].Ranks) == 2:
		// If only two ranks have made their calls, the watchdog cannot tell which is wrong, unless one has called
		// Close.
		if left := slices.IndexFunc(c, func(call watchdog.Call) bool { return call.Name == string(simClose) }); left >= 0 {
			return slices.Equal(report.Culprits, c[left].Ranks)
		}
		culprits = slices.Compact(slices.Sorted(slices.Values(slices.Concat(culprits, c[0].Ranks, c[1].Ranks))))
	}
	return slices.Equal(report.Culprits, culprits)
}

// isCorrect reports whether the faults so far account for the cause of a verdict and for all its culprits.
func (m *simulation) isCorrect(report *watchdog.Report) bool {
	if report.Cause != watchdog.PeerLost && report.Cause != watchdog.PeerStalled {
		return m.anyOccurred(func(f *simFault) bool {
			return f.matches(report) || report.Cause == watchdog.LinkStalled && m.seemsAlive(f) && slices.Contains(report.Culprits, f.victim)
		})
	}
	return !slices.ContainsFunc(report.Culprits, func(rank int) bool {
		occurred := m.anyOccurred(func(f *simFault) bool { return f.cause == report.Cause && f.victim == rank })
		return !occurred && (report.Cause != watchdog.PeerLost || !m.closesAlone(rank))
	})
}

// seemsAlive reports whether a fault has stopped a rank whose data may still be arriving over a slow link. The watchdog
// cannot tell such a rank from a live one that some ranks cannot reach.
func (m *simulation) seemsAlive(f *simFault) bool {
	stopped, _ := m.occurredAt(f)
	return f.cause == watchdog.PeerStalled && m.anyOccurred(func(g *simFault) bool {
		slowed, _ := m.occurredAt(g)
		return g.isSlowLink() && g.victim != f.victim && slowed < stopped+m.timeout && slowed+g.lasts+m.warn/4 > stopped+m.timeout/2
	})
}

// closesAlone reports whether a rank is in Close and need not wait there for the others. That is so if it is out of the
// job, or if, by any set of verdicts that it may have received, no rank can reach all the remaining ranks.
func (m *simulation) closesAlone(rank int) bool {
	if !m.ranks[rank].closing.Load() {
		return false
	}
	for known := range 1 << len(m.faults) {
		view := &scenario{}
		for i, f := range m.faults {
			if known>>i&1 == 1 {
				view.faults = append(view.faults, f)
			}
		}
		left := slices.DeleteFunc(m.ranks[rank].World().Ranks(), view.isOut)
		isHub := func(hub int) bool {
			return !slices.ContainsFunc(left, func(other int) bool { return view.isCut(hub, other) })
		}
		if view.isOut(rank) || !slices.ContainsFunc(left, isHub) {
			return true
		}
	}
	return false
}

// correctReport returns the report that err carries, or nil if it carries none or a wrong one.
func (m *simulation) correctReport(err error) *watchdog.Report {
	if verdict, ok := errors.AsType[*watchdog.Error](err); ok && m.isCorrect(verdict.Report) {
		return verdict.Report
	}
	return nil
}

// allowedFailures are the reasons for which a call may fail.
type allowedFailures struct {
	// needs has the ranks of the operation, and of each operation that it depends on. members has the ranks of a
	// collective.
	needs   [][]int
	members []int
	// feeders has this rank and those that feed a counter on which the call depends. If a feeder's copy fails, the event
	// that says when the memory is safe is that feeder's.
	feeders []int
	// listeners has the ranks of the receives from any source on which the call depends. Once such a rank has lost all
	// others, those receives fail with any of the verdicts.
	listeners []int

	canceled, detached, inCycle, mismatched, anyVerdict bool
}

func (x *allowedFailures) add(requester int, o simOp) {
	x.needs = append(slices.Clip(x.needs), append([]int{requester}, o.involved...))
	x.inCycle = x.inCycle || o.kind == simCycle
	x.addInterruption(o.interruption)
}

func (x *allowedFailures) addInterruption(i simInterruption) {
	x.canceled = x.canceled || i == simCancel
	x.detached = x.detached || i != "" && i != simCancel
}

// merge adds the reasons of an operation that the call depends on.
func (x *allowedFailures) merge(y allowedFailures) {
	for _, ranks := range y.needs {
		if !slices.ContainsFunc(x.needs, func(known []int) bool { return slices.Equal(known, ranks) }) {
			x.needs = append(slices.Clip(x.needs), ranks)
		}
	}
	x.feeders, x.listeners = snapshot.Union(x.feeders, y.feeders), snapshot.Union(x.listeners, y.listeners)
	x.canceled, x.detached, x.inCycle = x.canceled || y.canceled, x.detached || y.detached, x.inCycle || y.inCycle
}

// allow reports whether the call needed a rank, link or pool that the verdict blames.
func (x *allowedFailures) allow(report *watchdog.Report) bool {
	blamed := func(ranks []int) int {
		return len(slices.DeleteFunc(slices.Clone(report.Culprits), func(rank int) bool { return !slices.Contains(ranks, rank) }))
	}
	needs, enough := append(slices.Clip(x.needs), x.members), 1
	switch report.Cause {
	case watchdog.Deadlock:
		return x.inCycle
	case watchdog.CollectiveMismatch:
		return x.mismatched
	case watchdog.OBCount:
		needs = x.needs
	case watchdog.LinkStalled, watchdog.LinkFailed:
		enough = 2
	default:
	}
	return slices.ContainsFunc(needs, func(ranks []int) bool { return blamed(ranks) >= enough })
}

// checkResult fails the run if a call ended in a way that the faults do not explain. It reports whether the call ended
// as it would have without a fault.
func (m *simulation) checkResult(rank int, what string, err error, x allowedFailures) bool {
	asPlanned := err == nil || x.canceled && errors.Is(err, ErrCanceled) || x.detached && errors.Is(err, ErrHandle)
	if m.ranks[rank].isMuted() {
		return asPlanned
	}
	m.trace.add(simEntry{rank: rank, kind: entryResult, text: what, err: err})
	switch report := m.correctReport(err); {
	case asPlanned || m.isOut(rank) && !errors.Is(err, errWrongData):
	case errors.Is(err, ErrClosed) && m.ranks[rank].closing.Load() && what != "Close":
		// The operation that probes a link may race with Close.
	case report == nil:
		m.trace.failf("wrong result of rank %d's %s: %v", rank, what, err)
	case !m.exits && !x.anyVerdict && !x.allow(report) && !slices.ContainsFunc(x.listeners, m.isAlone):
		m.trace.failf("rank %d's %s does not need the culprit, but failed: %v", rank, what, err)
	}
	return asPlanned
}

// isAlone reports whether faults have cut a rank off from all others.
func (m *simulation) isAlone(rank int) bool {
	return !slices.ContainsFunc(m.ranks, func(r *simRank) bool { return r.Rank() != rank && !m.isOut(r.Rank()) && !m.isCut(rank, r.Rank()) })
}

func (m *simulation) occurredAt(f *simFault) (at time.Duration, occurred bool) {
	for _, e := range m.trace.find(entryFault, "") {
		if e.fault == f {
			return e.at, true
		}
	}
	return 0, false
}

// verdictsOn returns an entry for each time that a rank received the verdict of a fault.
func (m *simulation) verdictsOn(f *simFault) []simEntry {
	return slices.DeleteFunc(m.trace.find(entryVerdict, ""), func(e simEntry) bool { return !f.matches(e.report) })
}

// needsVerdict reports whether a fault that has occurred must get a verdict, in spite of the run's other faults.
func (m *simulation) needsVerdict(f *simFault) bool {
	if m.exits {
		// The first verdict ends the job.
		return f.cause != "" && len(m.verdictsOn(f)) == len(m.trace.find(entryVerdict, ""))
	}
	return f.cause != "" && !m.anyOccurred(func(g *simFault) bool {
		switch {
		case g == f || g.cause == "" || f.cause == watchdog.PeerLost:
			return false
		case f.inject == nil:
			// The application hangs unless one of the two verdicts ends its wait.
			return true
		case g.evicts():
			return slices.Contains(f.culprits, g.victim)
		}
		return g.breaksLink() && slices.Equal(f.culprits, g.culprits) && len(m.verdictsOn(g)) > 0
	})
}

// checkRun checks the trace of a run in which nothing hung.
func (m *simulation) checkRun() {
	received := m.trace.find(entryVerdict, "")
	for _, e := range received {
		// A rank that is out of the job reports the others as lost when they close.
		if !m.isCorrect(e.report) && (!m.isOut(e.rank) || e.report.Cause != watchdog.PeerLost) {
			m.trace.failf("wrong verdict: %s of %v", e.report.Cause, e.report.Culprits)
			return
		}
		m.checkAdvice(e.report)
	}
	for _, f := range m.faults {
		m.checkFault(f)
	}
	m.checkPrinting(received)
	m.checkExits(received)
	m.checkWarnings()
}

// checkFault checks that a fault's verdict came on time, and reached every rank that was still in the job.
func (m *simulation) checkFault(f *simFault) {
	occurred, ok := m.occurredAt(f)
	verdicts := m.verdictsOn(f)
	if f.cause == watchdog.PeerLost && len(verdicts) > 0 && verdicts[0].at < occurred && m.closesAlone(f.victim) {
		// The victim had left through Close before it was killed.
		return
	}
	if len(verdicts) == 0 {
		// A fault inside Close may come too late to matter.
		if (ok || f == m.faults[0]) && m.needsVerdict(f) && (!m.inClose(f) || f.inject == nil) {
			m.trace.failf("no verdict on the %s", f.name)
		}
		return
	}
	if !ok {
		return
	}
	at := verdicts[0].at
	if earliest, latest := m.verdictWindow(f, occurred, at); at < earliest || at > latest {
		m.trace.failf("the verdict on the %s came at %v, and was due from %v to %v", f.name, at, earliest, latest)
	}
	if f.shows != nil && (len(m.faults) == 1 || f.absent) && !f.shows(f, verdicts[0].report) {
		m.trace.failf("the report leaves out the operation that the fault holds up")
	}
	for rank := range m.ranks {
		own, due := ofRank(verdicts, rank), at+spreadsWithin+m.delayByOtherFaults(f)
		if m.needsVerdict(f) && m.mustGetVerdicts(rank) && !m.closedInTime(rank, due) && (len(own) == 0 || own[0].at > due) {
			m.trace.failf("rank %d did not receive the verdict on the %s in time", rank, f.name)
		}
	}
}

// mustGetVerdicts reports whether verdicts must still reach a rank.
func (m *simulation) mustGetVerdicts(rank int) bool {
	return !m.isOut(rank) || len(m.faults) == 1 && m.faults[0].inject == nil
}

// closedInTime reports whether a rank finished Close before a fault inside Close could affect it.
func (m *simulation) closedInTime(rank int, due time.Duration) bool {
	closed := ofRank(m.trace.find(entryClosed, ""), rank)
	inClose := slices.ContainsFunc(m.faults, m.inClose)
	return inClose && len(closed) > 0 && (closed[0].err == nil || len(m.faults) > 1 && closed[0].at <= due)
}

// delayByOtherFaults is how long the other faults may delay the detection of f, or the delivery of its verdict. The
// rank that would detect it may be stopped, or busy with another report.
func (m *simulation) delayByOtherFaults(f *simFault) (sum time.Duration) {
	for _, g := range m.faults {
		switch {
		case g == f || !g.occurred.Load():
		case g.cause == "":
			sum += g.lasts
		default:
			sum += m.detectionTime(g) + verdictWithin
		}
	}
	return sum
}

// verdictWindow returns the period in which a fault's verdict was due. The verdict actually came at the time at.
func (m *simulation) verdictWindow(f *simFault, occurred, at time.Duration) (earliest, latest time.Duration) {
	lastBefore := func(kinds ...entryKind) time.Duration {
		var last time.Duration
		for _, kind := range kinds {
			for _, e := range m.trace.find(kind, "") {
				if e.at < at {
					last = max(last, e.at)
				}
			}
		}
		return last
	}
	began, evident := occurred, max(occurred, lastBefore(entryFault))
	switch {
	case f.cause == watchdog.AppStalled:
		// The standstill begins with the job's last result.
		evident = max(evident, lastBefore(entryResult, entryCall))
		began = lastBefore(entryResult)
		if len(m.faults) > 1 {
			// A submit that fails at once because of an earlier verdict does not count as progress.
			began = min(began, occurred)
		}
	case f.mismatches || f.breaksLink() && m.inClose(f):
		// These faults can be detected only once the last rank has made its call.
		evident = max(evident, lastBefore(entryCall))
	}
	// A fault that would have healed, or another of the same link, may have stopped the data earlier.
	for _, g := range m.faults {
		sameLink := g.breaksLink() && slices.Equal(f.culprits, g.culprits)
		if since, ok := m.occurredAt(g); ok && (g.cause == "" || sameLink) && f.breaksLink() {
			began = min(began, since)
		}
	}
	return max(occurred, began+m.detectionTime(f)), evident + m.detectionTime(f) + verdictWithin + m.delayByOtherFaults(f)
}

// checkPrinting checks that each verdict is printed once.
func (m *simulation) checkPrinting(received []simEntry) {
	reports := m.trace.find(entryStderr, "sluice watchdog:")
	if (len(reports) > 0) != (len(received) > 0) && len(m.faults) == 1 {
		m.trace.failf("there are %d reports, and ranks received %d verdicts", len(reports), len(received))
	}
	// A rank may print a report, and be killed or suspended before it sends the verdict to the others.
	reports = slices.DeleteFunc(reports, func(e simEntry) bool {
		return m.anyOccurred(func(f *simFault) bool { return f.victim == e.rank && (f.suspends || f.cause == watchdog.PeerLost) })
	})
	for i, e := range reports {
		for _, earlier := range reports[:i] {
			// Under "error", each later copy starves the pool again, and so gets a report of its own.
			recurs := strings.Contains(firstLine(e.text), "obcount") && (earlier.at < e.at || oldestStuck(earlier.text) != oldestStuck(e.text))
			if m.exits || firstLine(earlier.text) == firstLine(e.text) && !recurs {
				m.trace.failf("a report too many: %s", firstLine(e.text))
			}
		}
	}
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

func oldestStuck(report string) string {
	_, rest, _ := strings.Cut(report, "oldest stuck:")
	return firstLine(rest)
}

// checkExits checks that ranks exit as -wd:action says, and close cleanly if there was no verdict.
func (m *simulation) checkExits(received []simEntry) {
	for rank := range m.ranks {
		own, exited := ofRank(received, rank), ofRank(m.trace.find(entryExited, ""), rank)
		closed := ofRank(m.trace.find(entryClosed, ""), rank)
		switch {
		case !m.mustGetVerdicts(rank):
		case len(own) == 0:
			if len(exited) > 0 || len(closed) == 0 || closed[0].err != nil {
				m.trace.failf("rank %d received no verdict, but did not end cleanly", rank)
			}
		case m.exits != (len(exited) > 0) || m.exits && (exited[0].text != "70" || exited[0].at > own[0].at+exitWithin):
			m.trace.failf("rank %d did not exit as -wd:action says", rank)
		}
	}
}

func (m *simulation) checkAdvice(report *watchdog.Report) {
	rerun := ""
	if report.Cause == watchdog.OBCount {
		rerun = fmt.Sprint("-gex:obcount ", len(m.ranks)-1)
	} else if strings.Contains(report.String(), "obcount") {
		m.trace.failf("the report mentions obcount")
	}
	if report.Rerun != rerun {
		m.trace.failf("the report advises %q, want %q", report.Rerun, rerun)
	}
}

// warning returns a phrase of the warning that a fault may cause, or "" if it may cause none.
func (m *simulation) warning(f *simFault) string {
	switch {
	case f.suspends && (f.cause != "" || f.lasts >= m.warn):
		return fmt.Sprintf("looks like peer-stalled: rank %d ", f.victim)
	case f.breaksLink():
		return "looks like " + string(f.cause)
	case f.cause == watchdog.PeerLost && len(m.faults) > 1:
		// Another fault may delay the proof of the rank's death.
		return fmt.Sprintf("cannot reach rank %d ", f.victim)
	}
	return ""
}

// checkWarnings allows a warning only if it is about a fault, and faults have lasted for -wd:warn.
func (m *simulation) checkWarnings() {
	warnings, cleared := m.trace.find(entryStderr, "sluice: warning:"), m.trace.find(entryStderr, "sluice: cleared:")
	occurred := m.trace.find(entryFault, "")
	for _, e := range warnings {
		explains := func(s simEntry) bool {
			return m.warning(s.fault) != "" && strings.Contains(e.text, m.warning(s.fault)) && e.at >= max(s.at, occurred[0].at+m.warn)
		}
		// A slow link may also keep data stopped after a pause that was too short for a warning of its own.
		slowed := m.anyOccurred(m.seemsAlive) || m.anyOccurred((*simFault).isPause) && m.anyOccurred((*simFault).isSlowLink)
		if !slices.ContainsFunc(occurred, explains) && (!slowed || !strings.Contains(e.text, "looks like link-stalled")) {
			m.trace.failf("false warning: %s", e.text)
		}
	}
	for _, e := range m.trace.find(entryStderr, "sluice: advice:") {
		m.trace.failf("needless advice: %s", e.text)
	}
	f, heals := m.faults[0], !m.anyOccurred(func(f *simFault) bool { return f.cause != "" })
	if !heals {
		// A rank that closed in time may clear its warning, because it cannot tell why its peer has left.
		cleared = slices.DeleteFunc(cleared, func(e simEntry) bool { return m.closedInTime(e.rank, 0) })
	}
	switch {
	case heals && len(cleared) != len(warnings):
		m.trace.failf("%d of %d warnings were cleared", len(cleared), len(warnings))
	case len(m.faults) > 1:
	case !heals && len(cleared) > 0 && len(m.trace.find(entryVerdict, "")) > 0:
		m.trace.failf("a stall that never ended was cleared: %s", cleared[0].text)
	case m.warning(f) != "" && len(warnings) == 0 && !m.inClose(f) && (!heals || f.lasts > m.warn+800*time.Millisecond):
		m.trace.failf("no warning")
	}
}
