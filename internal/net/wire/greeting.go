package wire

import (
	"hash/crc32"
	"io"
)

// A Greeting is the first thing that each end sends on an authenticated connection, the dialer first. It says which lane
// of the link the connection is for, and where the other end's bytes are to go on.
type Greeting struct {
	// Reply is set by the acceptor.
	Reply Acceptance
	// Lane is the lane's number at the sender of the greeting.
	Lane uint8
	// Checksum asks for CRC32C. Planned says that the connection replaces one that works.
	Checksum, Planned bool
	// Ticket orders the connections of a lane. The acceptor takes only one whose ticket is higher than any that it has
	// seen or sent, so a connection that was held up cannot displace a later one. Its reply has that highest ticket.
	Ticket uint64
	// Position is what the sender has read of the lane. Received counts its bytes on the wire, for the watchdog.
	Position Position
	Received uint64
}

// An Acceptance is the acceptor's decision on a connection.
type Acceptance uint8

// The decisions.
const (
	Accepted Acceptance = iota + 1
	// Outdated means that the lane has, or is about to have, a later connection.
	Outdated
	// LaneRefused means that the acceptor will never take this lane, and LinkClosed that it has closed the whole link.
	LaneRefused
	LinkClosed
)

// A Position is how far one direction of a lane has been read. Control frames and items are counted separately, since
// they may interleave differently when they are sent again.
type Position struct {
	ControlBytes uint64
	// Items counts the items that have ended, and ItemBytes the bytes of the next one's frames.
	Items     uint64
	ItemBytes int64
}

const greetingBytes = 4 + 5*8 + 4

// Bytes returns the greeting with a checksum, because -gex:cksum covers only what follows.
func (g Greeting) Bytes() []byte {
	b := Body(nil).Uint8(uint8(g.Reply)).Uint8(g.Lane).Bool(g.Checksum).Bool(g.Planned).Uint64(g.Ticket)
	b = b.Uint64(g.Position.ControlBytes).Uint64(g.Position.Items).Int64(g.Position.ItemBytes).Uint64(g.Received)
	return b.Uint32(crc32.ChecksumIEEE(b))
}

// ReadGreeting reads what [Greeting.Bytes] made.
func ReadGreeting(s io.Reader) (Greeting, error) {
	b := make([]byte, greetingBytes)
	if _, err := io.ReadFull(s, b); err != nil {
		return Greeting{}, err
	}
	r := NewReader(b)
	g := Greeting{
		Reply: Acceptance(r.Uint8()), Lane: r.Uint8(), Checksum: r.Bool(), Planned: r.Bool(), Ticket: r.Uint64(),
		Position: Position{ControlBytes: r.Uint64(), Items: r.Uint64(), ItemBytes: r.Int64()}, Received: r.Uint64(),
	}
	if r.Uint32() != crc32.ChecksumIEEE(b[:greetingBytes-4]) {
		return Greeting{}, ErrMalformed
	}
	return g, nil
}
