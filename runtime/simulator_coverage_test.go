package runtime

import (
	"errors"
	"flag"
	"maps"
	"slices"
	"testing"

	"github.com/sluice/sluice/watchdog"
)

// These checks show that the seeds reach what they are meant to. A feature is something that a call has done, such as
// "large Group.Reduce". A strike is a fault inside a collective, such as "killed rank inside large Group.Reduce".

var simEveryStrike = flag.Bool("sim.strikes", false, "make TestFaultsStrikeInsideEachCollective try every fault, and both sizes of each collective")

// noteFeatures records what a call's result proves to have been tested.
func (m *simulation) noteFeatures(o *preparedOp, err error) {
	j := o.joint
	switch {
	case j == nil || m.ranks[o.rank].isMuted():
		return
	case err == nil:
		m.trace.cover(o.features...)
		if o.gate != nil {
			m.trace.cover("late " + o.family())
		}
		if o.ordered && !j.blocks() {
			m.trace.cover("ordered " + o.family())
		}
	case o.interruption == simCancel && errors.Is(err, ErrCanceled):
		m.trace.cover("canceled " + o.family())
	}
	if f := j.fault; f != nil && f.struck.Load() {
		verdict, failed := errors.AsType[*watchdog.Error](err)
		if failed && f.matches(verdict.Report) || err == nil && f.cause == "" {
			m.trace.cover(f.strike(true), f.strike(false))
		}
	}
}

func (o *preparedOp) family() string {
	if o.joint.isCollective() {
		return "collective"
	}
	return string(o.kind)
}

func (f *simFault) strike(withSize bool) string {
	switch {
	case !withSize:
		return f.name + " inside " + string(f.target.kind)
	case f.target.large:
		return f.name + " inside large " + string(f.target.kind)
	}
	return f.name + " inside small " + string(f.target.kind)
}

// simFeatures returns the features that the quick batch of seeds must use.
func simFeatures() []string {
	features := []string{
		"collective on a sub-group", "collective in place", "collectives in flight together", "receive from any source",
		"late collective", "late send", "late receive", "ordered collective", "ordered send", "ordered receive",
		"canceled collective", "canceled send", "canceled receive", "canceled reached",
	}
	for _, kind := range append([]simKind{simRegionMessages, simValueMessages}, simCollectiveKinds...) {
		features = append(features, string(kind))
		if !kind.isBarrier() {
			features = append(features, "large "+string(kind))
		}
	}
	for _, kind := range append([]simKind{simAdd}, simCopyKinds...) {
		features = append(features, "signaled "+string(kind))
	}
	for _, element := range simElements {
		features = append(features, element.name)
	}
	for _, operator := range simOperators {
		features = append(features, operator.String())
	}
	return features
}

// The quick batch has too few seeds for each pair of a fault and a collective. This test runs only the seeds that aim
// at a pair which no earlier one has hit.
func TestFaultsStrikeInsideEachCollective(t *testing.T) {
	shareCores(t)
	const enoughSeeds = 200_000
	missing, aimed := map[string]bool{}, map[uint64]bool{}
	for i := range faultKinds {
		kind := &faultKinds[i]
		usual := kind.evicts() && kind.canBeAimed() || kind.name == "absent member"
		if !usual && (!*simEveryStrike || !kind.canBeAimed()) {
			continue
		}
		aimed[uint64(i)] = true
		for _, collective := range simCollectiveKinds {
			for _, large := range []bool{false, !collective.isBarrier()} {
				f := simFault{faultKind: kind, target: &simJointOp{kind: collective, large: large}}
				missing[f.strike(*simEveryStrike)] = true
			}
		}
	}
	runs := 0
	for seed := *simFirst; seed < *simFirst+enoughSeeds && len(missing) > 0; seed++ {
		if !aimed[seed%uint64(len(faultKinds))] || faultCount(seed) > 1 {
			continue
		}
		s := drawScenario(seed)
		if f := s.faults[0]; f.target == nil || !missing[f.strike(*simEveryStrike)] || s.ranks > 4 && !*simEveryStrike {
			continue
		}
		runs++
		trace := runScenario(t, s)
		if trace.failed() {
			t.Fatal(trace.failureText(s))
		}
		maps.DeleteFunc(missing, func(strike string, _ bool) bool { return trace.covered[strike] })
	}
	t.Logf("%d seeds ran", runs)
	if len(missing) > 0 {
		t.Errorf("no seed had these: %q", slices.Sorted(maps.Keys(missing)))
	}
}
