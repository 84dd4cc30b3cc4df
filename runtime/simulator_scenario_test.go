package runtime

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/watchdog"
)

// A scenario is everything that a seed decides. The seed does not decide the goroutines' schedule.
type scenario struct {
	seed uint64

	// hosts is how many hosts the ranks are spread over, or 0 if each has its own.
	hosts int
	// interfaces is how many addresses each rank has. With 0 it has one, and its connections do not show silence.
	interfaces, streams int
	// If largestBytes is set, many operations have from 64 KiB to that size.
	largestBytes int

	ranks, linkBytes                 int
	obcount, obsize, inflight, cpus  int
	reclaim, batch, checksum, exits  bool
	warn, timeout, idle, longestTask time.Duration

	// The last round has no operations, and its collective is Close.
	rounds []simRound

	// followUps holds, by rank and by verdict, the operations that the rank submits when it receives the verdict.
	followUps [][][]simOp

	// A run has one to three faults, of which the first may be "none".
	faults []*simFault
}

// In a round each rank computes for a while, submits its own operations and then its calls of the joint ones, waits for
// them all and checks their results, and then joins a collective.
type simRound struct {
	computes   []time.Duration
	ops        [][]simOp
	joint      []*simJointOp
	collective simCollective
}

type chooser struct{ *rand.Rand }

func oneOf[T any](d chooser, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d chooser) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d chooser) upTo(limit time.Duration) time.Duration {
	return time.Duration(d.Int64N(limit.Milliseconds()+1)) * time.Millisecond
}

// faultCount returns how many faults a seed has, unless its first is "none".
func faultCount(seed uint64) int { return 1 + int(seed/uint64(len(faultKinds))%3) }

func drawScenario(seed uint64) *scenario {
	return drawScenarioWith(seed, &faultKinds[seed%uint64(len(faultKinds))], faultCount(seed))
}

func drawScenarioWith(seed uint64, first *faultKind, faults int) *scenario {
	d := chooser{rand.New(rand.NewPCG(seed, 0x51))}
	if first.cause == "" && first.inject == nil {
		faults = 1
	}
	s := &scenario{
		seed:  seed,
		ranks: oneOf(d, 2, 3, 3, 4, 4, 5, 6, 8), linkBytes: oneOf(d, 997, 4096, 16<<10, 300_000),
		obcount: oneOf(d, 1, 1, 2, 3, 64), obsize: oneOf(d, 4096, 4099, 64<<10, 256<<10),
		inflight: oneOf(d, 1, 3, 16, 32768, 32768), cpus: oneOf(d, 1, 2, 4),
		reclaim: true, batch: !d.oneIn(5), checksum: d.oneIn(5), exits: d.oneIn(2),
		warn: time.Second, timeout: oneOf(d, 2*time.Second, 3*time.Second), idle: oneOf(d, 0, 0, 2*time.Second),
		longestTask: 50 * time.Millisecond, interfaces: d.IntN(4), streams: oneOf(d, 1, 1, 2),
	}
	if d.oneIn(20) {
		s.enlarge(d)
	}
	if d.oneIn(100) {
		s.warn, s.timeout = 10*time.Second, time.Minute
	}
	if first.shape != nil {
		first.shape(s, d)
	}
	for range 1 + d.IntN(3) {
		s.rounds = append(s.rounds, s.drawRound(d, oneOf(d, 1, 3, 6)))
	}
	s.rounds = append(s.rounds, s.drawRound(d, 0))
	s.rounds[len(s.rounds)-1].collective = simClose

	s.addFault(d, s.drawFault(d, first))
	if f := s.faults[0]; f.canBeAimed() && !s.inClose(f) && d.oneIn(2) {
		s.aimAtCollective(f, d)
	}
	for len(s.faults) < faults {
		// A bug in the application is always the last fault, because an earlier fault may prevent it.
		if f := s.drawLaterFault(d); s.canFollow(f) && (f.inject != nil || len(s.faults) == faults-1) {
			s.addFault(d, f)
		}
	}
	s.drawFollowUps(d)
	// A host's ranks use other algorithms for collectives, and confirm to each other that memory is safe. A stopped rank
	// would never do that.
	if !slices.ContainsFunc(s.faults, func(f *simFault) bool { return f.cause == watchdog.PeerStalled }) {
		s.hosts = min(oneOf(d, 0, 0, 1, 2), s.ranks)
	}
	return s
}

// enlarge gives a job operations that are divided into pieces. It has few ranks and large links, to stay quick.
func (s *scenario) enlarge(d chooser) {
	s.largestBytes, s.ranks, s.linkBytes = oneOf(d, 300_000, 1<<20, simLargestBytes), min(s.ranks, 4), oneOf(d, 16<<10, 300_000, 2<<20)
}

func (s *scenario) drawFault(d chooser, kind *faultKind) *simFault {
	f := &simFault{faultKind: kind, victim: d.IntN(s.ranks), start: startInRound}
	f.other, f.culprits = (f.victim+1+d.IntN(max(s.ranks-1, 1)))%s.ranks, []int{f.victim}
	f.round, f.writes = d.IntN(len(s.rounds)), d.IntN(oneOf(d, 1, 2*s.ranks, 10*s.ranks, 100))
	return f
}

// drawLaterFault draws a fault that follows another. It occurs with the previous fault, while that is being detected,
// after its verdict, or in a round of its own.
func (s *scenario) drawLaterFault(d chooser) *simFault {
	f, before := s.drawFault(d, &faultKinds[d.IntN(len(faultKinds))]), s.faults[len(s.faults)-1]
	switch {
	case f.inject == nil:
		f.round = max(f.round, before.round)
	case before.inject == nil && before.onlyFirst || before.cause != "" && d.oneIn(3):
		f.start, f.round = startAfterVerdict, before.round
	case !s.inClose(before) && d.oneIn(5):
		f.round = len(s.rounds) - 1
	default:
		f.start, f.round, f.delay = startAfterFault, before.round, oneOf(d, 0, d.upTo(time.Second), d.upTo(s.timeout+time.Second))
	}
	return f
}

// canFollow reports whether a fault can be added without making the expected result of any fault ambiguous.
func (s *scenario) canFollow(f *simFault) bool {
	clashes := func(g *simFault) bool {
		return f.inject == nil && (g.inject == nil || s.inClose(g)) ||
			f.faultKind == g.faultKind && (f.victim == g.victim || f.breaksLink() && f.victim == g.other && f.other == g.victim) ||
			// Two faults that each heal in time could together outlast -wd:timeout.
			f.cause == "" && f.faultKind == g.faultKind || f.suspends && g.suspends && f.victim == g.victim ||
			f.stalls && !s.faults[0].stalls || g.stalls && !f.isOutage || f.breaksConnections && g.breaksConnections ||
			// A link that swallows data and is also reset may get either verdict.
			f.isOutage && g.cause == watchdog.LinkStalled || g.isOutage && f.cause == watchdog.LinkStalled ||
			f.isPause() && g.cause == watchdog.AppStalled || g.isPause() && f.cause == watchdog.AppStalled
	}
	out := map[int]bool{}
	for _, g := range append(slices.Clone(s.faults), f) {
		if g.evicts() {
			out[g.victim] = true
		}
	}
	return !f.onlyFirst && !slices.ContainsFunc(s.faults, clashes) && len(out) < s.ranks
}

func (s *scenario) addFault(d chooser, f *simFault) {
	s.faults = append(s.faults, f)
	if f.plan != nil {
		f.plan(s, f, d)
	}
	if s.inClose(f) {
		// Close makes only a few writes for each rank.
		f.writes %= 5 * s.ranks
	}
}

// drawFollowUps draws the operations that follow each verdict. Half of them involve the ranks of the fault.
func (s *scenario) drawFollowUps(d chooser) {
	s.followUps = make([][][]simOp, s.ranks)
	for _, f := range s.faults {
		for rank := 0; rank < s.ranks && f.cause != ""; rank++ {
			ops := s.drawOps(d, rank, 2, 2)
			for i := range ops {
				if o := &ops[i]; d.oneIn(2) {
					o.involved[len(o.involved)-1], o.involved[0] = f.other, f.victim
				}
				ops[i].size = min(ops[i].size, 6000)
			}
			s.followUps[rank] = append(s.followUps[rank], ops)
		}
	}
}

func (s *scenario) drawRound(d chooser, mostOps int) simRound {
	r := simRound{collective: oneOf(d, simBarrier, simAllReduce, simAllGather, simBroadcast)}
	// Ranks compete for buffers only if they start at the same instant, so most rounds have no spread.
	spread := oneOf(d, 0, 0, 300*time.Millisecond)
	for rank := range s.ranks {
		ops := s.drawOps(d, rank, d.IntN(mostOps+1), 8)
		r.computes, r.ops = append(r.computes, time.Millisecond+d.upTo(spread)), append(r.ops, ops)
	}
	for range d.IntN(2*mostOps + 1) {
		r.joint = append(r.joint, s.drawJointOp(d))
	}
	return r
}

func (s *scenario) inClose(f *simFault) bool { return s.rounds[f.round].collective == simClose }

// beforeClose moves a fault to a round that has operations.
func (s *scenario) beforeClose(f *simFault) *simRound {
	f.round = min(f.round, len(s.rounds)-2)
	return &s.rounds[f.round]
}

func (s *scenario) flags() string {
	flags := fmt.Sprintf("-gex:obcount %d -gex:obsize %d -gex:reclaim %v -gex:batch %v -gex:cksum %v -ll:inflight %d -ll:cpu %d -wd:warn %v -wd:timeout %v",
		s.obcount, s.obsize, s.reclaim, s.batch, s.checksum, s.inflight, s.cpus, s.warn, s.timeout)
	if s.streams > 1 {
		flags += fmt.Sprint(" -ll:tcp_streams ", s.streams)
	}
	if s.idle > 0 {
		flags += fmt.Sprint(" -wd:idle ", s.idle)
	}
	if !s.exits {
		flags += " -wd:action error"
	}
	return flags
}

func (s *scenario) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d ranks on %d hosts with %d interfaces, links of %d B, %s\n", s.ranks, cmp.Or(s.hosts, s.ranks), s.interfaces, s.linkBytes, s.flags())
	for _, f := range s.faults {
		fmt.Fprintf(&b, "fault: %v\n", f)
	}
	for i, r := range s.rounds {
		fmt.Fprintf(&b, "round %d, ending in %s\n", i, r.collective)
		for rank, ops := range r.ops {
			fmt.Fprintf(&b, "  rank %d after %v: %v\n", rank, r.computes[rank], ops)
		}
		for _, j := range r.joint {
			fmt.Fprintf(&b, "  jointly: %v\n", j)
		}
	}
	return b.String()
}

func (s *scenario) faultNames() string {
	var names []string
	for _, f := range s.faults {
		names = append(names, f.name)
	}
	return strings.Join(names, ", ")
}
