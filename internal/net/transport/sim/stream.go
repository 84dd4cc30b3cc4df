package sim

import (
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
)

// A stream is one end of a connection. It has no capacity limit, because it carries only the small messages of a
// handshake or of the watchdog.
type stream struct {
	owner  *Endpoint
	via    *networkInterface
	dialed bool
	far    *stream
	unread []byte
	closed bool
	// reset is set from the arrival of a reset until a call has reported it. As on Linux, only one call reports it, and
	// a later read finds what looks like an orderly close.
	reset bool
	// dropsPackets is set once nothing from the other end arrives any more.
	dropsPackets bool
	// opened is set on the stream of a conn, which has an id and a peer.
	opened   bool
	id, peer int
	// readBytes counts the bytes that were read since LimitReads.
	readBytes int

	// plan is the Break to come, which both ends share. symptom is how this end sees one that has occurred, and lostBytes
	// counts what it has written since.
	plan      *Break
	symptom   Symptom
	lostBytes int
	// sentAt is when the oldest of this end's undelivered bytes was written. discards is set by Discard.
	sentAt   time.Time
	discards bool
	// On a slow interface, nothing can be read before readableAt.
	readableAt time.Time
}

// notify announces that the stream may be read or written.
func (s *stream) notify() {
	if !s.opened {
		s.owner.network.changed.Broadcast()
		return
	}
	if !slices.Contains(s.owner.ready, s.id) {
		s.owner.ready = append(s.owner.ready, s.id)
	}
	s.owner.ring()
}

func (s *stream) tryRead(p []byte) (int, error) {
	switch {
	case s.closed:
		return 0, net.ErrClosed
	case s.owner.held, s.dropsPackets, s.isCutOff(), s.opened && slices.Contains(s.owner.ignored, s.peer):
		return 0, nil
	case len(s.unread) == 0 && s.seesEnd():
		return 0, s.takeReset(io.EOF)
	}
	n := copy(p, s.unread)
	if n > 0 && len(s.unread) >= s.owner.network.capacity {
		s.far.notify()
	}
	s.unread = s.unread[n:]
	return n, nil
}

// seesEnd reports whether the news that the connection has ended has reached this end.
func (s *stream) seesEnd() bool {
	return !s.dropsPackets && !s.isCutOff() && (s.symptom == Reset || s.symptom == intact && s.far.closed)
}

// undelivered returns how many of the bytes that this end has written take up the connection's capacity.
func (s *stream) undelivered() int { return len(s.far.unread) + s.lostBytes }

// takeReset returns ECONNRESET if a reset has not been reported yet, and otherwise other.
func (s *stream) takeReset(other error) error {
	if !s.reset {
		return other
	}
	s.reset = false
	return syscall.ECONNRESET
}

func (s *stream) send(p []byte) error {
	switch {
	case s.closed:
		return net.ErrClosed
	case s.seesEnd():
		return s.takeReset(syscall.EPIPE)
	case len(p) == 0:
		return nil
	case s.owner.routed && s.undelivered() == 0:
		s.sentAt = time.Now()
	}
	switch {
	case s.symptom != intact:
		s.lose(len(p))
	case s.plan != nil && len(p) >= s.plan.AfterBytes:
		s.sendAndBreak(p)
	default:
		s.deliver(p)
	}
	return nil
}

func (s *stream) deliver(p []byte) {
	s.far.unread = append(s.far.unread, p...)
	if s.plan != nil {
		s.plan.AfterBytes -= len(p)
	}
	s.far.notify()
}

// abort closes the stream with a reset.
func (s *stream) abort() {
	s.far.reset = s.far.reset || !s.closed && s.far.symptom == intact
	s.close()
}

// close ends the stream in order, unless it has unread bytes.
func (s *stream) close() {
	s.owner.streams = slices.DeleteFunc(s.owner.streams, func(other *stream) bool { return other == s })
	if !s.closed {
		s.closed, s.far.reset = true, s.far.reset || (len(s.unread) > 0 || s.discards) && s.far.symptom == intact
		if s.discards && s.isCutOff() && s.far.symptom == intact {
			s.far.unread, s.far.symptom = nil, ResetOnWrite // A reset is sent only once, so this one is lost.
		}
		s.notify()
		s.far.notify()
	}
}

func (s *stream) Read(p []byte) (int, error) {
	defer s.owner.lock()()
	for {
		if n, err := s.tryRead(p); n > 0 || err != nil {
			return n, err
		}
		s.owner.network.changed.Wait()
	}
}

func (s *stream) Write(p []byte) (int, error) {
	defer s.owner.lock()()
	for s.owner.suspended && !s.closed {
		s.owner.network.changed.Wait()
	}
	if err := s.send(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *stream) Close() error {
	defer s.owner.lock()()
	s.close()
	return nil
}

// A conn is a stream that does not block.
type conn struct{ *stream }

func (c *conn) Read(p []byte) (int, error) {
	defer c.owner.lock()()
	if c.owner.readLimited && !c.closed {
		p = p[:min(len(p), c.owner.readLimit-c.readBytes)]
	}
	n, err := c.tryRead(p[:c.allowance(len(p))])
	c.readBytes += n
	c.spendAllowance(n)
	return n, err
}

func (c *conn) Write(parts [][]byte) (n int, full bool, err error) {
	full, err = c.write(parts, &n)
	return n, full, err
}

// write counts its bytes in n as it goes, since a later part may fault.
func (c *conn) write(parts [][]byte, n *int) (full bool, err error) {
	c.owner.network.countWrite()
	defer c.owner.lock()()
	if c.owner.suspended {
		return true, nil
	}
	for _, part := range parts {
		part = part[:min(len(part), max(0, c.owner.network.capacity-c.undelivered()))]
		if err := c.send(part); err != nil {
			return false, err
		}
		*n += len(part)
	}
	return *n < transport.Length(parts), nil
}

// Unlock and Relock implement transport.Unlockable. The network's own lock is enough.
func (*conn) Unlock() {}
func (*conn) Relock() {}
