package ops

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A proxy is a local event that fires with another rank's event. It subscribes to that event (wire.Subscribe), and the
// owner sends the result (wire.Trigger). A rank has at most one proxy, and so one subscription, for each event.
type proxy struct {
	Op
	remote event.ID
}

// localize returns an event of this rank that fires with id. An event that no rank of the job owns is returned as it
// is, and the event table then reports it as failed.
func (c *Core) localize(id event.ID) event.ID {
	if int(id.Rank) == c.Node.Rank() || c.checkOwner(id) != nil {
		return id
	}
	if p := c.proxies[id]; p != nil {
		return p.event
	}
	p := c.spareProxies.Get()
	local := c.Open(&p.Op, p, ledger.Event, Ticket{})
	p.remote = id
	p.Entry.Requester, p.Entry.Number = id.Rank, id.Number
	c.proxies[id] = p
	c.Launch(&p.Op, nil)
	return local
}

func (p *proxy) Start() {
	owner := int(p.remote.Rank)
	if err := p.core.RankError(owner); err != nil {
		p.fail(err)
		return
	}
	p.Entry.Set(ledger.Started, ledger.OnOwner, owner)
	p.sendSubscribe(true)
}

func (p *proxy) Recycle() {
	delete(p.core.proxies, p.remote)
	p.core.spareProxies.Put(p)
}

func (p *proxy) fail(err *fault.Error) { p.core.Finish(&p.Op, err.In(p.remote.String())) }

func (p *proxy) sendSubscribe(wanted bool) {
	c := p.core
	c.Notify(c.Node.Peer(int(p.remote.Rank)), wire.Subscribe, event.AppendID(c.Node.Body(), p.remote).Bool(wanted))
}

// unsubscribeIfUnwatched is called when a wait is canceled. If awaited is a proxy that nothing else waits for, its
// subscription ends. Otherwise the owner's watchdog would consider the event awaited forever. A wait that has only
// timed out is likely to be repeated, and keeps the subscription.
func (c *Core) unsubscribeIfUnwatched(awaited Body) {
	if p, isProxy := awaited.(*proxy); isProxy && !c.events.Watched(p.event) {
		p.sendSubscribe(false)
		c.Finish(&p.Op, nil)
	}
}

func (c *Core) onTrigger(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	id, failure := event.ReadID(&r), readFailure(&r)
	if r.End() != nil || int(id.Rank) != from.Rank() {
		return wire.ErrMalformed
	}
	if failure == nil {
		c.finishProxy(id, nil)
	} else {
		c.AfterLocalVerdict(failure.Err, func() { c.finishProxy(id, failure) })
	}
	return nil
}

func (c *Core) finishProxy(id event.ID, failure *event.Failure) {
	c.CountReceived(int(id.Rank))
	// A verdict or a cancellation may have ended the proxy already.
	if p := c.proxies[id]; p != nil {
		c.finish(&p.Op, failure)
	}
}

// A subscription is another rank's wait for one of this rank's events.
type subscription struct {
	subscriber
	core  *Core
	watch *event.Watch
}

type subscriber struct {
	peer *link.Peer
	id   event.ID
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
	s.watch = c.Watch(id, s)
	c.subscriptions[key] = s
	return nil
}

func (s *subscription) Fired(failure *event.Failure) {
	s.core.Notify(s.peer, wire.Trigger, appendFailure(event.AppendID(s.core.Node.Body(), s.id), failure))
	s.end()
}

func (s *subscription) end() {
	delete(s.core.subscriptions, s.subscriber)
	s.core.spareSubscriptions.Put(s)
}

// Notify posts a frame that Close must wait for. Its handler must call CountReceived.
func (c *Core) Notify(to *link.Peer, kind wire.Kind, body []byte) {
	c.CountSent(to.Rank())
	to.Post(kind, body)
}

// appendFailure encodes an event's result. It marks a failure as observed, since the receiver now has to observe it.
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
