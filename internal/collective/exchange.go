package collective

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/watchdog"
)

// MaxValueBytes limits one rank's encoded value.
const MaxValueBytes = 64 << 20

// A Call is one rank's part in a collective.
type Call struct {
	// Name describes the call, and must be the same on all ranks.
	Name  string
	Site  ledger.Site
	Value []byte
	// Combine merges the values of two adjacent ranges of members, without changing them. Nil means to concatenate.
	Combine func(lower, upper []byte) []byte
}

// An exchange is one collective on one rank. It implements ops.Body.
//
// Both sides of a swap combine the same two values in the same order, so every rank ends with the same bits, whatever
// the timing. Every kind of collective has the same rounds, so ranks that make different calls still finish them, and
// all learn of the mismatch.
type exchange struct {
	op     ops.Op
	detail ledger.Detail
	Call
	engine *Engine
	group  *Group
	// validDuringClose is set if a task or Close made the call. A rank that is closing may still join such a call.
	validDuringClose bool

	// rounds holds the unfinished rounds. sent is set once the step of the first of them has been sent.
	rounds []round
	sent   bool
	// arrived counts the members, from the first, whose steps of the all-to-all round have arrived.
	arrived int
	// unpulled holds, by rank, the rest of each long step that its receiver has yet to ask for.
	unpulled map[int][]byte
	partial
	mismatchReported bool
}

// A partial is the combined result of a range of adjacent members.
type partial struct {
	// callers holds the first member of the range, and then a member whose call differs, if there is one.
	callers [2]caller
	value   []byte
}

// A caller is a member, and the name of the call that it made.
type caller struct {
	rank int32
	call string
	// culprits is set only if the member called Close in place of the collective. It is its countCulprits at the time.
	culprits int32
}

func (p *partial) mismatched() bool { return p.callers[1].call != "" }

func (e *Engine) newExchange(g *Group, call Call) *exchange {
	switch size := len(g.ranks); {
	case g.rounds != nil:
	case g.star:
		g.rounds = starSchedule(g.index, size)
	case call.Name != snapshot.CloseCall && size > 2 && size <= maxAllToAllRanks && e.oversubscribed(g.ranks):
		g.rounds = allToAllSchedule(g.index, size)
	default:
		g.rounds = schedule(g.index, size)
	}
	x := &exchange{Call: call, engine: e, group: g, rounds: g.rounds}
	x.detail.Site, x.detail.Group = call.Site, &g.description
	x.callers[0] = caller{rank: int32(e.node.Rank()), call: call.Name}
	x.value = call.Value
	return x
}

func (x *exchange) Start() {
	x.op.Entry.Set(ledger.Ready, ledger.OnMember, ledger.NoPeer)
	state := x.engine.groupState(x.group.id)
	state.calls.Push(x)
	x.engine.advance(state)
}

func (*exchange) Recycle() {}

// advance runs as many rounds as it can, and reports whether the exchange has no more to send or receive.
func (x *exchange) advance(state *groupState) bool {
	if len(x.rounds) > 0 && x.rounds[0].role == allToAll {
		if done := x.allToAllRound(state); !done {
			return false
		}
	}
	for len(x.rounds) > 0 {
		r := x.rounds[0]
		rank := x.group.ranks[r.member]
		if !x.sent {
			x.sent = true
			x.op.Entry.Set(ledger.Started, ledger.OnMember, rank)
			if r.send {
				x.send(rank, r.role)
			}
		}
		if r.receive {
			s := x.engine.take(state, rank)
			switch {
			case s == nil:
				return false
			case r.role == foldIn: // The step is an announcement, which has no value.
			case r.role == foldOut:
				x.partial = s.partial
			case r.member < x.group.index:
				x.partial = x.join(&s.partial, &x.partial)
			default:
				x.partial = x.join(&x.partial, &s.partial)
			}
		}
		x.rounds, x.sent = x.rounds[1:], false
	}
	for rank := range x.unpulled {
		x.op.Entry.Set(ledger.Started, ledger.OnMember, rank)
		return false
	}
	return true
}

// join combines the results of two adjacent ranges. If their calls differ, the result has no value.
func (x *exchange) join(lower, upper *partial) partial {
	both := partial{callers: lower.callers}
	for _, other := range upper.callers {
		if !both.mismatched() && other.call != both.callers[0].call {
			both.callers[1] = other
		}
	}
	switch {
	case both.mismatched():
	case x.Combine != nil:
		both.value = x.Combine(lower.value, upper.value)
	case len(lower.value) == 0:
		both.value = upper.value
	default:
		both.value = slices.Concat(lower.value, upper.value)
	}
	return both
}

func (x *exchange) describeMismatch() string {
	a, b := x.callers[0], x.callers[1]
	return fmt.Sprintf("rank %d called %s while rank %d called %s", a.rank, a.call, b.rank, b.call)
}

// reportMismatch asks the watchdog for a verdict. The call stays unfinished until then, so that the report can say
// which rank called what, and is printed before the application can exit.
func (x *exchange) reportMismatch() {
	if x.mismatchReported {
		return
	}
	x.mismatchReported = true
	x.op.Entry.Set(ledger.Started, ledger.OnMember, ledger.NoPeer)
	x.engine.reportFinding(snapshot.Finding{
		Cause: watchdog.CollectiveMismatch, Group: x.group.description.String(), Evidence: x.describeMismatch(),
		Culprits: snapshot.Union([]int{int(x.callers[0].rank)}, []int{int(x.callers[1].rank)}),
	})
}
