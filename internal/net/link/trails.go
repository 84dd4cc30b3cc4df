package link

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
)

// An arrival is an incoming item that is traced, until its bytes are visible.
type arrival struct {
	item  uint64
	trail *ledger.Timeline
}

// Follow times the item that is being opened, and ends its trail when it is acknowledged.
func (p *Peer) Follow(trail *ledger.Timeline) {
	trail.Enter(ledger.OnTheWire)
	p.in.arrivals = append(p.in.arrivals, arrival{p.Incoming(), trail})
}

// endArrivals takes the number of the first item that is not visible yet.
func (p *Peer) endArrivals(visible uint64) {
	p.in.arrivals = slices.DeleteFunc(p.in.arrivals, func(a arrival) bool {
		if a.item < visible {
			p.node.config.Ledger.Deliver(a.trail)
			return true
		}
		if a.item < p.in.ended {
			a.trail.Enter(ledger.InGPU)
		}
		return false
	})
}

func (p *Peer) failArrival(item uint64, err *fault.Error) {
	for _, a := range p.in.arrivals {
		if a.item == item {
			a.trail.Err = err
		}
	}
}

// enterWire notes that the traced items of a parcel are about to be written.
func (c *parcel) enterWire() {
	o := &c.peer.out
	for number := max(c.first, o.sent.item); number <= c.last; number++ {
		o.item(number).Entry.Timeline.Enter(ledger.OnTheWire)
	}
	c.traced = false
}
