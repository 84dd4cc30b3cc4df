package link

import (
	"errors"

	"github.com/sluice/sluice/internal/net/transport"
)

var errNoRDMA = errors.New("the connection has no RDMA writes, or -gex:cksum asks for checksums on every byte")

// CanPut returns why the connection cannot carry RDMA writes, or nil. Set onDevice to ask about GPU memory.
func (p *Peer) CanPut(onDevice bool) error {
	if p.putter == nil {
		return errNoRDMA
	}
	return p.putter.CanPut(onDevice)
}

// Put starts an RDMA write, as [transport.Putter] describes. CanPut must have returned nil. The watchdog counts the
// bytes as in flight until the peer has learned of them and called Landed.
func (p *Peer) Put(key []byte, offset int64, from transport.Registration, src transport.Memory, done func(error)) {
	p.counters.Sent.Add(uint64(src.Bytes()))
	p.putter.Put(key, offset, from, src, done)
	p.markActive()
}

// Landed counts bytes that have arrived by the peer's RDMA writes.
func (p *Peer) Landed(bytes int64) { p.counters.Received.Add(uint64(bytes)) }

// Revoke makes sure that no more bytes of the peer's RDMA writes arrive. The peer must have died, or must have
// confirmed that its writes have ended.
func (p *Peer) Revoke() {
	if p.putter != nil {
		p.putter.Revoke()
	}
}

// Sent returns the item with a number, if it is completely written and not yet acknowledged. Otherwise it returns nil.
func (p *Peer) Sent(number uint64) *Item {
	if number < p.out.acknowledged || number >= p.out.sent.item {
		return nil
	}
	return p.out.item(number)
}

// Withdrawn reports whether the item has failed, here or at the peer.
func (it *Item) Withdrawn() bool { return it.err != nil }
