package link

import (
	"errors"
	"syscall"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// Any access to attached memory can fault (SIGSEGV, SIGBUS or EFAULT), and a fault must fail only the item that uses
// the memory. So a connection reads or writes such memory in place only if it is a transport.Guardable. Otherwise, and
// after a fault, the item goes through a buffer. Its Source or Sink then meets the fault itself, and fails the item.

// isDirect reports whether an item is written straight from its source.
func (p *Peer) isDirect(it *Item) bool { return it.Direct && (!it.MayFault || p.guarded != nil) }

// bufferFaultedItem sends the first unsent item that may have caused a fault through an output buffer instead.
func (p *Peer) bufferFaultedItem() {
	o := &p.out
	for number := o.sent.item; o.item(number) != nil; number++ {
		if it := o.item(number); it.Direct && it.MayFault {
			it.Direct = false
			return
		}
	}
}

// ExpectFaults declares that the memory from the Sink's Window may fault for this item. An Opener calls it.
func (p *Peer) ExpectFaults() { p.in.mayFault, p.in.noWindows = true, p.guarded == nil }

// readWindow reads into a Sink's window. It reports false if the bytes must be read into a buffer instead.
func (p *Peer) readWindow(window []byte) (n int, ok bool) {
	in := &p.in
	if !in.mayFault {
		return p.readInto(window), true
	}
	if in.noWindows {
		return 0, false
	}
	n, err := p.guarded.Read(window)
	in.noWindows = errors.Is(err, syscall.EFAULT)
	if err != nil && !in.noWindows {
		p.Break(err)
	}
	return n, !in.noWindows
}

// describeFailure says why a connection broke. It marks a cause on this host, so that the network is not blamed.
func describeFailure(reason error) string {
	for _, local := range []syscall.Errno{syscall.ENOMEM, syscall.ENOBUFS, syscall.EFAULT, syscall.EBADF, syscall.ENOTSOCK} {
		if errors.Is(reason, local) {
			return snapshot.LocalFailure + reason.Error()
		}
	}
	return reason.Error()
}
