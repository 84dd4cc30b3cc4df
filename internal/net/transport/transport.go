// Package transport defines the interface to the networks that carry a rank's bytes. A transport only delivers bytes in
// order and reports readiness. Framing, credit, buffers and authentication belong to the packages above.
//
//   - transport.go and rdma.go have the interfaces, which packages shm, tcp, ucx and sim implement.
//   - socket.go, ports.go and descriptors.go have what all users of the kernel's sockets share.
//   - search.go finds which address reaches a peer, and pending.go limits the unauthenticated connections.
//   - checksum.go adds CRC32C to any connection.
package transport

import (
	"context"
	"errors"
	"io"
)

// A Network is a kind of transport.
type Network uint8

// The networks.
const (
	SHM Network = iota
	TCP
	Sim
	UCX
	// Networks is the number of networks.
	Networks
)

func (n Network) String() string {
	return [...]string{SHM: "shm", TCP: "tcp", Sim: "sim", UCX: "ucx"}[n]
}

// ErrRefused means that nothing listens at an address.
var ErrRefused = errors.New("connection refused")

// ErrNoPath means that both ends have found, in Open, that the network does not connect them. Another network may.
var ErrNoPath = errors.New("no path")

// A Stream is a connection that Open has not turned into a Conn. Its calls block, and Close interrupts them.
type Stream = io.ReadWriteCloser

// An Endpoint makes streams. It is safe for concurrent use.
type Endpoint interface {
	// Addr returns the endpoint's addresses, best first and joined with commas. Other ranks give one of them to Dial.
	Addr() string
	Dial(ctx context.Context, addr string) (Stream, error)
	// Accept returns net.ErrClosed once the endpoint is closed.
	Accept() (Stream, error)
	Close() error
}

// A Transport turns streams into connections for the data path.
//
// Open is safe for concurrent use. The caller serialises the other methods here with each other and with those of every
// Conn, except as [Unlockable] allows, and none of them blocks. The caller closes every Conn before it closes the
// Transport.
type Transport interface {
	Endpoint
	Network() Network
	// Open takes ownership of an authenticated stream, even on failure. Both ends call it. It may block, and closing
	// the stream interrupts it. The id comes from [ConnID].
	Open(s Stream, id int, dialed bool) (Conn, error)
	// Poll calls ready with the id of each Conn that may have changed since a Read found nothing or a Write found it
	// full. It may also call ready with the ids of others.
	Poll(ready func(id int))
	// Arm asks the transport to ring its Bell once, as soon as Poll has something to report. That may be at once.
	Arm()
	// Disarm cancels Arm, to save the cost of a wake-up that is no longer needed.
	Disarm()
}

// laneShift leaves room for any rank below it, and keeps an id within the 31 bits that epoll returns.
const laneShift = 22

// ConnID returns the id of the Conn of one lane to a peer. That of lane 0 is the peer's number.
func ConnID(peer int, lane uint8) int { return peer | int(lane)<<laneShift }

// PeerOf returns the peer in a Conn's id.
func PeerOf(id int) int { return id & (1<<laneShift - 1) }

// LaneOf returns the lane in a Conn's id.
func LaneOf(id int) uint8 { return uint8(id >> laneShift) }

// A Conn is an ordered, reliable stream of bytes to one peer. Unread bytes stay in a buffer of bounded size.
type Conn interface {
	// Read returns 0 and no error when there is nothing to read. It returns an error once the peer has closed and all
	// its bytes have been read.
	Read(p []byte) (int, error)
	// Write accepts a prefix of the bytes in parts, and does not keep parts. If it reports full, call it again after
	// Poll reports the Conn, even with nothing more to write.
	Write(parts [][]byte) (n int, full bool, err error)
	Close() error
}

// An Inspector is a Conn that can describe its device and its state in the kernel, for the watchdog's reports.
type Inspector interface {
	// Inspect is safe for concurrent use, also after Close.
	Inspect() string
}

// An Unlockable is a Conn that another thread can read or write while the caller goes on with the rest of the Transport.
type Unlockable interface {
	// From Unlock until Relock, one goroutine may call Read and Write at the same time as any method of the Transport
	// and of its other Conns. A change meanwhile is reported by Poll, then or later.
	Unlock()
	Relock()
}

// A Routed is a Conn that crosses a network on which it can be cut off. Its methods are safe for concurrent use.
type Routed interface {
	// Ends returns the name of the local interface, and the two addresses.
	Ends() (device, local, remote string)
	// Delivery says what has become of the bytes that have been written.
	Delivery() Delivery
	// Discard makes Close drop the bytes that are undelivered, so that the kernel does not go on sending them.
	Discard()
}

// A Delivery is the state of the bytes that have been written to a Routed.
type Delivery uint8

// The states. A host's kernel answers even for a process that is stopped, so Unanswered is the network's or the host's fault.
const (
	Delivered Delivery = iota
	UnderWay
	Unanswered
)

// A Bell wakes the goroutine that polls. Several calls of Ring before it wakes count as one.
type Bell chan struct{}

// NewBell returns a Bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// A Guardable is a Conn that can read and write attached memory, where an access may fault.
type Guardable interface {
	// Guarded returns a form of the same connection that survives faults, or nil if it has none. After a fault, Read
	// and Write count the bytes before it, and that call or the next returns syscall.EFAULT. The fault may be in any of
	// the bytes that were not counted.
	Guarded() Conn
}

// Length returns the number of bytes in parts.
func Length(parts [][]byte) int {
	n := 0
	for _, part := range parts {
		n += len(part)
	}
	return n
}

// Gather appends the bytes of part and then of parts to b, until b has limit bytes. It returns b and what is left.
func Gather(b []byte, limit int, part []byte, parts [][]byte) (_, _ []byte, _ [][]byte) {
	for len(b) < limit && len(part)+len(parts) > 0 {
		if len(part) == 0 {
			part, parts = parts[0], parts[1:]
		}
		take := min(limit-len(b), len(part))
		b, part = append(b, part[:take]...), part[take:]
	}
	return b, part, parts
}
