package collective

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/event"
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
	// Combine merges the values of two adjacent runs of ranks. It must not change
	// them. If it is nil they are joined.
	Combine func(lower, upper []byte) []byte
}

// An exchange is one collective, by recursive doubling: in round k, each rank
// swaps what it has with the one whose number differs in bit k. Ranks beyond a
// power of two first give their value to a neighbour, and get the result from it.
//
// Both sides of a swap combine the same two values in the same order, so every
// rank ends with the same bits, whatever the timing. Every kind of collective
// takes the same steps, so ranks that disagree still finish, and all learn of it.
type exchange struct {
	op     ops.Op
	detail ledger.Detail
	Call
	engine *Engine
	group  *Group
	// patient says that a rank which is closing may yet take part: see excuse.
	patient bool

	// moves holds what is left to do; sent is set once the first has been sent.
	moves []move
	sent  bool
	// met counts the members, from the first, whose steps have come to a meeting.
	met int
	// unpulled holds the ends of long steps that their receivers have yet to ask
	// for, by rank.
	unpulled map[int][]byte
	// part is what it has so far.
	part
	accused bool
}

type witness struct {
	rank int32
	call string
	// blamed counts the ranks that verdicts had blamed when a rank closed without calling.
	blamed int32
}

func (e *Engine) newExchange(g *Group, call Call) *exchange {
	if g.moves == nil {
		plan := schedule
		switch {
		case g.star:
			plan = starSchedule
		case call.Name != snapshot.CloseCall && len(g.ranks) > 2 && len(g.ranks) <= largestCrowd && e.crowd(g.ranks):
			plan = crowdSchedule
		}
		g.moves = plan(g.index, len(g.ranks))
	}
	x := &exchange{Call: call, engine: e, group: g, moves: g.moves}
	x.detail.Site, x.detail.Group = call.Site, &g.entry
	x.witnesses[0], x.value = witness{rank: int32(e.node.Rank()), call: call.Name}, call.Value
	return x
}

func (x *exchange) launch(span ledger.Span, ticket ops.Ticket) event.ID {
	id := x.engine.core.Open(&x.op, x, ledger.Collective, ticket)
	x.op.Entry.Label, x.op.Entry.Span, x.op.Entry.Detail = x.Name, span, &x.detail
	x.engine.core.Launch(&x.op, nil)
	return id
}

// Start implements ops.Body.
func (x *exchange) Start() {
	x.op.Entry.Set(ledger.Ready, ledger.OnMember, ledger.NoPeer)
	l := x.engine.line(x.group.id)
	l.calls.Push(x)
	x.engine.advance(l)
}

// Recycle implements ops.Body.
func (*exchange) Recycle() {}

// advance reports whether every move has been made.
func (x *exchange) advance(l *line) bool {
	if len(x.moves) > 0 && x.moves[0].role == direct && !x.meet(l) {
		return false
	}
	for ; len(x.moves) > 0; x.moves, x.sent = x.moves[1:], false {
		m := x.moves[0]
		rank := x.group.ranks[m.index]
		if !x.sent {
			x.sent = true
			x.op.Entry.Set(ledger.Started, ledger.OnMember, rank)
			if m.send {
				x.send(rank, m.role)
			}
		}
		if m.receive {
			s := x.engine.take(l, rank)
			if s == nil {
				return false
			}
			x.absorb(s, m)
		}
	}
	for rank := range x.unpulled {
		x.op.Entry.Set(ledger.Started, ledger.OnMember, rank)
		return false
	}
	return true
}

func (x *exchange) absorb(s *step, m move) {
	if m.role == foldOut {
		x.part = s.part
	}
	if m.role == foldIn || m.role == foldOut {
		return
	}
	if m.index < x.group.index {
		x.part = x.join(&s.part, &x.part)
	} else {
		x.part = x.join(&x.part, &s.part)
	}
}

// A part is what a run of adjacent ranks has brought.
type part struct {
	// witnesses are the lowest rank and its call, and one whose call differs.
	witnesses [2]witness
	value     []byte
}

func (p *part) mismatched() bool { return p.witnesses[1].call != "" }

func (x *exchange) join(lower, upper *part) part {
	both := part{witnesses: lower.witnesses}
	for _, other := range upper.witnesses {
		if !both.mismatched() && other.call != both.witnesses[0].call {
			both.witnesses[1] = other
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

func (x *exchange) disagreement() string {
	a, b := x.witnesses[0], x.witnesses[1]
	return fmt.Sprintf("rank %d called %s while rank %d called %s", a.rank, a.call, b.rank, b.call)
}

// awaitVerdict keeps a mismatch unfinished, so that the report can say who called
// what, and comes before the application can exit.
func (x *exchange) awaitVerdict() {
	if x.accused {
		return
	}
	x.accused = true
	x.op.Entry.Set(ledger.Started, ledger.OnMember, ledger.NoPeer)
	x.engine.accuse(snapshot.Finding{
		Cause: watchdog.CollectiveMismatch, Group: x.group.entry.String(), Evidence: x.disagreement(),
		Culprits: snapshot.Union([]int{int(x.witnesses[0].rank)}, []int{int(x.witnesses[1].rank)}),
	})
}
