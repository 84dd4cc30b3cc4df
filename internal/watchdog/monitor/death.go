package monitor

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/job/membership"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// A rank counts as dead only on one of these proofs:
//
//   - its launcher says so;
//   - a rank on its host sees that its process has ended;
//   - it closed a connection in order (with a FIN, not a reset), and its address then refuses.
//
// A reset or a refusal alone proves nothing, since firewalls send both. Ranks accept each other's proofs.

// drainTimeout is the longest wait for a rank's last messages once it is proved dead. Those may include a verdict or a
// close notice that explains why it ended.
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
	if p.dialedAfterClose(c) {
		m.proveDead(p, true, fmt.Sprintf("it closed its connection, and no longer listens (%v)", err))
	}
}

// proveDead records a proof that this rank has found, as opposed to one that another rank has sent.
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

// seekProofs looks for proofs of death. It passes each to the detector once the rank's last messages have been read.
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
	// Do not wait for a dial to end once an address has refused it, since the peer's other addresses may never answer.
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
	if snapshot.IsLinkFault(q.finding.Cause) || q.finding.Cause == watchdog.PeerStalled {
		q.finding = detect.LostRank(rank, proof)
	}
}

// preferDeath turns an inquiry into an abort or a mismatch into one into a death that has had no verdict. A program
// that also communicates by other means may learn of the death first, and then calls Abort or Close. If the job goes
// on, the first finding is forwarded again.
func (m *Monitor) preferDeath(q *inquiry) {
	if cause := q.finding.Cause; cause != watchdog.Aborted && cause != watchdog.CollectiveMismatch || m.jobIsQuiet.Load() {
		return
	}
	for _, rank := range slices.Sorted(maps.Keys(m.probes)) {
		answered := slices.ContainsFunc(q.snapshots, func(s snapshot.Snapshot) bool { return s.Rank == rank })
		if proof := m.probes[rank].proof; proof != "" && !answered && !m.verdicts.removed[rank] && !slices.Contains(q.finding.Culprits, rank) {
			q.finding = detect.LostRank(rank, proof)
			return
		}
	}
}

// shareProofs sends the proofs that have had no verdict yet, since the rank that reports may have none of its own.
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

// When a process dies, the kernel closes its connections in order, but resets those that have unread bytes, and a
// firewall can forge a reset. A rank that was stopped, or whose memory takes a while to free, always has an unread
// ping. So ranks also keep liveness connections. After the first message, nothing is sent on those until one end is
// about to exit, so a death closes them in order.
//
// Each rank dials one to the next rank and one to the rank half the job away. A death can then be
// proved even if the rank's neighbours, or all the ranks on its host, die with it.
const (
	livenessRetry = time.Second
	// livenessTimeout is the longest that start-up waits for the liveness connections.
	livenessTimeout = 500 * time.Millisecond
)

// AwaitLivenessConns returns once other ranks could prove this rank's death, or after livenessTimeout.
func (m *Monitor) AwaitLivenessConns() {
	var writes []write
	m.call(func() {
		m.dialLivenessConns()
		for _, c := range m.conns.liveness {
			writes = append(writes, c.flush())
		}
	})
	awaitWrites(livenessTimeout, writes...)
}

// dialLivenessConns dials the liveness conns that are missing. It skips lost ranks.
func (m *Monitor) dialLivenessConns() {
	for _, distance := range []int{1, (m.ranks + 1) / 2} {
		rank := (m.rank + distance) % m.ranks
		for rank != m.rank && m.verdicts.lost[rank] {
			rank = (rank + 1) % m.ranks
		}
		if rank == m.rank || m.conns.liveness[rank] != nil || m.now < m.conns.nextLiveness || m.jobIsQuiet.Load() {
			continue
		}
		m.dialLivenessConn(rank)
	}
}

func (m *Monitor) dialLivenessConn(rank int) {
	c := m.dial(rank, 0, false, func(*conn) {}, m.onLivenessConnEnded)
	c.liveness = true
	m.conns.liveness[rank] = c
	c.send(message{Liveness: true})
}

// replaceLivenessConn dials a new liveness conn in place of one whose path seems lost, and so would not show a death.
// If that path works after all, the peer would take a close for a sign of death. So the old conn stays open for long
// enough that the peer has the new one, and closes the old one itself.
func (m *Monitor) replaceLivenessConn(old *conn) {
	m.dialLivenessConn(old.rank)
	m.spawn(func() {
		select {
		case <-time.After(m.config.warnTime()):
			old.close()
		case <-old.done:
		}
	})
}

func (m *Monitor) onLivenessConnEnded(c *conn, err error) {
	if m.conns.liveness[c.rank] != c {
		return // It has been replaced.
	}
	delete(m.conns.liveness, c.rank)
	m.conns.nextLiveness = m.now + livenessRetry
	if errors.Is(err, errClosedInOrder) {
		m.noteOrderlyClose(c.rank)
	}
}

const processCheckInterval = 400 * time.Millisecond

// A processWatch notices when the process of another rank on this host ends. That needs no launcher,
// and works even if a child has inherited the rank's sockets and keeps them open. Each rank checks
// the next rank on its host, so that all are watched, and also any rank that has not answered its ping.
type processWatch struct {
	// ranks are the ranks whose processes this one can see, starting after itself.
	ranks []int
	// seen holds the ranks whose processes it has found alive.
	seen      map[int]bool
	nextCheck time.Duration
}

func newProcessWatch(self int, contacts []membership.Contact) processWatch {
	w := processWatch{seen: map[int]bool{}}
	for i := range contacts {
		if rank := (self + i) % len(contacts); contacts[self].Process.CanSee(contacts[rank].Process) {
			w.ranks = append(w.ranks, rank)
		}
	}
	return w
}

func (m *Monitor) checkProcesses() {
	w := &m.processes
	if m.now < w.nextCheck {
		return
	}
	w.nextCheck = m.now + processCheckInterval
	foundNext := false
	for _, rank := range w.ranks {
		p := m.probes[rank]
		if p != nil && p.proof != "" || foundNext && (p == nil || !p.unanswered) {
			continue
		}
		alive, ended := m.config.Contacts[rank].Process.Check()
		if alive {
			w.seen[rank] = true
			// A lost rank may be stopped, so it cannot be relied on to watch the rank after it.
			foundNext = foundNext || !m.verdicts.lost[rank]
		} else if ended && m.wouldSeeProcess(rank) {
			m.proveDead(m.probe(rank), false, "they share a host, and its process has ended")
		}
	}
}

// wouldSeeProcess reports whether this rank would find another's process if it still ran. The boot id is not enough,
// since cloned virtual machines share it, so it compares addresses too. It also checks its own process, since a job
// that is restored from a checkpoint has new start times.
func (m *Monitor) wouldSeeProcess(rank int) bool {
	own, other := m.config.Contacts[m.rank], m.config.Contacts[rank]
	return (m.processes.seen[rank] || shareHost(own.Addr, other.Addr)) && proc.Self() == own.Process
}

// shareHost reports whether two lists of addresses have a host in common.
func shareHost(a, b string) bool {
	return slices.ContainsFunc(strings.Split(a, ","), func(addr string) bool {
		host, _, err := net.SplitHostPort(addr)
		return err == nil && strings.Contains(","+b, ","+net.JoinHostPort(host, ""))
	})
}
