package collective

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/watchdog"
)

// A verdict that takes a member or a link out of a group fails the group's calls at once, now and later. But members
// that have the handles of a call's regions may still be copying. So the call's memory is safe only once each member
// has answered that it has stopped (wire.StopGroup, wire.GroupStopped), or is known to be cut off from this rank.

// A brokenGroup is a group in which some member has asked the others to stop.
type brokenGroup struct {
	err *fault.Error
	// askers holds the ranks that wait for this rank's answer.
	askers []int
	// stopped holds the ranks that have answered. It is nil until this rank asks.
	stopped map[int]bool
	// calls holds the failed calls whose memory is not safe yet.
	calls []*call
}

func (e *Engine) applyVerdict(v *ops.Verdict) {
	if v.Err.Code == fault.Verdict && v.Err.Report().Cause == watchdog.CollectiveMismatch {
		e.mismatches[v.Err.Report().Group] = v.Err
	}
	if v.Splits(e.world.ranks) {
		e.verdicts = append(e.verdicts, v)
	}
	e.failBrokenCalls()
}

// failBrokenCalls ends the calls of broken groups, and abandons those that cannot end yet.
func (e *Engine) failBrokenCalls() {
	each := func(f func(*call, *fault.Error)) {
		for _, c := range e.calls.Values() {
			if !c.inEngine.Listed() {
				continue
			}
			if err := e.verdictOn(c.group); err != nil {
				f(c, err)
			}
		}
	}
	// Fail the calls that have started first. Those that depend on them then inherit their errors, with the events that
	// say when their memory is safe.
	each(func(c *call, err *fault.Error) {
		if c.started {
			c.Stop(err)
		}
	})
	each(func(c *call, err *fault.Error) {
		if c.exposed {
			c.GiveUp(err)
		}
	})
	e.advanceAll()
	each((*call).Stop)
	e.advanceAll()
	each(func(c *call, err *fault.Error) {
		c.GiveUp(err)
		e.core.Disown(&c.op)
	})
}

// verdictOn returns the error of the first verdict that has made a group's collectives impossible, or nil.
func (e *Engine) verdictOn(g *Group) *fault.Error {
	for _, v := range e.verdicts {
		broken := v.Splits(g.ranks)
		if g.star { // A star needs only the links of its first rank.
			broken = slices.ContainsFunc(g.ranks, v.Evicts) || v.Isolates(g.ranks[0], g.ranks)
		}
		if broken {
			return v.Err
		}
	}
	if b := e.broken[g.id]; b != nil {
		return b.err
	}
	return nil
}

// countCulprits returns how many ranks e.verdicts blame.
func (e *Engine) countCulprits() int {
	var culprits []int
	for _, v := range e.verdicts {
		if v.Err.Code == fault.Verdict {
			culprits = snapshot.Union(culprits, v.Err.Report().Culprits)
		}
	}
	return len(culprits)
}

func (e *Engine) brokenGroup(id uint64, err *fault.Error) *brokenGroup {
	if e.broken[id] == nil {
		e.broken[id] = &brokenGroup{err: err}
	}
	return e.broken[id]
}

// endAfterVerdict ends a call whose exchange a verdict has ended, as soon as its memory is safe.
func (c *call) endAfterVerdict(err *fault.Error) {
	e := c.engine
	if t := c.transfer; t != nil && t.scratch.Layout.Run > 0 {
		// A member that still reads it must fail, and not find another transfer's numbers there.
		e.dma.FreeScratch(t.scratch.End)
		t.scratch = scratch{}
	}
	if !c.exposed || e.verdictOn(c.group) == nil {
		c.end(err)
		return
	}
	c.result = err
	c.releaseTransfer()
	b := e.brokenGroup(c.group.id, err)
	b.calls = append(b.calls, c)
	if b.stopped == nil {
		b.stopped = map[int]bool{e.node.Rank(): true}
		for _, rank := range c.group.ranks {
			if !b.stopped[rank] && e.core.RankError(rank) == nil {
				e.node.Peer(rank).Post(wire.StopGroup, wire.AppendError(e.node.Body().Uint64(c.group.id), err))
			}
		}
	}
	e.recheckBrokenGroups()
}

func (e *Engine) onStopGroup(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	id, err := r.Uint64(), wire.ReadError(&r)
	if r.End() != nil || err == nil {
		return wire.ErrMalformed
	}
	e.core.AfterLocalVerdict(err, func() {
		b := e.brokenGroup(id, err)
		b.askers = append(b.askers, from.Rank())
		e.failBrokenCalls()
		e.recheckBrokenGroups()
	})
	return nil
}

func (e *Engine) onGroupStopped(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	b := e.broken[r.Uint64()]
	if r.End() != nil || b == nil || b.stopped == nil {
		return wire.ErrMalformed
	}
	b.stopped[from.Rank()] = true
	e.recheckBrokenGroups()
	return nil
}

// recheckBrokenGroups gives the answers that are due, and ends the calls whose memory has become safe.
func (e *Engine) recheckBrokenGroups() {
	for id, b := range e.broken {
		if ch := e.channels[id]; ch == nil || ch.transfers.Len() == 0 {
			for _, rank := range b.askers {
				e.node.Peer(rank).Post(wire.GroupStopped, e.node.Body().Uint64(id))
			}
			b.askers = nil
		}
		if len(b.calls) > 0 && e.allStopped(b) {
			calls := b.calls
			b.calls = nil
			for _, c := range calls {
				c.end(c.result)
			}
		}
	}
}

func (e *Engine) allStopped(b *brokenGroup) bool {
	all := true
	for _, rank := range b.calls[0].group.ranks {
		// Go through all of them, since Separated asks for the confirmations that it lacks.
		if !b.stopped[rank] && (!e.node.Peer(rank).Dropped() || !e.dma.Separated(rank)) {
			all = false
		}
	}
	return all
}
