package plan

import (
	"math/bits"

	"github.com/sluice/sluice/internal/base/arith"
)

// A Tree is the order in which a reduction combines the members' numbers. Every algorithm keeps to it, so the bits of
// a result depend only on the size of the group.
//
// It is a complete binary tree with Leaves leaves, a power of two. Each of the first Pairs leaves is the combination
// of two adjacent members, and each later one is a single member.
type Tree struct{ Leaves, Pairs int }

// NewTree returns the tree of a group.
func NewTree(members int) Tree {
	leaves := 1 << (bits.Len(uint(members)) - 1)
	return Tree{Leaves: leaves, Pairs: members - leaves}
}

// Leaf returns a member's leaf.
func (t Tree) Leaf(member int) int { return max(member/2, member-t.Pairs) }

// Member returns the first member of a leaf.
func (t Tree) Member(leaf int) int { return leaf + min(leaf, t.Pairs) }

// HalvesLeaf reports whether a leaf's numbers must be halved before they are combined. A kernel that halves each sum
// does so once more for a pair than for a single member, and this makes up for that.
func (t Tree) HalvesLeaf(k arith.Kernel, leaf int) bool {
	return k.Halves() && t.Pairs > 0 && leaf >= t.Pairs
}

// Factor returns the fraction by which the combination of all leaves must be multiplied to give the result.
func (t Tree) Factor(k arith.Kernel) (numerator, denominator int) {
	members := t.Leaves + t.Pairs
	switch {
	case !k.Averages() || k.Halves() && t.Pairs == 0:
		return 1, 1
	case k.Halves():
		return 2 * t.Leaves, members
	}
	return 1, members
}

// leaf returns where the value of a leaf is for n bytes from position at. If that must be computed, it goes to scratch.
func (b *builder) leaf(leaf int, at, n int64, scratch Span) Span {
	member := b.tree.Member(leaf)
	src := b.source(member, at)
	switch {
	case leaf < b.tree.Pairs:
		b.combine(scratch, src, b.source(member+1, at), n)
	case b.tree.HalvesLeaf(b.Kernel, leaf):
		b.copy(scratch, src, n)
		b.scale(scratch, n, 1, 2)
	default:
		return src
	}
	return scratch
}

// finishAverage turns the combination of all leaves into the result.
func (b *builder) finishAverage(sum Span, n int64) {
	numerator, denominator := b.tree.Factor(b.Kernel)
	b.scale(sum, n, numerator, denominator)
}
