package collective

import (
	"math/bits"
	"slices"

	"github.com/sluice/sluice/internal/core/ledger"
)

// Where ranks take turns on the cores, each round of an exchange costs every rank a turn or
// more, and a frame through a ring costs far less. So a small group meets in one round.
const (
	largestCrowd = 16
	// directBytes is the longest value that is worth sending to every member.
	directBytes = 1 << 10
)

// crowdSchedule is a meeting, and the usual moves in case a value is withheld.
func crowdSchedule(index, size int) []move {
	return append([]move{{role: direct}}, schedule(index, size)...)
}

// meet sends a step to every other member, and reports whether all theirs have come. It
// then leaves the moves that are still needed.
func (x *exchange) meet(l *line) bool {
	e, g, own := x.engine, x.group, direct
	if len(x.value) > directBytes {
		own = withheld
	}
	if !x.sent {
		x.sent = true
		for i := 1; i < len(g.ranks); i++ {
			x.send(g.ranks[(g.index+i)%len(g.ranks)], own)
		}
	}
	for ; x.met < len(g.ranks); x.met++ {
		if rank := g.ranks[x.met]; x.met != g.index && l.firstFrom(rank) < 0 {
			x.op.Entry.Set(ledger.Started, ledger.OnMember, rank)
			return false
		}
	}

	var (
		steps [largestCrowd]*step
		parts [largestCrowd]part
	)
	whole, agreed := own == direct, true
	for i, rank := range g.ranks {
		if parts[i] = x.part; i != g.index {
			at := l.firstFrom(rank)
			s := l.inbox[at]
			l.inbox = slices.Delete(l.inbox, at, at+1)
			steps[i], parts[i] = s, s.part
			whole, agreed = whole && s.role != withheld, agreed && !s.mismatched() && s.witnesses[0].call == x.Name
		}
	}
	if x.moves, x.sent = x.moves[1:], false; whole || !agreed {
		if !agreed {
			// Values of different calls must not be combined, nor withheld ones.
			x.Combine = nil
		}
		x.part, x.moves = x.fold(parts[:len(g.ranks)]), nil
		x.value = slices.Clone(x.value) // It may be a step's.
	}
	for _, s := range steps[:len(g.ranks)] {
		if s != nil {
			e.spareSteps.Put(s)
		}
	}
	return true
}

// fold joins every member's part in the order in which schedule would. It overwrites them.
func (x *exchange) fold(parts []part) part {
	for len(parts) > 1 {
		// The first pass brings the count down to a power of two, and each other halves it.
		pairs := len(parts) - 1<<(bits.Len(uint(len(parts)-1))-1)
		for i := range pairs {
			parts[i] = x.join(&parts[2*i], &parts[2*i+1])
		}
		parts = append(parts[:pairs], parts[2*pairs:]...)
	}
	return parts[0]
}
