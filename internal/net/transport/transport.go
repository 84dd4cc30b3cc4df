// Package transport is the interface to the networks that carry a rank's bytes.
// A transport is thin: it orders bytes and reports readiness. Framing, credits,
// buffers and authentication lie above it.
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

// ErrNoPath means that both ends of a stream have found, in Open, that its
// network does not join them. Another may.
var ErrNoPath = errors.New("no path")

// A Stream is a new connection. Its calls block, and Close interrupts them.
type Stream = io.ReadWriteCloser

// An Endpoint makes streams. It is safe for concurrent use.
type Endpoint interface {
	// Addr is what other ranks give to Dial.
	Addr() string
	Dial(ctx context.Context, addr string) (Stream, error)
	// Accept returns net.ErrClosed once the endpoint is closed.
	Accept() (Stream, error)
	Close() error
}

// A Transport turns streams into connections for the data path.
//
// Open is safe for concurrent use. The caller serialises the other methods here
// with each other and with those of every Conn, and none of them blocks. It
// closes every Conn before it closes the Transport.
type Transport interface {
	Endpoint
	Network() Network
	// Open takes over a stream, even on failure, once the handshake on it has
	// ended. Both ends call it, and it may block until the stream is closed.
	Open(s Stream, peer int, dialed bool) (Conn, error)
	// Poll names each peer whose Conn may have changed since a Read found
	// nothing or a Write found it full. It may name others too.
	Poll(ready func(peer int))
	// Arm asks for one ring of the transport's Bell as soon as Poll has
	// something to report, which may be at once.
	Arm()
	// Disarm spares the cost of a ring that is no longer needed.
	Disarm()
}

// A Conn is an ordered, reliable stream of bytes to one peer. What the peer has
// not read stays in a buffer of bounded size.
type Conn interface {
	// Read returns 0 and no error when there is nothing to read, and an error
	// when the peer has closed and everything before that has been read.
	Read(p []byte) (int, error)
	// Write takes a prefix of the bytes in parts, and does not keep parts. If it
	// reports full, call it again after Poll names the peer, even with nothing
	// to add.
	Write(parts [][]byte) (n int, full bool, err error)
	Close() error
}

// An Inspector is a Conn that can say, for a report, what it runs over and what the
// kernel knows of it.
type Inspector interface {
	// Inspect is safe for concurrent use, also after Close.
	Inspect() string
}

// A Bell wakes the goroutine that polls. Rings that nobody has heard yet merge.
type Bell chan struct{}

// NewBell returns a silent Bell.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
