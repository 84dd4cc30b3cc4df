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
func (l *Lane) isDirect(it *Item) bool { return it.Direct && (!it.MayFault || l.guarded != nil) }

// bufferFaultedItem sends the first unsent item that may have caused a fault through an output buffer instead.
func (l *Lane) bufferFaultedItem() {
	o := &l.out
	for number := o.sent.item; o.item(number) != nil; number++ {
		if it := o.item(number); it.Direct && it.MayFault {
			it.Direct = false
			return
		}
	}
}

// ExpectFaults declares that the memory from the Sink's Window may fault for this item. An Opener calls it.
func (l *Lane) ExpectFaults() { l.in.mayFault, l.in.noWindows = true, l.guarded == nil }

// readWindow reads into a Sink's window. It reports false if the bytes must be read into a buffer instead.
func (l *Lane) readWindow(window []byte) (n int, ok bool, err error) {
	in := &l.in
	if !in.mayFault {
		n, err = l.conn.Read(window)
		return n, true, err
	}
	if in.noWindows {
		return 0, false, nil
	}
	n, err = l.guarded.Read(window)
	if errors.Is(err, syscall.EFAULT) {
		in.noWindows = true
		return 0, false, nil
	}
	return n, true, err
}

// isOwnFault reports whether an error shows that something in this process has damaged Sluice's descriptors or memory.
// A new connection would not be safe from that.
func isOwnFault(err error) bool {
	return errors.Is(err, syscall.EFAULT) || errors.Is(err, syscall.EBADF) || errors.Is(err, syscall.ENOTSOCK)
}

// describeFailure says why a connection broke. It marks a cause on this host, so that the network is not blamed.
func describeFailure(reason error) string {
	if isOwnFault(reason) || errors.Is(reason, syscall.ENOMEM) || errors.Is(reason, syscall.ENOBUFS) {
		return snapshot.LocalFailure + reason.Error()
	}
	return reason.Error()
}
