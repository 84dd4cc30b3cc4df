//go:build cgo

package faultsuite

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/watchdog"
)

// problemMark starts each line that fails the test. A rank prints such a line at once, because it may be killed.
const problemMark = "PROBLEM: "

func (r *Rank) problem(format string, args ...any) {
	fmt.Printf("%srank %d: %s\n", problemMark, r.rt.Rank(), fmt.Sprintf(format, args...))
}

// faultOf returns a rank's fault, if that may have occurred by now. The caller holds mu, as it does for each function
// in this file that does not lock mu itself.
func (r *Rank) faultOf(rank int) (f fault, occurred bool) {
	at := slices.IndexFunc(r.Faults[:r.expected], func(f fault) bool { return f.Victim == rank })
	if at < 0 {
		return fault{}, false
	}
	return r.Faults[at], true
}

// isEvicted reports whether a fault may have taken this rank out of the job.
func (r *Rank) isEvicted() bool {
	f, occurred := r.faultOf(r.rt.Rank())
	return occurred && f.evicts()
}

// accountsFor reports whether the faults so far account for a verdict's cause and all its culprits.
func (r *Rank) accountsFor(report *watchdog.Report) bool {
	return len(report.Culprits) > 0 && !slices.ContainsFunc(report.Culprits, func(culprit int) bool {
		f, occurred := r.faultOf(culprit)
		// A rank that is out of the job is reported again when it ends.
		return !occurred || report.Cause != f.Cause && (report.Cause != watchdog.PeerLost || !r.ending || !f.evicts())
	})
}

// checkReport checks that the faults account for a verdict. A rank that is out of the job may report any other as lost.
func (r *Rank) checkReport(report *watchdog.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	own, _ := r.faultOf(r.rt.Rank())
	switch {
	case r.accountsFor(report):
		for _, culprit := range report.Culprits {
			r.blamed[culprit] = true
		}
	// A rank that was stopped does not know of the later faults.
	case own.Cause == watchdog.PeerStalled, r.isEvicted() && r.ending:
	default:
		r.problem("no fault accounts for this verdict:\n%v", report)
	}
}

// checkFailure checks that an operation failed because of a fault in a rank or a GPU that it needs.
func (r *Rank) checkFailure(c *operation, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	verdict, isVerdict := errors.AsType[*watchdog.Error](err)
	if isVerdict && r.isEvicted() {
		return // checkReport checks those verdicts.
	}
	needs := c.team
	if needs == nil {
		needs = []end{c.src, c.dst, {r.rt.Rank(), allocated}}
	}
	for _, needed := range needs {
		f, occurred := r.faultOf(needed.rank)
		switch {
		case !occurred || !f.evicts() && needed.kind != onGPU:
		case isVerdict && r.accountsFor(verdict.Report) && slices.Contains(verdict.Report.Culprits, needed.rank):
			return
		// If the verdict is slow to come, the copy fails with the driver's own error.
		case !isVerdict && f.Cause == watchdog.GPUError && errors.Is(err, runtime.ErrGPU):
			return
		}
	}
	r.problem("%v failed with: %v", c, err)
}

// inReachOfFrozen reports whether one end of a copy belongs to a frozen victim, and the other end is memory on the same
// host that the victim can map or open. A team's call waits for a frozen victim on this host, whatever its memory.
func (r *Rank) inReachOfFrozen(c *operation) bool {
	reaches := func(victim, other end) bool {
		f, occurred := r.faultOf(victim.rank)
		return occurred && f.freezes() && other.rank != victim.rank && other.kind != attached && r.memories[other.rank].Node == r.memories[victim.rank].Node
	}
	if c.team != nil {
		return slices.ContainsFunc(c.team, func(e end) bool { return reaches(e, end{r.rt.Rank(), allocated}) })
	}
	return reaches(c.src, c.dst) || reaches(c.dst, c.src)
}
