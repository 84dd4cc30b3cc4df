package telemetry

import (
	"fmt"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"github.com/sluice/sluice/watchdog"
)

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

	keyStuck     attribute.Key = "sluice.stuck"
	keyWait      attribute.Key = "sluice.wait"
	keyPeer      attribute.Key = "sluice.peer"
	keySentBytes attribute.Key = "sluice.sent_bytes"
	keyCause     attribute.Key = "sluice.cause"
	keyCulprits  attribute.Key = "sluice.culprits"
	keyAdvice    attribute.Key = "sluice.advice"
	keyRerun     attribute.Key = "sluice.rerun"
)

// spanName has few values, as collectors expect: the kind, and the name of a task.
func spanName(kind, task string) string {
	if task == "" {
		return kind
	}
	return kind + " " + task
}

func operationAttributes(op *watchdog.Operation, path string) []attribute.KeyValue {
	all := []attribute.KeyValue{keyOperation.String(fmt.Sprintf("%d:%d", op.Requester, op.Number))}
	all = appendGiven(all, keyLabel.String(op.Label), keySite.String(op.Site), keyPath.String(path))
	if c := op.Copy; c != nil {
		all = append(all, keyBytes.Int64(c.Bytes()), keySrc.String(c.Src.String()), keyDst.String(c.Dst.String()))
	}
	if op.Task != nil {
		all = append(all, keyTaskRank.Int(op.Task.Rank))
	}
	return all
}

func stuckAttributes(op *watchdog.Operation, report *watchdog.Report) []attribute.KeyValue {
	all := []attribute.KeyValue{keyStuck.Bool(true), keyCause.String(string(report.Cause)), keyCulprits.IntSlice(report.Culprits)}
	all = appendGiven(all, keyWait.String(string(op.Wait)), keyAdvice.String(strings.Join(report.Advice, "; ")), keyRerun.String(report.Rerun))
	if op.Peer >= 0 {
		all = append(all, keyPeer.Int(op.Peer))
	}
	if op.Copy != nil && op.Rank == op.Copy.Src.Rank {
		all = append(all, keySentBytes.Int64(op.Copy.SentBytes))
	}
	return all
}

// appendGiven leaves out the texts that are empty.
func appendGiven(all []attribute.KeyValue, texts ...attribute.KeyValue) []attribute.KeyValue {
	for _, text := range texts {
		if text.Value.AsString() != "" {
			all = append(all, text)
		}
	}
	return all
}
