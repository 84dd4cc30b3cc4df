package link

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/net/transport"
)

// Counters show the state of the link to one peer. The watchdog reads them without the lock.
type Counters struct {
	// Sent and Received count bytes.
	Sent, Received cpu.Word
	// Item is the number of the first item that is not completely written. ItemSent counts its written payload bytes.
	Item       cpu.Word
	ItemSent   atomic.Int64
	Connecting atomic.Bool
	// Starved is set while the flow waits for an output buffer. It stays set if the link ends then.
	Starved atomic.Bool
	// Paused is set while bytes are left unread because a Sink is full.
	Paused atomic.Bool
	// Failure says why the connection broke.
	Failure atomic.Pointer[string]
	// Inspect describes the connection, or the attempt to make it.
	Inspect atomic.Pointer[func() string]
}

// A countingConn counts a connection's bytes. It must be below the checksum layer, which buffers bytes until a record
// is complete. On a slow link that can take longer than the watchdog waits for progress.
type countingConn struct {
	transport.Conn
	counters *Counters
}

// count returns conn with its bytes counted, or nil if conn is nil.
func (c *Counters) count(conn transport.Conn) transport.Conn {
	if conn == nil {
		return nil
	}
	return &countingConn{Conn: conn, counters: c}
}

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.counters.Received.Add(uint64(n))
	}
	return n, err
}

func (c *countingConn) Write(parts [][]byte) (n int, full bool, err error) {
	n, full, err = c.Conn.Write(parts)
	if n > 0 {
		c.counters.Sent.Add(uint64(n))
	}
	return n, full, err
}
