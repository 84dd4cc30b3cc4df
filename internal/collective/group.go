// Package collective runs the operations that every rank of a group calls, and the protocol of Close.
//
// A collective passes through these stages (call.go):
//
//  1. A call on regions (regions.go) or on Go values (values.go) is checked, admitted, and queued behind its group's
//     earlier calls (channel.go, batch.go).
//  2. The members have an exchange (exchange.go). It follows a fixed schedule of rounds (schedule.go, oneround.go). In
//     each round a member sends a message, called a step (step.go), to another. At the end, each knows whether all made
//     the same call. If they did not, the call waits for a verdict.
//  3. Small data travels in the steps of that exchange (eager.go, route.go), and the call is then complete. For large
//     data, the steps carry the handles of the members' regions. If a member's preconditions have not fired, the steps
//     carry neither, and the members have another exchange once they have.
//  4. Each member then does its part of the transfer (transfer.go, track.go, scratch.go), as package plan says.
//  5. A last exchange shows that all members have finished, or passes on the failure of one.
//
// verdict.go fails the calls of a group that has lost a member or a link. Close is a series of collectives that detect
// when the job is quiet (close.go).
package collective

import (
	"encoding/binary"
	"hash/fnv"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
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

	// The rank's lock guards the rest. The group's first collective sets rounds, which is this rank's schedule, and
	// sharesMemory. Its first transfer sets ring. See plan.Placement for those two.
	rounds       []round
	sharesMemory bool
	ring         []int
	// details remembers the descriptions of recent calls on regions, so that a repeated call allocates nothing.
	details map[signature]*ledger.Detail
	// lastDetail is that of the latest call, which had lastSignature.
	lastSignature signature
	lastDetail    *ledger.Detail
	// refusal is the failure of a call on regions that took no place in the group's order, or nil.
	refusal *event.Failure
}

// A Topology says where ranks are. It must give the same answers on every rank.
type Topology interface {
	// OversubscribedOnOneHost reports whether some ranks share one host that has too few cores.
	OversubscribedOnOneHost(ranks []int) bool
	MayShareMemory(a, b int) bool
	// OrderByHost returns the indices of ranks, in an order in which those of each host are adjacent.
	OrderByHost(ranks []int) []int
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

// prepare chooses the group's schedule, unless it has one.
func (g *Group) prepare(t Topology) {
	if g.rounds != nil {
		return
	}
	size := len(g.ranks)
	g.rounds = schedule(g.index, size)
	if size > 2 && size <= maxOneRoundRanks && t.OversubscribedOnOneHost(g.ranks) {
		g.rounds = slices.Insert(g.rounds, 0, round{role: toAll})
	}
	g.sharesMemory = !slices.ContainsFunc(g.ranks, func(rank int) bool { return !t.MayShareMemory(g.ranks[0], rank) })
}

// checkOrder returns an error if a call has been refused and the application does not know that yet. Its next call would
// be matched with the one that the other members made in place of the refused one, which may well have the same size.
func (g *Group) checkOrder() *fault.Error {
	if g.refusal == nil || g.refusal.Observed {
		return nil
	}
	return fault.New(fault.Invalid, "an earlier collective of the group was refused, and nobody has waited for it: %s", g.refusal.Err.Text)
}
