package runtime

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/watchdog"
)

// A faultKind is a way for a job to go wrong, and what must come of it.
type faultKind struct {
	name string
	// cause is that of the verdict, or "" if there must be none.
	cause watchdog.Cause
	// shape adjusts the job before the workload is drawn, and plan the scenario after.
	shape func(*scenario, dice)
	plan  func(*scenario, *simFault, dice)
	// inject does the harm, and must not block. A fault of the application's has none:
	// it lies in the workload, which says when it strikes.
	inject func(*simulation, *simFault)
	// leads is set if it can only be a run's first fault. The others then wait for its verdict,
	// unless it is injected.
	leads bool
	// suspends is set if the victim's process stops.
	suspends bool
	// mismatches and absent make the victim call the wrong collective, or none.
	mismatches, absent bool
	// starves leaves the victim too few buffers.
	starves bool
	// stuck, if it is set, picks an operation that the report must list.
	stuck func(watchdog.Operation) bool
}

// A simFault is one of the faults of a run.
type simFault struct {
	*faultKind
	// victim is whom it strikes, and other is a second rank that it involves.
	victim, other int
	// culprits are those that the verdict must name.
	culprits []int
	// It strikes after so many writes from its cue, or soon afterwards if there are too few.
	cue           simCue
	round, writes int
	delay         time.Duration
	// lasts is how long it takes to heal. A stopped rank wakes that long after its verdict, unless it is 0.
	lasts time.Duration

	struck atomic.Bool
}

// A simCue is what sets a fault off.
type simCue string

const (
	// cueRound is when the victim begins the fault's round.
	cueRound simCue = "its round"
	// cueFault is the fault's delay after the fault before it, and cueVerdict is the next verdict.
	cueFault   simCue = "the fault before"
	cueVerdict simCue = "the next verdict"
)

func (f *simFault) String() string {
	return fmt.Sprintf("%s; victim %d, other %d, round %d, %v and %d writes after %s, lasting %v", f.name, f.victim, f.other, f.round, f.delay, f.writes, f.cue, f.lasts)
}

var faultKinds = [...]faultKind{
	{name: "none", leads: true, shape: func(s *scenario, d dice) {
		s.ranks = oneOf(d, 1, s.ranks, s.ranks, s.ranks)
		if d.oneIn(3) {
			// The count that an obcount verdict advises must be enough.
			s.reclaim, s.obcount = false, max(s.ranks-1, 1)
		}
		if s.idle == 0 && d.oneIn(3) {
			s.longestTask = 5 * time.Second
		}
	}},
	{name: "slow link", inject: (*simulation).throttle, plan: func(s *scenario, f *simFault, d dice) { f.lasts = s.timeout + d.upTo(3*time.Second) }},
	{name: "pause", suspends: true, inject: (*simulation).pause, plan: func(s *scenario, f *simFault, d dice) {
		s.idle, f.lasts = 0, d.upTo(s.timeout-time.Millisecond)
	}},
	{name: "killed rank", cause: watchdog.PeerLost, inject: func(m *simulation, f *simFault) { m.ranks[f.victim].die() }},
	{name: "stopped rank", cause: watchdog.PeerStalled, suspends: true, inject: (*simulation).stop, plan: func(_ *scenario, f *simFault, d dice) {
		f.lasts = oneOf(d, 0, time.Millisecond+d.upTo(time.Second))
	}},
	{
		name: "chain to a stopped rank", cause: watchdog.PeerStalled, leads: true, suspends: true, inject: (*simulation).stop,
		shape: func(s *scenario, _ dice) { s.ranks = 8 }, plan: planChain,
		stuck: func(op watchdog.Operation) bool { return op.Requester == 4 && op.Rank == 0 && op.Peer == 7 },
	},
	{name: "dropped data", cause: watchdog.LinkStalled, plan: blamePair, inject: func(m *simulation, f *simFault) {
		m.ranks[f.victim].data.Ignore(f.other)
		m.useLink(f)
	}},
	{name: "cut link", cause: watchdog.LinkFailed, plan: blamePair, inject: func(m *simulation, f *simFault) {
		m.ranks[f.victim].data.Sever(f.other)
		m.useLink(f)
	}},
	{
		name: "starving pool", cause: watchdog.OBCount, leads: true, starves: true,
		shape: func(s *scenario, _ dice) { s.ranks = max(s.ranks, 3); s.reclaim, s.obcount = false, s.ranks-1 },
		plan: func(s *scenario, f *simFault, _ dice) {
			for rank := range s.ranks {
				s.insert(f, f.victim, simOp{kind: simCopy, route: []int{f.victim, rank}, size: 8})
			}
		},
	},
	{name: "cycle", cause: watchdog.Deadlock, plan: planCycle},
	{name: "mismatch", cause: watchdog.CollectiveMismatch, leads: true, mismatches: true, plan: func(s *scenario, f *simFault, _ dice) {
		// After one such call under "error", the others would be a collective ahead.
		if !s.exits {
			s.beforeClose(f)
		}
	}},
	{name: "untriggered event", cause: watchdog.AppStalled, plan: func(s *scenario, f *simFault, d dice) {
		limitIdleness(s, f, d)
		s.insert(f, f.other, simOp{kind: simUntriggered, route: []int{f.victim}, fault: f})
	}},
	{name: "endless task", cause: watchdog.AppStalled, plan: func(s *scenario, f *simFault, d dice) {
		limitIdleness(s, f, d)
		s.insert(f, f.other, simOp{kind: simEndless, route: []int{f.victim}, fault: f})
	}},
	{name: "absent rank", cause: watchdog.AppStalled, leads: true, absent: true, plan: limitIdleness},
}

func limitIdleness(s *scenario, _ *simFault, d dice) { s.idle = oneOf(d, time.Second, 2*time.Second) }

func blamePair(_ *scenario, f *simFault, _ dice) {
	f.culprits = []int{min(f.victim, f.other), max(f.victim, f.other)}
}

// insert makes an operation a rank's first in the round of a fault.
func (s *scenario) insert(f *simFault, rank int, o simOp) {
	ops := &s.beforeClose(f).ops[rank]
	if *ops = slices.Insert(*ops, 0, o); len(*ops) > 1 {
		(*ops)[1].ordered = false
	}
}

// planChain has rank 4 ask rank 0 for copies to rank 7, which has stopped, while rank 0
// needs its few buffers for the others.
func planChain(s *scenario, f *simFault, d dice) {
	f.victim, f.other, f.culprits, f.writes = 7, 4, []int{7}, 0
	s.obcount, s.inflight = oneOf(d, 1, 2), 32768
	r := s.beforeClose(f)
	for rank := range s.ranks {
		r.computes[rank] = time.Duration(10-rank) * time.Millisecond
		r.ops[rank] = []simOp{{kind: simStrided, route: []int{0, rank}, size: 7200}}
	}
	// The longer burst is more than rank 4 has credit for.
	r.ops[7], r.ops[4] = []simOp{{kind: simCopy, route: []int{7, 0}, size: 8}}, []simOp{
		{kind: simStrided, route: []int{0, 7}, size: s.linkBytes + 7200},
		{kind: simBurst, route: []int{0, 7}, size: oneOf(d, 1, 1, 30, 600)},
		{kind: simCopy, route: []int{0, 5}, size: 7200},
	}
}

// planCycle has the victim trigger a user event after a chain that waits for it.
func planCycle(s *scenario, f *simFault, d dice) {
	// The whole cycle must be in flight at once.
	s.inflight = max(s.inflight, 16)
	o := simOp{kind: simCycle, fault: f}
	for range 2 + d.IntN(3) {
		o.route = append(o.route, d.IntN(s.ranks))
	}
	f.culprits = slices.Compact(slices.Sorted(slices.Values(append(f.culprits, o.route...))))
	s.insert(f, f.victim, o)
}

// strike does the harm of a fault, once, and gives the next one its cue.
func (m *simulation) strike(f *simFault) {
	if f.struck.Swap(true) {
		return
	}
	m.trace.add(simEntry{rank: noRank, kind: entryStruck, text: f.name, fault: f})
	if f.inject != nil {
		f.inject(m, f)
	}
	if next := slices.Index(m.faults, f) + 1; next < len(m.faults) && m.faults[next].cue != cueRound {
		verdict := m.nextVerdict()
		m.background.Go(func() { m.follow(m.faults[next], verdict) })
	}
}

// follow lets a fault strike that follows another.
func (m *simulation) follow(f *simFault, verdict <-chan none) {
	if f.cue == cueVerdict {
		select {
		case <-verdict:
		case <-time.After(m.timeout + m.idle + 2*verdictWithin): // Another fault has forestalled it.
		case <-m.over:
			return
		}
	}
	if !m.sleep(f.delay) {
		return
	}
	m.network.AfterWrites(f.writes, func() { m.strike(f) })
	if m.sleep(20 * time.Millisecond) {
		m.strike(f)
	}
}

func (m *simulation) throttle(f *simFault) {
	link, end := m.ranks[f.victim].data, time.Now().Add(f.lasts)
	link.Ration(0)
	m.background.Go(func() {
		for time.Now().Before(end) && m.sleep(m.warn/4) {
			link.Ration(500)
		}
		link.Ration(-1)
		m.trace.notef(noRank, "the link has healed")
	})
}

func (m *simulation) stop(f *simFault) {
	r := m.ranks[f.victim]
	r.mute()
	r.suspend()
	if f.lasts == 0 {
		return
	}
	m.background.Go(func() {
		if m.until(func() bool { return len(m.verdictsOn(f)) > 0 }) && m.sleep(f.lasts) {
			m.trace.add(simEntry{rank: f.victim, kind: entryWoke})
			r.resume()
		}
	})
}

func (m *simulation) pause(f *simFault) {
	m.ranks[f.victim].suspend()
	m.background.Go(func() {
		m.sleep(f.lasts)
		m.trace.notef(noRank, "the pause is over")
		m.ranks[f.victim].resume()
	})
}

// useLink makes sure that something needs the faulty link, so that a verdict is due.
func (m *simulation) useLink(f *simFault) {
	if !m.inClose(f) {
		m.background.Go(func() { m.playOps(m.ranks[f.other], "probe", m.linkProbes[f]) })
	}
}

// watchPool says when the victim's pool starves, which the workload may bring about
// before the round that makes sure of it.
func (m *simulation) watchPool(f *simFault) {
	if m.until(func() bool { return m.ranks[f.victim].pool.Snapshot().Waiting > 0 }) {
		m.strike(f)
	}
}

func (k *faultKind) isPause() bool    { return k.cause == "" && k.suspends }
func (k *faultKind) isSlowLink() bool { return k.cause == "" && !k.suspends && k.inject != nil }

// evicts reports whether the verdict takes the victim out of the job.
func (k *faultKind) evicts() bool {
	return k.cause == watchdog.PeerLost || k.cause == watchdog.PeerStalled || k.cause == watchdog.AppStalled
}

func (k *faultKind) partsPair() bool {
	return k.cause == watchdog.LinkStalled || k.cause == watchdog.LinkFailed
}

// patience is how long the watchdog must put up with a fault.
func (s *scenario) patience(f *simFault) time.Duration {
	switch f.cause {
	case watchdog.PeerStalled, watchdog.LinkStalled:
		return s.timeout
	case watchdog.AppStalled:
		return s.idle
	default:
		return 0
	}
}

// anyStruck reports whether a fault of some sort has struck.
func (s *scenario) anyStruck(sort func(*simFault) bool) bool {
	return slices.ContainsFunc(s.faults, func(f *simFault) bool { return f.struck.Load() && sort(f) })
}

// isOut reports whether a fault has struck whose verdict would take a rank out of the job.
func (s *scenario) isOut(rank int) bool {
	return s.anyStruck(func(f *simFault) bool { return f.evicts() && f.victim == rank })
}

// isCut reports whether a fault has struck the link between two ranks.
func (s *scenario) isCut(a, b int) bool {
	return s.anyStruck(func(f *simFault) bool { return f.partsPair() && slices.Equal(f.culprits, []int{min(a, b), max(a, b)}) })
}
