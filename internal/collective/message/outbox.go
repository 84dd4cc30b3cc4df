package message

import (
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/net/wire"
)

// maxOffers is how many offers to one peer may await its decision.
const maxOffers = 32

// An outbox sends the envelopes for one peer, in order and under credit.
//
// Credit alone would deadlock a receiver that wants a later message before the ones that have taken all the credit. So
// a send that lacks credit is offered: the receiver takes it if a receive is posted for it, and otherwise declines it
// and keeps nothing. Only the oldest queued send of each tag can be matched, so only those are offered. Each is offered
//
//   - when it becomes the oldest of its tag, or of all;
//   - whenever the receiver posts a receive that may be for it, and says so with a Want.
//
// Whichever of a send and its receive comes later thus leads to an offer, and neither end stores anything for the
// other.
type outbox struct {
	// spent is the credit that the unanswered envelopes have taken. Invariant: spent <= Engine.window.
	spent int64
	// queue holds the sends that are queued or offered, in the order of their calls. length counts them, and offers
	// counts the offered ones.
	queue          fifo.List[*send]
	length, offers int
	// candidates holds the queued sends that are to be offered.
	candidates fifo.List[*send]
	// inBurst is set if an envelope has been sent since the peer's last frame.
	inBurst bool
}

func (s *send) pattern() pattern { return pattern{s.peer.rank, s.tag} }

func (p *peer) hasCreditFor(s *send) bool { return p.spent+cost(s.bytes, s.inline) <= p.engine.window }

// enqueue gives a new send its place in the order.
func (p *peer) enqueue(s *send) {
	e := p.engine
	if p.queue.Empty() && p.hasCreditFor(s) {
		p.sendUnderCredit(s)
		return
	}
	e.core.Ledger.CreditStalls.Add(1)
	p.queue.Push(&s.inQueue, s)
	p.length++
	e.queued.push(s.pattern(), &s.inTag, s)
	if e.queued.first(s.pattern()) == s {
		p.propose(s)
	}
	p.transmit()
}

// propose arranges for a send, which may be nil, to be offered. One that is being offered needs no second offer: either
// the receiver has yet to decide, or it sends a Want after its decision.
func (p *peer) propose(s *send) {
	if s != nil && s.state == queued && !s.inCandidates.Listed() {
		p.candidates.Push(&s.inCandidates, s)
	}
}

func (p *peer) proposeOldest() {
	if !p.queue.Empty() {
		p.propose(p.queue.First())
	}
}

// remove releases whatever a send holds of the outbox. The caller then changes its state.
func (p *peer) remove(s *send) {
	p.spent -= s.credit
	s.credit = 0
	if !s.inQueue.Listed() {
		return
	}
	e := p.engine
	if s.state == offered {
		p.offers--
	}
	if s.inCandidates.Listed() {
		p.candidates.Remove(&s.inCandidates)
	}
	wasOldest, wasOldestOfTag := p.queue.First() == s, e.queued.first(s.pattern()) == s
	p.queue.Remove(&s.inQueue)
	p.length--
	e.queued.remove(&s.inTag)
	if wasOldest {
		p.proposeOldest()
	}
	if wasOldestOfTag {
		p.propose(e.queued.first(s.pattern()))
	}
}

// transmit sends the envelopes that have credit, and then makes offers.
func (p *peer) transmit() {
	if p.queue.Empty() || p.engine.core.RankError(p.rank) != nil {
		return
	}
	// Nothing may pass an offered send, which keeps its place if it is declined.
	for !p.queue.Empty() && p.queue.First().state == queued && p.hasCreditFor(p.queue.First()) {
		s := p.queue.First()
		p.remove(s)
		p.sendUnderCredit(s)
	}
	for p.offers < maxOffers && !p.candidates.Empty() {
		s, flags := p.candidates.First(), isOffer
		p.candidates.Remove(&s.inCandidates)
		p.offers++
		s.state = offered
		if p.queue.First() == s {
			flags |= isOldest
		}
		if p.length > 1 {
			flags |= hasOthers
		}
		s.postEnvelope(flags)
	}
}

func (p *peer) sendUnderCredit(s *send) {
	s.state, s.credit = sent, cost(s.bytes, s.inline)
	p.spent += s.credit
	flags := isOldest
	if p.length > 0 {
		flags |= hasOthers
	}
	s.postEnvelope(flags)
}

// findSend returns the send that a peer's frame is about. If there is none, the error is nil only after a verdict,
// which ends sends without an answer.
func (p *peer) findSend(id uint64, state sendState) (*send, error) {
	s := p.engine.sends[id]
	switch {
	case s != nil && s.peer == p && s.state == state:
		return s, nil
	case p.engine.core.RankError(p.rank) != nil:
		return nil, nil
	}
	return nil, wire.ErrMalformed
}

func (p *peer) onDecision(r *wire.Reader) error {
	id, d := r.Uint64(), decision(r.Uint8())
	if r.End() != nil || d > outOfTurn {
		return wire.ErrMalformed
	}
	s, err := p.findSend(id, offered)
	switch {
	case s == nil:
		return err
	case d == accepted:
		p.remove(s)
		s.state = sent
	case s.withdrawal != nil:
		s.end(region.PathNone, s.withdrawal)
	default:
		p.offers--
		s.state, s.exposed = queued, false
		if d == outOfTurn {
			p.propose(s)
		}
	}
	p.transmit()
	return nil
}

func (p *peer) onWant(r *wire.Reader) error {
	tag := int(r.Int64())
	if err := r.End(); err != nil {
		return err
	}
	switch tag {
	case AnyTag:
		p.proposeOldest()
	case everyTag:
		for s := range p.queue.All {
			p.propose(s.inTag.queue.First())
		}
	default:
		p.propose(p.engine.queued.first(pattern{p.rank, tag}))
	}
	p.transmit()
	return nil
}
