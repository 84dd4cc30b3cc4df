//go:build cgo

package faultsuite

import (
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/watchdog"
)

// causes has the verdict that each kind of fault must get. The cause also identifies the kind.
var causes = []watchdog.Cause{watchdog.PeerLost, watchdog.PeerStalled, watchdog.GPUError, watchdog.GPULost, watchdog.GPUStalled}

// A fault kills or stops its victim, or makes the victim's GPU fail, disappear or hang.
type fault struct {
	Cause  watchdog.Cause
	Victim int
	// Delay is the time from the start of a burst of copies to the fault.
	Delay time.Duration
	// If Overlaps is set, the next fault does not wait for this fault's verdict.
	Overlaps bool
}

func (f fault) evicts() bool { return f.Cause != watchdog.GPUError }

// freezes reports whether the victim's threads or GPU stop in the middle of their work.
func (f fault) freezes() bool {
	return f.Cause == watchdog.PeerStalled || f.Cause == watchdog.GPUStalled
}

// An ending is what becomes of frozen victims before the others call Close.
type ending string

const (
	killed  ending = "killed"
	resumed ending = "resumed"
	left    ending = "left frozen"
)

// A scenario is everything that a seed decides, apart from each rank's operations.
type scenario struct {
	Seed         uint64
	Ranks, Nodes int
	Flags        string
	Faults       []fault
	Ending       ending
}

func pick[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

// newScenario leaves at least two ranks healthy. Among any five consecutive seeds, every kind of fault comes first
// once.
func newScenario(seed uint64) scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	faults := 1 + random.IntN(3)
	s := scenario{Seed: seed, Ranks: max(faults+2, 3+random.IntN(2)), Ending: pick(random, killed, resumed, left)}
	s.Nodes = pick(random, 1, 2, 2, s.Ranks)
	s.Flags = pick(random, "", "-gex:obcount 1", "-gex:obcount 4 -gex:obsize 64k") + " " + pick(random, "", "", "-gex:cksum 1", "-ll:inflight 8")
	for i, victim := range random.Perm(s.Ranks)[:faults] {
		f := fault{Cause: pick(random, causes...), Victim: victim, Delay: time.Duration(random.Int64N(int64(burstTime / 2))), Overlaps: random.IntN(2) == 0}
		if i == 0 {
			f.Cause = causes[seed%uint64(len(causes))]
		}
		s.Faults = append(s.Faults, f)
	}
	return s
}
