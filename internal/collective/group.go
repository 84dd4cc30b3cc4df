// Package collective runs the operations that every rank of a group calls, and the protocol of Close.
//
// A collective passes through these stages:
//
//  1. Run admits the call, and queues it behind its group's earlier calls (engine.go).
//  2. The call follows a fixed schedule of rounds (schedule.go). In each, it sends its partial result to one member, in
//     a message called a step, and combines it with that member's (exchange.go, step.go).
//  3. It finishes with the combination of all values, or waits for a verdict if the ranks made different calls.
//
// A small group on an oversubscribed host tries a single round first (alltoall.go). Close is a series of collectives
// that detect when the job is quiet (close.go).
package collective

import (
	"encoding/binary"
	"hash/fnv"
	"slices"

	"github.com/sluice/sluice/internal/core/ledger"
)

// A Group is an ordered list of ranks. It is only a description: two with the same name and ranks are the same group.
type Group struct {
	id    uint64
	ranks []int
	// index is this rank's position in ranks.
	index int
	// description is how the ledger and reports show the group.
	description ledger.Group
	// star is set if every step goes through the first rank, so that no other two ranks need a link.
	star bool
	// rounds is this rank's schedule, which the group's first collective sets.
	rounds []round
}

// NewGroup returns a group. The ranks must include self, and no rank twice.
func NewGroup(name string, ranks []int, self int) *Group {
	key := binary.LittleEndian.AppendUint32(nil, uint32(len(ranks)))
	for _, rank := range ranks {
		key = binary.LittleEndian.AppendUint32(key, uint32(rank))
	}
	hash := fnv.New64a()
	_, _ = hash.Write(append(key, name...)) // It never fails.
	ranks = slices.Clone(ranks)
	return &Group{id: hash.Sum64(), ranks: ranks, index: slices.Index(ranks, self), description: ledger.Group{Name: name, Ranks: ranks}}
}

// Ranks returns the group's ranks, which the caller must not change.
func (g *Group) Ranks() []int { return g.ranks }

// Index returns this rank's position in Ranks.
func (g *Group) Index() int { return g.index }
