package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/watchdog"
)

const (
	// deliveryTimeout is how long a verdict waits for its report to be printed and relayed.
	// awaitJournal says how long it waits for the journal.
	deliveryTimeout = 300 * time.Millisecond
	// notifyTimeout is how long the application's callback waits for the verdict to be applied, and
	// how long Close waits for the callback.
	notifyTimeout = time.Second
)

type verdictID struct{ Reporter, Number int }

type verdict struct {
	ID     verdictID
	Report *watchdog.Report
}

// notice returns the one line that each rank other than the reporter prints. In a large job those
// lines are all that stays on the screen, so each says how to get the report back.
func (v *verdict) notice(rank int) string {
	line := fmt.Sprintf("sluice: rank %d: %v; rank %d prints the report", rank, &watchdog.Error{Report: v.Report}, v.ID.Reporter)
	if v.Report.Inspect != "" {
		line += "; to see it again, run: " + v.Report.Inspect
	}
	return line
}

// verdicts holds what the verdicts so far have decided.
type verdicts struct {
	known map[verdictID]bool
	// settled holds the faults that have had a verdict, by faultKey or findingKey.
	settled map[string]bool
	// lost holds the ranks found dead or stalled, and removed those that any verdict has taken out of the job.
	lost, removed map[int]bool
	// unapplied counts the verdicts that have yet to fail their operations.
	unapplied int
	// ending is set once a verdict ends the job.
	ending bool
}

func faultKey(cause watchdog.Cause, culprits ...int) string { return fmt.Sprint(cause, culprits) }

// findingKey identifies what a verdict on a finding settles. A mismatch is settled for its group,
// and a GPU's error for that GPU alone, since the rank's other GPUs go on.
func findingKey(f snapshot.Finding) string {
	if f.Cause == watchdog.GPUError && f.GPU != nil {
		return fmt.Sprint(faultKey(f.Cause, f.Culprits...), f.GPU.Ordinal)
	}
	return cmp.Or(f.Group, faultKey(f.Cause, f.Culprits...))
}

// covers reports whether the verdicts so far make a verdict on a finding pointless.
func (vs *verdicts) covers(f snapshot.Finding) bool {
	switch cause, culprits := f.Cause, f.Culprits; cause {
	case watchdog.OBCount, watchdog.Deadlock, watchdog.AppStalled:
		// These can happen again, and the new operations must fail too.
		return false
	case watchdog.CollectiveMismatch:
		return vs.settled[findingKey(f)]
	case watchdog.LinkStalled, watchdog.LinkFailed:
		// Any of these verdicts closes the link, which its other end may see as a failure.
		return vs.settled[faultKey(watchdog.LinkStalled, culprits...)] || vs.settled[faultKey(watchdog.LinkFailed, culprits...)] ||
			slices.ContainsFunc(culprits, func(rank int) bool { return vs.removed[rank] })
	case watchdog.PeerLost:
		return !slices.ContainsFunc(culprits, func(rank int) bool { return !vs.settled[faultKey(cause, rank)] })
	default:
		// A GPU that is lost goes on to give errors, or to stall.
		if (cause == watchdog.GPUError || cause == watchdog.GPUStalled) && vs.settled[faultKey(watchdog.GPULost, culprits...)] {
			return true
		}
		return vs.settled[findingKey(f)] || slices.ContainsFunc(culprits, func(rank int) bool { return vs.lost[rank] })
	}
}

func (vs *verdicts) settle(f snapshot.Finding) {
	vs.settled[findingKey(f)] = true
	for _, rank := range f.Culprits {
		vs.removed[rank] = vs.removed[rank] || snapshot.Evicts(f.Cause)
		if isRankFault(f.Cause) {
			vs.lost[rank] = true
			vs.settled[faultKey(f.Cause, rank)] = true
		}
	}
}

// isFollowUp reports whether a peer-lost verdict is only a consequence of an earlier one, which removed either its
// reporter or all its culprits from the job. It must be applied, but the earlier report has the cause.
func (vs *verdicts) isFollowUp(v *verdict) bool {
	return v.Report.Cause == watchdog.PeerLost &&
		(vs.removed[v.ID.Reporter] || !slices.ContainsFunc(v.Report.Culprits, func(rank int) bool { return !vs.removed[rank] }))
}

// cutsOff reports whether a verdict has closed a link.
func (vs *verdicts) cutsOff(link linkID) bool {
	return len(vs.settled) > 0 && vs.covers(snapshot.Finding{Cause: watchdog.LinkFailed, Culprits: link[:]})
}

func (m *Monitor) linkHasNoVerdict(peer int) bool {
	return !m.verdicts.cutsOff(linkBetween(m.rank, peer))
}

// onVerdict records, prints, relays and applies a verdict. from is nil for this rank's own verdict.
func (m *Monitor) onVerdict(v *verdict, from *conn) {
	vs, report := &m.verdicts, v.Report
	if vs.ending || vs.known[v.ID] || report == nil || !m.validRanks(report.Culprits) {
		return
	}
	vs.known[v.ID] = true
	m.inquiry = nil
	m.findings.forwardedTo = nil
	m.findings.retryAt, m.findings.yieldUntil = 0, 0
	if report.Cause == watchdog.Deadlock {
		m.coordinator.openCycle = nil
	}
	f := snapshot.Finding{Cause: report.Cause, Culprits: report.Culprits, Group: report.Group, GPU: report.GPU}
	if vs.covers(f) {
		return
	}
	followUp := vs.isFollowUp(v)
	vs.settle(f)
	m.standstill = standstill{}
	m.dropNoticesWithVerdict()
	ending := m.config.Action == flags.ActionExit || m.config.Action == flags.ActionFreeze || report.Cause == watchdog.Aborted
	vs.ending = ending

	recorded := m.awaitJournal(m.recordVerdict(v, followUp))
	printed := m.printVerdict(v, followUp)
	exported := write{done: m.config.Export(report, ending)}
	relayed := m.relayVerdict(v, from)
	applied := make(chan struct{})
	m.notifyApplication(report, recorded, applied)
	vs.unapplied++
	m.spawn(func() {
		awaitWrites(deliveryTimeout, slices.Concat(printed, []write{exported}, relayed)...)
		// The launcher must know now, or when one rank fails it would end the others while they write their journals.
		m.config.Announce(report)
		if ending {
			m.config.Launcher.Verdict(nil, false)
		}
		<-recorded
		m.apply(report, ending)
		close(applied)
		m.post(m.onApplied)
	})
}

func (m *Monitor) printVerdict(v *verdict, followUp bool) []write {
	switch {
	case followUp:
		return []write{{done: m.printf("sluice: rank %d: %v, which follows from an earlier verdict\n", m.rank, &watchdog.Error{Report: v.Report})}}
	case v.ID.Reporter == m.rank:
		return []write{{done: m.printf("%v", v.Report)}, {done: m.writeReportFile(v.Report)}}
	}
	return []write{{done: m.printf("%s\n", v.notice(m.rank))}}
}

// writeReportFile returns a channel that is closed once the -wd:report file, if any, has been written.
func (m *Monitor) writeReportFile(report *watchdog.Report) <-chan struct{} {
	done := make(chan struct{})
	go func() { // Close must not wait for a disk that hangs.
		defer close(done)
		if path := m.config.ReportFile; path != "" {
			if err := format.WriteJSON(path, report); err != nil {
				<-m.printf("sluice: warning: cannot write -wd:report: %v\n", err)
			}
		}
	}()
	return done
}

// notifyApplication gives the application a report once its verdict has been applied, or after notifyTimeout. The
// application may exit as soon as it has the report, so the journal comes first.
func (m *Monitor) notifyApplication(report *watchdog.Report, recorded, applied <-chan struct{}) {
	if m.config.OnReport == nil {
		return
	}
	m.notify.add(func() {
		<-recorded
		select {
		case <-applied:
		case <-time.After(notifyTimeout):
		}
		m.config.OnReport(report)
	})
}

// apply fails the affected operations. That may block on the data path, so it schedules the exit first.
func (m *Monitor) apply(report *watchdog.Report, ending bool) {
	// The launcher ends the ranks that will not end themselves. Those are the stalled ranks and, if the job keeps
	// running, every rank that the verdict removes.
	var toKill []int
	if report.Cause == watchdog.PeerStalled || !ending && snapshot.Evicts(report.Cause) {
		toKill = report.Culprits
	}
	if m.config.Action == flags.ActionFreeze {
		m.config.Launcher.Verdict(toKill, false)
		m.config.Stop()
	}
	if ending {
		time.AfterFunc(m.config.Grace, func() { m.config.Exit(watchdog.ExitStatus) })
	}
	m.config.Launcher.Verdict(toKill, ending)
	if m.config.Unsupervised && m.config.Action == flags.ActionExit {
		m.resumeStopped(toKill)
	}
	m.config.Apply(report, ending)
}

// resumeStopped continues those of the ranks that are stopped on this host. Each then reads the verdict and exits, like
// any other rank. A stopped process does not act on SIGTERM, so it would otherwise keep the job alive.
func (m *Monitor) resumeStopped(ranks []int) {
	for _, rank := range ranks {
		if process := m.config.Contacts[rank].Process; m.config.Contacts[m.rank].Process.CanSee(process) {
			process.Resume()
		}
	}
}

// onApplied delays the next inquiry, which would otherwise report the same standstill again.
func (m *Monitor) onApplied() {
	m.verdicts.unapplied--
	m.standstill.nextInquiry = max(m.standstill.nextInquiry, m.now+settleTime)
}
