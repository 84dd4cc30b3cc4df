package message

import (
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

const (
	// A reply is prompt if it is sent within promptReplyTime of the answer to the peer's message.
	promptReplyTime = 25 * time.Microsecond
	// Answers are delayed after promptRepliesNeeded prompt replies in a row.
	promptRepliesNeeded = 8
)

// A delayedAnswer lets an answer share a write with the application's reply, like TCP's delayed acknowledgement. That
// halves the system calls of a request and its reply.
//
// The sender's event waits for the answer, and the receiver may go off to compute. So answers are delayed only while
// the application has been replying at once, and only until the next frame to that peer or the next poll.
type delayedAnswer struct {
	// id is that of the message whose success has yet to be posted, or 0.
	id   uint64
	path region.Path
	// listed is set while the flusher has the peer.
	listed bool
	// answeredAt is when the last message was received. awaitsReply is set from then until the next send to the peer.
	answeredAt    time.Duration
	awaitsReply   bool
	promptReplies int
}

// answer gives the send its result, and frees the message.
func (m *arrival) answer(path region.Path, err *fault.Error) {
	p, id := m.peer, m.id
	m.free()
	if err == nil && p.link != nil && p.link.Network() != transport.SHM {
		if delayed := p.delayAnswer(id, path); delayed {
			return
		}
	}
	p.post(wire.Answer, appendAnswer(p.engine.node.Body(), id, path, err))
}

func appendAnswer(b wire.Body, id uint64, path region.Path, err *fault.Error) wire.Body {
	return wire.AppendError(b.Uint64(id).Uint8(uint8(path)), err)
}

// delayAnswer notes that a message has been received, and reports whether it has delayed the answer.
func (p *peer) delayAnswer(id uint64, path region.Path) bool {
	e, d := p.engine, &p.delayed
	if d.awaitsReply {
		d.promptReplies = 0
	}
	d.answeredAt, d.awaitsReply = time.Since(e.epoch), true
	if d.promptReplies < promptRepliesNeeded {
		return false
	}
	p.postDelayedAnswer() // The last reply has left one behind if it is waiting for credit.
	e.core.CountSent(p.rank)
	d.id, d.path = id, path
	if !d.listed {
		d.listed = true
		e.flusher.delayed = append(e.flusher.delayed, p)
		e.flusher.schedule()
	}
	return true
}

// noteReply notes that the application is sending the peer a message.
func (p *peer) noteReply() {
	d := &p.delayed
	if !d.awaitsReply {
		return
	}
	d.awaitsReply = false
	d.promptReplies++
	if time.Since(p.engine.epoch)-d.answeredAt > promptReplyTime {
		d.promptReplies = 0
	}
}

// postDelayedAnswer posts the delayed answer, if there is one. It leaves Node.Body alone, which the caller may be
// using.
func (p *peer) postDelayedAnswer() {
	if d := &p.delayed; d.id != 0 {
		p.link.Post(wire.Answer, appendAnswer(p.engine.answerBody[:0], d.id, d.path, nil))
		d.id = 0
	}
}

func (p *peer) onAnswer(r *wire.Reader) error {
	id, path, result := r.Uint64(), region.Path(r.Uint8()), wire.ReadError(r)
	if r.End() != nil || path >= region.Paths {
		return wire.ErrMalformed
	}
	s, err := p.findSend(id, sent)
	switch {
	case s == nil:
		return err
	case result == nil:
		s.end(path, nil)
	default:
		p.afterLocalVerdict(result, func() {
			// A verdict may have ended the send meanwhile.
			if p.engine.sends[id] != nil {
				s.end(region.PathNone, result)
			}
		})
	}
	return nil
}
