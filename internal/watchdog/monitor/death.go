package monitor

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// A rank is dead only on one of these proofs:
//
//   - its launcher says so;
//   - a rank of its host sees that its process has ended (witness.go);
//   - it closed a connection in order, and its address then refuses (lifeline.go).
//
// A reset or a refusal alone proves nothing, since firewalls send both. A rank takes another's
// proof as its own.

// lastWordsTime is the longest that a proof waits for what the dead rank last sent, which may
// be a verdict or a farewell that explains its end.
const lastWordsTime = 200 * time.Millisecond

// A death is what a probe has learned of its rank's end.
type death struct {
	// closed is set from an orderly close until a later dial reaches the rank. Lines
	// numbered above closedAfter are the later ones.
	closed      bool
	closedAfter int
	// proof is a sentence for the report, and provedAt when it was found.
	proof    string
	provedAt time.Duration
	// ordered is set if the proof came over a connection, behind the rank's last words on it.
	ordered bool
}

// follows reports whether a line was dialed after an orderly close.
func (d *death) follows(l *line) bool { return l != nil && d.closed && l.number > d.closedAfter }

// noteClosed finds out whether a rank that has closed a connection in order still listens.
func (m *Monitor) noteClosed(rank int) {
	if m.court.ending {
		return
	}
	if p := m.probe(rank); p.proof == "" {
		p.closed, p.closedAfter = true, m.peers.dials
		m.dialSpare(p)
	}
}

// prove records this rank's own proof that a probe's rank has died.
func (m *Monitor) prove(p *probe, ordered bool, how string) {
	m.takeProof(p, ordered, fmt.Sprintf("rank %d finds rank %d gone: %s", m.rank, p.line.rank, how))
}

func (m *Monitor) takeProof(p *probe, ordered bool, proof string) {
	if p.proof == "" {
		p.proof, p.provedAt, p.ordered = proof, m.now, ordered
		p.dropSpare()
		m.withdrawReferral(p.line.rank)
		m.Nudge()
	}
}

// seekProofs looks for proofs of death, and marks as lost the ranks whose last words are in.
func (m *Monitor) seekProofs() {
	m.watchProcesses()
	news := false
	for _, rank := range slices.Sorted(maps.Keys(m.probes)) {
		p := m.probes[rank]
		if p.proof == "" {
			m.seekProof(p)
		}
		if p.proof != "" && p.result.Lost == "" && (p.ordered && !m.connectedTo(rank) || m.now-p.provedAt >= lastWordsTime) {
			p.result.Lost, news = p.proof, true
			m.correctInquiry(rank, p.proof)
		}
	}
	if news {
		for l := range m.lines {
			m.shareProofs(l)
		}
	}
}

func (m *Monitor) seekProof(p *probe) {
	// Of a rank's several addresses, some may never answer, so that the dial goes on.
	for _, l := range []*line{p.line, p.spare} {
		if p.follows(l) && l.reach.refusal() != nil {
			m.noteRefusal(p, l, l.reach.refusal())
		}
	}
	if _, ended := m.config.Launcher.Fate(p.line.rank); ended {
		m.prove(p, false, "its launcher says that it has ended")
	}
}

// noteRefusal takes the news that a line's dial was refused, or answered by a stranger.
func (m *Monitor) noteRefusal(p *probe, l *line, err error) {
	if p.refusal == nil {
		p.refusedAt = m.now
		m.withdrawReferral(l.rank)
	}
	p.refusal = err
	switch {
	case p.follows(l):
		m.prove(p, true, fmt.Sprintf("it closed its connection, and no longer listens (%v)", err))
	case m.leaving.Load():
		// In a quiet job a loss raises no alarm, and only ends the wait in Close.
		m.prove(p, true, "it has left the job")
	}
}

// refuses reports whether a rank is dead or turns this one away, so that it would get no referral.
func (m *Monitor) refuses(rank int) bool {
	p := m.probes[rank]
	return p != nil && (p.refusal != nil || p.proof != "")
}

// withdrawReferral lets a finding go to the next rank at once, and without using up a try. Were
// that not so, the death of the lowest few ranks would have every other print a report.
func (m *Monitor) withdrawReferral(rank int) {
	c := &m.court
	if last := len(c.referredTo) - 1; last >= 0 && c.referredTo[last] == rank {
		c.referredTo, c.patience = c.referredTo[:last], m.now
		m.Nudge()
	}
}

// correctInquiry turns an inquiry into a silent rank or a broken link into one into the death
// that explains it.
func (m *Monitor) correctInquiry(rank int, proof string) {
	q := m.court.inquiry
	if q == nil || q.report != nil || !slices.Contains(q.finding.Culprits, rank) {
		return
	}
	if aboutLink(q.finding.Cause) || q.finding.Cause == watchdog.PeerStalled {
		q.finding = detect.LostRank(rank, proof)
	}
}

// shareProofs sends the proofs that have had no verdict yet. The reporter may have none of its own.
func (m *Monitor) shareProofs(to *line) {
	proofs := map[int]string{}
	for rank, p := range m.probes {
		if p.result.Lost != "" && !m.court.settled[charge(watchdog.PeerLost, rank)] {
			proofs[rank] = p.result.Lost
		}
	}
	if len(proofs) > 0 && !m.leaving.Load() {
		to.send(message{Dead: proofs})
	}
}

func (m *Monitor) onProofs(proofs map[int]string) {
	for rank, proof := range proofs {
		if p := m.probes[rank]; p != nil {
			m.takeProof(p, true, proof)
		}
	}
}

// describeRefusals is the evidence on the first few of some ranks whose addresses refuse, unless
// the finding is about them and so has it already.
func (m *Monitor) describeRefusals(ranks map[int]bool, f snapshot.Finding) (evidence []string) {
	const shown = 4
	for _, rank := range slices.Sorted(maps.Keys(ranks)) {
		if p := m.probes[rank]; p != nil && p.refusal != nil && len(evidence) < shown && !slices.Contains(f.Culprits, rank) {
			evidence = append(evidence, detect.DescribeRefusal(m.rank, rank, p.refusal.Error()))
		}
	}
	return evidence
}
