package runtime

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/watchdog"
)

// The bounds that the watchdog promises.
const (
	verdictWithin = 2 * time.Second
	spreadsWithin = time.Second
	exitWithin    = 3 * time.Second
)

// evicts reports whether a verdict takes a rank out of the job.
func evicts(report *watchdog.Report, rank int) bool {
	return (&faultKind{cause: report.Cause}).evicts() && slices.Contains(report.Culprits, rank)
}

// names reports whether a verdict is that of the fault. One on ranks that are lost or stalled
// may name those of several faults.
func (f *simFault) names(report *watchdog.Report) bool {
	culprits := f.culprits
	switch c := report.Calls; {
	case report.Cause != f.cause:
		return false
	case f.evicts() && f.inject != nil:
		return slices.Contains(report.Culprits, f.victim)
	case f.mismatches && len(c) == 2 && len(c[0].Ranks)+len(c[1].Ranks) == 2:
		// While only one other rank has made its call, nothing says which of the two is wrong,
		// unless one has left.
		if left := slices.IndexFunc(c, func(call watchdog.Call) bool { return call.Name == string(simClose) }); left >= 0 {
			return slices.Equal(report.Culprits, c[left].Ranks)
		}
		culprits = slices.Compact(slices.Sorted(slices.Values(slices.Concat(culprits, c[0].Ranks, c[1].Ranks))))
	}
	return slices.Equal(report.Culprits, culprits)
}

// isRight reports whether the faults so far account for the cause of a verdict and for all its culprits.
func (m *simulation) isRight(report *watchdog.Report) bool {
	if report.Cause != watchdog.PeerLost && report.Cause != watchdog.PeerStalled {
		return m.anyStruck(func(f *simFault) bool {
			return f.names(report) || report.Cause == watchdog.LinkStalled && m.seemsAlive(f) && slices.Contains(report.Culprits, f.victim)
		})
	}
	return !slices.ContainsFunc(report.Culprits, func(rank int) bool {
		struck := m.anyStruck(func(f *simFault) bool { return f.cause == report.Cause && f.victim == rank })
		return !struck && (report.Cause != watchdog.PeerLost || !m.closesAlone(rank))
	})
}

// seemsAlive reports whether a fault has stopped a rank whose data may still be arriving over a
// slow link. Nothing tells it from a live rank that some others cannot reach.
func (m *simulation) seemsAlive(f *simFault) bool {
	stopped, _ := m.struckAt(f)
	return f.cause == watchdog.PeerStalled && m.anyStruck(func(g *simFault) bool {
		slowed, _ := m.struckAt(g)
		return g.isSlowLink() && g.victim != f.victim && slowed < stopped+m.timeout && slowed+g.lasts+m.warn/4 > stopped+m.timeout/2
	})
}

// closesAlone reports whether a rank is in Close and need not wait there for the others: it is
// out of the job, or by the verdicts that it may know of, no rank reaches all that are left.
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

// explain returns the report in an error, if it has one that is right.
func (m *simulation) explain(err error) *watchdog.Report {
	if verdict, ok := errors.AsType[*watchdog.Error](err); ok && m.isRight(verdict.Report) {
		return verdict.Report
	}
	return nil
}

// simExcuses are the reasons for which a call may fail.
type simExcuses struct {
	// needs has the ranks of an operation, and of each that it depends on. meets has those of a collective.
	needs [][]int
	meets []int

	canceled, detached, inCycle, mismatched, anyVerdict bool
}

func (x *simExcuses) add(requester int, o simOp) {
	x.needs = append(slices.Clip(x.needs), append([]int{requester}, o.route...))
	x.canceled = x.canceled || o.meddling == simCancel
	x.detached = x.detached || o.meddling != "" && o.meddling != simCancel
	x.inCycle = x.inCycle || o.kind == simCycle
}

// cover reports whether the call needed what a verdict has taken away.
func (x *simExcuses) cover(report *watchdog.Report) bool {
	blamed := func(ranks []int) int {
		return len(slices.DeleteFunc(slices.Clone(report.Culprits), func(rank int) bool { return !slices.Contains(ranks, rank) }))
	}
	needs, enough := append(slices.Clip(x.needs), x.meets), 1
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

// judgeResult reports whether a call ended as it would have without a fault.
func (m *simulation) judgeResult(rank int, what string, err error, x simExcuses) bool {
	asPlanned := err == nil || x.canceled && errors.Is(err, ErrCanceled) || x.detached && errors.Is(err, ErrHandle)
	if m.ranks[rank].isMuted() {
		return asPlanned
	}
	m.trace.add(simEntry{rank: rank, kind: entryResult, text: what, err: err})
	switch report := m.explain(err); {
	case asPlanned || m.isOut(rank) && !errors.Is(err, errWrongData):
	case errors.Is(err, ErrClosed) && m.ranks[rank].closing.Load() && what != "Close":
		// It is the probe of a link, which nothing keeps from racing with Close.
	case report == nil:
		m.trace.failf("wrong result of rank %d's %s: %v", rank, what, err)
	case !m.exits && !x.anyVerdict && !x.cover(report):
		m.trace.failf("rank %d's %s does not need the culprit, but failed: %v", rank, what, err)
	}
	return asPlanned
}

func (m *simulation) struckAt(f *simFault) (at time.Duration, struck bool) {
	for _, e := range m.trace.find(entryStruck, "") {
		if e.fault == f {
			return e.at, true
		}
	}
	return 0, false
}

// verdictsOn returns the times that any rank heard the verdict of a fault.
func (m *simulation) verdictsOn(f *simFault) []simEntry {
	return slices.DeleteFunc(m.trace.find(entryHeard, ""), func(e simEntry) bool { return !f.names(e.report) })
}

// matters reports whether a fault that has struck needs a verdict, whatever the others have done.
func (m *simulation) matters(f *simFault) bool {
	if m.exits {
		// The first verdict ends the job.
		return f.cause != "" && len(m.verdictsOn(f)) == len(m.trace.find(entryHeard, ""))
	}
	return f.cause != "" && !m.anyStruck(func(g *simFault) bool {
		switch {
		case g == f || g.cause == "" || f.cause == watchdog.PeerLost:
			return false
		case f.inject == nil:
			// The application hangs unless one of the two verdicts ends its wait.
			return true
		case g.evicts():
			return slices.Contains(f.culprits, g.victim)
		}
		return g.partsPair() && slices.Equal(f.culprits, g.culprits) && len(m.verdictsOn(g)) > 0
	})
}

// judge looks at a run in which nothing hung.
func (m *simulation) judge() {
	heard := m.trace.find(entryHeard, "")
	for _, e := range heard {
		// To a rank that is out of the job, the others' Close is a loss.
		if !m.isRight(e.report) && (!m.isOut(e.rank) || e.report.Cause != watchdog.PeerLost) {
			m.trace.failf("wrong verdict: %s of %v", e.report.Cause, e.report.Culprits)
			return
		}
		m.judgeReport(e.report)
	}
	for _, f := range m.faults {
		m.judgeFault(f)
	}
	m.judgePrinting(heard)
	m.judgeEndings(heard)
	m.judgeWarnings()
}

// judgeFault checks that a fault's verdict came in its time, to every rank that was still there.
func (m *simulation) judgeFault(f *simFault) {
	struck, ok := m.struckAt(f)
	verdicts := m.verdictsOn(f)
	if f.cause == watchdog.PeerLost && len(verdicts) > 0 && verdicts[0].at < struck && m.closesAlone(f.victim) {
		// It had ended by itself.
		return
	}
	if len(verdicts) == 0 {
		// A fault inside Close may come too late to matter.
		if (ok || f == m.faults[0]) && m.matters(f) && (!m.inClose(f) || f.inject == nil) {
			m.trace.failf("no verdict on the %s", f.name)
		}
		return
	}
	if !ok {
		return
	}
	at := verdicts[0].at
	if earliest, latest := m.verdictWindow(f, struck, at); at < earliest || at > latest {
		m.trace.failf("the verdict on the %s came at %v, and was due from %v to %v", f.name, at, earliest, latest)
	}
	if f.stuck != nil && len(m.faults) == 1 && !slices.ContainsFunc(verdicts[0].report.Stuck, f.stuck) {
		m.trace.failf("the report leaves out the operation that the fault holds up")
	}
	for rank := range m.ranks {
		own, due := ofRank(verdicts, rank), at+spreadsWithin+m.hindrance(f)
		if m.matters(f) && m.listens(rank) && !m.outran(rank, due) && (len(own) == 0 || own[0].at > due) {
			m.trace.failf("rank %d did not hear of the verdict on the %s in time", rank, f.name)
		}
	}
}

// listens reports whether a rank has to hear of verdicts.
func (m *simulation) listens(rank int) bool {
	return !m.isOut(rank) || len(m.faults) == 1 && m.faults[0].inject == nil
}

// outran reports whether a fault inside Close came too late to matter to a rank.
func (m *simulation) outran(rank int, due time.Duration) bool {
	closed := ofRank(m.trace.find(entryClosed, ""), rank)
	inClose := slices.ContainsFunc(m.faults, m.inClose)
	return inClose && len(closed) > 0 && (closed[0].err == nil || len(m.faults) > 1 && closed[0].at <= due)
}

// hindrance is how long the other faults may keep a rank from finding one or hearing of it. The
// rank that would have done so may be stopped, or busy with another report.
func (m *simulation) hindrance(f *simFault) (sum time.Duration) {
	for _, g := range m.faults {
		switch {
		case g == f || !g.struck.Load():
		case g.cause == "":
			sum += g.lasts
		default:
			sum += m.patience(g) + verdictWithin
		}
	}
	return sum
}

// verdictWindow returns when a verdict that came at some time was due.
func (m *simulation) verdictWindow(f *simFault, struck, at time.Duration) (earliest, latest time.Duration) {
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
	began, evident := struck, max(struck, lastBefore(entryStruck))
	switch {
	case f.cause == watchdog.AppStalled:
		// The job stands still from its last result on.
		evident = max(evident, lastBefore(entryResult, entryJoined))
		if began = lastBefore(entryResult); len(m.faults) > 1 {
			// An operation that an earlier verdict makes fail at its submit is no progress.
			began = min(began, struck)
		}
	case f.mismatches || f.partsPair() && m.inClose(f):
		// These show only once the last rank has made its call.
		evident = max(evident, lastBefore(entryJoined))
	}
	// The data may have stood still already, for a fault that would have healed.
	for _, g := range m.faults {
		if since, ok := m.struckAt(g); ok && g.cause == "" && f.cause == watchdog.LinkStalled {
			began = min(began, since)
		}
	}
	return max(struck, began+m.patience(f)), evident + m.patience(f) + verdictWithin + m.hindrance(f)
}

// judgePrinting wants one report for each verdict.
func (m *simulation) judgePrinting(heard []simEntry) {
	reports := m.trace.find(entrySaid, "sluice watchdog:")
	if (len(reports) > 0) != (len(heard) > 0) && len(m.faults) == 1 {
		m.trace.failf("there are %d reports, and ranks heard %d verdicts", len(reports), len(heard))
	}
	// A rank that is killed or suspended may have printed a report, and not passed it on.
	reports = slices.DeleteFunc(reports, func(e simEntry) bool {
		return m.anyStruck(func(f *simFault) bool { return f.victim == e.rank && (f.suspends || f.cause == watchdog.PeerLost) })
	})
	for i, e := range reports {
		for _, earlier := range reports[:i] {
			// Under "error" a pool starves anew with each later copy, which must fail too.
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

// judgeEndings checks that ranks exit as -wd:action says, and end well if there was no verdict.
func (m *simulation) judgeEndings(heard []simEntry) {
	for rank := range m.ranks {
		own, exited := ofRank(heard, rank), ofRank(m.trace.find(entryExited, ""), rank)
		closed := ofRank(m.trace.find(entryClosed, ""), rank)
		switch {
		case !m.listens(rank):
		case len(own) == 0:
			if len(exited) > 0 || len(closed) == 0 || closed[0].err != nil {
				m.trace.failf("rank %d heard no verdict, but did not end well", rank)
			}
		case m.exits != (len(exited) > 0) || m.exits && (exited[0].text != "70" || exited[0].at > own[0].at+exitWithin):
			m.trace.failf("rank %d did not exit as -wd:action says", rank)
		}
	}
}

func (m *simulation) judgeReport(report *watchdog.Report) {
	rerun := ""
	if report.Cause == watchdog.OBCount {
		rerun = fmt.Sprint("-gex:obcount ", len(m.ranks)-1)
	} else if strings.Contains(report.String(), "obcount") {
		m.trace.failf("the report speaks of obcount")
	}
	if report.Rerun != rerun {
		m.trace.failf("the report advises %q, want %q", report.Rerun, rerun)
	}
}

// warning returns a phrase of the warning that a fault may draw, or "".
func (m *simulation) warning(f *simFault) string {
	switch {
	case f.suspends && (f.cause != "" || f.lasts >= m.warn):
		return fmt.Sprintf("looks like peer-stalled: rank %d ", f.victim)
	case f.cause == watchdog.LinkStalled:
		return "looks like link-stalled"
	case f.cause == watchdog.PeerLost && len(m.faults) > 1:
		// The proof of its death may be held up.
		return fmt.Sprintf("cannot reach rank %d ", f.victim)
	}
	return ""
}

// judgeWarnings allows only those about a fault, once faults have lasted for -wd:warn.
func (m *simulation) judgeWarnings() {
	warnings, cleared := m.trace.find(entrySaid, "sluice: warning:"), m.trace.find(entrySaid, "sluice: cleared:")
	struck := m.trace.find(entryStruck, "")
	for _, e := range warnings {
		draws := func(s simEntry) bool {
			return m.warning(s.fault) != "" && strings.Contains(e.text, m.warning(s.fault)) && e.at >= max(s.at, struck[0].at+m.warn)
		}
		// A slow link may also keep data standing after a pause that was too short for a warning of its own.
		slowed := m.anyStruck(m.seemsAlive) || m.anyStruck((*simFault).isPause) && m.anyStruck((*simFault).isSlowLink)
		if !slices.ContainsFunc(struck, draws) && (!slowed || !strings.Contains(e.text, "looks like link-stalled")) {
			m.trace.failf("false warning: %s", e.text)
		}
	}
	for _, e := range m.trace.find(entrySaid, "sluice: advice:") {
		m.trace.failf("needless advice: %s", e.text)
	}
	f, heals := m.faults[0], !m.anyStruck(func(f *simFault) bool { return f.cause != "" })
	if !heals {
		// For such a rank the wait did end: it cannot tell why its peer has left.
		cleared = slices.DeleteFunc(cleared, func(e simEntry) bool { return m.outran(e.rank, 0) })
	}
	switch {
	case heals && len(cleared) != len(warnings):
		m.trace.failf("%d of %d warnings were cleared", len(cleared), len(warnings))
	case len(m.faults) > 1:
	case !heals && len(cleared) > 0 && len(m.trace.find(entryHeard, "")) > 0:
		m.trace.failf("a stall that never ended was cleared: %s", cleared[0].text)
	case m.warning(f) != "" && len(warnings) == 0 && !m.inClose(f) && (!heals || f.lasts > m.warn+800*time.Millisecond):
		m.trace.failf("no warning")
	}
}
