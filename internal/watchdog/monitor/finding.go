package monitor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A finding becomes a verdict in these steps:
//
//  1. The rank that made it refers it to the lowest rank that seems well, so that
//     all who find the same thing choose the same reporter.
//  2. The reporter holds an inquiry: see inquiry.go.
//  3. It prints the report and sends the verdict to all, who pass it on.
//
// A referral that leads to nothing goes to the next rank, and at last the finder
// reports by itself: a second report is better than none.
const (
	referralTime  = 700 * time.Millisecond
	referralTries = 2
)

type referral struct {
	Finding snapshot.Finding
	// Verdicts is how many the finder knew of. If the reporter knows of more, one
	// of those may already cover the finding.
	Verdicts int
}

type court struct {
	// referredTo holds the ranks that our current finding has been referred to,
	// and nothing more is done about it before patience ends.
	referredTo []int
	patience   time.Duration
	inquiry    *inquiry
	inquiries  int
	// Before deferredUntil a lower rank's inquiry may be under way, so no referral is taken up.
	deferredUntil time.Duration
	// accusations are the findings that the data path has made.
	accusations []snapshot.Finding

	warned map[string]snapshot.Finding
	// known holds the verdicts so far, and settled the charges and the groups in them.
	known   map[verdictID]bool
	settled map[string]bool
	// unenforced counts those that have yet to fail their operations.
	unenforced int
	// condemned holds the ranks found lost or stalled, and evicted those that any verdict
	// has taken out of the job.
	condemned, evicted map[int]bool
	// adjourned is set once another rank has said that the job is quiet.
	adjourned bool
	// ending is set, and final is the verdict, once the job is to exit.
	ending bool
	final  *verdict
}

func newCourt() court {
	return court{
		warned: map[string]snapshot.Finding{}, known: map[verdictID]bool{},
		settled: map[string]bool{}, condemned: map[int]bool{}, evicted: map[int]bool{},
	}
}

func charge(cause watchdog.Cause, culprits ...int) string { return fmt.Sprint(cause, culprits) }

// matter is what a verdict on a finding settles. Each of a rank's GPUs can have an error
// of its own, since the others go on.
func matter(f snapshot.Finding) string {
	if f.Cause == watchdog.GPUError && f.GPU != nil {
		return fmt.Sprint(charge(f.Cause, f.Culprits...), f.GPU.Ordinal)
	}
	return cmp.Or(f.Group, charge(f.Cause, f.Culprits...))
}

func aboutOneRank(cause watchdog.Cause) bool {
	return cause == watchdog.PeerLost || cause == watchdog.PeerStalled
}

func aboutLink(cause watchdog.Cause) bool {
	return cause == watchdog.LinkStalled || cause == watchdog.LinkFailed
}

// provable reports whether a cause is one that no waiting can heal.
func provable(cause watchdog.Cause) bool {
	return cause == watchdog.OBCount || cause == watchdog.PeerLost || cause == watchdog.LinkFailed
}

// covers reports whether the verdicts so far make another on a finding pointless.
func (c *court) covers(f snapshot.Finding) bool {
	switch cause, culprits := f.Cause, f.Culprits; cause {
	case watchdog.OBCount, watchdog.Deadlock, watchdog.AppStalled:
		// These can happen again, and those operations must fail too.
		return false
	case watchdog.CollectiveMismatch:
		return c.settled[matter(f)]
	case watchdog.LinkStalled, watchdog.LinkFailed:
		// Any of these verdicts closes the link, which its other end may see as a failure.
		return c.settled[charge(watchdog.LinkStalled, culprits...)] || c.settled[charge(watchdog.LinkFailed, culprits...)] ||
			slices.ContainsFunc(culprits, func(rank int) bool { return c.evicted[rank] })
	case watchdog.PeerLost:
		return !slices.ContainsFunc(culprits, func(rank int) bool { return !c.settled[charge(cause, rank)] })
	default:
		// A GPU that is lost goes on to give errors, or to stall.
		if (cause == watchdog.GPUError || cause == watchdog.GPUStalled) && c.settled[charge(watchdog.GPULost, culprits...)] {
			return true
		}
		return c.settled[matter(f)] || slices.ContainsFunc(culprits, func(rank int) bool { return c.condemned[rank] })
	}
}

// isAftermath reports whether a rank's verdict only says that ranks have ended which it
// had been parted from before. It must take effect, but the earlier one has the cause.
func (c *court) isAftermath(reporter int, report *watchdog.Report) bool {
	return report.Cause == watchdog.PeerLost &&
		(c.evicted[reporter] || !slices.ContainsFunc(report.Culprits, func(rank int) bool { return !c.evicted[rank] }))
}

// linkIsOpenCase reports whether no verdict has dealt with the link to a peer.
func (m *Monitor) linkIsOpenCase(peer int) bool {
	pair := []int{min(m.rank, peer), max(m.rank, peer)}
	return !m.court.covers(snapshot.Finding{Cause: watchdog.LinkFailed, Culprits: pair})
}

func (m *Monitor) linkHasFailed(peer int) bool { return m.config.Ledger.View(peer).Failure != "" }

// consider acts on this rank's findings, the gravest first.
func (m *Monitor) consider(findings []snapshot.Finding) {
	c := &m.court
	var warnings, grounds []snapshot.Finding
	for _, f := range findings {
		switch {
		case c.covers(f):
		case f.Cause == watchdog.OBCount && c.unenforced > 0:
			// A pool can starve again, but until then this is the same starvation.
		case f.Cause == watchdog.GPULost || f.Cause == watchdog.GPUError:
			// Once the job is quiet, it has no more use for a GPU.
			if !m.leaving.Load() {
				grounds = append(grounds, f)
			}
		case m.leaving.Load() && provable(f.Cause):
			c.settled[charge(f.Cause, f.Culprits...)] = true
			m.spawn(m.config.PeerLeft)
		case f.Warning || !provable(f.Cause) && m.config.Action == Warn:
			warnings = append(warnings, f)
		default:
			grounds = append(grounds, f)
		}
	}
	m.warn(warnings, len(grounds) == 0)
	c.accusations = slices.DeleteFunc(append(c.accusations, m.accused.take()...), c.covers)
	switch grounds = append(grounds, c.accusations...); {
	case len(grounds) > 0 && !c.busy() && m.now >= c.patience:
		m.refer(grounds[0])
	case c.inquiry != nil:
		m.pursue()
	case len(grounds) == 0:
		if c.referredTo = nil; !m.leaving.Load() && c.unenforced == 0 {
			m.reviewDossiers()
		}
	}
}

// warn prints each warning once, and says when one has cleared.
func (m *Monitor) warn(warnings []snapshot.Finding, mayClear bool) {
	c := &m.court
	past := maps.Clone(c.warned)
	for _, f := range warnings {
		key := charge(f.Cause, f.Culprits...)
		if _, again := c.warned[key]; !again {
			outlook := fmt.Sprintf("it becomes a verdict at -wd:timeout %v", m.config.Timeout)
			if m.config.Action == Warn {
				outlook = "-wd:action warn keeps waiting"
			}
			m.sayWarning(f, fmt.Sprintf("no progress for %.1fs, looks like %s: %s; %s", f.Stalled.Seconds(), f.Cause, f.Evidence, outlook), "")
			c.warned[key] = f
		}
		delete(past, key)
	}
	if !mayClear {
		return
	}
	for key, f := range past {
		if aboutLink(f.Cause) && !m.leaving.Load() && slices.ContainsFunc(f.Culprits, m.linkHasFailed) {
			// That ends the stall, but does not clear it.
			continue
		}
		m.config.Recorder.Clear(f.Cause, f.Culprits)
		if delete(c.warned, key); !c.covers(f) {
			m.say("sluice: cleared: rank %d no longer sees %s of %s\n", m.rank, f.Cause, watchdog.NameRanks(f.Culprits))
		}
	}
}

func (m *Monitor) refer(f snapshot.Finding) {
	c := &m.court
	for rank := 0; rank < m.rank && len(c.referredTo) < referralTries; rank++ {
		if m.canTestify(rank, f) && !m.refuses(rank) && !slices.Contains(c.referredTo, rank) {
			c.referredTo, c.patience = append(c.referredTo, rank), m.now+referralTime
			m.probe(rank).line.send(message{Referral: &referral{Finding: f, Verdicts: len(c.known)}})
			return
		}
	}
	m.inquire(f)
}

func (m *Monitor) canTestify(rank int, f snapshot.Finding) bool {
	p := m.probes[rank]
	return !m.court.condemned[rank] && (p == nil || p.result.Lost == "") &&
		(!aboutOneRank(f.Cause) || !slices.Contains(f.Culprits, rank))
}

// deferTo drops this rank's inquiry if a lower rank holds one too, or both might print a report.
// A finding that the other's verdict does not cover is referred again.
func (m *Monitor) deferTo(reporter int, f *snapshot.Finding) {
	if reporter < m.rank && f != nil && f.Cause != watchdog.AppStalled && f.Cause != watchdog.Deadlock {
		m.court.inquiry, m.court.deferredUntil = nil, m.now+inquiryTime+hearingTime
	}
}

func (m *Monitor) onReferral(r referral) {
	c := &m.court
	free := !c.ending && !c.adjourned && !c.busy() && m.now >= c.deferredUntil
	if free && r.Verdicts >= len(c.known) && m.inJob(r.Finding.Culprits) && !c.covers(r.Finding) {
		m.inquire(r.Finding)
	}
}

func (m *Monitor) inJob(ranks []int) bool {
	return len(ranks) > 0 && slices.Min(ranks) >= 0 && slices.Max(ranks) < m.ranks
}
