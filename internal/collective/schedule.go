package collective

import (
	"math/bits"
)

// A move is a step to a member of the group, from it, or both.
type move struct {
	index         int
	send, receive bool
	role          role
}

type role uint8

const (
	swap role = iota
	// The other roles are between a rank beyond the power of two and its neighbour.
	// The one that sends its value gets a greeting, which has none, and the result.
	foldIn
	greeting
	foldOut
	// In a crowd, each rank sends every other its value, or withholds one that is long.
	direct
	withheld
)

// schedule returns the moves of one member of a group.
func schedule(index, size int) []move {
	power := 1 << (bits.Len(uint(size)) - 1)
	pairs := size - power
	if index < 2*pairs && index%2 == 1 {
		return []move{{index: index - 1, send: true, receive: true, role: foldIn}, {index: index - 1, receive: true, role: foldOut}}
	}
	var moves []move
	number := index - pairs
	if index < 2*pairs {
		number, moves = index/2, append(moves, move{index: index + 1, send: true, receive: true, role: greeting})
	}
	for bit := 1; bit < power; bit *= 2 {
		other := number ^ bit
		moves = append(moves, move{index: other + min(other, pairs), send: true, receive: true, role: swap})
	}
	if index < 2*pairs {
		moves = append(moves, move{index: index + 1, send: true, role: foldOut})
	}
	return moves
}

// starSchedule folds every other member into the first.
func starSchedule(index, size int) []move {
	if index > 0 {
		return []move{{send: true, receive: true, role: foldIn}, {receive: true, role: foldOut}}
	}
	var greetings, results []move
	for other := 1; other < size; other++ {
		greetings = append(greetings, move{index: other, send: true, receive: true, role: greeting})
		results = append(results, move{index: other, send: true, role: foldOut})
	}
	return append(greetings, results...)
}
