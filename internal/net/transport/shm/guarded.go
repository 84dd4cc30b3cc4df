package shm

import (
	"syscall"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/net/transport"
)

// Guarded implements transport.Guardable.
func (c *conn) Guarded() transport.Conn { return guarded{c} }

// guarded relies on a conn moving its place in a ring only after each step has been copied.
type guarded struct{ *conn }

func (g guarded) Read(p []byte) (n int, err error) {
	before := g.read
	_, faulted := memfd.Guard(func() { n, err = g.conn.Read(p) })
	switch {
	case !faulted:
		return n, err
	case g.read == before:
		return 0, syscall.EFAULT
	}
	return int(g.read - before), nil
}

func (g guarded) Write(parts [][]byte) (n int, full bool, err error) {
	before := g.written
	_, faulted := memfd.Guard(func() { n, full, err = g.conn.Write(parts) })
	if !faulted {
		return n, full, err
	}
	g.out.written.Store(g.written)
	g.wakePeer(g.out.readerSleeps)
	return int(g.written - before), false, syscall.EFAULT
}
