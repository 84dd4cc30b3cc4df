package link

import (
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/transport"
)

// A meter marks a connection's bytes for the watchdog. It lies below the checksums,
// which hold bytes back until a record is whole: on a slow link that can take longer
// than the watchdog waits.
type meter struct {
	transport.Conn
	marks *ledger.Link
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	if n > 0 {
		m.marks.Received.Add(uint64(n))
	}
	return n, err
}

func (m *meter) Write(parts [][]byte) (n int, full bool, err error) {
	if n, full, err = m.Conn.Write(parts); n > 0 {
		m.marks.Sent.Add(uint64(n))
	}
	return n, full, err
}
