package collective

import "github.com/sluice/sluice/internal/collective/plan"

// On an oversubscribed host, each round costs every rank at least one context switch, and a frame through shared
// memory costs far less. So a small group there first has every member send its value to every other, in one round.
// The usual rounds follow only if some value was too long for that.
const (
	maxOneRoundRanks = 16
	// maxOneRoundBytes is the longest value that is worth sending to every member.
	maxOneRoundBytes = 1 << 10
)

// doOneRound sends a step to every other member, and reports whether all their steps have arrived. If so, it leaves in
// x.rounds only the rounds that are still needed.
func (x *exchange) doOneRound(ch *channel) bool {
	g := x.group
	own := toAll
	if len(x.value) > maxOneRoundBytes {
		own = tooLong
	}
	if !x.sent {
		x.sent = true
		for i := 1; i < len(g.ranks); i++ {
			x.send(ch, (g.index+i)%len(g.ranks), own)
		}
	}
	for ; x.arrived < len(g.ranks); x.arrived++ {
		x.awaited = g.ranks[x.arrived]
		if x.arrived == g.index {
			continue
		}
		if at := x.engine.findWhole(ch, x.awaited); at < 0 {
			return false
		}
	}

	var steps [maxOneRoundRanks]*step
	var partials [maxOneRoundRanks]*partial
	noneTooLong, valuesWanted := own == toAll, x.hasValue()
	partials[g.index] = &x.partial
	for i, rank := range g.ranks {
		if i != g.index {
			s := ch.remove(ch.firstFrom(rank))
			x.routeIn(s)
			steps[i], partials[i] = s, &s.partial
			noneTooLong = noneTooLong && s.role != tooLong
			valuesWanted = valuesWanted && s.hasValue() && s.callers[0].call == x.callers[0].call
		}
	}
	x.rounds, x.sent = x.rounds[1:], false
	if !valuesWanted {
		x.merge = merge{} // It must not see the values of other calls, or values that were left out.
	}
	if noneTooLong || !valuesWanted {
		x.rounds = nil
		x.joinAll(partials[:len(g.ranks)])
		x.partial, *partials[0] = *partials[0], x.partial
	}
	for _, s := range steps[:len(g.ranks)] {
		if s != nil {
			x.engine.recycleStep(s)
		}
	}
	return true
}

// joinAll joins every member's partial result into the first, in the order that the usual rounds would.
func (x *exchange) joinAll(partials []*partial) {
	tree := plan.NewTree(len(partials))
	for pair := range tree.Pairs {
		x.join(partials[2*pair], partials[2*pair+1])
	}
	for bit := 1; bit < tree.Leaves; bit *= 2 {
		for leaf := 0; leaf < tree.Leaves; leaf += 2 * bit {
			x.join(partials[tree.Member(leaf)], partials[tree.Member(leaf+bit)])
		}
	}
}
