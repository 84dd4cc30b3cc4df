package runtime

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/boot"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/internal/transport/sim"
	"github.com/sluice/sluice/watchdog"
)

// A simulation is one run of a scenario.
type simulation struct {
	*scenario
	trace   *simTrace
	network *sim.Network
	ranks   []*simRank
	// linkProbe is a copy across the faulty link.
	linkProbe []preparedOp
	struck    atomic.Bool

	// over is closed once the run has been judged. The background goroutines then end.
	over       chan none
	background sync.WaitGroup
}

// A simRank stands for a process.
type simRank struct {
	*Runtime
	data, control *sim.Endpoint
	// work has the operations of each round, and sequel those that follow a verdict.
	work   [][]preparedOp
	sequel []preparedOp
	// muted is set once nothing that the rank says or does would be seen.
	muted atomic.Bool
	// heard is closed by the first verdict, and done once the application has returned.
	heard, done chan none
}

func (r *simRank) suspend(suspended bool) {
	r.control.Suspend(suspended)
	r.data.Suspend(suspended)
}

// die cuts the rank off, and fails what it is doing, so that its goroutines end.
func (r *simRank) die() {
	r.muted.Store(true)
	r.suspend(true)
	r.data.Kill()
	r.control.Kill()
	r.monitor.Leaving()
	go r.core.Halt()
}

func newSimulation(s *scenario, trace *simTrace) *simulation {
	m := &simulation{scenario: s, trace: trace, network: sim.NewNetwork(s.linkBytes), ranks: make([]*simRank, s.ranks), over: make(chan none)}
	trace.begin()
	var starting sync.WaitGroup
	for rank, place := range boot.InProcess(s.ranks, s.ranks) {
		starting.Go(func() { m.ranks[rank] = m.startRank(place) })
	}
	starting.Wait()
	for rank, r := range m.ranks {
		for _, round := range s.rounds {
			r.work = append(r.work, m.prepareAll(rank, round.ops[rank]...))
		}
		next := (rank + 1) % s.ranks
		if next == s.victim {
			next = (next + 1) % s.ranks
		}
		route := []int{next, rank}
		r.sequel = m.prepareAll(rank, simOp{kind: simStrided, route: route, size: 5000}, simOp{kind: simTask, route: route, size: 5000})
	}
	m.linkProbe = m.prepareAll(s.other, simOp{kind: simCopy, route: []int{s.other, s.victim}, size: 8})
	return m
}

func (m *simulation) startRank(place boot.Job) *simRank {
	r, rank := &simRank{heard: make(chan none), done: make(chan none)}, place.Rank
	env := environment{job: place, args: m.flags() + " -ll:gpu 0 -level net=info", cores: cores{count: 4}, cuda: "/no/such/libcuda.so.1"}
	switch {
	case rank != m.victim:
	case m.fault.suspends:
		victim(rank)(rank, &env)
	case m.fault.starves:
		env.args += fmt.Sprint(" -gex:obcount ", 1+m.writes%(len(m.ranks)-2))
	}
	env.listen = func(_ []string, bell transport.Bell) ([]transport.Transport, transport.Endpoint, error) {
		r.data, r.control = m.network.Listen(bell), m.network.Listen(nil)
		return []transport.Transport{r.data}, r.control, nil
	}
	env.stderr = simStderr(func(text string) {
		if !r.muted.Load() {
			m.trace.add(simEntry{rank: rank, kind: entrySaid, text: text})
		}
	})
	env.exit = func(status int) {
		if !r.muted.Load() {
			m.trace.add(simEntry{rank: rank, kind: entryExited, text: fmt.Sprint(status)})
			r.die()
		}
	}
	hear := sync.OnceFunc(func() { close(r.heard) })
	r.Runtime = must(start(bg, env, nil, []Option{OnReport(func(report *watchdog.Report) {
		if !r.muted.Load() {
			m.trace.add(simEntry{rank: rank, kind: entryHeard, text: string(report.Cause), report: report})
		}
		hear()
	})}))
	return r
}

// isHealthy reports whether a rank is expected to reach its end.
func (m *simulation) isHealthy(rank int) bool { return rank != m.victim || !m.fault.evicts() }

func (m *simulation) run() {
	for _, r := range m.ranks {
		go m.application(r)
	}
	if m.fault.starves {
		m.background.Go(m.watchPool)
	}
	if m.await(2*m.timeout + 100*m.longestTask + time.Minute) {
		// A victim that still runs would find the others gone, and be right.
		if synctest.Wait(); m.fault.evicts() && !m.exits {
			m.ranks[m.victim].muted.Store(true)
		}
		// Exits, and any report too many, come in this time.
		time.Sleep(3 * time.Second)
		m.judge()
	}
	for _, r := range m.ranks {
		r.die()
	}
	close(m.over)
	for _, r := range m.ranks {
		<-r.done
	}
	m.background.Wait()
}

// await reports whether the healthy ranks have returned in time.
func (m *simulation) await(limit time.Duration) bool {
	deadline := time.After(limit)
	for rank, r := range m.ranks {
		if !m.isHealthy(rank) {
			continue
		}
		select {
		case <-r.done:
		case <-deadline:
			m.trace.failf("hang: rank %d has not returned after %v", rank, limit)
			return false
		}
	}
	return true
}

// sleep reports whether the run is still on.
func (m *simulation) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-m.over:
		return false
	}
}

func (m *simulation) strike() {
	if m.struck.CompareAndSwap(false, true) {
		m.trace.add(simEntry{rank: noRank, kind: entryStruck, text: m.fault.name})
		if m.fault.inject != nil {
			m.fault.inject(m)
		}
	}
}

// application is what every rank runs. Under "error" it carries on after a failure.
func (m *simulation) application(r *simRank) {
	defer close(r.done)
	rank, last := r.Rank(), len(m.rounds)-1
	for i := range m.rounds {
		if i == last && !m.exits && m.fault.cause != "" && !m.inClose() {
			m.carryOn(r)
		}
		if !m.playRound(r, i) && m.exits {
			break
		}
	}
	if !m.isHealthy(rank) && m.fault.inject == nil && !m.exits {
		// Its end would be a second fault, with a verdict of its own.
		<-m.over
	}
	m.trace.add(simEntry{rank: rank, kind: entryJoined, text: string(simClose)})
	err := r.Close()
	m.judgeResult(rank, "Close", err, m.fault.cause != "")
	m.trace.add(simEntry{rank: rank, kind: entryClosed, err: err})
	if held := r.Stats().Pool.InUse; held != 0 {
		m.trace.failf("rank %d holds %d buffers after Close", rank, held)
	}
}

// playRound reports whether to go on. It leaves Close to its caller.
func (m *simulation) playRound(r *simRank, i int) bool {
	rank, round := r.Rank(), &m.rounds[i]
	faulty := rank == m.victim && i == m.round
	time.Sleep(round.computes[rank])
	if faulty && m.fault.inject != nil {
		m.network.AfterWrites(m.writes, m.strike)
	}
	if !m.playOps(r, fmt.Sprintf("%d.%d", rank, i), r.work[i]) && m.exits {
		return false
	}
	call := round.collective
	switch {
	case !faulty:
	case m.fault.absent:
		m.strike()
		<-m.over
	case m.fault.mismatches:
		m.strike()
		if call = simBarrier; round.collective == simBarrier {
			call = simAllGather
		}
		if m.exits && round.collective != simClose && m.writes%2 == 0 {
			return false
		}
	case m.fault.inject != nil && call != simClose:
		m.strike()
	}
	if call == simClose {
		return true
	}
	m.trace.add(simEntry{rank: rank, kind: entryJoined, text: string(call)})
	doomed := m.fault.mismatches && i == m.round
	err := call.call(rank, r.World())
	if doomed && err == nil {
		m.trace.failf("rank %d's mismatched %s succeeded", rank, call)
	}
	return m.judgeResult(rank, string(call), err, doomed || m.harms(r.World().Ranks()) && (m.exits || !m.fault.starves))
}

// playOps reports whether all the operations succeeded.
func (m *simulation) playOps(r *simRank, prefix string, ops []preparedOp) bool {
	var (
		waiting  sync.WaitGroup
		failed   atomic.Bool
		previous Event
		harmed   bool
	)
	for i, o := range ops {
		if !o.ordered {
			previous, harmed = Event{}, false
		}
		harmed = harmed || o.kind == simCycle || m.harms(append([]int{r.Rank()}, o.route...))
		label, mayFail := fmt.Sprintf("%s.%d", prefix, i), harmed
		m.trace.notef(r.Rank(), "submits %s: %v", label, o.simOp)
		op := o.submit(label, previous)
		previous = op.event
		waiting.Go(func() {
			if !m.judgeResult(r.Rank(), label, op.finish(), mayFail) {
				failed.Store(true)
			}
		})
	}
	waiting.Wait()
	return !failed.Load()
}

// carryOn shows that after the verdict, the ranks but the victim can still work together.
func (m *simulation) carryOn(r *simRank) {
	rank := r.Rank()
	select {
	case <-r.heard:
	case <-m.over:
		return
	}
	if rank == m.victim {
		return
	}
	others := slices.DeleteFunc(r.World().Ranks(), func(other int) bool { return other == m.victim })
	m.playOps(r, fmt.Sprint(rank, ".after"), r.sequel)
	m.judgeResult(rank, "AllGather of the others", simAllGather.call(rank, must(r.Group("others", others...))), false)
}
