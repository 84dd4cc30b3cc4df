package link

import (
	"errors"
	"syscall"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/transport"
)

// The application's own memory can fault at any access, which must cost only the item that uses
// it. A connection reads or writes such memory in place only if it has a guarded form. Without
// one, and after a fault, the item goes through a buffer. Its Source or Sink then meets the fault
// itself, and fails the item.

// guard keeps the guarded form of a new connection, if it has one.
func (p *Peer) guard(conn transport.Conn) {
	guardable, ok := conn.(transport.Guardable)
	if !ok {
		return
	}
	if guarded := guardable.Guarded(); guarded != nil {
		p.guarded = &countingConn{Conn: guarded, counters: p.counters}
	}
}

// isDirect reports whether an item is written from where it lies.
func (p *Peer) isDirect(it *Item) bool { return it.Direct && (!it.MayFault || p.guarded != nil) }

// bufferFaultedItem has the first unsent item that may have faulted go through a buffer.
func (p *Peer) bufferFaultedItem() {
	o := &p.out
	for number := o.sent.item; o.item(number) != nil; number++ {
		if it := o.item(number); it.Direct && it.MayFault {
			it.Direct = false
			return
		}
	}
}

// ExpectFaults is for an Opener whose Sink has windows that may fault.
func (p *Peer) ExpectFaults() { p.in.mayFault, p.in.noWindows = true, p.guarded == nil }

// readWindow reads into a Sink's window. It reports false if the bytes must be read into a
// buffer instead.
func (p *Peer) readWindow(window []byte) (n int, ok bool) {
	in := &p.in
	if !in.mayFault {
		return p.readInto(window), true
	}
	if in.noWindows {
		return 0, false
	}
	n, err := p.guarded.Read(window)
	if in.noWindows = errors.Is(err, syscall.EFAULT); err != nil && !in.noWindows {
		p.Break(err)
	}
	return n, !in.noWindows
}

// describeFailure says why a connection broke, and marks a reason that lies on this host.
func describeFailure(reason error) string {
	for _, local := range []syscall.Errno{syscall.ENOMEM, syscall.ENOBUFS, syscall.EFAULT, syscall.EBADF, syscall.ENOTSOCK} {
		if errors.Is(reason, local) {
			return snapshot.LocalFailure + reason.Error()
		}
	}
	return reason.Error()
}
