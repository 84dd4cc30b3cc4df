package link

import (
	"errors"

	"github.com/sluice/sluice/internal/net/transport"
)

var errNoRDMA = errors.New("the connection has no remote writes, or -gex:cksum asks for checksums on every byte")

// CanPut says why the peer's connection cannot carry remote writes, of a GPU's memory
// if onGPU.
func (p *Peer) CanPut(onGPU bool) error {
	if p.putter == nil {
		return errNoRDMA
	}
	return p.putter.CanPut(onGPU)
}

// Put is that of [transport.Putter], for a peer that CanPut. To the watchdog its bytes
// are on the link until the peer has been told of them, and calls Landed.
func (p *Peer) Put(key []byte, offset int64, from transport.Registration, src transport.Memory, done func(error)) {
	p.counters.Sent.Add(uint64(src.Bytes()))
	p.putter.Put(key, offset, from, src, done)
	p.markActive()
}

// Landed accounts for bytes that the peer has put.
func (p *Peer) Landed(bytes int64) { p.counters.Received.Add(uint64(bytes)) }

// Revoke is for a peer that has died, or has confirmed that its puts have ended. No byte
// that it has put arrives afterwards.
func (p *Peer) Revoke() {
	if p.putter != nil {
		p.putter.Revoke()
	}
}

// Sent returns the item with a number, if it has left and is not acknowledged.
func (p *Peer) Sent(number uint64) *Item {
	if number < p.out.acknowledged || number >= p.out.sent.item {
		return nil
	}
	return p.out.item(number)
}

// Withdrawn reports whether the item has failed, here or at the peer.
func (it *Item) Withdrawn() bool { return it.err != nil }
