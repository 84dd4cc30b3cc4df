package runtime

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/watchdog"
)

// A faultKind describes one way in which a job can go wrong, and what the result must be.
type faultKind struct {
	name string
	// cause is the cause of the expected verdict, or "" if there must be no verdict.
	cause watchdog.Cause
	// shape adjusts the job before the workload is drawn, and plan adjusts the scenario afterwards.
	shape func(*scenario, chooser)
	plan  func(*scenario, *simFault, chooser)
	// inject causes the fault, and must not block. It is nil for a bug in the application, which is part of the
	// workload and calls beginFault itself.
	inject func(*simulation, *simFault)
	// onlyFirst is set if the fault can only be the first of a run. If it is a bug in the application, later faults
	// wait for its verdict.
	onlyFirst bool
	// suspends is set if the victim's process stops.
	suspends bool
	// isOutage is set if connections are lost and made again, and breaksConnections if that is done by sim.Breaks. If
	// stalls is set, finding the loss takes seconds. The watchdog is then given long limits, and the run has only outages.
	isOutage, breaksConnections, stalls bool
	// mismatches makes the victim call the wrong collective, and absent makes it call none.
	mismatches, absent bool
	// starves leaves the victim too few buffers.
	starves bool
	// If shows is set, it must accept the report. It looks for the operation that the fault holds up.
	shows func(*simFault, *watchdog.Report) bool
}

// A simFault is one of the faults of a run.
type simFault struct {
	*faultKind
	// victim is the rank that has the fault, and other is a second rank that the fault involves.
	victim, other int
	// culprits are those that the verdict must name.
	culprits []int
	// The fault occurs after this many writes to the network from its start, or soon afterwards if there are too few
	// writes.
	start         simStart
	round, writes int
	delay         time.Duration
	// lasts is how long the fault takes to heal. A stopped rank wakes that long after its verdict, or never if lasts is
	// 0.
	lasts time.Duration
	// breaks is how many connections it may break.
	breaks int

	// target is the joint operation that the fault is aimed at, or nil. If carriesOn is set, a victim that is absent
	// from it goes on to the round's collective.
	target    *simJointOp
	carriesOn bool

	// inCall is set while the victim is in its call of the target. struck is set if the fault occurred then, or
	// consists in the victim's absence.
	occurred, inCall, struck atomic.Bool
}

// A simStart is the moment from which a fault counts its writes.
type simStart string

const (
	// startInRound is when the victim begins the fault's round.
	startInRound simStart = "its round"
	// startInCall is when the victim calls the fault's target.
	startInCall simStart = "its call"
	// startAfterFault is the fault's delay after the previous fault. startAfterVerdict is the next verdict after that
	// fault.
	startAfterFault   simStart = "the previous fault"
	startAfterVerdict simStart = "the next verdict"
)

func (f *simFault) String() string {
	return fmt.Sprintf("%s; victim %d, other %d, round %d, %v and %d writes after %s, lasting %v", f.name, f.victim, f.other, f.round, f.delay, f.writes, f.start, f.lasts)
}

var faultKinds = [...]faultKind{
	{name: "none", onlyFirst: true, shape: func(s *scenario, d chooser) {
		s.ranks = oneOf(d, 1, s.ranks, s.ranks, s.ranks)
		if d.oneIn(3) {
			// The count that an obcount verdict advises must be enough.
			s.reclaim, s.obcount = false, max(s.ranks-1, 1)
		}
		if s.idle == 0 && d.oneIn(3) {
			s.longestTask = 5 * time.Second
		}
	}},
	{name: "slow link", inject: (*simulation).throttle, plan: func(s *scenario, f *simFault, d chooser) { f.lasts = s.timeout + d.upTo(3*time.Second) }},
	{name: "pause", suspends: true, inject: (*simulation).pause, plan: func(s *scenario, f *simFault, d chooser) {
		s.idle, f.lasts = 0, d.upTo(s.timeout-time.Millisecond)
	}},
	resetsFault, resetStormFault, silenceFault, lostInterfaceFault, partitionFault,
	{name: "killed rank", cause: watchdog.PeerLost, inject: func(m *simulation, f *simFault) { m.ranks[f.victim].die() }},
	{name: "stopped rank", cause: watchdog.PeerStalled, suspends: true, inject: (*simulation).stop, plan: func(_ *scenario, f *simFault, d chooser) {
		f.lasts = oneOf(d, 0, time.Millisecond+d.upTo(time.Second))
	}},
	{
		name: "chain to a stopped rank", cause: watchdog.PeerStalled, onlyFirst: true, suspends: true, inject: (*simulation).stop,
		shape: func(s *scenario, _ chooser) { s.ranks = 8 }, plan: planChain,
		shows: func(_ *simFault, report *watchdog.Report) bool {
			return slices.ContainsFunc(report.Stuck, func(op watchdog.Operation) bool { return op.Requester == 4 && op.Rank == 0 && op.Peer == 7 })
		},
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
		name: "starving pool", cause: watchdog.OBCount, onlyFirst: true, starves: true,
		shape: func(s *scenario, _ chooser) { s.ranks = max(s.ranks, 3); s.reclaim, s.obcount = false, s.ranks-1 },
		plan: func(s *scenario, f *simFault, _ chooser) {
			for rank := range s.ranks {
				s.insert(f, f.victim, simOp{kind: simCopy, involved: []int{f.victim, rank}, size: 8})
			}
		},
	},
	{name: "cycle", cause: watchdog.Deadlock, plan: planCycle},
	{name: "mismatch", cause: watchdog.CollectiveMismatch, onlyFirst: true, mismatches: true, plan: func(s *scenario, f *simFault, _ chooser) {
		// Under "error", the other ranks would be one collective ahead after a mismatch in Close.
		if !s.exits {
			s.beforeClose(f)
		}
	}},
	{name: "untriggered event", cause: watchdog.AppStalled, plan: func(s *scenario, f *simFault, d chooser) {
		limitIdleness(s, f, d)
		s.insert(f, f.other, simOp{kind: simUntriggered, involved: []int{f.victim}, fault: f})
	}},
	{name: "endless task", cause: watchdog.AppStalled, plan: func(s *scenario, f *simFault, d chooser) {
		limitIdleness(s, f, d)
		s.insert(f, f.other, simOp{kind: simEndless, involved: []int{f.victim}, fault: f})
	}},
	{name: "absent rank", cause: watchdog.AppStalled, onlyFirst: true, absent: true, plan: limitIdleness},
	{
		name: "absent member", cause: watchdog.AppStalled, onlyFirst: true, absent: true, shows: showsAbsence,
		plan: planAbsence(func(s *scenario, f *simFault, d chooser) *simJointOp {
			return s.drawCollective(d, d.oneIn(2), f.victim, f.other)
		}),
	},
	{
		name: "absent sender", cause: watchdog.AppStalled, onlyFirst: true, absent: true, shows: showsUnmatched,
		plan: planAbsence(func(_ *scenario, f *simFault, d chooser) *simJointOp { return drawMessage(d, f.other, f.victim) }),
	},
	{
		name: "absent receiver", cause: watchdog.AppStalled, onlyFirst: true, absent: true, shows: showsUnmatched,
		plan: planAbsence(func(_ *scenario, f *simFault, d chooser) *simJointOp { return drawMessage(d, f.victim, f.other) }),
	},
	{
		name: "absent feeder", cause: watchdog.AppStalled, onlyFirst: true, absent: true, shows: showsFeeder,
		plan: planAbsence((*scenario).drawStarvedCounter),
	},
}

func limitIdleness(s *scenario, _ *simFault, d chooser) {
	s.idle = oneOf(d, time.Second, 2*time.Second)
}

func blamePair(_ *scenario, f *simFault, _ chooser) {
	f.culprits = []int{min(f.victim, f.other), max(f.victim, f.other)}
}

// insert adds an operation at the front of a rank's list for the round of a fault.
func (s *scenario) insert(f *simFault, rank int, o simOp) {
	ops := &s.beforeClose(f).ops[rank]
	*ops = slices.Insert(*ops, 0, o)
	if len(*ops) > 1 {
		(*ops)[1].ordered = false
	}
}

// planChain has rank 4 request copies from rank 0 to rank 7, which has stopped. Meanwhile rank 0 needs its few buffers
// for the other ranks.
func planChain(s *scenario, f *simFault, d chooser) {
	f.victim, f.other, f.culprits, f.writes = 7, 4, []int{7}, 0
	s.obcount, s.inflight = oneOf(d, 1, 2), 32768
	r := s.beforeClose(f)
	r.joint = nil
	for rank := range s.ranks {
		r.computes[rank] = time.Duration(10-rank) * time.Millisecond
		r.ops[rank] = []simOp{{kind: simStrided, involved: []int{0, rank}, size: 7200}}
	}
	// The longer burst is more than rank 4 has credit for.
	r.ops[7], r.ops[4] = []simOp{{kind: simCopy, involved: []int{7, 0}, size: 8}}, []simOp{
		{kind: simStrided, involved: []int{0, 7}, size: s.linkBytes + 7200},
		{kind: simBurst, involved: []int{0, 7}, size: oneOf(d, 1, 1, 30, 600)},
		{kind: simCopy, involved: []int{0, 5}, size: 7200},
	}
}

// planCycle has the victim trigger a user event after a chain that waits for it.
func planCycle(s *scenario, f *simFault, d chooser) {
	// The whole cycle must be in flight at once.
	s.inflight = max(s.inflight, 16)
	o := simOp{kind: simCycle, fault: f}
	for range 2 + d.IntN(3) {
		o.involved = append(o.involved, d.IntN(s.ranks))
	}
	f.culprits = slices.Compact(slices.Sorted(slices.Values(append(f.culprits, o.involved...))))
	s.insert(f, f.victim, o)
}

// beginFault injects a fault unless it has occurred already, and schedules the next fault.
func (m *simulation) beginFault(f *simFault) {
	repeated := f.occurred.Swap(true)
	if repeated {
		return
	}
	f.struck.Store(f.absent || f.inCall.Load())
	m.trace.add(simEntry{rank: noRank, kind: entryFault, text: f.name, fault: f})
	if f.inject != nil {
		f.inject(m, f)
	}
	if next := slices.Index(m.faults, f) + 1; next < len(m.faults) && m.faults[next].start != startInRound {
		verdict := m.nextVerdict()
		m.background.Go(func() { m.follow(m.faults[next], verdict) })
	}
}

// follow begins a fault whose start depends on the previous fault.
func (m *simulation) follow(f *simFault, verdict <-chan none) {
	if f.start == startAfterVerdict {
		select {
		case <-verdict:
		case <-time.After(m.timeout + m.idle + 2*verdictWithin): // Another fault has prevented the verdict.
		case <-m.over:
			return
		}
	}
	if !m.sleep(f.delay) {
		return
	}
	m.network.AfterWrites(f.writes, func() { m.beginFault(f) })
	if m.sleep(20 * time.Millisecond) {
		m.beginFault(f)
	}
}

func (m *simulation) throttle(f *simFault) {
	link, end := m.ranks[f.victim].data, time.Now().Add(f.lasts)
	link.LimitReads(0)
	m.background.Go(func() {
		for time.Now().Before(end) && m.sleep(m.warn/4) {
			link.LimitReads(500)
		}
		link.LimitReads(-1)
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
		if !m.until(func() bool { return len(m.verdictsOn(f)) > 0 }) {
			return
		}
		if m.sleep(f.lasts) {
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

// watchPool records the moment when the victim's pool starves. The random workload may starve it before the round that
// is designed to.
func (m *simulation) watchPool(f *simFault) {
	if m.until(func() bool { return m.ranks[f.victim].pool.Snapshot().Waiting > 0 }) {
		m.beginFault(f)
	}
}

func (k *faultKind) isPause() bool { return k.cause == "" && k.suspends }
func (k *faultKind) isSlowLink() bool {
	return k.cause == "" && !k.suspends && !k.isOutage && k.inject != nil
}

// canBeAimed reports whether the fault can be made to occur inside a collective.
func (k *faultKind) canBeAimed() bool { return k.inject != nil && !k.onlyFirst }

// evicts reports whether the verdict takes the victim out of the job.
func (k *faultKind) evicts() bool {
	return k.cause == watchdog.PeerLost || k.cause == watchdog.PeerStalled || k.cause == watchdog.AppStalled
}

func (k *faultKind) breaksLink() bool {
	return k.cause == watchdog.LinkStalled || k.cause == watchdog.LinkFailed
}

// detectionTime is how long the watchdog must wait before it gives a verdict on a fault.
func (s *scenario) detectionTime(f *simFault) time.Duration {
	switch f.cause {
	case watchdog.PeerStalled, watchdog.LinkStalled, watchdog.LinkFailed:
		return s.timeout
	case watchdog.AppStalled:
		return s.idle
	default:
		return 0
	}
}

// anyOccurred reports whether any fault that has occurred satisfies a condition.
func (s *scenario) anyOccurred(sort func(*simFault) bool) bool {
	return slices.ContainsFunc(s.faults, func(f *simFault) bool { return f.occurred.Load() && sort(f) })
}

// isOut reports whether a fault has occurred whose verdict would take a rank out of the job.
func (s *scenario) isOut(rank int) bool {
	return s.anyOccurred(func(f *simFault) bool { return f.evicts() && f.victim == rank })
}

// isCut reports whether a fault has occurred on the link between two ranks.
func (s *scenario) isCut(a, b int) bool {
	return s.anyOccurred(func(f *simFault) bool { return f.breaksLink() && slices.Equal(f.culprits, []int{min(a, b), max(a, b)}) })
}
