package message

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/wire"
)

// A value that is too long for its envelope stays at the sender until its receive asks for it. It then comes as an item
// of the link, and is decoded without the lock.

func (r *receive) decodeValue(encoded []byte) *fault.Error {
	if err := r.decode(encoded); err != nil {
		return fault.New(fault.Mismatch, "the message is not a value of type %s: %w", r.room.valueType, err)
	}
	return nil
}

func (p *peer) onAskValue(r *wire.Reader) error {
	id := r.Uint64()
	if err := r.End(); err != nil {
		return err
	}
	s, err := p.findSend(id, sent)
	switch {
	case s == nil:
		return err
	case s.withdrawal != nil: // The receiver is about to learn of that.
		return nil
	case !s.open || !s.started || !s.isValue() || s.item != nil:
		return wire.ErrMalformed
	case p.link == nil:
		return p.onLongValue(id, s.value)
	}
	// The send lasts until the link has finished with the item, which uses its ledger entry.
	s.SetActive(true)
	s.item = p.link.SendMessage(wire.LongValue, s.Entry, p.engine.node.Body().Uint64(id), s.value, func(err *fault.Error) {
		s.item = nil
		if s.inDraining.Listed() {
			p.engine.draining.Remove(&s.inDraining)
		}
		s.SetActive(false)
		s.Entry.Set(ledger.Started, ledger.OnReceiver, p.rank)
		if err != nil && s.state != ended {
			s.withdraw(err)
		} else {
			s.settle()
		}
	})
	return nil
}

// onLongValue takes a value that was asked for. Its receive may have been canceled since.
func (p *peer) onLongValue(id uint64, value []byte) error {
	m := p.engine.arrivals[arrivalKey{p.rank, id}]
	if m == nil {
		return nil
	}
	r := m.receive
	if r == nil || r.state != pulling || int64(len(value)) != m.bytes {
		return wire.ErrMalformed
	}
	r.state = decoding
	r.Entry.Set(ledger.Started, ledger.OnCopier, ledger.NoPeer)
	p.engine.node.Defer(&decodeJob{receive: r, encoded: value})
	return nil
}

// A decodeJob decodes a long value. Nothing else changes its receive meanwhile.
type decodeJob struct {
	receive *receive
	encoded []byte
	err     *fault.Error
}

// Run implements progress.Job.
func (j *decodeJob) Run() { j.err = j.receive.decodeValue(j.encoded) }

// Done implements progress.Job.
func (j *decodeJob) Done() { j.receive.delivered(j.err) }
