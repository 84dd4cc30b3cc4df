package ops

import (
	"context"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/wire"
)

const (
	// maxLabelBytes is how much of a label is sent to another rank.
	maxLabelBytes = 128
	// maxLabels is how many received labels are kept for reuse.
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

var noSpan = trace.SpanFromContext(context.Background())

// AppendOrigin encodes the label and the trace context of an operation that another rank is to carry out.
func AppendOrigin(b wire.Body, info *ledger.Info) wire.Body {
	traced := info.Span.Trace.IsValid()
	b = b.Text(info.Label, maxLabelBytes).Bool(traced)
	if !traced {
		return b
	}
	return AppendSpan(b, &info.Span)
}

// SpanBytes is how many bytes AppendSpan writes.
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
		info.Label = c.labels[string(text)]
		if info.Label == "" {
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
