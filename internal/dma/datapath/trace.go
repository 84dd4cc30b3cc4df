package datapath

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/link"
)

// maxDividedTraces limits the traces that wait for more pieces. The destination is not told when a source gives up on a
// copy between two pieces, so such a trace stays until newer ones push it out.
const maxDividedTraces = 256

// An incomingTrace records the stages of an incoming copy in a timeline. All the pieces of a copy share one.
type incomingTrace struct {
	ledger *ledger.Ledger
	// timeline is nil once it has been delivered.
	timeline *ledger.Timeline
	span     ledger.Span
	dst      End
	// toCome counts the bytes of the pieces that have not begun, and items those that have and are not acknowledged.
	toCome int64
	items  int
}

// follow joins the trace of the item that a lane is opening, which may be a piece of some size.
func (e *Env) follow(h *Head, from *link.Lane, span ledger.Span, isPiece bool, size int64) {
	at := -1
	if isPiece {
		at = slices.IndexFunc(e.dividedTraces, func(t *incomingTrace) bool { return t.span == span && t.dst == h.Dst })
	}
	var t *incomingTrace
	if at >= 0 {
		t = e.dividedTraces[at]
		e.dividedTraces = slices.Delete(e.dividedTraces, at, at+1)
	} else if t = e.beginTrace(h, from, span); t == nil {
		return
	}
	t.items++
	t.toCome -= size
	if isPiece && t.toCome > 0 {
		excess := max(len(e.dividedTraces)+1-maxDividedTraces, 0)
		e.dividedTraces = append(slices.Delete(e.dividedTraces, 0, excess), t)
	} else {
		t.toCome = 0
	}
	from.Follow(t)
}

func (e *Env) beginTrace(h *Head, from *link.Lane, span ledger.Span) *incomingTrace {
	timeline := e.Ledger.Follow(&span, ledger.Receiver)
	if timeline == nil {
		return nil
	}
	bytes := h.Dst.Layout.Bytes()
	timeline.Info = ledger.Info{Span: span, Src: region.Place{Rank: int32(from.Rank())}, Dst: h.Dst.Place, ElementBytes: bytes}
	if h.Kernel != 0 {
		timeline.Info.Kind = ledger.Reduction
	}
	timeline.Enter(ledger.OnTheWire)
	return &incomingTrace{ledger: e.Ledger, timeline: timeline, span: span, dst: h.Dst, toCome: bytes}
}

func (t *incomingTrace) Held() {
	if t.toCome == 0 {
		t.timeline.Enter(ledger.InGPU)
	}
}

func (t *incomingTrace) Rejected(err *fault.Error) {
	if t.timeline != nil {
		t.timeline.Err = err
	}
}

func (t *incomingTrace) Acknowledged() {
	t.items--
	if t.timeline != nil && t.items == 0 && (t.toCome == 0 || t.timeline.Err != nil) {
		t.ledger.Deliver(t.timeline)
		t.timeline = nil
	}
}
