package monitor

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// A rank counts as dead only on one of these proofs:
//
//   - its launcher says so;
//   - a rank on its host sees that its process has ended (process.go);
//   - it closed a connection in order, and its address then refuses (liveness.go).
//
// A reset or a refusal alone proves nothing, since firewalls send both. Ranks accept each other's proofs.

// drainTimeout is the longest that a proof waits for the dead rank's last messages. Those may
// include a verdict or a close notice that explains why it ended.
const drainTimeout = 200 * time.Millisecond

// death is what a probe has learned about the end of its peer.
type death struct {
	// closed is set from an orderly close until a later dial reaches the peer. The later dials
	// are those with a number above dialsAtClose.
	closed       bool
	dialsAtClose int
	// proof is a sentence for the report, and provedAt is when it was found.
	proof    string
	provedAt time.Duration
	// inBand is set if the proof came over a connection, and so after the last messages on it.
	inBand bool
}

func (d *death) dialedAfterClose(c *conn) bool {
	return c != nil && d.closed && c.number > d.dialsAtClose
}

// noteOrderlyClose dials a rank that has closed a connection in order, to see whether it still listens.
func (m *Monitor) noteOrderlyClose(rank int) {
	if m.verdicts.ending {
		return
	}
	p := m.probe(rank)
	if p.proof == "" {
		p.closed, p.dialsAtClose = true, m.conns.dials
		m.dialSpare(p)
	}
}

// noteRefusal records that a dial was refused, or was answered by a process that is not the peer.
func (m *Monitor) noteRefusal(p *probe, c *conn, err error) {
	if p.refusal == nil {
		p.refusedAt = m.now
		m.cancelForward(c.rank)
	}
	p.refusal = err
	switch {
	case p.dialedAfterClose(c):
		m.proveDead(p, true, fmt.Sprintf("it closed its connection, and no longer listens (%v)", err))
	case m.jobIsQuiet.Load():
		// In a quiet job a lost rank causes no report, and only ends the wait in Close.
		m.proveDead(p, true, "it has left the job")
	}
}

// proveDead records a proof that this rank has found itself.
func (m *Monitor) proveDead(p *probe, inBand bool, how string) {
	m.acceptProof(p, inBand, fmt.Sprintf("rank %d finds rank %d gone: %s", m.rank, p.conn.rank, how))
}

func (m *Monitor) acceptProof(p *probe, inBand bool, proof string) {
	if p.proof == "" {
		p.proof, p.provedAt, p.inBand = proof, m.now, inBand
		p.dropSpare()
		m.cancelForward(p.conn.rank)
		m.Nudge()
	}
}

func (m *Monitor) onProofs(proofs map[int]string) {
	for rank, proof := range proofs {
		if p := m.probes[rank]; p != nil {
			m.acceptProof(p, true, proof)
		}
	}
}

// seekProofs looks for proofs of death. It marks a dead rank as lost once its last messages have been read.
func (m *Monitor) seekProofs() {
	m.checkProcesses()
	anyLost := false
	for _, rank := range slices.Sorted(maps.Keys(m.probes)) {
		p := m.probes[rank]
		if p.proof == "" {
			m.seekProof(p)
		}
		if p.proof != "" && p.result.Lost == "" && (p.inBand && !m.conns.connectedTo(rank) || m.now-p.provedAt >= drainTimeout) {
			p.result.Lost = p.proof
			anyLost = true
			m.correctInquiry(rank, p.proof)
		}
	}
	if anyLost {
		for c := range m.conns.active {
			m.shareProofs(c)
		}
	}
}

func (m *Monitor) seekProof(p *probe) {
	// A dial that one address has refused may go on, because the peer's other addresses never answer.
	for _, c := range []*conn{p.conn, p.spare} {
		if p.dialedAfterClose(c) && c.reachability.refusal() != nil {
			m.noteRefusal(p, c, c.reachability.refusal())
		}
	}
	if _, ended := m.config.Launcher.Fate(p.conn.rank); ended {
		m.proveDead(p, false, "its launcher says that it has ended")
	}
}

// correctInquiry turns an inquiry into a silent rank or a broken link into an inquiry into the
// death that explains it.
func (m *Monitor) correctInquiry(rank int, proof string) {
	q := m.inquiry
	if q == nil || q.report != nil || !slices.Contains(q.finding.Culprits, rank) {
		return
	}
	if isLinkFault(q.finding.Cause) || q.finding.Cause == watchdog.PeerStalled {
		q.finding = detect.LostRank(rank, proof)
	}
}

// shareProofs sends the proofs that have had no verdict yet, since the reporter may have none of its own.
func (m *Monitor) shareProofs(to *conn) {
	proofs := map[int]string{}
	for rank, p := range m.probes {
		if p.result.Lost != "" && !m.verdicts.settled[faultKey(watchdog.PeerLost, rank)] {
			proofs[rank] = p.result.Lost
		}
	}
	if len(proofs) > 0 && !m.jobIsQuiet.Load() {
		to.send(message{Dead: proofs})
	}
}

// foundLost reports whether a rank is proved dead, and its last messages have been read.
func (m *Monitor) foundLost(rank int) bool {
	p := m.probes[rank]
	return p != nil && p.result.Lost != ""
}

func (m *Monitor) deadOrRefusing(rank int) bool {
	p := m.probes[rank]
	return p != nil && (p.proof != "" || p.refusal != nil)
}
