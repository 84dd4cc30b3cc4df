package runtime

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// An outage is a fault from which the links recover by reconnecting. Every operation must give its exact result.

// handshakeBytes is what a connection carries before its first frame.
const handshakeBytes = 238

var (
	resetsFault = faultKind{
		name: "resets", isOutage: true, breaksConnections: true, inject: (*simulation).resetConnections,
		// They are so few that the pauses between the dials cannot add up to -wd:warn.
		plan: func(_ *scenario, f *simFault, d chooser) { f.breaks, f.lasts = 1+d.IntN(8), time.Second },
	}
	resetStormFault = faultKind{
		name: "storm of resets", isOutage: true, breaksConnections: true, stalls: true, shape: allowStalls, inject: (*simulation).resetConnections,
		plan: func(_ *scenario, f *simFault, d chooser) { f.breaks = oneOf(d, 30, 300) },
	}
	silenceFault = faultKind{
		name: "silent connections", isOutage: true, breaksConnections: true, stalls: true, shape: allowStalls, inject: (*simulation).silenceConnections,
		plan: func(_ *scenario, f *simFault, d chooser) { f.breaks = 1 + d.IntN(6) },
	}
	lostInterfaceFault = faultKind{
		name: "lost interface", isOutage: true, stalls: true, shape: allowStalls, plan: planDowntime,
		inject: func(m *simulation, f *simFault) {
			r := m.ranks[f.victim]
			m.takeDown(f, []int{f.other % m.interfaces}, r.data, r.control)
		},
	}
	partitionFault = faultKind{
		name: "partition", isOutage: true, stalls: true, shape: allowStalls, plan: planDowntime,
		inject: func(m *simulation, f *simFault) {
			// It cuts off the watchdog too, in half of the runs. Two outages of one endpoint would heal each other.
			r := m.ranks[f.victim]
			m.takeDown(f, []int{0, 1, 2}[:m.interfaces], []*sim.Endpoint{r.data, r.control}[:1+f.writes%2]...)
		},
	}
)

// allowStalls sets limits that outlast several dials which get no answer.
func allowStalls(s *scenario, d chooser) {
	s.warn, s.timeout, s.interfaces = 4*time.Minute, 5*time.Minute, oneOf(d, 1, 2, 2, 3)
	if s.ranks = min(s.ranks, 4); d.oneIn(2) {
		s.enlarge(d)
	}
}

func planDowntime(_ *scenario, f *simFault, d chooser) {
	f.lasts = d.upTo(oneOf(d, 2*time.Second, 5*time.Second, 15*time.Second))
}

// breakConnections gives a Break to each of the next connections of the victim's links, up to the fault's number.
func (m *simulation) breakConnections(f *simFault, draw func(d chooser, withinBytes int) *sim.Break) {
	d, left, victim := chooser{rand.New(rand.NewPCG(m.seed, 0xb4))}, f.breaks, m.ranks[f.victim].data
	longest := oneOf(d, 10_000, 30_000, 100_000)
	if m.checksum || m.largestBytes > 0 {
		longest = 100_000 // Nothing arrives until a whole record of the checksums has.
	}
	m.network.PlanBreaks(func(dialer, acceptor *sim.Endpoint) *sim.Break {
		if left == 0 || dialer != victim && acceptor != victim {
			return nil
		}
		left--
		return draw(d, oneOf(d, 2*handshakeBytes, 3000, longest, longest))
	})
}

func (m *simulation) resetConnections(f *simFault) {
	m.breakConnections(f, func(d chooser, withinBytes int) *sim.Break {
		b := sim.RandomReset(d.Rand, withinBytes)
		if b.AfterBytes <= handshakeBytes {
			b.Dialer = sim.Reset // Otherwise it would wait for an answer, which is what silenceConnections tests.
		}
		return b
	})
}

func (m *simulation) silenceConnections(f *simFault) {
	m.breakConnections(f, func(d chooser, withinBytes int) *sim.Break {
		b := sim.RandomReset(d.Rand, withinBytes)
		b.Dialer, b.Acceptor = oneOf(d, sim.Silence, sim.Silence, sim.ResetOnWrite, sim.Reset), oneOf(d, sim.Silence, sim.Silence, sim.ResetOnWrite)
		return b
	})
}

// takeDown makes some interfaces drop every packet for as long as a fault lasts.
func (m *simulation) takeDown(f *simFault, interfaces []int, endpoints ...*sim.Endpoint) {
	set := func(down bool) {
		for _, e := range endpoints {
			for _, number := range interfaces {
				e.SetDown(number, down)
			}
		}
	}
	set(true)
	m.background.Go(func() {
		m.sleep(f.lasts)
		m.trace.notef(noRank, "the %s has healed", f.name)
		set(false)
	})
}

// Each job has the simulator's usual workload and checks, and its resets begin with its first write.
func TestResultsAreExactThroughAThousandResets(t *testing.T) {
	shareCores(t)
	const enoughSeeds = 1000
	wanted, unused := 1000, simFeatures()
	if testenv.Race {
		wanted, unused = 100, nil
	}
	for i, variant := range []struct {
		checksum bool
		obcount  int
	}{{false, 64}, {true, 64}, {false, 1}, {true, 1}} {
		kind := resetStormFault
		kind.shape = func(s *scenario, d chooser) {
			allowStalls(s, d)
			s.checksum, s.obcount = variant.checksum, variant.obcount
		}
		kind.plan = func(_ *scenario, f *simFault, _ chooser) { f.round, f.writes, f.breaks = 0, 0, 100 }
		resets, first := 0, *simFirst+uint64(i)*enoughSeeds
		seed := first
		for ; resets < wanted && seed < first+enoughSeeds; seed++ {
			s := drawScenarioWith(seed, &kind, 1)
			trace := runScenario(t, s)
			if trace.failed() {
				t.Fatalf("%s\n%v%v", trace.find(entryFailed, "")[0].text, s, trace)
			}
			resets += trace.breaks
			unused = slices.DeleteFunc(unused, func(feature string) bool { return trace.covered[feature] })
		}
		t.Logf("%+v: %d resets in %d jobs", variant, resets, seed-first)
		if resets < wanted {
			t.Errorf("that is fewer than %d", wanted)
		}
	}
	if len(unused) > 0 && *simFirst == 0 {
		t.Errorf("no job used these: %q", unused)
	}
}
