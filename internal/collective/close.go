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

// Quiesce waits until every surviving rank has called it and the job is quiet, which means that no work is left on any
// rank. It reports false if cut links make that impossible to establish. The error is that of the first verdict that
// took a rank or a link out of the job. It takes the lock.
//
// In each check, every rank waits until it is idle, and the ranks then add up their idle states. A task can create work
// for a rank that had none, so one check is not enough. The job is quiet when no rank has done anything between two
// checks, because there was then a moment at which nothing was under way anywhere.
func (e *Engine) Quiesce(site ledger.Site) (quiet bool, verdict *fault.Error) {
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.closing, e.closeSite = true, site
	e.advanceAll()
	for !quiet {
		g := e.survivors()
		if g == nil {
			e.core.Drain(nil)
			break
		}
		quiet = e.awaitQuiet(g) || e.peerClosed
	}
	return quiet, e.verdictOn(e.world)
}

// An idleSum is the sum of the ranks' idle states (ops.IdleState). changed counts the ranks that have done something
// since the previous check.
type idleSum struct{ changed, open, framesInFlight int64 }

func (s idleSum) encode() []byte {
	return wire.Body(nil).Int64(s.changed).Int64(s.open).Int64(s.framesInFlight)
}

func decodeIdleSum(b []byte) idleSum {
	r := wire.NewReader(b)
	return idleSum{changed: r.Int64(), open: r.Int64(), framesInFlight: r.Int64()}
}

func addIdleSums(lower, upper []byte) []byte {
	a, b := decodeIdleSum(lower), decodeIdleSum(upper)
	return idleSum{a.changed + b.changed, a.open + b.open, a.framesInFlight + b.framesInFlight}.encode()
}

// awaitQuiet repeats the check until the group is quiet. It reports false if a check fails, as after a new verdict.
func (e *Engine) awaitQuiet(g *Group) bool {
	var last ops.IdleState
	// failedUserEvents is set if the previous check failed the awaited user events, and nothing has changed since.
	failedUserEvents := false
	for first := true; ; first = false {
		// Neither end of a cut link counts the frames that were lost on it.
		reachable := slices.DeleteFunc(slices.Clone(g.ranks), func(rank int) bool { return e.core.RankError(rank) != nil })
		idle := e.core.Drain(reachable)
		own := idleSum{open: int64(idle.Open), framesInFlight: idle.FramesInFlight}
		if first || idle.Changes != last.Changes {
			own.changed = 1
		}
		last = idle
		call := Call{Name: snapshot.CloseCall, Site: e.closeSite, Value: own.encode(), Combine: addIdleSums}
		sum, err := e.runAndUnlock(context.Background(), g, call, ops.Ticket{})
		e.node.Lock()
		switch all := decodeIdleSum(sum); {
		case err != nil:
			return false
		case all.changed > 0 || all.open > 0 && all.framesInFlight != 0:
			failedUserEvents = false
		case all.open == 0 || failedUserEvents:
			return true
		default:
			// The open operations wait for user events that nothing can trigger any more.
			failedUserEvents = true
			e.core.FailAwaitedUserEvents()
		}
	}
}

// Leave is the last barrier, called once the job is quiet. It returns when all ranks have called it or one has exited,
// so that no rank mistakes this rank's exit for a loss. It takes the lock.
func (e *Engine) Leave() {
	e.node.Lock()
	g := e.survivors()
	if g == nil {
		e.node.FlushAndUnlock()
		return
	}
	_, _ = e.runAndUnlock(context.Background(), g, Call{Name: snapshot.CloseCall, Site: e.closeSite}, ops.Ticket{})
}

// NotePeerLeft ends this rank's waits in Close. Call it when another rank has left a quiet job. It takes the lock.
func (e *Engine) NotePeerLeft() {
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.peerClosed = true
	e.advanceAll()
}

// survivors returns the group of the ranks that no verdict has taken out of the job. If links between them are cut,
// the group is a star around a rank that can reach all the others, or nil if there is no such rank.
func (e *Engine) survivors() *Group {
	anyVerdict := func(f func(*ops.Verdict) bool) bool { return slices.ContainsFunc(e.verdicts, f) }
	ranks := slices.DeleteFunc(slices.Clone(e.world.ranks), func(rank int) bool {
		return anyVerdict(func(v *ops.Verdict) bool { return v.Evicts(rank) })
	})
	hub := slices.IndexFunc(ranks, func(rank int) bool {
		return !anyVerdict(func(v *ops.Verdict) bool { return v.Isolates(rank, ranks) })
	})
	if hub < 0 {
		return nil
	}
	name := "\x00" + snapshot.CloseCall // The application cannot give a group such a name.
	star := anyVerdict(func(v *ops.Verdict) bool { return v.Splits(ranks) })
	if star {
		name += " in a star"
		ranks[0], ranks[hub] = ranks[hub], ranks[0]
	}
	g := NewGroup(name, ranks, e.node.Rank())
	// Reports show Close as a collective of the world group.
	g.description = e.world.description
	g.star, g.rounds = star, schedule(g.index, len(ranks))
	if star {
		g.rounds = starSchedule(g.index, len(ranks))
	}
	return g
}

// answerWithClose answers the steps of collectives that this rank will never call because it is closing, so that their
// callers get a mismatch instead of waiting. It keeps a task's steps, since a task here may still make that call.
func (e *Engine) answerWithClose(ch *channel) {
	e.discardSteps(ch, func(s *step) bool {
		if s.validDuringClose {
			return false
		}
		if len(s.value) < s.size {
			e.node.Peer(s.from).Post(wire.Pull, e.node.Body().Uint64(ch.id)) // The sender waits until its step is pulled.
		}
		answer := step{role: foldOut} // This role needs no answer in turn.
		answer.callers = [2]caller{s.callers[0], {rank: int32(e.node.Rank()), call: snapshot.CloseCall, culprits: int32(e.countCulprits())}}
		if s.role == foldIn {
			e.post(s.from, ch.id, &answer, nil) // The sender expects an announcement before the result.
		}
		if s.role != foldOut {
			e.post(s.from, ch.id, &answer, nil)
		}
		return true
	})
}
