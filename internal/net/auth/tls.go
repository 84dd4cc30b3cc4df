package auth

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"

	"github.com/sluice/sluice/internal/net/transport"
)

// batchBytes is how much is encrypted at a time, which is two full TLS records.
const batchBytes = 32 << 10

// A Stream is an encrypted [transport.Stream]. Resume turns it into a [transport.Conn].
type Stream struct {
	*tls.Conn
	raw *rawConn
}

// Encrypt calls [Key.Start] on a socket and runs the TLS handshake.
func (k *Key) Encrypt(socket net.Conn, label string, dialed bool) (*Stream, error) {
	s := &Stream{raw: &rawConn{Conn: socket}}
	s.Conn = k.Start(s.raw, label, dialed)
	if err := s.Handshake(); err != nil {
		return nil, fmt.Errorf("TLS: %w", err)
	}
	return s, nil
}

// Close sends no TLS close alert, because that could block. The layers above detect a truncated stream themselves.
func (s *Stream) Close() error { return s.raw.Close() }

// Socket returns the connection that TLS runs over.
func (s *Stream) Socket() net.Conn { return s.raw.Conn }

// Resume continues the TLS session over a polled connection that has taken over the stream's socket.
func (s *Stream) Resume(polled transport.Conn) transport.Conn {
	s.raw.polled = polled
	return &conn{Conn: polled, tls: s.Conn, raw: s.raw, plain: make([]byte, 0, batchBytes)}
}

// A rawConn is the connection under crypto/tls. It is a blocking socket at first, and a polled one after Resume. A
// write that would block breaks a TLS session, so after Resume, writes go to a buffer that conn.flush sends.
type rawConn struct {
	net.Conn
	polled    transport.Conn
	encrypted []byte
}

func (c *rawConn) Read(p []byte) (int, error) {
	if c.polled == nil {
		return c.Conn.Read(p)
	}
	n, err := c.polled.Read(p)
	if n == 0 && err == nil {
		// After a timeout, crypto/tls keeps a partial record and continues it in the next Read.
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

func (c *rawConn) Write(p []byte) (int, error) {
	if c.polled == nil {
		return c.Conn.Write(p)
	}
	c.encrypted = append(c.encrypted, p...)
	return len(p), nil
}

type conn struct {
	transport.Conn
	tls   *tls.Conn
	raw   *rawConn
	plain []byte
	// sent is how much of raw.encrypted has been sent, and unsent is scratch space for passing the rest to Write.
	sent   int
	unsent [1][]byte
}

// Read fills p from all the records that have arrived, since the caller may take a short read to mean that no more data
// is waiting.
func (c *conn) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = c.tls.Read(p[n:])
		n += more
	}
	// crypto/tls returns any other error again in the next call. errors.Is would also match the socket's own ETIMEDOUT,
	// which is a real failure.
	if n > 0 || err == os.ErrDeadlineExceeded { //nolint:errorlint // See above.
		return n, nil
	}
	return 0, err
}

func (c *conn) Write(parts [][]byte) (n int, full bool, err error) {
	var part []byte
	for {
		full, err = c.flush()
		if full || err != nil {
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
	for c.sent < len(c.raw.encrypted) {
		c.unsent[0] = c.raw.encrypted[c.sent:]
		n, full, err := c.Conn.Write(c.unsent[:])
		c.sent += n
		if full || err != nil {
			return full, err
		}
	}
	c.raw.encrypted, c.sent = c.raw.encrypted[:0], 0
	return false, nil
}
