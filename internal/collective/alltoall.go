package collective

import (
	"math/bits"
	"slices"

	"github.com/sluice/sluice/internal/core/ledger"
)

// On an oversubscribed host, each round costs every rank at least one context switch, and a frame through shared
// memory costs far less. So a small group there first has every member send its value to every other, in one round.
const (
	maxAllToAllRanks = 16
	// maxAllToAllBytes is the longest value that is worth sending to every member.
	maxAllToAllBytes = 1 << 10
)

// allToAllSchedule returns that round, followed by the usual rounds in case some value is too long for it.
func allToAllSchedule(index, size int) []round {
	return append([]round{{role: allToAll}}, schedule(index, size)...)
}

// allToAllRound sends a step to every other member, and reports whether all their steps have arrived. If so, it leaves
// in x.rounds only the rounds that are still needed.
func (x *exchange) allToAllRound(state *groupState) bool {
	g := x.group
	own := allToAll
	if len(x.value) > maxAllToAllBytes {
		own = tooLong
	}
	if !x.sent {
		x.sent = true
		for i := 1; i < len(g.ranks); i++ {
			x.send(g.ranks[(g.index+i)%len(g.ranks)], own)
		}
	}
	for ; x.arrived < len(g.ranks); x.arrived++ {
		if rank := g.ranks[x.arrived]; x.arrived != g.index && state.firstFrom(rank) < 0 {
			x.op.Entry.Set(ledger.Started, ledger.OnMember, rank)
			return false
		}
	}

	var steps [maxAllToAllRanks]*step
	var partials [maxAllToAllRanks]partial
	haveAllValues, sameCall := own == allToAll, true
	partials[g.index] = x.partial
	for i, rank := range g.ranks {
		if i != g.index {
			s := state.remove(state.firstFrom(rank))
			steps[i], partials[i] = s, s.partial
			haveAllValues = haveAllValues && s.role != tooLong
			sameCall = sameCall && !s.mismatched() && s.callers[0].call == x.Name
		}
	}
	x.rounds, x.sent = x.rounds[1:], false
	if !sameCall {
		x.Combine = nil // It must not see the values of other calls, or values that were left out.
	}
	if haveAllValues || !sameCall {
		x.rounds = nil
		x.partial = x.joinAll(partials[:len(g.ranks)])
		x.value = slices.Clone(x.value) // It may be the buffer of a step, which is about to be reused.
	}
	for _, s := range steps[:len(g.ranks)] {
		if s != nil {
			x.engine.spareSteps.Put(s)
		}
	}
	return true
}

// joinAll joins every member's partial result in the order that schedule would. It overwrites the slice.
func (x *exchange) joinAll(partials []partial) partial {
	for len(partials) > 1 {
		// The first pass brings the count down to a power of two, and each later pass halves it.
		pairs := len(partials) - 1<<(bits.Len(uint(len(partials)-1))-1)
		for i := range pairs {
			partials[i] = x.join(&partials[2*i], &partials[2*i+1])
		}
		partials = append(partials[:pairs], partials[2*pairs:]...)
	}
	return partials[0]
}
