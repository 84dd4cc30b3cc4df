package snapshot

import (
	"slices"
	"time"

	"github.com/sluice/sluice/watchdog"
)

// A Remedy is what a standstill calls for.
type Remedy uint8

// The remedies.
const (
	KeepWaiting Remedy = iota
	// CountGoroutines is for a job that has stood still for long enough: what follows depends on them.
	CountGoroutines
	// FailUserEvents fails those that are awaited, since every rank is closing and no task can trigger them.
	FailUserEvents
	// RefuseSubmits fails those that wait at -ll:inflight.
	RefuseSubmits
	// Report makes a report of the Judgement's finding.
	Report
)

// Evicts reports whether a verdict with a cause takes its culprits out of the job.
func Evicts(cause watchdog.Cause) bool {
	switch cause {
	case watchdog.OBCount, watchdog.CollectiveMismatch, watchdog.GPUError, watchdog.Deadlock, watchdog.LinkStalled, watchdog.LinkFailed:
		return false
	default:
		return true
	}
}

// Needs reports whether an operation depends directly on any of the ranks.
func Needs(op watchdog.Operation, ranks ...int) bool {
	return slices.ContainsFunc(ranks, func(rank int) bool {
		return op.Peer == rank || op.Task != nil && op.Task.Rank == rank || op.Copy != nil && (op.Copy.Src.Rank == rank || op.Copy.Dst.Rank == rank)
	})
}

// Union returns the ranks of two lists in ascending order, each once.
func Union(a, b []int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// A Finding is one rank's reason to call for a verdict, or to warn.
type Finding struct {
	Cause    watchdog.Cause `json:"cause"`
	Culprits []int          `json:"culprits"`
	Stalled  time.Duration  `json:"stalled_ns,omitzero"`
	Evidence string         `json:"evidence,omitzero"`
	// Unreachable is set if a stalled rank's host does not answer either.
	Unreachable bool `json:"unreachable,omitzero"`
	// Group is the one whose collectives differ.
	Group string `json:"group,omitzero"`
	// Cycle is the start of a deadlock that has CycleLength edges.
	Cycle       []Edge `json:"cycle,omitzero"`
	CycleLength int    `json:"cycle_length,omitzero"`
	// GPU is the one that is at fault.
	GPU *watchdog.GPUFault `json:"gpu,omitzero"`
	// Reason is the error that was given to Abort.
	Reason string `json:"reason,omitzero"`
	// Proved is set for a standstill in which every goroutine waits inside Sluice.
	Proved bool `json:"proved,omitzero"`
	// Warning is set while the stall may yet clear.
	Warning bool `json:"warning,omitzero"`
}
