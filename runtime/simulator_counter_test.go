package runtime

import (
	"slices"

	"github.com/sluice/sluice/watchdog"
)

const (
	// simCounter is a joint operation. Its calls are signaled copies, and the other two kinds.
	simCounter simKind = "counter"
	simAdd     simKind = "add"
	simReached simKind = "reached"
)

// drawCounter draws a counter, and a few copies to its owner from each feeder.
func (s *scenario) drawCounter(d chooser, owner int, feeders ...int) *simJointOp {
	j := newJointOp(simCounter, append([]int{owner}, feeders...)...)
	for _, feeder := range feeders {
		ops := slices.DeleteFunc(s.drawOps(d, feeder, d.IntN(5), 10), func(o simOp) bool { return o.kind == simTask || o.kind == simRelay })
		for i := range ops {
			ops[i].involved[len(ops[i].involved)-1], ops[i].ordered = owner, false
		}
		j.signals = append(j.signals, ops)
	}
	return j
}

// drawStarvedCounter draws a counter that a fault's victim is to feed. No signal is interrupted, since that would end
// the wait.
func (s *scenario) drawStarvedCounter(f *simFault, d chooser) *simJointOp {
	j := s.drawCounter(d, f.other, slices.Compact([]int{f.victim, d.IntN(s.ranks)})...)
	for _, ops := range j.signals {
		for i := range ops {
			ops[i].interruption = ""
		}
	}
	return j
}

// amount is what an operation adds to its counter.
func (o simOp) amount() uint64 {
	if o.kind == simBurst || o.kind == simAdd {
		return uint64(o.size)
	}
	return 1
}

// prepareCounter returns the feeders' operations, and then the owner's waits. Each feeder ends with an Add that brings it
// to the same total as the others, because a report takes a feeder with a lower count to be behind.
func (m *simulation) prepareCounter(j *simJointOp) (calls []preparedOp) {
	const share = 100
	owner, feeders := m.ranks[j.members[0]], j.members[1:]
	c := must(owner.NewCounter("arrivals", feeders...))
	for i, feeder := range feeders {
		rt, left := m.ranks[feeder].Runtime, uint64(share)
		for _, o := range j.signals[i] {
			p := m.prepare(rt, o, Signal(c))
			p.allowed.add(feeder, o)
			calls, left = append(calls, p), left-o.amount()
		}
		add := j.newCall(simAdd, feeder, owner.Rank())
		add.size = int(left)
		add.submit = func(label string, after OpOption) submitted {
			e := rt.Add(bg, c, left, Label(label), after)
			return submitted{event: e, finish: func() error { return rt.Wait(bg, e) }}
		}
		calls = append(calls, add)
	}
	// A count says which copies have arrived only if there is one feeder, and they start in the order of their calls.
	signals := slices.Clip(calls)
	for n := range signals {
		if n == len(signals)-1 || len(feeders) == 1 && !j.ordered {
			calls = append(calls, m.prepareReached(j, c, signals[:n+1]))
		}
	}
	m.lastChecks = append(m.lastChecks, func() {
		if count, _ := owner.Count(c); count > uint64(share*len(feeders)) {
			m.trace.failf("%v has counted %d, which is more than its feeders added", j, count)
		}
	})
	return calls
}

// prepareReached returns a wait for some signals, which checks that their bytes are visible and will not be written again.
func (m *simulation) prepareReached(j *simJointOp, c Counter, signals []preparedOp) preparedOp {
	owner, p := m.ranks[j.members[0]], j.newCall(simReached, j.members[0])
	p.allowed.feeders = j.members
	var count uint64
	for _, signal := range signals {
		count += signal.amount()
		p.allowed.merge(signal.allowed)
		p.features = append(p.features, "signaled "+string(signal.kind))
	}
	p.size = int(count)
	p.submit = func(label string, after OpOption) submitted {
		e := owner.Reached(bg, c, count, Label(label), after)
		return submitted{event: e, parts: []Event{e}, finish: func() error {
			err := owner.Wait(bg, e)
			for i := 0; i < len(signals) && err == nil; i++ {
				if signal := &signals[i]; signal.dst != nil {
					m.reuse(signal, signal.dst, label)
					err = sameBytes(signal.dst.bytes, signal.want)
				}
			}
			return err
		}}
	}
	return p
}

// showsFeeder reports whether a report lists the counter that a fault's victim has not signaled, and that feeder's count.
func showsFeeder(f *simFault, report *watchdog.Report) bool {
	return slices.ContainsFunc(report.Stuck, func(op watchdog.Operation) bool {
		return op.Rank == f.other && op.Counter != nil && slices.Contains(op.Counter.Feeders, watchdog.Feeder{Rank: f.victim})
	})
}
