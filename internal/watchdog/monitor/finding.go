package monitor

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/watchdog"
)

// A rank forwards a finding to the lowest rank that seems healthy, so that all ranks that find the same fault choose
// the same reporter, the rank that runs the inquiry. If no verdict follows within forwardTimeout, it tries the next
// rank. After forwardTries it runs the inquiry itself, since a second report is better than none.
const (
	forwardTimeout = 700 * time.Millisecond
	forwardTries   = 2
)

// maxReasonBytes is how much of the text given to Abort a report keeps.
const maxReasonBytes = 1024

// A reportRequest forwards a finding to the rank that is to report it.
type reportRequest struct {
	Finding snapshot.Finding
	// Verdicts is how many verdicts the sender knew of. If the receiver knows of more, one of
	// those may already cover the finding.
	Verdicts int
}

// findings tracks what this rank has found, until it clears or gets a verdict.
type findings struct {
	// warned holds the findings that have been printed as warnings, by warningKey.
	warned map[string]snapshot.Finding
	// forwardedTo holds the ranks that have been sent the current finding. It is not sent again before retryAt.
	forwardedTo []int
	retryAt     time.Duration
	// Before yieldUntil a lower rank's inquiry may be under way, so report requests are ignored.
	yieldUntil time.Duration
}

// A findingInbox holds the findings from ReportFinding until a verdict covers them. Any goroutine may use it.
type findingInbox struct {
	mu       sync.Mutex
	findings []snapshot.Finding
}

// ReportFinding asks for a verdict on a fault that the data path has proved. It never waits for
// the main goroutine.
func (m *Monitor) ReportFinding(f snapshot.Finding) {
	m.inbox.mu.Lock()
	defer m.inbox.mu.Unlock()
	m.inbox.findings = append(m.inbox.findings, f)
	m.Nudge()
}

// Abort asks for a verdict that ends the job. It is handled like any other finding, so that ranks
// which abort together print one report between them.
func (m *Monitor) Abort(reason string, site ledger.Site) {
	reason = strings.TrimSpace(format.Shorten(reason, maxReasonBytes))
	reason = strings.Join(strings.Fields(strings.ReplaceAll(reason, "\n", "; ")), " ")
	where := ""
	if site != 0 {
		where = " at " + path.Base(site.String())
	}
	m.ReportFinding(snapshot.Finding{
		Cause: watchdog.Aborted, Culprits: []int{m.rank}, Reason: reason,
		Evidence: fmt.Sprintf("rank %d called Abort%s: %s", m.rank, where, reason),
	})
}

func isRankFault(cause watchdog.Cause) bool {
	return cause == watchdog.PeerLost || cause == watchdog.PeerStalled
}

// endsQuietJob reports whether a cause only ends the wait in Close once the job is quiet, and needs no report then.
func endsQuietJob(cause watchdog.Cause) bool {
	return cause == watchdog.OBCount || cause == watchdog.PeerLost || cause == watchdog.LinkFailed
}

// hasRefusedForLong reports whether a finding gives up on ranks that refuse connections. In a quiet job those have left.
// An earlier refusal may be a firewall's, and the rank behind it may still need this one to learn that the job is quiet.
func (m *Monitor) hasRefusedForLong(f snapshot.Finding) bool {
	return f.Cause == watchdog.PeerStalled && !f.Warning && slices.ContainsFunc(f.Culprits, m.deadOrRefusing)
}

// isPermanent reports whether no amount of waiting can clear a finding.
func isPermanent(f snapshot.Finding) bool { return endsQuietJob(f.Cause) && !f.Reconnecting }

// warningKey identifies a warning. A link has one warning, even if its cause changes while it tries to reconnect.
func warningKey(f snapshot.Finding) string {
	if snapshot.IsLinkFault(f.Cause) {
		return faultKey(watchdog.LinkStalled, f.Culprits...)
	}
	return faultKey(f.Cause, f.Culprits...)
}

// handleFindings acts on the findings of one sample, which come with the most serious first.
func (m *Monitor) handleFindings(found []snapshot.Finding) {
	var warnings, needVerdict []snapshot.Finding
	for _, f := range found {
		switch {
		case m.verdicts.covers(f):
		case f.Cause == watchdog.OBCount && m.verdicts.unapplied > 0:
			// A pool can starve more than once, but until the last verdict is applied this is the same starvation.
		case f.Cause == watchdog.GPULost || f.Cause == watchdog.GPUError:
			// A job that is quiet has no more use for a GPU.
			if !m.jobIsQuiet.Load() {
				needVerdict = append(needVerdict, f)
			}
		case m.jobIsQuiet.Load() && (endsQuietJob(f.Cause) || m.hasRefusedForLong(f)):
			m.verdicts.settled[faultKey(f.Cause, f.Culprits...)] = true
			m.spawn(m.config.PeerLeft)
		case f.Warning || !isPermanent(f) && m.config.Action == flags.ActionWarn:
			warnings = append(warnings, f)
		default:
			needVerdict = append(needVerdict, f)
		}
	}
	m.warn(warnings)
	if len(needVerdict) == 0 {
		m.clearWarnings(warnings)
	}
	m.inbox.mu.Lock()
	m.inbox.findings = slices.DeleteFunc(m.inbox.findings, m.verdicts.covers)
	needVerdict = append(needVerdict, m.inbox.findings...)
	m.inbox.mu.Unlock()
	switch {
	case len(needVerdict) > 0 && !m.busyInquiring() && m.now >= m.findings.retryAt:
		m.forward(needVerdict[0])
	case m.inquiry != nil:
		m.advanceInquiry()
	case len(needVerdict) == 0:
		m.findings.forwardedTo = nil
		if !m.jobIsQuiet.Load() && m.verdicts.unapplied == 0 {
			m.checkSummaries()
		}
	}
}

func (m *Monitor) warn(warnings []snapshot.Finding) {
	for _, f := range warnings {
		key := warningKey(f)
		if _, printed := m.findings.warned[key]; printed {
			continue
		}
		outlook := fmt.Sprintf("it becomes a verdict at -wd:timeout %v", m.config.Timeout)
		if m.config.Action == flags.ActionWarn {
			outlook = "-wd:action warn keeps waiting"
		}
		m.printWarning(f, fmt.Sprintf("no progress for %.1fs, looks like %s: %s; %s", f.Stalled.Seconds(), f.Cause, f.Evidence, outlook), "")
		m.findings.warned[key] = f
	}
}

// clearWarnings announces the end of each printed warning that is not among the current ones.
func (m *Monitor) clearWarnings(current []snapshot.Finding) {
	persists := map[string]bool{}
	for _, f := range current {
		persists[warningKey(f)] = true
	}
	for key, f := range m.findings.warned {
		// A link that is down has not cleared, even while the finding is missing because the peer does not answer.
		awaitsVerdict := snapshot.IsLinkFault(f.Cause) && !m.jobIsQuiet.Load() && !m.verdicts.covers(f)
		if persists[key] || awaitsVerdict && slices.ContainsFunc(f.Culprits, m.linkIsDown) {
			continue
		}
		m.config.Recorder.Clear(f.Cause, f.Culprits)
		delete(m.findings.warned, key)
		if !m.verdicts.covers(f) {
			m.printf("sluice: cleared: rank %d no longer sees %s of %s\n", m.rank, f.Cause, watchdog.NameRanks(f.Culprits))
		}
	}
}

func (m *Monitor) forward(f snapshot.Finding) {
	fs := &m.findings
	for rank := 0; rank < m.rank && len(fs.forwardedTo) < forwardTries; rank++ {
		if m.canAnswer(rank, f) && !m.deadOrRefusing(rank) && !slices.Contains(fs.forwardedTo, rank) {
			fs.forwardedTo = append(fs.forwardedTo, rank)
			fs.retryAt = m.now + forwardTimeout
			m.sendTo(rank, message{ReportRequest: &reportRequest{Finding: f, Verdicts: len(m.verdicts.known)}})
			return
		}
	}
	m.startInquiry(&inquiry{finding: f})
}

// cancelForward lets a finding that was sent to a dead or refusing rank go to the next rank at once,
// without using up a try. Otherwise every rank would print a report when the lowest few ranks die.
func (m *Monitor) cancelForward(rank int) {
	fs := &m.findings
	if last := len(fs.forwardedTo) - 1; last >= 0 && fs.forwardedTo[last] == rank {
		fs.forwardedTo = fs.forwardedTo[:last]
		fs.retryAt = m.now
		m.Nudge()
	}
}

func (m *Monitor) onReportRequest(from *conn, r reportRequest) {
	if sign := m.refutation(&r.Finding); sign != nil {
		from.send(message{Alive: sign})
		return
	}
	free := !m.verdicts.ending && !m.gotCloseNotice && !m.busyInquiring() && m.now >= m.findings.yieldUntil
	if free && r.Verdicts >= len(m.verdicts.known) && m.validRanks(r.Finding.Culprits) && !m.verdicts.covers(r.Finding) {
		m.startInquiry(&inquiry{finding: r.Finding})
	}
}

// validRanks reports whether a list from a peer has at least one rank, and only ranks of this job.
func (m *Monitor) validRanks(ranks []int) bool {
	return len(ranks) > 0 && slices.Min(ranks) >= 0 && slices.Max(ranks) < m.ranks
}
