package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/wire"
)

// The head of a Put or an Offer ends in the copy's span if it is traced, which makes its
// destination a part of the trace.

func (c *copyOp) appendSpan(head wire.Body) wire.Body {
	if !c.Entry.Span.Own {
		return head
	}
	return ops.AppendSpan(head, &c.Entry.Span)
}

// follow reads the span, if there is one, of the copy that a sink is opening.
func (s *sink) follow(r *wire.Reader) {
	if r.Len() == 0 {
		return
	}
	span := ops.ReadSpan(r)
	if trail := s.engine.ledger.Follow(&span, ledger.Receiver); trail != nil {
		trail.Info = ledger.Info{Span: span, Src: region.Place{Rank: int32(s.peer.Rank())}, Dst: s.dst.place, ElementBytes: s.dst.layout.Bytes()}
		if s.kernel != 0 {
			trail.Info.Kind = ledger.Reduction
		}
		trail.Enter(ledger.OnTheWire)
		s.peer.Follow(&incomingTrace{s.engine.ledger, trail})
	}
}

// An incomingTrace records the stages of an incoming item in a timeline.
type incomingTrace struct {
	ledger   *ledger.Ledger
	timeline *ledger.Timeline
}

func (t *incomingTrace) Held()                     { t.timeline.Enter(ledger.InGPU) }
func (t *incomingTrace) Rejected(err *fault.Error) { t.timeline.Err = err }
func (t *incomingTrace) Acknowledged()             { t.ledger.Deliver(t.timeline) }
