package telemetry

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/watchdog"
)

// trivialWait is the longest wait for admission or credit that gets no span. Most operations do not wait for either.
const trivialWait = 100 * time.Microsecond

var stageNames = [ledger.Stages]string{
	ledger.InAdmission: "wait for admission", ledger.InPreconditions: "wait for preconditions", ledger.InCredit: "wait for credit",
	ledger.InWorkerQueue: "wait for worker", ledger.InFlow: "wait for buffer", ledger.InStaging: "staging", ledger.OnTheWire: "wire",
	ledger.AtPeer: "remote", ledger.InCopier: "copying", ledger.InGPU: "gpu", ledger.InTask: "running",
}

// makeSpans ends the operation's span on the requester, or makes a child of that span on any other rank. It adds a
// child span for each stage.
func (t *tracer) makeSpans(timeline *ledger.Timeline) {
	span := timeline.Span
	if span == nil {
		_, span = t.Start(timeline.Info.Span.Under(context.Background()), roleName(timeline), t.rankOption, trace.WithTimestamp(timeline.Entered[ledger.InAdmission]))
	}
	if !span.IsRecording() {
		return
	}
	t.describe(span, timeline)
	under, until := trace.ContextWithSpan(context.Background(), span), timeline.Ended
	for stage, from := range slices.Backward(timeline.Entered[:]) {
		if !from.IsZero() {
			if name := stageName(timeline, ledger.Stage(stage), until.Sub(from)); name != "" {
				_, part := t.Start(under, name, t.rankOption, trace.WithTimestamp(from))
				part.End(trace.WithTimestamp(until))
			}
			until = from
		}
	}
	if timeline.Err != nil {
		span.SetStatus(codes.Error, timeline.Err.Error())
	}
	span.End(trace.WithTimestamp(timeline.Ended))
}

func (t *tracer) describe(span trace.Span, timeline *ledger.Timeline) {
	switch op := timeline.Info.Describe(); {
	case timeline.Role == ledger.Receiver:
		span.SetAttributes(keyBytes.Int64(op.Copy.Bytes()), keyDst.String(op.Copy.Dst.String()), keyPeer.Int(op.Copy.Src.Rank))
	case !timeline.Info.Span.Own:
		// The submit was refused, so only the span's error describes the operation.
	case (op.Copy != nil || op.Message != nil) && timeline.Err == nil:
		span.SetAttributes(operationAttributes(&op, timeline.Path.String())...)
	default:
		span.SetAttributes(operationAttributes(&op, "")...)
	}
}

func roleName(timeline *ledger.Timeline) string {
	switch kind := timeline.Info.Kind; {
	case kind == ledger.Task:
		return spanName("run", timeline.Info.Task)
	case timeline.Role == ledger.Piece:
		return kind.String() + " piece"
	case timeline.Role == ledger.Receiver || kind == ledger.Fill:
		return kind.String() + " destination"
	default:
		return kind.String() + " source"
	}
}

// stageName returns the name of a stage's span, or "" if the stage gets no span.
func stageName(timeline *ledger.Timeline, stage ledger.Stage, length time.Duration) string {
	switch {
	case stage == ledger.InAdmission && timeline.Role != ledger.Requester:
		return ""
	case (stage == ledger.InAdmission || stage == ledger.InCredit) && length <= trivialWait:
		return ""
	case stage == ledger.InFlow && timeline.Entered[ledger.InStaging].IsZero() && !timeline.Entered[ledger.OnTheWire].IsZero():
		// The copy was sent straight from its source with no buffer, so it waited only for its turn on the link.
		return "wait for link"
	}
	return stageNames[stage]
}

const scope = "github.com/sluice/sluice"

// The attributes; docs/observability.md describes them.
const (
	keyJob       attribute.Key = "sluice.job"
	keyRank      attribute.Key = "sluice.rank"
	keyOperation attribute.Key = "sluice.operation"
	keyLabel     attribute.Key = "sluice.label"
	keySite      attribute.Key = "sluice.site"
	keyBytes     attribute.Key = "sluice.bytes"
	keyPath      attribute.Key = "sluice.path"
	keySrc       attribute.Key = "sluice.src"
	keyDst       attribute.Key = "sluice.dst"
	keyTaskRank  attribute.Key = "sluice.task.rank"
	keyFrom      attribute.Key = "sluice.message.from"
	keyTo        attribute.Key = "sluice.message.to"
	keyTag       attribute.Key = "sluice.message.tag"

	keyStuck     attribute.Key = "sluice.stuck"
	keyWait      attribute.Key = "sluice.wait"
	keyPeer      attribute.Key = "sluice.peer"
	keySentBytes attribute.Key = "sluice.sent_bytes"
	keyCause     attribute.Key = "sluice.cause"
	keyCulprits  attribute.Key = "sluice.culprits"
	keyAdvice    attribute.Key = "sluice.advice"
	keyRerun     attribute.Key = "sluice.rerun"
)

// spanName joins an operation's kind and its task's name. Collectors expect span names to have few distinct values.
func spanName(kind, task string) string {
	if task == "" {
		return kind
	}
	return kind + " " + task
}

func operationAttributes(op *watchdog.Operation, path string) []attribute.KeyValue {
	all := []attribute.KeyValue{keyOperation.String(fmt.Sprintf("%d:%d", op.Requester, op.Number))}
	all = appendNonEmpty(all, keyLabel.String(op.Label), keySite.String(op.Site), keyPath.String(path))
	if c := op.Copy; c != nil {
		all = append(all, keyBytes.Int64(c.Bytes()), keySrc.String(c.Src.String()), keyDst.String(c.Dst.String()))
	}
	if m := op.Message; m != nil {
		all = append(all, keyBytes.Int64(m.Bytes), keyFrom.Int(m.From), keyTo.Int(m.To), keyTag.Int(m.Tag))
	}
	if op.Task != nil {
		all = append(all, keyTaskRank.Int(op.Task.Rank))
	}
	return all
}

func stuckAttributes(op *watchdog.Operation, report *watchdog.Report) []attribute.KeyValue {
	all := []attribute.KeyValue{keyStuck.Bool(true), keyCause.String(string(report.Cause)), keyCulprits.IntSlice(report.Culprits)}
	all = appendNonEmpty(all, keyWait.String(string(op.Wait)), keyAdvice.String(strings.Join(report.Advice, "; ")), keyRerun.String(report.Rerun))
	if op.Peer >= 0 {
		all = append(all, keyPeer.Int(op.Peer))
	}
	if op.Copy != nil && op.Rank == op.Copy.Src.Rank {
		all = append(all, keySentBytes.Int64(op.Copy.SentBytes))
	}
	return all
}

func appendNonEmpty(all []attribute.KeyValue, texts ...attribute.KeyValue) []attribute.KeyValue {
	for _, text := range texts {
		if text.Value.AsString() != "" {
			all = append(all, text)
		}
	}
	return all
}
