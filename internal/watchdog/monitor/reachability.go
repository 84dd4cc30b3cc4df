package monitor

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/watchdog"
)

// A host's kernel acknowledges packets even for a process that is stopped or busy. So the host counts
// as unreachable after maxRetransmits in a row, or once a dial has had no answer for dialAnswerTimeout.
const (
	maxRetransmits    = 2
	dialAnswerTimeout = 500 * time.Millisecond
)

// reachability is what the network has shown about the host of a dialed conn. Any goroutine may use it.
type reachability struct {
	mu sync.Mutex
	// dialingSince is when the dial began, and is zero once some host has answered.
	dialingSince time.Time
	// These are the errors of the latest attempt that did not reach the host, and of the latest that was refused.
	unreachable, refused error
	socket               *net.TCPConn
}

func (r *reachability) noteAttempt(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil || transport.OutOfDescriptors(err):
		r.dialingSince = time.Time{}
	case transport.Unreachable(err):
		r.unreachable = err
	case errors.Is(err, transport.ErrRefused):
		r.refused = err
	}
}

func (r *reachability) hostAnswered() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.dialingSince.IsZero()
}

// refusal returns the error of an attempt that was refused, as long as no other has connected.
func (r *reachability) refusal() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dialingSince.IsZero() {
		return nil
	}
	return r.refused
}

func (r *reachability) noteConnected(s transport.Stream) {
	if encrypted, ok := s.(interface{ Socket() net.Conn }); ok {
		s = encrypted.Socket()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.socket, _ = s.(*net.TCPConn)
}

// whyUnreachable says why the host at addr seems unreachable, or returns "" if it does not.
func (r *reachability) whyUnreachable(addr string) (why string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch unanswered := !r.dialingSince.IsZero() && time.Since(r.dialingSince) >= dialAnswerTimeout; {
	case unanswered && r.unreachable != nil:
		return r.unreachable.Error()
	case unanswered:
		return "an attempt to connect to " + addr + " has had no answer"
	case r.socket == nil:
		return ""
	}
	if raw, err := r.socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // This fails only on a closed socket, which shows nothing.
			// The kernel counts a packet for which there is no route in Probes.
			info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
			if err == nil && max(info.Retransmits, info.Probes) >= maxRetransmits {
				why = fmt.Sprintf("%v acknowledges nothing that %v sends", r.socket.RemoteAddr(), r.socket.LocalAddr())
			}
		})
	}
	return why
}

// noteOtherAddresses keeps what the latest dial has shown about them, since the next will take a while to get that far.
func (p *probe) noteOtherAddresses() {
	c := cmp.Or(p.spare, p.conn)
	if c.connected {
		return
	}
	if c.reachability.hostAnswered() || c.elsewhere.hostAnswered() || p.refusal != nil {
		p.refusalElsewhere = nil
	} else if err := c.elsewhere.refusal(); err != nil {
		p.refusalElsewhere = err
	}
}

// explainSilence adds evidence to the findings of stalled ranks: that the rank's host is
// unreachable too, or else the address of a rank that has not accepted a connection.
func (m *Monitor) explainSilence(found []snapshot.Finding) {
	for i := range found {
		f := &found[i]
		if f.Cause != watchdog.PeerStalled || f.Unreachable {
			continue
		}
		rank := f.Culprits[0]
		c, contact := m.probes[rank].conn, m.config.Contacts[rank]
		addr := cmp.Or(m.conns.addrs[rank], contact.Addr)
		if why := c.reachability.whyUnreachable(addr); why != "" {
			f.Unreachable = true
			f.Evidence = fmt.Sprintf("rank %d cannot reach %s, the host of rank %d: %s", m.rank, contact.Host, rank, why)
		} else if !c.connected {
			f.Evidence += "; an attempt to connect to its address, " + addr + ", has had no answer"
		}
		// That is all that shows of a death just after the loss of an interface, since its closes were lost too.
		if err := m.probes[rank].refusalElsewhere; err != nil {
			f.Evidence += fmt.Sprintf("; another of its addresses refuses (%v), so it may have died", err)
		}
	}
}
