package message

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// All frames but Want start with the message's id, which is the number of its send's event. They take none of the
// link's credit, so they arrive in the order in which they were posted. Their number is bounded all the same: a message
// causes only a few, and a rank has a bounded number of messages at each peer (outbox.go).

// The flags of an envelope.
const (
	// isOffer marks an envelope that has no credit. The receiver accepts or declines it at once.
	isOffer uint8 = 1 << iota
	// isOldest says that no earlier send waits for credit, and hasOthers that some other send does.
	isOldest
	hasOthers
	// isInline says that the data travels with the envelope, or with the Ready frame.
	isInline
	// isReady says that the rest of the frame is that of a Ready frame.
	isReady
)

// A decision is a receiver's reply to an offer.
type decision uint8

const (
	accepted decision = iota
	// declined means that no receive matches the message. The receiver sends a Want when it gets one.
	declined
	// outOfTurn means that the receive which matches the message is for any tag, and so must get an earlier one.
	outOfTurn
)

// everyTag, in a Want, asks for an offer for each tag. AnyTag asks only for the oldest message.
const everyTag = -1

const (
	// maxTypeBytes is longer than the name of any value's type.
	maxTypeBytes = 64
	// maxFailureBytes limits the text of a send's failure, which its receiver may have to keep.
	maxFailureBytes = 400
	idBytes         = 8
)

func (e *Engine) handleFrames() {
	for _, kind := range []wire.Kind{wire.Envelope, wire.Ready, wire.Withdraw, wire.Answer, wire.Decision, wire.Want, wire.AskValue} {
		e.node.Handle(kind, func(from *link.Peer, body []byte) error { return e.peer(from.Rank()).dispatch(kind, body) })
	}
	e.node.OnCredit(wire.Query, e.onWantCredit)
	e.node.HandleMessages(wire.LongValue, idBytes+MaxValueBytes, func(from *link.Peer, body []byte) error {
		r := wire.NewReader(body)
		id, value := r.Uint64(), r.Bytes(r.Len())
		if err := r.End(); err != nil {
			return err
		}
		return e.peer(from.Rank()).onLongValue(id, value)
	})
}

func (p *peer) dispatch(kind wire.Kind, body []byte) error {
	p.engine.core.CountReceived(p.rank)
	p.inBurst = false
	r := wire.NewReader(body)
	switch kind {
	case wire.Envelope:
		return p.onEnvelope(&r)
	case wire.Ready:
		return p.onReady(&r)
	case wire.Withdraw:
		return p.onWithdraw(&r)
	case wire.Answer:
		return p.onAnswer(&r)
	case wire.Decision:
		return p.onDecision(&r)
	case wire.Want:
		return p.onWant(&r)
	case wire.AskValue:
		return p.onAskValue(&r)
	default:
		return wire.ErrMalformed
	}
}

// post sends a frame. No operation counts as under way while it waits to be matched, so Close counts the frames
// instead.
func (p *peer) post(kind wire.Kind, body []byte) { p.postInBurst(kind, body, false) }

// postInBurst is like post. If inBurst is set, the frame waits for the next poll, to share a write with later ones.
func (p *peer) postInBurst(kind wire.Kind, body []byte, inBurst bool) {
	e := p.engine
	e.core.CountSent(p.rank)
	if p.link == nil {
		e.flusher.toSelf = append(wire.AppendHeader(e.flusher.toSelf, kind, len(body)), body...)
		e.flusher.schedule()
		return
	}
	p.postDelayedAnswer()
	p.link.PostInBurst(kind, body, inBurst)
}

// afterLocalVerdict calls deliver for a frame that has brought an error. If that is put off until the error's verdict
// arrives, Close waits for it.
func (p *peer) afterLocalVerdict(err *fault.Error, deliver func()) {
	core := p.engine.core
	core.Serve(true)
	core.AfterLocalVerdict(err, func() {
		deliver()
		core.Serve(false)
	})
}

// A flusher is the job that delivers a rank's frames to itself, and posts the delayed answers (answer.go). Frames to
// oneself are thus handled between two polls, and never inside the code that posts them. Close waits for the job.
type flusher struct {
	engine    *Engine
	scheduled bool
	// toSelf holds the encoded frames. Done swaps it with spare.
	toSelf, spare []byte
	delayed       []*peer
}

func (f *flusher) schedule() {
	if !f.scheduled {
		f.scheduled = true
		f.engine.core.Serve(true)
		f.engine.node.Defer(f)
	}
}

// Run implements progress.Job.
func (*flusher) Run() {}

// Done implements progress.Job.
func (f *flusher) Done() {
	f.scheduled = false
	for _, p := range f.delayed {
		p.delayed.listed = false
		if p.delayed.id != 0 {
			p.delayed.promptReplies = 0
			p.postDelayedAnswer()
		}
	}
	f.delayed = f.delayed[:0]
	frames := f.toSelf
	f.toSelf = f.spare
	for rest := frames; len(rest) > 0; {
		kind, size := wire.ParseHeader(rest)
		body := rest[wire.HeaderBytes:][:size]
		rest = rest[wire.HeaderBytes+size:]
		if err := f.engine.peer(f.engine.rank).dispatch(kind, body); err != nil {
			panic(fmt.Sprintf("message: a rank sent itself a frame of kind %d that it cannot handle, %x: %v", kind, body, err))
		}
	}
	f.spare = frames[:0]
	f.engine.core.Serve(false)
}
