package monitor

import (
	"net"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/proc"
)

// witnessInterval is the time between two looks at other ranks' processes.
const witnessInterval = 400 * time.Millisecond

// A witness sees the processes of the other ranks of its host end. That needs no launcher, and
// works even if a child has inherited their sockets and keeps them open. Each rank watches the
// next of its host, so all are watched, and any that does not answer it.
type witness struct {
	// ranks are those whose processes this one can see, starting after itself.
	ranks []int
	// seen holds those whose processes it has found.
	seen map[int]bool
	next time.Duration
}

func newWitness(self int, contacts []Contact) witness {
	w := witness{seen: map[int]bool{}}
	for i := range contacts {
		if rank := (self + i) % len(contacts); contacts[self].Process.CanSee(contacts[rank].Process) {
			w.ranks = append(w.ranks, rank)
		}
	}
	return w
}

func (m *Monitor) watchProcesses() {
	w := &m.peers.witness
	if m.now < w.next {
		return
	}
	w.next = m.now + witnessInterval
	covered := false
	for _, rank := range w.ranks {
		p := m.probes[rank]
		if p != nil && p.proof != "" || covered && (p == nil || !p.unanswered) {
			continue
		}
		alive, ended := m.config.Contacts[rank].Process.Check()
		if alive {
			// A rank that was given up on may be stopped, and then watches nobody.
			w.seen[rank], covered = true, covered || !m.court.condemned[rank]
		} else if ended && m.wouldSee(rank) {
			m.prove(m.probe(rank), false, "they share a host, and its process has ended")
		}
	}
}

// wouldSee reports whether this rank would find another's process if that still ran. Virtual
// machines cloned from one snapshot have the same boot id, though not the same addresses, and
// a job that is restored from a checkpoint has new start times.
func (m *Monitor) wouldSee(rank int) bool {
	own, other := m.config.Contacts[m.rank], m.config.Contacts[rank]
	return (m.peers.witness.seen[rank] || shareHost(own.Addr, other.Addr)) && proc.Self() == own.Process
}

// shareHost reports whether two lists of addresses have a host in common.
func shareHost(a, b string) bool {
	return slices.ContainsFunc(strings.Split(a, ","), func(addr string) bool {
		host, _, err := net.SplitHostPort(addr)
		return err == nil && strings.Contains(","+b, ","+net.JoinHostPort(host, ""))
	})
}
