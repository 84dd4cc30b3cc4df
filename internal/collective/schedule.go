package collective

import "github.com/sluice/sluice/internal/collective/plan"

// A round sends a step to one member of the group, receives one from it, or both.
type round struct {
	member        int
	send, receive bool
	role          role
}

// A role says what a step carries. Its number is part of the wire format.
type role uint8

const (
	swap     role = iota // A partial result, which both sides combine with their own.
	foldIn               // The value of a member that sits out the swaps, sent to its neighbour.
	announce             // The neighbour's call, sent back with no value, so that a closing member can answer it.
	foldOut              // The final result, which the neighbour sends to that member. It needs no answer.
	toAll                // A member's value, sent to every other member.
	tooLong              // Sent instead of toAll if the value is too long.
)

// schedule returns one member's rounds of recursive doubling: in round k, each member swaps its partial result with
// the member whose number differs in bit k. If the size is not a power of two, the first members form pairs. The odd
// member of each pair gives its value to the even one, sits out the swaps, and then receives the result.
func schedule(index, size int) []round {
	tree := plan.NewTree(size)
	leaf := tree.Leaf(index)
	if first := tree.Member(leaf); first != index {
		return foldInto(first)
	}
	rounds, paired := []round{}, leaf < tree.Pairs
	if paired {
		rounds = append(rounds, round{member: index + 1, send: true, receive: true, role: announce})
	}
	for bit := 1; bit < tree.Leaves; bit *= 2 {
		rounds = append(rounds, round{member: tree.Member(leaf ^ bit), send: true, receive: true, role: swap})
	}
	if paired {
		rounds = append(rounds, round{member: index + 1, send: true, role: foldOut})
	}
	return rounds
}

func foldInto(member int) []round {
	return []round{{member: member, send: true, receive: true, role: foldIn}, {member: member, receive: true, role: foldOut}}
}

// In a starSchedule, all members give their values to the first one, and receive the result from it.
func starSchedule(index, size int) []round {
	if index > 0 {
		return foldInto(0)
	}
	var gather, broadcast []round
	for other := 1; other < size; other++ {
		gather = append(gather, round{member: other, send: true, receive: true, role: announce})
		broadcast = append(broadcast, round{member: other, send: true, role: foldOut})
	}
	return append(gather, broadcast...)
}
