package ops

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A proxy is the local event that stands for another rank's. There is at most
// one for each, so an event's owner holds at most one subscription for each rank.
type proxy struct {
	Op
	remote event.ID
}

func (p *proxy) Start() {
	c, owner := p.core, int(p.remote.Rank)
	if err := c.LocalPairError(owner, owner); err != nil {
		p.fail(err)
		return
	}
	p.Entry.Set(ledger.Started, ledger.OnOwner, owner)
	p.subscribe(true)
}

func (p *proxy) subscribe(wanted bool) {
	c := p.core
	c.Notify(c.Node.Peer(int(p.remote.Rank)), wire.Subscribe, event.AppendID(c.Node.Body(), p.remote).Bool(wanted))
}

// noteCanceledWait is told what a wait was for. If that is another rank's event, and nothing
// else here waits for it, that rank is told, or its watchdog would take the event to be awaited
// for ever. A wait that has only timed out is likely to come again, and keeps the subscription.
func (c *Core) noteCanceledWait(awaited Body) {
	if p, isProxy := awaited.(*proxy); isProxy && !c.events.Watched(p.event) {
		p.subscribe(false)
		c.Finish(&p.Op, nil)
	}
}

// Notify posts a frame and calls CountSent.
func (c *Core) Notify(to *link.Peer, kind wire.Kind, body []byte) {
	c.CountSent(to.Rank())
	to.Post(kind, body)
}

// appendFailure encodes a result, which from then on is the receiver's to observe.
func appendFailure(b wire.Body, failure *event.Failure) wire.Body {
	if failure == nil {
		return wire.AppendError(b, nil)
	}
	failure.Observed = true
	return event.AppendID(wire.AppendError(b, failure.Err), failure.Safe)
}

func readFailure(r *wire.Reader) *event.Failure {
	failure := newFailure(wire.ReadError(r))
	if failure != nil {
		failure.Safe = event.ReadID(r)
	}
	return failure
}

func (c *Core) corroborateFailure(failure *event.Failure, then func()) {
	if failure == nil {
		then()
	} else {
		c.AfterLocalVerdict(failure.Err, then)
	}
}

func (p *proxy) fail(err *fault.Error) { p.core.Finish(&p.Op, err.In(p.remote.String())) }

func (p *proxy) Recycle() {
	delete(p.core.proxies, p.remote)
	p.core.spareProxies.Put(p)
}

// localize returns an event of this rank that fires with id. It leaves alone an
// event that no rank of the job owns, which the table then refuses.
func (c *Core) localize(id event.ID) event.ID {
	if int(id.Rank) == c.Node.Rank() || c.foreign(id) != nil {
		return id
	}
	if p := c.proxies[id]; p != nil {
		return p.event
	}
	p := c.spareProxies.Get()
	local := c.Open(&p.Op, p, ledger.Event, Ticket{})
	p.remote, p.Entry.Requester, p.Entry.Number = id, id.Rank, id.Number
	c.proxies[id] = p
	c.Launch(&p.Op, nil)
	return local
}

// A subscription is another rank's wait for one of our events.
type subscription struct {
	subscriber
	core  *Core
	watch *event.Watch
}

type subscriber struct {
	peer *link.Peer
	id   event.ID
}

func (s *subscription) Fired(failure *event.Failure) {
	s.core.Notify(s.peer, wire.Trigger, appendFailure(event.AppendID(s.core.Node.Body(), s.id), failure))
	s.end()
}

func (s *subscription) end() {
	delete(s.core.subscriptions, s.subscriber)
	s.core.spareSubscriptions.Put(s)
}

// unsubscribe ends the subscriptions of ranks that can no longer be answered. Otherwise the
// watchdog would take it that something still waits for those events.
func (c *Core) unsubscribe(ranks []int) {
	for _, s := range c.subscriptions {
		if slices.Contains(ranks, s.peer.Rank()) {
			c.unwatch(s.watch)
			s.end()
		}
	}
}

func (c *Core) onSubscribe(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	id, wanted := event.ReadID(&r), r.Bool()
	if err := r.End(); err != nil {
		return err
	}
	c.CountReceived(from.Rank())
	key := subscriber{peer: from, id: id}
	if s := c.subscriptions[key]; s != nil {
		c.unwatch(s.watch)
		s.end()
	}
	if !wanted {
		return nil
	}
	s := c.spareSubscriptions.Get()
	*s = subscription{subscriber: key, core: c}
	if fired, failure := c.events.Result(id); fired {
		s.Fired(failure)
		return nil
	}
	if op := c.pending(id); op != nil {
		op.Entry.Raise(ledger.Shared)
	}
	s.watch = c.watch(id, s)
	c.subscriptions[key] = s
	return nil
}

func (c *Core) onTrigger(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	id, failure := event.ReadID(&r), readFailure(&r)
	if r.End() != nil || int(id.Rank) != from.Rank() {
		return wire.ErrMalformed
	}
	if failure == nil {
		c.trigger(id, nil)
	} else {
		c.AfterLocalVerdict(failure.Err, func() { c.trigger(id, failure) })
	}
	return nil
}

func (c *Core) trigger(id event.ID, failure *event.Failure) {
	c.CountReceived(int(id.Rank))
	// A verdict or a cancellation may have ended the proxy.
	if p := c.proxies[id]; p != nil {
		c.finish(&p.Op, failure)
	}
}
