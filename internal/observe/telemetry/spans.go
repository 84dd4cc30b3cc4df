package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/core/ledger"
)

// trivialWait is the longest wait for admission or credit that gets no span. Most
// operations pass through both without waiting at all.
const trivialWait = 100 * time.Microsecond

var stageNames = [ledger.Stages]string{
	ledger.InAdmission: "wait for admission", ledger.InPreconditions: "wait for preconditions", ledger.InCredit: "wait for credit",
	ledger.InWorkerQueue: "wait for worker", ledger.InFlow: "wait for buffer", ledger.InStaging: "staging", ledger.OnTheWire: "wire",
	ledger.AtPeer: "remote", ledger.InCopier: "copying", ledger.InGPU: "gpu", ledger.InTask: "running",
}

// makeSpans ends the requester's span, or makes another rank's beneath it. The stages
// go beneath either.
func (t *tracer) makeSpans(trail *ledger.Timeline) {
	span := trail.Span
	if span == nil {
		_, span = t.Start(trail.Info.Span.Under(context.Background()), roleName(trail), t.ofRank, trace.WithTimestamp(trail.Entered[ledger.InAdmission]))
	}
	if !span.IsRecording() {
		return
	}
	t.describe(span, trail)
	under, until := trace.ContextWithSpan(context.Background(), span), trail.Ended
	for stage := ledger.Stages; stage > 0; {
		stage--
		if from := trail.Entered[stage]; !from.IsZero() {
			if name := stageName(trail, stage, until.Sub(from)); name != "" {
				_, part := t.Start(under, name, t.ofRank, trace.WithTimestamp(from))
				part.End(trace.WithTimestamp(until))
			}
			until = from
		}
	}
	if trail.Err != nil {
		span.SetStatus(codes.Error, trail.Err.Error())
	}
	span.End(trace.WithTimestamp(trail.Ended))
}

func (t *tracer) describe(span trace.Span, trail *ledger.Timeline) {
	switch op := trail.Info.Describe(); {
	case trail.Role == ledger.Receiver:
		span.SetAttributes(keyBytes.Int64(op.Copy.Bytes()), keyDst.String(op.Copy.Dst.String()), keyPeer.Int(op.Copy.Src.Rank))
	case !trail.Info.Span.Own:
		// It was refused, and its error says what it was.
	case op.Copy != nil && trail.Err == nil:
		span.SetAttributes(operationAttributes(&op, t.owner.config.PathName(trail.Path))...)
	default:
		span.SetAttributes(operationAttributes(&op, "")...)
	}
}

func roleName(trail *ledger.Timeline) string {
	switch kind := trail.Info.Kind; {
	case kind == ledger.Task:
		return spanName("run", trail.Info.Task)
	case trail.Role == ledger.Piece:
		return kind.String() + " piece"
	case trail.Role == ledger.Receiver || kind == ledger.Fill:
		return kind.String() + " destination"
	default:
		return kind.String() + " source"
	}
}

// stageName returns "" for a stage that is not worth a span.
func stageName(trail *ledger.Timeline, stage ledger.Stage, length time.Duration) string {
	switch {
	case stage == ledger.InAdmission && trail.Role != ledger.Requester:
		return ""
	case (stage == ledger.InAdmission || stage == ledger.InCredit) && length <= trivialWait:
		return ""
	case stage == ledger.InFlow && trail.Entered[ledger.InStaging].IsZero() && !trail.Entered[ledger.OnTheWire].IsZero():
		// It was written from where it lay, and waited only for its turn.
		return "wait for link"
	}
	return stageNames[stage]
}
