package snapshot

import (
	"slices"
	"time"

	"github.com/sluice/sluice/watchdog"
)

// A Finding is a problem that one rank has noticed. It leads to a warning or to a verdict.
type Finding struct {
	Cause    watchdog.Cause `json:"cause"`
	Culprits []int          `json:"culprits"`
	Stalled  time.Duration  `json:"stalled_ns,omitzero"`
	Evidence string         `json:"evidence,omitzero"`
	// Unreachable is set if a stalled rank's host does not answer either.
	Unreachable bool `json:"unreachable,omitzero"`
	// Reconnecting is set for a fault of a link that is still trying to recover from it.
	Reconnecting bool `json:"reconnecting,omitzero"`
	// Group is the group whose ranks made different collective calls.
	Group string `json:"group,omitzero"`
	// Cycle holds the first edges of a deadlock, which has CycleLength in all.
	Cycle       []Edge             `json:"cycle,omitzero"`
	CycleLength int                `json:"cycle_length,omitzero"`
	GPU         *watchdog.GPUFault `json:"gpu,omitzero"`
	// Reason is the error that was given to Abort.
	Reason string `json:"reason,omitzero"`
	// Proved is set for a standstill in which every goroutine waits inside Sluice.
	Proved bool `json:"proved,omitzero"`
	// Overdue is set if an expected operation has reached its limit, though other operations may still be completing.
	Overdue bool `json:"overdue,omitzero"`
	// Warning is set while the stall may yet clear.
	Warning bool `json:"warning,omitzero"`
}

// A Remedy is the next step that the watchdog takes for a standstill.
type Remedy uint8

// The remedies.
const (
	KeepWaiting Remedy = iota
	// CountGoroutines asks every rank what its goroutines are doing, which decides the step after it.
	CountGoroutines
	// FailUserEvents fails the awaited user events, since every rank is in Close and no task can trigger them.
	FailUserEvents
	// RefuseSubmits fails the submits that wait at -ll:inflight.
	RefuseSubmits
	// Report prints a report of the standstill.
	Report
)

// Evicts reports whether a verdict with this cause removes its culprits from the job.
func Evicts(cause watchdog.Cause) bool {
	switch cause {
	case watchdog.OBCount, watchdog.CollectiveMismatch, watchdog.GPUError, watchdog.Deadlock, watchdog.LinkStalled, watchdog.LinkFailed:
		return false
	default:
		return true
	}
}

// IsLinkFault reports whether a cause lies in the link between its two culprits.
func IsLinkFault(cause watchdog.Cause) bool {
	return cause == watchdog.LinkStalled || cause == watchdog.LinkFailed
}

// Needs reports whether an operation depends directly on any of the ranks.
func Needs(op watchdog.Operation, ranks ...int) bool {
	return slices.ContainsFunc(ranks, func(rank int) bool {
		if m := op.Message; m != nil {
			return m.From == rank || m.To == rank
		}
		isFeeder := op.Counter != nil && slices.ContainsFunc(op.Counter.Feeders, func(f watchdog.Feeder) bool { return f.Rank == rank })
		return isFeeder || op.Peer == rank || op.Task != nil && op.Task.Rank == rank || op.Copy != nil && (op.Copy.Src.Rank == rank || op.Copy.Dst.Rank == rank)
	})
}

// Union returns the ranks of two lists in ascending order, each once.
func Union(a, b []int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// SameVerdict reports whether two reports have the same cause and the same culprits. Either may
// be the short form of a report that travels with an error.
func SameVerdict(a, b *watchdog.Report) bool {
	return a.Cause == b.Cause && slices.Equal(a.Culprits, b.Culprits)
}
