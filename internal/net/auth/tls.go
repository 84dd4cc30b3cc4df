package auth

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"

	"github.com/sluice/sluice/internal/net/transport"
)

// batchBytes is how much is encrypted at a time: two whole records.
const batchBytes = 32 << 10

// A Stream is an encrypted [transport.Stream], which can go on as a [transport.Conn].
type Stream struct {
	*tls.Conn
	under *carrier
}

// Seal does the handshake of [Key.Start] on a socket.
func (k *Key) Seal(socket net.Conn, label string, dialed bool) (*Stream, error) {
	s := &Stream{under: &carrier{Conn: socket}}
	s.Conn = k.Start(s.under, label, dialed)
	if err := s.Handshake(); err != nil {
		return nil, fmt.Errorf("TLS: %w", err)
	}
	return s, nil
}

// Close does not say goodbye, which could block. What lies above knows an end from a cut.
func (s *Stream) Close() error { return s.under.Close() }

// Socket returns what the stream runs over.
func (s *Stream) Socket() net.Conn { return s.under.Conn }

// Resume carries the stream on over raw, which has taken over its socket.
func (s *Stream) Resume(raw transport.Conn) transport.Conn {
	s.under.polled = raw
	return &conn{Conn: raw, tls: s.Conn, under: s.under, plain: make([]byte, 0, batchBytes)}
}

// A carrier is what crypto/tls reads and writes: a socket that blocks, and later a polled
// one. A write that timed out would ruin the session, so then writes go to a buffer.
type carrier struct {
	net.Conn
	polled transport.Conn
	sealed []byte
}

func (c *carrier) Read(p []byte) (int, error) {
	if c.polled == nil {
		return c.Conn.Read(p)
	}
	n, err := c.polled.Read(p)
	if n == 0 && err == nil {
		// After a timeout, crypto/tls keeps what it has of a record and reads on.
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

func (c *carrier) Write(p []byte) (int, error) {
	if c.polled == nil {
		return c.Conn.Write(p)
	}
	c.sealed = append(c.sealed, p...)
	return len(p), nil
}

type conn struct {
	transport.Conn
	tls   *tls.Conn
	under *carrier
	plain []byte
	// sent is how much of under.sealed has left, and unsent is scratch space for the rest.
	sent   int
	unsent [1][]byte
}

// Read fills p from as many records as have arrived, since a caller may take a short
// read to mean that it has caught up.
func (c *conn) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = c.tls.Read(p[n:])
		n += more
	}
	// crypto/tls remembers any other error for the next call. A socket's own ETIMEDOUT
	// must not pass for this one.
	if n > 0 || err == os.ErrDeadlineExceeded { //nolint:errorlint // See above.
		return n, nil
	}
	return 0, err
}

func (c *conn) Write(parts [][]byte) (n int, full bool, err error) {
	var part []byte
	for {
		if full, err = c.flush(); full || err != nil {
			return n, full, err
		}
		c.plain, part, parts = transport.Gather(c.plain[:0], batchBytes, part, parts)
		if len(c.plain) == 0 {
			return n, false, nil
		}
		if _, err := c.tls.Write(c.plain); err != nil {
			return n, false, err
		}
		n += len(c.plain)
	}
}

func (c *conn) flush() (full bool, err error) {
	for c.sent < len(c.under.sealed) {
		c.unsent[0] = c.under.sealed[c.sent:]
		n, full, err := c.Conn.Write(c.unsent[:])
		if c.sent += n; full || err != nil {
			return full, err
		}
	}
	c.under.sealed, c.sent = c.under.sealed[:0], 0
	return false, nil
}
