package monitor

import (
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

// A host acknowledges for a process that is stopped or busy. So it is taken to be out of
// reach once the kernel has sent a packet in vain unansweredTries times in a row, or a
// call has gone unanswered for unansweredCall.
const (
	unansweredTries = 2
	unansweredCall  = 500 * time.Millisecond
)

// A reach is what the network has shown of a dialed line's far host. Any goroutine may use it.
type reach struct {
	mu sync.Mutex
	// calling is when the dial began, and is zero once some host has answered.
	calling time.Time
	// setback is the latest try that got no word from the host, and refused the latest that was refused.
	setback, refused error
	socket           *net.TCPConn
}

func (r *reach) noteTry(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil || transport.OutOfDescriptors(err):
		r.calling = time.Time{}
	case transport.Unreachable(err):
		r.setback = err
	case errors.Is(err, transport.ErrRefused):
		r.refused = err
	}
}

func (r *reach) answered() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calling.IsZero()
}

// refusal returns the error of a try that was refused, as long as no other has connected.
func (r *reach) refusal() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calling.IsZero() {
		return nil
	}
	return r.refused
}

func (r *reach) noteProved(s transport.Stream) {
	if sealed, ok := s.(interface{ Socket() net.Conn }); ok {
		s = sealed.Socket()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.socket, _ = s.(*net.TCPConn)
}

// cut says why the host at addr seems out of reach, or returns "".
func (r *reach) cut(addr string) (why string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch unanswered := !r.calling.IsZero() && time.Since(r.calling) >= unansweredCall; {
	case unanswered && r.setback != nil:
		return r.setback.Error()
	case unanswered:
		return "nothing answers a call to " + addr
	case r.socket == nil:
		return ""
	}
	if raw, err := r.socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // A socket that has closed shows nothing.
			// A packet for which there is no route counts as a probe.
			info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
			if err == nil && max(info.Retransmits, info.Probes) >= unansweredTries {
				why = fmt.Sprintf("%v acknowledges nothing that %v sends", r.socket.RemoteAddr(), r.socket.LocalAddr())
			}
		})
	}
	return why
}

// explainSilence marks the silent ranks whose hosts are silent too, and names the address of
// one that has never answered.
func (m *Monitor) explainSilence(findings []snapshot.Finding) {
	for i := range findings {
		f := &findings[i]
		if f.Cause != watchdog.PeerStalled || f.Unreachable {
			continue
		}
		rank := f.Culprits[0]
		p, contact := m.probes[rank], m.config.Contacts[rank]
		if why := p.line.reach.cut(contact.Addr); why != "" {
			f.Unreachable = true
			f.Evidence = fmt.Sprintf("rank %d cannot reach %s, the host of rank %d: %s", m.rank, contact.Host, rank, why)
		} else if !p.line.connected {
			f.Evidence += "; a call to its address, " + contact.Addr + ", has had no answer"
		}
	}
}
