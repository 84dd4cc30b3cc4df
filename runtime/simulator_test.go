package runtime

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// The simulator runs whole jobs on a simulated network under a fake clock:
//
//  1. A seed gives a scenario: a job's shape, a workload and up to three faults.
//  2. A simulation runs the workload on every rank, and injects the faults. After each verdict the ranks submit,
//     cancel and detach more operations.
//  3. The oracle checks the run's trace against what those faults must lead to.

var (
	simSeeds = flag.Uint64("sim.seeds", 0, "how many seeds TestSimulator runs; 0 is a quick batch")
	simFirst = flag.Uint64("sim.first", 0, "the first of those seeds")
	simOnly  = flag.String("sim.faults", "", "of those, run only the ones whose list of faults matches this regular expression")
)

const (
	quickSeeds, quickRaceSeeds = 207, 69
	// shownFailures is how many seeds may fail before the rest are skipped.
	shownFailures = 5
	// realTimeLimit ends a run that spins, or that cannot be torn down. A mere hang is found much sooner, by the fake
	// clock.
	realTimeLimit = time.Minute
)

func TestSimulator(t *testing.T) {
	shareCores(t)
	seeds := *simSeeds
	switch {
	case seeds > 0:
	case testenv.Race:
		seeds = quickRaceSeeds
	default:
		seeds = quickSeeds
	}
	only := regexp.MustCompile(*simOnly)
	failures, outcomes, unused := 0, map[string]int{}, simFeatures()
	for seed := *simFirst; seed < *simFirst+seeds && failures < shownFailures; seed++ {
		s := drawScenario(seed)
		if !only.MatchString(s.faultNames()) {
			continue
		}
		trace := runScenario(t, s)
		if trace.failed() {
			failures++
			t.Error(trace.failureText(s))
		}
		unused = slices.DeleteFunc(unused, func(feature string) bool { return trace.covered[feature] })
		if len(s.faults) == 1 {
			outcomes[s.faultNames()+" -> "+trace.outcome()]++
		} else {
			outcomes[fmt.Sprintf("%d faults, of which %d occurred", len(s.faults), len(trace.find(entryFault, "")))]++
		}
	}
	for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
		t.Logf("%5d %s", outcomes[outcome], outcome)
	}
	if len(unused) > 0 && seeds >= quickSeeds && *simOnly == "" && failures == 0 {
		t.Errorf("no seed used these: %q", unused)
	}
}

func runScenario(t *testing.T, s *scenario) *simTrace {
	trace := new(simTrace)
	defer time.AfterFunc(realTimeLimit, func() {
		trace.failf("the run has not ended after %v of real time", realTimeLimit)
		debug.SetTraceback("all")
		panic(trace.failureText(s))
	}).Stop()
	testenv.Bubble(t, func(*testing.T) {
		m := newSimulation(s, trace)
		m.run()
		trace.breaks = m.network.Breaks()
	})
	return trace
}

// Seeds seldom hit the few steps in which some ranks can finish Close and others cannot.
func TestFaultAtEachStepOfCloseGetsTheRightVerdict(t *testing.T) {
	shareCores(t)
	for i := range faultKinds {
		kind := &faultKinds[i]
		if kind.inject == nil || kind.cause == "" || kind.onlyFirst {
			continue
		}
		for writes := range 16 {
			f := &simFault{faultKind: kind, victim: 2, other: 0, culprits: []int{2}, start: startInRound, writes: writes}
			s := &scenario{
				ranks: 4, linkBytes: 4096, obcount: 1, obsize: 4096, inflight: 16, cpus: 1, reclaim: true, batch: true,
				warn: time.Second, timeout: time.Second, faults: []*simFault{f}, followUps: make([][][]simOp, 4),
				rounds: []simRound{{computes: []time.Duration{1, 1, 2, 1}, ops: make([][]simOp, 4), collective: simClose}},
			}
			if f.breaksLink() {
				f.culprits = []int{0, 2}
			}
			if trace := runScenario(t, s); trace.failed() {
				t.Fatalf("%v%v", s, trace)
			}
		}
	}
}

// The paused rank's clock did not advance, so when it resumes, its last data from the stopped rank seems recent.
func TestPausedRankDoesNotReportAStoppedOneAsAlive(t *testing.T) {
	kind := func(name string) *faultKind {
		return &faultKinds[slices.IndexFunc(faultKinds[:], func(k faultKind) bool { return k.name == name })]
	}
	round := func(collective simCollective) simRound {
		return simRound{computes: []time.Duration{1, 1, 1}, ops: make([][]simOp, 3), collective: collective}
	}
	s := &scenario{
		ranks: 3, linkBytes: 4096, obcount: 1, obsize: 4096, inflight: 16, cpus: 1, reclaim: true, warn: time.Second, timeout: 4 * time.Second,
		rounds: []simRound{round(simBarrier), round(simBarrier), round(simClose)}, followUps: make([][][]simOp, 3),
		faults: []*simFault{
			{faultKind: kind("stopped rank"), victim: 2, culprits: []int{2}, start: startInRound, round: 1, writes: 100},
			{faultKind: kind("pause"), victim: 0, start: startAfterFault, round: 1, delay: 500 * time.Millisecond, lasts: 3700 * time.Millisecond},
		},
	}
	s.rounds[0].ops[0] = []simOp{{kind: simCopy, involved: []int{2, 0}, size: 8}}
	s.rounds[1].ops[1] = []simOp{{kind: simTask, involved: []int{1, 2}, size: 8}, {kind: simTask, involved: []int{2}, size: 8, takes: time.Second}}
	if trace := runScenario(t, s); trace.failed() {
		t.Fatalf("%v%v", s, trace)
	}
}

func TestSeedFixesTheScenario(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(100) {
		text := fmt.Sprint(drawScenario(seed))
		if again := fmt.Sprint(drawScenario(seed)); again != text || seen[text] {
			t.Fatalf("seed %d repeats another, or gave both\n%s\nand\n%s", seed, text, again)
		}
		seen[text] = true
	}
}
