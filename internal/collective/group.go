// Package collective has the operations that every rank of a group calls.
package collective

import (
	"encoding/binary"
	"hash/fnv"
	"slices"

	"github.com/sluice/sluice/internal/core/ledger"
)

// A Group is some ranks in an order. It is only a description: two with the same
// name and ranks are the same group.
type Group struct {
	id    uint64
	ranks []int
	// entry is how the ledger describes it.
	entry ledger.Group
	// index is this rank's place in ranks.
	index int
	// star is set if every step goes through the first rank, so that no other two need
	// a link.
	star bool
	// moves is how each of its collectives starts. The first one sets it.
	moves []move
}

// NewGroup returns a group that has this rank in it, and no rank twice.
func NewGroup(name string, ranks []int, self int) *Group {
	description := binary.LittleEndian.AppendUint32(nil, uint32(len(ranks)))
	for _, rank := range ranks {
		description = binary.LittleEndian.AppendUint32(description, uint32(rank))
	}
	hash := fnv.New64a()
	_, _ = hash.Write(append(description, name...)) // It never fails.
	ranks = slices.Clone(ranks)
	return &Group{id: hash.Sum64(), ranks: ranks, entry: ledger.Group{Name: name, Ranks: ranks}, index: slices.Index(ranks, self)}
}

// Ranks returns the group's ranks, which the caller must not change.
func (g *Group) Ranks() []int { return g.ranks }

// Index returns this rank's place among them.
func (g *Group) Index() int { return g.index }
