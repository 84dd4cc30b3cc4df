package monitor

import (
	"net"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/job/membership"
)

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

// wouldSeeProcess reports whether this rank would find another's process if it still ran. Virtual
// machines cloned from one image have the same boot id, though not the same addresses, and a job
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
