package ops

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/watchdog"
)

// A Verdict is what a verdict, or Close, means for this rank's operations.
type Verdict struct {
	Err *fault.Error
	// all fails everything, now and later.
	all bool
	// barred are the ranks that this one gives up on, and gone those of them
	// whose processes have ended.
	barred, gone []int
	// cut holds two ranks that cannot reach each other, or nothing.
	cut []int
	// deserted is set if the ranks that were given user events to trigger have stopped short.
	deserted bool
	// Closed holds the barred ranks whose links this ruling is the first to close.
	Closed []int
}

// Affects reports whether the ruling fails operations between two ranks.
func (r *Verdict) Affects(a, b int) bool {
	return r.all || slices.Contains(r.barred, a) || slices.Contains(r.barred, b) ||
		a != b && slices.Contains(r.cut, a) && slices.Contains(r.cut, b)
}

// Splits reports whether work that needs all the given ranks has become impossible.
func (r *Verdict) Splits(ranks []int) bool {
	among := func(rank int) bool { return slices.Contains(ranks, rank) }
	return r.all || slices.ContainsFunc(r.barred, among) || len(r.cut) == 2 && among(r.cut[0]) && among(r.cut[1])
}

// Evicts reports whether the ruling takes a rank out of the job.
func (r *Verdict) Evicts(rank int) bool {
	return r.all || len(r.cut) == 0 && slices.Contains(r.barred, rank)
}

// Isolates reports whether the ruling cuts a rank's link to any of some ranks, itself
// among them.
func (r *Verdict) Isolates(rank int, ranks []int) bool {
	return slices.Contains(r.cut, rank) && r.Splits(ranks)
}

// OnVerdict registers a function that fails the started operations of its kind.
// It is not a handler, so it may call Flush.
func (c *Core) OnVerdict(f func(*Verdict)) { c.onRule = append(c.onRule, f) }

// LocalPairError returns the error that an operation between two ranks must fail with,
// or nil. It needs no lock.
func (c *Core) LocalPairError(a, b int) *fault.Error {
	if err := c.halted.Load(); err != nil {
		return err
	}
	if err := c.barred[a].Load(); err != nil {
		return err
	}
	return c.barred[b].Load()
}

// PairError is Barred, and also knows of the links between other ranks.
func (c *Core) PairError(a, b int) *fault.Error {
	for _, r := range c.confirmations.cuts {
		if r.Affects(a, b) {
			return r.Err
		}
	}
	return c.LocalPairError(a, b)
}

// Halted returns a channel that is closed once a verdict or Close has failed all of this
// rank's operations. It needs no lock.
func (c *Core) Halted() <-chan struct{} { return c.hasHalted }

// Remedy ends the waits that the watchdog has proved endless. It takes the lock.
func (c *Core) Remedy(remedy snapshot.Remedy) {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	if remedy == snapshot.FailUserEvents {
		c.FailAwaitedUserEvents()
	} else {
		c.refuseWaiting()
	}
}

// IsDead reports whether a verdict has said that a rank's process has ended.
func (c *Core) IsDead(rank int) bool { return slices.Contains(c.gone, rank) }

// ApplyVerdict applies a verdict. If the job is ending it fails every operation, and
// otherwise those that need a culprit. It takes the lock.
func (c *Core) ApplyVerdict(report *watchdog.Report, ending bool) {
	r := &Verdict{Err: fault.FromReport(report), all: ending}
	self := c.Node.Rank()
	others := slices.DeleteFunc(slices.Clone(report.Culprits), func(rank int) bool { return rank == self })
	blamed := len(others) < len(report.Culprits)

	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	c.rulings = append(c.rulings, r.Err)
	switch report.Cause {
	case watchdog.OBCount:
		c.Node.WithdrawStarved(r.Err)
	case watchdog.CollectiveMismatch, watchdog.GPUError:
		// Only what needs that group or that GPU fails, and its own package sees to it.
	case watchdog.Deadlock:
		// This comes last, so that nothing which it sets going escapes a halt.
		defer c.breakCycle(report.Cycle, r.Err)
	case watchdog.LinkStalled, watchdog.LinkFailed:
		if r.cut = report.Culprits; blamed {
			r.barred = others
		}
		c.confirmations.cuts = append(c.confirmations.cuts, r)
	case watchdog.AppStalled:
		r.deserted = slices.ContainsFunc(report.Stuck, func(op watchdog.Operation) bool {
			return op.Wait == watchdog.WaitTrigger && !slices.Contains(report.Culprits, op.Rank)
		})
	case watchdog.PeerLost:
		r.gone = others
	default:
	}
	if snapshot.Evicts(report.Cause) {
		r.all, r.barred = r.all || blamed, others
		if blamed {
			r.barred = c.otherRanks()
		}
		c.confirmations.evicted = snapshot.Union(c.confirmations.evicted, r.barred)
	}
	c.enforce(r)
}

func (c *Core) otherRanks() (ranks []int) {
	for rank := range c.Node.Ranks() {
		if rank != c.Node.Rank() {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// breakCycle fails this rank's operations in a deadlock. Their dependents follow.
func (c *Core) breakCycle(cycle []watchdog.Operation, err *fault.Error) {
	var doomed []event.ID
	for _, op := range c.bySlot {
		if op != nil && slices.ContainsFunc(cycle, func(o watchdog.Operation) bool {
			return o.Number == op.event.Number && o.Requester == c.Node.Rank()
		}) {
			doomed = append(doomed, op.event)
		}
	}
	for _, id := range doomed {
		c.stop(id, err)
		c.giveUp(id, err)
	}
}

// Halt fails whatever is left when the rank closes. It takes the lock.
func (c *Core) Halt() {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	c.closing.Store(true)
	c.enforce(&Verdict{Err: ErrClosed, all: true})
	for op := range c.disowned {
		c.forsake(op)
	}
	if timer := c.overflow.timer; timer != nil {
		timer.Stop()
	}
}

func (c *Core) enforce(r *Verdict) {
	c.flushHearsay()
	if r.all && c.halted.CompareAndSwap(nil, r.Err) {
		defer close(c.hasHalted)
	}
	for _, rank := range r.barred {
		if c.barred[rank].Load() == nil {
			c.barred[rank].Store(r.Err)
			c.Ledger.Link(rank).GivenUp.Store(true)
			c.Node.Peer(rank).Drop(r.Err)
			r.Closed = append(r.Closed, rank)
		}
	}
	c.gone = append(c.gone, r.gone...)
	c.unsubscribe(r.Closed)
	c.refuseInadmissible()
	for _, f := range c.onRule {
		f(r)
	}
	for _, id := range slices.Collect(maps.Keys(c.proxies)) {
		if p := c.proxies[id]; p != nil && r.Affects(int(id.Rank), int(id.Rank)) {
			p.fail(r.Err)
		}
	}
	c.failTriggers(r)
	c.failOrphans(r)
	c.Recheck()
}
