package ops

import (
	"context"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/wire"
)

const (
	// maxLabelBytes is how much of a label travels to another rank.
	maxLabelBytes = 128
	// maxLabels is how many labels are remembered for reuse.
	maxLabels = 256
)

// SpanOf returns the trace context of ctx. It needs no lock.
func SpanOf(ctx context.Context) ledger.Span {
	span := trace.SpanFromContext(ctx)
	if span == noSpan {
		return ledger.Span{}
	}
	return ledger.SpanFrom(span.SpanContext())
}

// noSpan is that of a context with none.
var noSpan = trace.SpanFromContext(context.Background())

// AppendOrigin encodes the label and the trace context of an operation that
// another rank is to carry out.
func AppendOrigin(b wire.Body, info *ledger.Info) wire.Body {
	traced := info.Span.Trace.IsValid()
	if b = b.Text(info.Label, maxLabelBytes).Bool(traced); !traced {
		return b
	}
	return AppendSpan(b, &info.Span)
}

// SpanBytes is how many AppendSpan writes.
const SpanBytes = 2 + len(trace.TraceID{}) + len(trace.SpanID{})

// AppendSpan encodes a trace context.
func AppendSpan(b wire.Body, span *ledger.Span) wire.Body {
	return append(append(b.Uint8(uint8(span.Flags)).Bool(span.Own), span.Trace[:]...), span.ID[:]...)
}

// ReadSpan decodes what AppendSpan wrote.
func ReadSpan(r *wire.Reader) ledger.Span {
	span := ledger.Span{Flags: trace.TraceFlags(r.Uint8()), Own: r.Bool()}
	copy(span.Trace[:], r.Bytes(len(span.Trace)))
	copy(span.ID[:], r.Bytes(len(span.ID)))
	return span
}

// ReadOrigin decodes what AppendOrigin wrote. A label seen before costs no allocation.
func (c *Core) ReadOrigin(r *wire.Reader, info *ledger.Info) {
	if text := r.Text(); len(text) > 0 {
		var known bool
		if info.Label, known = c.labels[string(text)]; !known {
			if len(c.labels) == maxLabels {
				clear(c.labels)
			}
			info.Label = string(text)
			c.labels[info.Label] = info.Label
		}
	}
	if r.Bool() {
		info.Span = ReadSpan(r)
	}
}
