package message

import (
	"math"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// An inbox is the state of the messages from one peer.
type inbox struct {
	// held is the credit that the peer's unanswered messages have taken.
	held        int64
	inDeclining fifo.Link[*peer]
	// wantsEveryTag is set if a Want had no credit.
	wantsEveryTag bool
	// droppedAtClose is the last unmatched message that the peer has withdrawn because the job was closing, or nil.
	droppedAtClose *pattern
}

type arrivalKey struct {
	source int
	id     uint64
}

// An arrival is one message at its receiver, from its envelope until its answer.
type arrival struct {
	// peer is nil once the message has been answered.
	peer *peer
	id   uint64
	tag  int
	content
	inline bool
	credit int64

	// ready is set once the send has started. src is then the region to fetch, and data holds an inline message.
	ready bool
	src   datapath.End
	data  []byte
	// Most messages are answered by the handler of their frame. For the others, listed says that Engine.arrivals has the
	// message, and ownsData that data no longer points into the frame.
	listed, ownsData bool
	// failure is set if the send has failed, and has kept its place.
	failure *fault.Error

	// receive is nil while the message is unmatched, and in Engine.unmatched.
	receive     *receive
	inUnmatched [patternsPerMessage]place[*arrival]
}

func (p *peer) onEnvelope(r *wire.Reader) error {
	e := p.engine
	m := e.spareArrivals.Get()
	flags, valid := m.read(p, r)
	if flags&isOffer == 0 {
		m.credit = cost(m.bytes, m.inline)
	}
	if !valid || p.held+m.credit > e.window || e.arrivals[arrivalKey{p.rank, m.id}] != nil {
		return wire.ErrMalformed
	}
	p.held += m.credit
	if flags&hasOthers == 0 && p.inDeclining.Listed() {
		e.declining.Remove(&p.inDeclining)
	}
	match, halted := e.oldestPosted(p.rank, m.tag), e.core.RankError(p.rank)
	if flags&isOffer != 0 {
		d := accepted
		switch {
		case halted != nil:
		case match == nil:
			d = declined
		case match.pattern.tag == AnyTag && flags&isOldest == 0:
			d = outOfTurn
		}
		p.post(wire.Decision, e.node.Body().Uint64(m.id).Uint8(uint8(d)))
		if d != accepted {
			if !p.inDeclining.Listed() {
				e.declining.Push(&p.inDeclining, p)
			}
			m.free()
			return nil
		}
	}
	switch {
	case halted != nil:
		m.answer(region.PathNone, halted)
	case match != nil:
		match.unpost()
		match.take(m)
	default:
		for i, key := range patternsOf(p.rank, m.tag) {
			e.unmatched.push(key, &m.inUnmatched[i], m)
		}
	}
	m.keep()
	return nil
}

// read decodes what postEnvelope wrote.
func (m *arrival) read(from *peer, r *wire.Reader) (flags uint8, valid bool) {
	m.peer, m.id, flags, m.tag = from, r.Uint64(), r.Uint8(), int(r.Int64())
	// A reused arrival often has the right name already, and keeping it saves an allocation.
	if name := r.Text(); m.valueType != string(name) {
		m.valueType = string(name)
	}
	m.element, m.bytes = arith.Element{Bytes: r.Int64(), Class: arith.Class(r.Uint32())}, r.Int64()
	m.inline, m.ready, m.credit = flags&isInline != 0, false, 0
	limit := int64(math.MaxInt64)
	if m.inline {
		limit = maxInlineBytes
	} else if m.isValue() {
		limit = MaxValueBytes
	}
	if m.id == 0 || m.tag < 0 || m.bytes < 0 || m.bytes > limit || m.element.Bytes < 0 || len(m.valueType) > maxTypeBytes {
		return isOffer, false
	}
	if flags&isReady != 0 {
		m.readData(r)
	}
	return flags, r.End() == nil
}

// keep makes a message outlive the handler of its frame, unless it has been answered.
func (m *arrival) keep() {
	if m.peer == nil {
		return
	}
	e := m.peer.engine
	if !m.listed {
		m.listed = true
		e.arrivals[arrivalKey{m.peer.rank, m.id}] = m
	}
	if len(m.data) > 0 && !m.ownsData {
		m.data, m.ownsData = e.buffers.clone(m.data), true
	}
}

// unlist takes a message out of the unmatched ones, if it is among them.
func (m *arrival) unlist() {
	if m.inUnmatched[0].Listed() {
		for i := range m.inUnmatched {
			m.peer.engine.unmatched.remove(&m.inUnmatched[i])
		}
	}
}

func (m *arrival) free() {
	p, e := m.peer, m.peer.engine
	m.unlist()
	p.held -= m.credit
	if m.listed {
		delete(e.arrivals, arrivalKey{p.rank, m.id})
	}
	if m.ownsData {
		e.buffers.put(m.data)
	}
	m.peer, m.data, m.failure, m.receive = nil, nil, nil, nil
	m.listed, m.ownsData = false, false
	e.spareArrivals.Put(m)
}

// onReady handles the start of a send whose envelope came earlier. Here and in onWithdraw, the message is unknown if
// this rank has answered or declined it meanwhile.
func (p *peer) onReady(r *wire.Reader) error {
	m := p.engine.arrivals[arrivalKey{p.rank, r.Uint64()}]
	if m == nil {
		return nil
	}
	if m.ready {
		return wire.ErrMalformed
	}
	m.readData(r)
	if err := r.End(); err != nil {
		m.ready, m.data = false, nil
		return err
	}
	if m.receive != nil {
		m.receive.advance()
	}
	m.keep()
	return nil
}

func (p *peer) onWithdraw(r *wire.Reader) error {
	id, keepsPlace, err := r.Uint64(), r.Bool(), wire.ReadError(r)
	if r.End() != nil || err == nil {
		return wire.ErrMalformed
	}
	p.afterLocalVerdict(err, func() {
		m := p.engine.arrivals[arrivalKey{p.rank, id}]
		switch {
		case m == nil:
		case m.receive != nil:
			m.receive.stop(err.In(p.sendName(id)), err)
		case keepsPlace:
			m.failure = err
		default:
			if err.Code == fault.Closed {
				p.droppedAtClose = &pattern{p.rank, m.tag}
			}
			m.answer(region.PathNone, err)
		}
	})
	return nil
}

// askForOffers tells the ranks that may hold back a message for a new receive what it wants.
func (e *Engine) askForOffers(wanted pattern) {
	if wanted.rank == AnySource {
		for p := range e.declining.All {
			p.want(wanted.tag)
		}
	} else if p := e.peers[wanted.rank]; p != nil && p.inDeclining.Listed() {
		p.want(wanted.tag)
	}
}

// want sends a Want. Those that lack the link's credit are not queued, since they would pile up for a stalled peer. A
// single one for every tag replaces them.
func (p *peer) want(tag int) {
	if p.link != nil && p.link.Credit(wire.Query) == 0 {
		p.wantsEveryTag = true
		return
	}
	p.post(wire.Want, p.engine.node.Body().Int64(int64(tag)))
}

func (e *Engine) onWantCredit(from *link.Peer) {
	if p := e.peers[from.Rank()]; p != nil && p.wantsEveryTag {
		p.wantsEveryTag = false
		p.want(everyTag)
	}
}
