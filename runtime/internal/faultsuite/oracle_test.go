//go:build cgo

package faultsuite

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/watchdog"
)

// problemMark opens each line that fails the test. A rank prints those at once, since it may be killed.
const problemMark = "PROBLEM: "

func (r *Rank) problem(format string, args ...any) {
	fmt.Printf("%srank %d: %s\n", problemMark, r.rt.Rank(), fmt.Sprintf(format, args...))
}

// faultOf returns the fault that may have struck a rank by now. It needs mu, as do the functions
// below that do not take it.
func (r *Rank) faultOf(rank int) (f fault, struck bool) {
	at := slices.IndexFunc(r.Faults[:r.expected], func(f fault) bool { return f.Victim == rank })
	if at < 0 {
		return fault{}, false
	}
	return r.Faults[at], true
}

// isEvicted reports whether a fault may have taken this rank out of the job.
func (r *Rank) isEvicted() bool {
	f, struck := r.faultOf(r.rt.Rank())
	return struck && f.evicts()
}

// explains reports whether the faults so far account for a verdict's cause and all its culprits.
func (r *Rank) explains(report *watchdog.Report) bool {
	return len(report.Culprits) > 0 && !slices.ContainsFunc(report.Culprits, func(culprit int) bool {
		f, struck := r.faultOf(culprit)
		// A rank that is out of the job is reported again when it ends.
		return !struck || report.Cause != f.Cause && (report.Cause != watchdog.PeerLost || !r.ending || !f.evicts())
	})
}

// judgeReport takes mu. A rank that is out of the job has lost all the others, whatever they do.
func (r *Rank) judgeReport(report *watchdog.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	own, _ := r.faultOf(r.rt.Rank())
	switch {
	case r.explains(report):
		for _, culprit := range report.Culprits {
			r.blamed[culprit] = true
		}
	// A rank that was stopped has not been told of the later faults.
	case own.Cause == watchdog.PeerStalled, r.isEvicted() && r.ending:
	default:
		r.problem("no fault accounts for this verdict:\n%v", report)
	}
}

// judgeFailure takes mu. A copy may fail only for the fault of a rank or a GPU that it needs.
func (r *Rank) judgeFailure(c *copyOp, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	verdict, isVerdict := errors.AsType[*watchdog.Error](err)
	if isVerdict && r.isEvicted() {
		return // judgeReport sees to those.
	}
	for _, needed := range []end{c.src, c.dst, {r.rt.Rank(), allocated}} {
		f, struck := r.faultOf(needed.rank)
		switch {
		case !struck || !f.evicts() && needed.kind != onGPU:
		case isVerdict && r.explains(verdict.Report) && slices.Contains(verdict.Report.Culprits, needed.rank):
			return
		// The driver's own error stands in for a verdict that is slow to come.
		case !isVerdict && f.Cause == watchdog.GPUError && errors.Is(err, runtime.ErrGPU):
			return
		}
	}
	r.problem("%v failed with: %v", c, err)
}

// inReachOfFrozen reports whether one end of a copy is a frozen victim's, and the other is memory
// of the same node which that rank can map or open.
func (r *Rank) inReachOfFrozen(c *copyOp) bool {
	reaches := func(victim, other end) bool {
		f, struck := r.faultOf(victim.rank)
		return struck && f.freezes() && other.rank != victim.rank && other.kind != attached && r.places[other.rank].Node == r.places[victim.rank].Node
	}
	return reaches(c.src, c.dst) || reaches(c.dst, c.src)
}
