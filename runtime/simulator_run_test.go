package runtime

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/net/transport/sim"
)

// A simulation is one run of a scenario.
type simulation struct {
	*scenario
	trace    *simTrace
	network  *sim.Network
	ranks    []*simRank
	memories []*simMemory
	// lastTag is the tag of the latest messages. lastChecks run once every rank's application has returned.
	lastTag    int
	lastChecks []func()
	// linkProbes has an operation across each faulty link.
	linkProbes map[*simFault][]preparedOp
	// verdict is closed, and replaced, whenever a rank receives a verdict.
	verdict atomic.Pointer[chan none]

	// settled is closed once the faults before Close have had all their effects. survivors then holds the ranks that
	// can still work together.
	settled   chan none
	survivors []int
	// over is closed once the run has been checked. The background goroutines then end.
	over       chan none
	background sync.WaitGroup
}

func newSimulation(s *scenario, trace *simTrace) *simulation {
	m := &simulation{
		scenario: s, trace: trace, network: sim.NewNetwork(s.linkBytes), ranks: make([]*simRank, s.ranks),
		linkProbes: map[*simFault][]preparedOp{}, settled: make(chan none), over: make(chan none),
	}
	m.verdict.Store(new(make(chan none)))
	trace.begin()
	var starting sync.WaitGroup
	for rank, place := range rendezvous.InProcess(s.ranks, cmp.Or(s.hosts, s.ranks)) {
		starting.Go(func() { m.ranks[rank] = m.startRank(place) })
	}
	starting.Wait()
	for i := range s.rounds {
		for rank, work := range m.prepareRound(&s.rounds[i]) {
			m.ranks[rank].work = append(m.ranks[rank].work, work)
		}
	}
	for rank, r := range m.ranks {
		for _, ops := range s.followUps[rank] {
			r.followUps = append(r.followUps, m.prepareAll(rank, ops...))
		}
	}
	for _, f := range s.faults {
		probe := simOp{kind: simCopy, involved: []int{f.other, f.victim}, size: 8}
		if first := s.faults[0]; first.starves && first.victim == f.other {
			// A copy might get no buffer, and so never reach the link. A fill needs none.
			probe = simOp{kind: simFill, involved: []int{f.victim}, size: 8}
		}
		m.linkProbes[f] = m.prepareAll(f.other, probe)
	}
	return m
}

func (m *simulation) nextVerdict() <-chan none { return *m.verdict.Load() }
func (m *simulation) announceVerdict()         { close(*m.verdict.Swap(new(make(chan none)))) }

func (m *simulation) run() {
	for _, r := range m.ranks {
		r.busy.Add(1)
		go m.application(r)
	}
	if f := m.faults[0]; f.starves {
		m.background.Go(func() { m.watchPool(f) })
	}
	m.background.Go(m.settle)
	returned := m.await(6*m.timeout + 100*m.longestTask + time.Minute)
	if returned {
		// This leaves time for the ranks to exit, and for any surplus report to be printed.
		time.Sleep(3 * time.Second)
		m.checkRun()
	}
	for _, r := range m.ranks {
		r.die()
	}
	close(m.over)
	for _, r := range m.ranks {
		select {
		case <-r.done:
		case <-time.After(10 * time.Minute):
			// A bubble cannot end while a goroutine is left in it.
			m.trace.failf("hang: rank %d has not returned after it was killed", r.Rank())
			panic(m.trace.failureText(m.scenario))
		}
	}
	m.background.Wait()
	m.checkMemory()
	for _, lastCheck := range m.lastChecks {
		lastCheck()
	}
}

// await reports whether the application returned within the limit on every rank that is running, even one that is out
// of the job.
func (m *simulation) await(limit time.Duration) bool {
	deadline, running := time.Now().Add(limit), -1
	m.until(func() bool {
		running = slices.IndexFunc(m.ranks, func(r *simRank) bool {
			runs := !r.isMuted() || len(ofRank(m.trace.find(entryWoke, ""), r.Rank())) > 0
			return runs && !hasFired(r.done)
		})
		return running < 0 || time.Now().After(deadline)
	})
	if running >= 0 {
		m.trace.failf("hang: rank %d has not returned after %v", running, limit)
	}
	return running < 0
}

func hasFired(c <-chan none) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// sleep waits for d, and returns false if the run ends first.
func (m *simulation) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-m.over:
		return false
	}
}

// until waits for a condition, and returns false if the run ends first.
func (m *simulation) until(holds func() bool) bool {
	for !holds() {
		if !m.sleep(50 * time.Millisecond) {
			return false
		}
	}
	return true
}

// settle delays Close until the earlier faults have had their verdicts, and the ranks have finished their follow-up
// operations. It returns at once if the run has a single fault that needs neither.
func (m *simulation) settle() {
	defer close(m.settled)
	if f := m.faults[0]; m.inClose(f) || len(m.faults) == 1 && (m.exits || f.cause == "") {
		return
	}
	idle := func() bool {
		return !slices.ContainsFunc(m.ranks, func(r *simRank) bool { return r.busy.Load() > 0 && !r.isMuted() })
	}
	over := func() bool {
		return idle() && !slices.ContainsFunc(m.faults, func(f *simFault) bool { return !m.inClose(f) && m.isOpen(f) })
	}
	if !m.until(over) {
		return
	}
	// The pause lets the last verdict reach every rank.
	if !m.sleep(500 * time.Millisecond) {
		return
	}
	if !m.until(idle) {
		return
	}
	for rank := range m.ranks {
		if !m.isOut(rank) && !slices.ContainsFunc(m.survivors, func(other int) bool { return m.isCut(rank, other) }) {
			m.survivors = append(m.survivors, rank)
		}
	}
}

// isOpen reports whether an injected fault has yet to occur, to heal or to get its verdict. A bug in the application is
// never open, because it keeps the application busy until its verdict.
func (m *simulation) isOpen(f *simFault) bool {
	switch occurred, ok := m.occurredAt(f); {
	case f.inject == nil:
		return false
	case !ok:
		return true
	case f.cause == "":
		return m.trace.now() <= occurred+f.lasts+m.warn/4
	default:
		return m.needsVerdict(f) && len(m.verdictsOn(f)) == 0
	}
}

// application is what every rank runs. Under "error" it carries on after a failure.
func (m *simulation) application(r *simRank) {
	defer close(r.done)
	rank, last := r.Rank(), len(m.rounds)-1
	var followUps sync.WaitGroup
	closing := make(chan none)
	followUps.Go(func() { m.playFollowUps(r, closing) })
	goesOn := true
	for i := 0; i < last && goesOn; i++ {
		asPlanned := m.playRound(r, i)
		goesOn = asPlanned || !m.exits
	}
	r.busy.Add(-1)
	if goesOn {
		m.regroup(r)
		m.playRound(r, last)
	}
	close(closing)
	followUps.Wait()

	m.trace.add(simEntry{rank: rank, kind: entryCall, text: string(simClose)})
	err := r.Close()
	m.checkResult(rank, "Close", err, allowedFailures{anyVerdict: true})
	m.trace.add(simEntry{rank: rank, kind: entryClosed, err: err})
	if held := r.Stats().Pool.InUse; held != 0 {
		m.trace.failf("rank %d holds %d buffers after Close", rank, held)
	}
	if left := r.core.Ledger.Snapshot(); err == nil && left.Unfinished > 0 {
		m.trace.failf("rank %d has unfinished operations after Close: %+v", rank, left.Backlog)
	}
}

func (m *simulation) playFollowUps(r *simRank, closing <-chan none) {
	for i, ops := range r.followUps {
		select {
		case <-r.verdicts:
		case <-closing:
			return
		}
		m.playOps(r, fmt.Sprintf("%d.after%d", r.Rank(), i), ops)
	}
}

// regroup checks that, after the verdicts, ranks that no fault has separated can still form a group and use it.
func (m *simulation) regroup(r *simRank) {
	select {
	case <-m.settled:
	case <-r.evicted:
		return
	}
	if rank := r.Rank(); slices.Contains(m.survivors, rank) {
		err := simAllGather.call(rank, must(r.Group("survivors", m.survivors...)))
		m.checkResult(rank, "AllGather of the survivors", err, allowedFailures{members: m.survivors})
	}
}

// playRound runs one round on a rank, and reports whether to continue. It leaves Close to its caller.
func (m *simulation) playRound(r *simRank, i int) bool {
	rank, round := r.Rank(), &m.rounds[i]
	var own []*simFault
	for _, f := range m.faults {
		if (f.start == startInRound || f.start == startInCall) && f.victim == rank && f.round == i {
			own = append(own, f)
		}
	}
	time.Sleep(round.computes[rank])
	for _, f := range own {
		if f.inject != nil && f.start == startInRound {
			m.network.AfterWrites(f.writes, func() { m.beginFault(f) })
		}
	}
	asPlanned := m.playOps(r, fmt.Sprintf("%d.%d", rank, i), r.work[i])
	if !asPlanned && m.exits {
		return false
	}
	call := round.collective
	for _, f := range own {
		switch {
		case f.carriesOn:
			m.beginFault(f)
		case f.absent:
			m.beginFault(f)
			select {
			case <-r.received:
			case <-m.over:
			}
		case f.mismatches:
			m.beginFault(f)
			call = simBarrier
			if round.collective == simBarrier {
				call = simAllGather
			}
			if m.exits && round.collective != simClose && f.writes%2 == 0 {
				return false
			}
		case f.inject != nil && call != simClose:
			m.beginFault(f)
		}
	}
	if call == simClose {
		return true
	}
	m.trace.add(simEntry{rank: rank, kind: entryCall, text: string(call)})
	mismatched := m.faults[0].mismatches && i == m.faults[0].round
	err := call.call(rank, r.World())
	if mismatched && err == nil {
		m.trace.failf("rank %d's mismatched %s succeeded", rank, call)
	}
	return m.checkResult(rank, string(call), err, allowedFailures{members: r.World().Ranks(), mismatched: mismatched})
}

// playOps submits operations and waits for them. It reports whether all ended as they would have without a fault.
func (m *simulation) playOps(r *simRank, prefix string, ops []preparedOp) bool {
	r.busy.Add(1)
	defer r.busy.Add(-1)
	var (
		waiting  sync.WaitGroup
		failed   atomic.Bool
		previous Event
	)
	for i := range ops {
		o := &ops[i]
		if !o.ordered {
			previous = Event{}
		}
		label := fmt.Sprintf("%s.%d", prefix, i)
		m.trace.notef(r.Rank(), "submits %s: %v", label, o.simOp)
		op := m.submit(o, label, previous)
		previous = op.event
		waiting.Go(func() {
			asPlanned := m.finishOp(r, o, op, label)
			if !asPlanned {
				failed.Store(true)
			}
		})
	}
	waiting.Wait()
	return !failed.Load()
}

// submit makes a call, and starts to count the writes of a fault that is aimed at it.
func (m *simulation) submit(o *preparedOp, label string, previous Event) submitted {
	if f := o.targetOf(); f != nil {
		f.inCall.Store(true)
		m.network.AfterWrites(f.writes, func() { m.beginFault(f) })
	}
	if o.gate != nil {
		return o.submit(label, After(previous, o.gate.Event()))
	}
	if o.onReady != nil {
		o.onReady()
	}
	return o.submit(label, After(previous))
}
