package counter

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A Sender is an operation whose signal travels without any bytes.
type Sender interface {
	// SignalSent is called once, when the signal has been accepted or is certain to be, or has failed.
	SignalSent(err *fault.Error)
}

// A Delivery is a Sender's wait for the owner's answer. The zero value is ready to use.
type Delivery struct {
	// notice is nil unless the answer is awaited.
	notice *notice
}

// A notice is a signal that is sent as an item, so that its receiver can reject it and the watchdog sees it. It
// implements link.Source. It is separate from its Delivery because the link may need it for longer.
type notice struct {
	table *Table
	peer  *link.Peer
	item  link.Item
	// sender and delivery are nil once the sender has stopped waiting.
	sender   Sender
	delivery *Delivery
}

// Send sends a signal to the counter's owner, which may be this rank, for the operation that has the given ledger
// entry. It may call SignalSent before it returns.
//
// A signal needs an answer until the owner has accepted one from this feeder. It also waits for one if it lacks credit,
// which holds the application back, and if this rank is not its feeder, because the owner watches only the feeders.
func (t *Table) Send(d *Delivery, sender Sender, entry link.Entry, owner int, s Signal, amount uint64) {
	if owner == t.rank {
		sender.SignalSent(t.arrive(&s, amount))
		return
	}
	if err := t.core.RankError(owner); err != nil {
		sender.SignalSent(err)
		return
	}
	if f := t.Ready(t.idOf(owner, s.Counter)); f != nil && int(s.Feeder) == t.rank {
		f.post(&s, amount)
		sender.SignalSent(nil)
		return
	}
	n := t.spareNotices.Get()
	n.table, n.peer, n.sender, n.delivery = t, t.node.Peer(owner), sender, d
	n.item.Source, n.item.Entry = n, entry
	d.notice = n
	n.peer.Send(wire.CheckedSignal, s.Append(t.node.Body()).Uint64(amount), &n.item)
}

// Stop ends the wait with err at once, if there is one. The signal may still arrive.
func (d *Delivery) Stop(err *fault.Error) {
	if n := d.notice; n != nil {
		n.item.Entry = noEntry{}
		n.peer.Withdraw(&n.item, err)
		n.answer(err)
	}
}

func (n *notice) answer(err *fault.Error) {
	if sender := n.sender; sender != nil {
		n.delivery.notice = nil
		n.sender, n.delivery = nil, nil
		sender.SignalSent(err)
	}
}

func (n *notice) Finished(err *fault.Error) {
	n.answer(err)
	n.table.spareNotices.Put(n)
}

// Pack and Span are never called, because the item has no payload.
func (*notice) Pack([]byte, int64) {}
func (*notice) Span(int64) []byte  { return nil }

// noEntry replaces the ledger entry of a notice whose operation has ended.
type noEntry struct{}

func (noEntry) SetItem(int, uint64) bool { return false }
func (noEntry) SetUnwritten(int64)       {}
func (noEntry) TracePack()               {}
func (noEntry) TraceWrite()              {}
