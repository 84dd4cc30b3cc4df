package ops

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A Verdict says which of this rank's operations fail because of a watchdog's verdict, or because of Close.
type Verdict struct {
	Err *fault.Error
	// all is set if every operation fails, now and later.
	all bool
	// lost holds the ranks whose links this rank closes, and dead those of them whose processes have ended.
	lost, dead []int
	// cut holds two ranks that cannot reach each other, or is empty.
	cut []int
	// triggersLost is set if the ranks that were given user events to trigger have stalled.
	triggersLost bool
	// Closed holds the lost ranks whose links were still open before this verdict.
	Closed []int
}

// Affects reports whether the verdict fails operations between two ranks.
func (v *Verdict) Affects(a, b int) bool {
	return v.all || slices.Contains(v.lost, a) || slices.Contains(v.lost, b) ||
		a != b && slices.Contains(v.cut, a) && slices.Contains(v.cut, b)
}

// Splits reports whether work that needs all the given ranks has become impossible.
func (v *Verdict) Splits(ranks []int) bool {
	among := func(rank int) bool { return slices.Contains(ranks, rank) }
	return v.all || slices.ContainsFunc(v.lost, among) || len(v.cut) == 2 && among(v.cut[0]) && among(v.cut[1])
}

// Evicts reports whether the verdict takes a rank out of the job.
func (v *Verdict) Evicts(rank int) bool {
	return v.all || len(v.cut) == 0 && slices.Contains(v.lost, rank)
}

// Isolates reports whether the verdict cuts the link between rank and another of ranks, which must include rank.
func (v *Verdict) Isolates(rank int, ranks []int) bool {
	return slices.Contains(v.cut, rank) && v.Splits(ranks)
}

// OnVerdict registers a function to fail one kind's started operations. Unlike a frame handler, it may call Flush.
func (c *Core) OnVerdict(f func(*Verdict)) { c.onVerdict = append(c.onVerdict, f) }

// RankError returns why every operation that involves a rank must fail, or nil. It needs no lock.
func (c *Core) RankError(rank int) *fault.Error {
	if err := c.haltErr.Load(); err != nil {
		return err
	}
	return c.rankErrs[rank].Load()
}

// LocalPairError is RankError for an operation between two ranks. It needs no lock.
func (c *Core) LocalPairError(a, b int) *fault.Error {
	if err := c.RankError(a); err != nil {
		return err
	}
	return c.rankErrs[b].Load()
}

// PairError is LocalPairError, but also considers the verdicts on links between two other ranks.
func (c *Core) PairError(a, b int) *fault.Error {
	for _, v := range c.linkVerdicts {
		if v.Affects(a, b) {
			return v.Err
		}
	}
	return c.LocalPairError(a, b)
}

// Halted returns a channel that is closed once a verdict or Close has failed all operations. It needs no lock.
func (c *Core) Halted() <-chan struct{} { return c.halted }

// Remedy ends the waits that the watchdog has proved would last forever. It takes the lock.
func (c *Core) Remedy(remedy snapshot.Remedy) {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	if remedy == snapshot.FailUserEvents {
		c.FailAwaitedUserEvents()
	} else {
		c.refuseBlocked()
	}
}

// ApplyVerdict fails every operation if the job is ending, and otherwise those that need a culprit. It takes the lock.
func (c *Core) ApplyVerdict(report *watchdog.Report, ending bool) {
	v := &Verdict{Err: fault.FromReport(report), all: ending}
	self := c.Node.Rank()
	blamed := slices.Contains(report.Culprits, self)
	otherCulprits := slices.DeleteFunc(slices.Clone(report.Culprits), func(rank int) bool { return rank == self })

	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	c.verdicts = append(c.verdicts, v)
	// After a CollectiveMismatch or a GPUError, the collective or DMA code fails what needs that group or GPU.
	switch report.Cause {
	case watchdog.OBCount:
		c.Node.WithdrawStarved(v.Err)
	case watchdog.Deadlock:
		// Break the cycle after apply, so that if the job is ending, any operation that this starts fails too.
		defer c.breakCycle(report.Cycle, v.Err)
	case watchdog.LinkStalled, watchdog.LinkFailed:
		v.cut = report.Culprits
		c.linkVerdicts = append(c.linkVerdicts, v)
		if blamed {
			v.lost = otherCulprits
		}
	case watchdog.AppStalled:
		v.triggersLost = slices.ContainsFunc(report.Stuck, func(op watchdog.Operation) bool {
			return op.Wait == watchdog.WaitTrigger && !slices.Contains(report.Culprits, op.Rank)
		})
	case watchdog.PeerLost:
		v.dead = otherCulprits
	}
	if snapshot.Evicts(report.Cause) {
		v.lost = otherCulprits
		if blamed { // This rank is out of the job, so it gives up on all others.
			v.all, v.lost = true, nil
			for rank := range c.Node.Ranks() {
				if rank != self {
					v.lost = append(v.lost, rank)
				}
			}
		}
		c.evicted = snapshot.Union(c.evicted, v.lost)
	}
	c.apply(v)
}

// breakCycle fails this rank's operations in a deadlock. The operations that depend on them then fail too.
func (c *Core) breakCycle(cycle []watchdog.Operation, err *fault.Error) {
	inCycle := func(op *Op) bool {
		return slices.ContainsFunc(cycle, func(o watchdog.Operation) bool { return o.Number == op.event.Number && o.Requester == c.Node.Rank() })
	}
	for _, id := range c.findEvents(inCycle) {
		c.stop(id, err)
		c.giveUp(id, err)
	}
}

// Halt fails the operations that are left when the rank closes. It takes the lock.
func (c *Core) Halt() {
	c.Node.Lock()
	defer c.Node.FlushAndUnlock()
	c.closing.Store(true)
	c.apply(&Verdict{Err: ErrClosed, all: true})
	for op := range c.disowned {
		c.failMemorySafeEvent(op)
	}
	if timer := c.overflow.timer; timer != nil {
		timer.Stop()
	}
}

func (c *Core) apply(v *Verdict) {
	c.deliverRemoteErrors()
	if v.all && c.haltErr.Load() == nil {
		c.haltErr.Store(v.Err)
		defer close(c.halted)
	}
	for _, rank := range v.lost {
		if c.rankErrs[rank].Load() == nil {
			c.rankErrs[rank].Store(v.Err)
			c.Ledger.Link(rank).GivenUp.Store(true)
			c.Node.Peer(rank).Drop(v.Err)
			v.Closed = append(v.Closed, rank)
		}
	}
	c.dead = append(c.dead, v.dead...)
	// End the lost ranks' subscriptions, or the watchdog would still consider those events awaited.
	for _, s := range c.subscriptions {
		if slices.Contains(v.Closed, s.peer.Rank()) {
			c.unwatch(s.watch)
			s.end()
		}
	}
	c.refuseInadmissible()
	for _, f := range c.onVerdict {
		f(v)
	}
	for _, id := range slices.Collect(maps.Keys(c.proxies)) {
		if p := c.proxies[id]; p != nil && v.Affects(int(id.Rank), int(id.Rank)) {
			p.fail(v.Err)
		}
	}
	for _, number := range slices.Sorted(maps.Keys(c.triggers)) {
		if t := c.triggers[number]; t != nil && v.Affects(t.owner(), t.owner()) {
			t.end(v.Err)
		}
	}
	c.failUserEvents(v.Err, func(u *userEvent) bool { return u.lostBy(v) })
	c.recheck()
}

// remoteErrorTimeout is how long an error from another rank waits for the verdict that caused it.
const remoteErrorTimeout = time.Second

// pendingRemoteErrors holds the errors from other ranks that have arrived before their verdict. An error carries only
// a summary of the verdict's report, and the watchdog delivers the full report.
type pendingRemoteErrors struct {
	deliveries []func()
	timer      *time.Timer
}

// AfterLocalVerdict calls deliver for an error that came from another rank. If the verdict that caused the error has
// not arrived here yet, the call is put off for up to remoteErrorTimeout, so that the error gets the full report.
func (c *Core) AfterLocalVerdict(err *fault.Error, deliver func()) {
	if err.Code != fault.Verdict {
		deliver()
		return
	}
	if attached := c.attachReport(err); attached || c.haltErr.Load() != nil {
		deliver()
		return
	}
	pending := &c.remoteErrors
	pending.deliveries = append(pending.deliveries, func() {
		c.attachReport(err)
		deliver()
	})
	if pending.timer == nil {
		pending.timer = time.AfterFunc(remoteErrorTimeout, func() {
			c.Node.Lock()
			defer c.Node.FlushAndUnlock()
			c.deliverRemoteErrors()
		})
	}
}

// attachReport gives a remote error the full report of its verdict, and reports whether this rank has that.
func (c *Core) attachReport(err *fault.Error) bool {
	for _, v := range slices.Backward(c.verdicts) {
		if snapshot.SameVerdict(v.Err.Report(), err.Report()) {
			err.Cause = v.Err.Cause
			return true
		}
	}
	return false
}

func (c *Core) deliverRemoteErrors() {
	pending := c.remoteErrors
	c.remoteErrors = pendingRemoteErrors{}
	if pending.timer != nil {
		pending.timer.Stop()
	}
	for _, deliver := range pending.deliveries {
		deliver()
	}
}
