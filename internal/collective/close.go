package collective

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/wire"
)

// excuse answers, for a rank that is closing, the steps of collectives that it will
// never call, so that their callers get a mismatch instead of waiting. A step from
// a task is left alone: a task that is yet to come may call it here.
func (e *Engine) excuse(l *line) {
	l.inbox = slices.DeleteFunc(l.inbox, func(s *step) bool {
		if s.patient {
			return false
		}
		if len(s.value) < s.size {
			e.node.Peer(s.from).Post(wire.Pull, e.node.Body().Uint64(l.id))
		}
		// It has the role that asks for no answer.
		answer := step{role: foldOut}
		answer.witnesses = [2]witness{s.witnesses[0], {rank: int32(e.node.Rank()), call: snapshot.CloseCall, blamed: int32(e.blamed())}}
		if s.role == foldIn {
			answer.post(e.node, s.from, l.id)
		}
		if s.role != foldOut {
			answer.post(e.node, s.from, l.id)
		}
		return true
	})
}

// survivors returns the group of the ranks that no verdict has taken out of the job. If
// links between them are cut it is a star, or nil if no rank can reach all the others.
func (e *Engine) survivors() *Group {
	anyRuling := func(f func(*ops.Verdict) bool) bool { return slices.ContainsFunc(e.rulings, f) }
	ranks := slices.DeleteFunc(slices.Clone(e.world.ranks), func(rank int) bool {
		return anyRuling(func(r *ops.Verdict) bool { return r.Evicts(rank) })
	})
	hub := slices.IndexFunc(ranks, func(rank int) bool {
		return !anyRuling(func(r *ops.Verdict) bool { return r.Isolates(rank, ranks) })
	})
	if hub < 0 {
		return nil
	}
	// The names are ones that the application cannot give a group.
	name, star := "\x00"+snapshot.CloseCall, anyRuling(func(r *ops.Verdict) bool { return r.Splits(ranks) })
	if star {
		name, ranks[0], ranks[hub] = name+" in a star", ranks[hub], ranks[0]
	}
	g := NewGroup(name, ranks, e.node.Rank())
	g.star = star
	// To the application, Close is a call of the world's.
	g.entry = e.world.entry
	return g
}

// A census adds up the lulls of all ranks.
type census struct{ changed, open, notes int64 }

func (c census) encode() []byte { return wire.Body(nil).Int64(c.changed).Int64(c.open).Int64(c.notes) }

func decodeCensus(b []byte) census {
	r := wire.NewReader(b)
	return census{changed: r.Int64(), open: r.Int64(), notes: r.Int64()}
}

func addCensuses(lower, upper []byte) []byte {
	a, b := decodeCensus(lower), decodeCensus(upper)
	return census{changed: a.changed + b.changed, open: a.open + b.open, notes: a.notes + b.notes}.encode()
}

// Quiesce returns once every rank that is left has called it and the job is quiet,
// and reports whether it could wait for that. The error is the first verdict that
// took a rank or a link from the job. It takes the lock.
//
// A task can make work for a rank that had none, so one look is not enough. The job
// is quiet when no rank has done anything between two censuses: there was then a
// moment at which nothing was under way anywhere.
func (e *Engine) Quiesce(site ledger.Site) (quiet bool, verdict *fault.Error) {
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.closing, e.closedAt = true, site
	e.advanceAll()
	for !quiet {
		g := e.survivors()
		if g == nil {
			e.core.Drain(nil)
			break
		}
		quiet = e.settle(g) || e.dissolved
	}
	return quiet, e.parted(e.world)
}

// settle takes censuses until the group is quiet, or reports that it has broken.
func (e *Engine) settle(g *Group) bool {
	var last ops.IdleState
	for round, stuck := 0, false; ; round++ {
		// Neither end of a cut link counts the notes that were lost on it.
		lull := e.core.Drain(slices.DeleteFunc(slices.Clone(g.ranks), func(rank int) bool { return e.core.LocalPairError(rank, rank) != nil }))
		own := census{open: int64(lull.Open), notes: lull.Notes}
		if round == 0 || lull.Changes != last.Changes {
			own.changed = 1
		}
		last = lull
		sum, err := e.run(context.Background(), g, Call{Name: snapshot.CloseCall, Site: e.closedAt, Value: own.encode(), Combine: addCensuses}, ops.Ticket{})
		e.node.Lock()
		switch all := decodeCensus(sum); {
		case err != nil:
			return false
		case all.changed > 0 || all.open > 0 && all.notes != 0:
			stuck = false
		case all.open == 0 || stuck:
			return true
		default:
			stuck = true
			e.core.FailAwaitedUserEvents()
		}
	}
}

// Leave is called once the job is quiet, and returns once no rank would take this
// one's end for a loss: when all have called it, or the first has gone. It takes
// the lock.
func (e *Engine) Leave() {
	e.node.Lock()
	g := e.survivors()
	if g == nil {
		e.node.FlushAndUnlock()
		return
	}
	_, _ = e.run(context.Background(), g, Call{Name: snapshot.CloseCall, Site: e.closedAt}, ops.Ticket{})
}

// Dissolve ends Quiesce or Leave because another rank has left the quiet job. It takes the lock.
func (e *Engine) Dissolve() {
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.dissolved = true
	e.advanceAll()
}
