package report

import (
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/observe/telemetry"
	"github.com/sluice/sluice/watchdog"
)

// Spans returns the recorded operations for export, both the stuck ones and the ones that ended.
func (s *Summary) Spans() (records []telemetry.Record) {
	end := s.Began.Add(time.Duration(s.Seconds * float64(time.Second)))
	type opKey struct {
		rank, requester int
		number          uint64
	}
	stuck := map[opKey]bool{}
	addStuck := func(op watchdog.Operation, at time.Time) {
		if seen := (opKey{op.Rank, op.Requester, op.Number}); !stuck[seen] {
			stuck[seen] = true
			records = append(records, telemetry.Record{
				Operation: op, Began: at.Add(-time.Duration(op.AgeSeconds * float64(time.Second))), Ended: at,
				Trace: traceID(op.TraceID), Verdict: &s.Report,
			})
		}
	}
	if end.IsZero() {
		end = time.Now()
	}
	for _, op := range s.Stuck {
		addStuck(op, end)
	}
	for _, a := range s.recording.RankRecords {
		began := a.Identity.Began
		for _, op := range a.State.Snapshot.Pending {
			if s.Basis != journal.Healthy {
				addStuck(op, began.Add(a.State.At))
			}
		}
		for _, op := range slices.Concat(a.Slow, a.Latest) {
			// A verdict ends the stuck operations, so they are listed here too. Do not export them twice.
			if stuck[opKey{a.Identity.Rank, op.Requester, op.Number}] {
				continue
			}
			parent, _ := trace.SpanIDFromHex(op.SpanID)
			records = append(records, telemetry.Record{
				Operation: op.Describe(a.Identity.Rank), Began: began.Add(op.Began), Ended: began.Add(op.Ended),
				Trace: traceID(op.TraceID), Parent: parent, Path: op.Path, Failure: op.Error,
			})
		}
	}
	return records
}

// traceID returns the zero ID for "".
func traceID(hex string) trace.TraceID {
	id, _ := trace.TraceIDFromHex(hex)
	return id
}
