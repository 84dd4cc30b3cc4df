package plan

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/testing/testenv"
)

var rounds = flag.Int("rounds", 1, "how many random collectives of each kind to run for each size of group")

func TestPlansGiveTheRightResultInAnyOrder(t *testing.T) {
	for round := range *rounds {
		for members := 1; members <= 41; members++ {
			for kind := Broadcast; kind <= AllToAllV; kind++ {
				// Small groups are cheap, and have the most special cases.
				for repeat := range max(1, 24/members) {
					r := rand.New(rand.NewPCG(uint64(round), uint64(repeat<<16|members<<8|int(kind))))
					plans := randomPlans(r, kind, members)
					if err := newMachine(plans).run(r); err != nil {
						t.Fatalf("round %d: %v\nthe first member has %+v and %+v", round, err, plans[0].Shape, plans[0].Placement)
					}
				}
			}
		}
	}
}

func TestScratchMemoryDoesNotGrowWithTheData(t *testing.T) {
	for _, members := range []int{1, 2, 3, 4, 7, 64, 1000, 4096} {
		for kind := Broadcast; kind <= AllToAll; kind++ {
			for _, placement := range []Placement{{}, {SharedMemory: true}, {SharedMemory: true, Mapped: true}} {
				placement.Ring, placement.InPlace = rand.New(rand.NewPCG(1, 1)).Perm(members), slices.Repeat([]bool{true}, members)
				p := Plan{Shape: Shape{Kind: kind, Members: members, Bytes: 1 << 40}, Placement: placement}
				p.Choose()
				if p.ScratchBytes() > 8<<20 || p.Tracks > MaxTracks {
					t.Errorf("%v among %d members has %d tracks and %d B of scratch memory", kind, members, p.Tracks, p.ScratchBytes())
				}
			}
		}
	}
}

// randomPlans returns every member's plan of one collective.
func randomPlans(r *rand.Rand, kind Kind, members int) []*Plan {
	shape := Shape{Kind: kind, Members: members, Root: r.IntN(members)}
	unit := int64(1)
	if kind.Reduces() {
		element := []reflect.Type{reflect.TypeFor[float32](), reflect.TypeFor[arith.Float16](), reflect.TypeFor[complex128]()}[r.IntN(3)]
		shape.Kernel = testenv.Must(arith.KernelFor([]arith.Operator{arith.Sum, arith.Average}[r.IntN(2)], arith.ElementOf(element)))
		unit = int64(shape.Kernel.ElementBytes())
	}
	// The largest sizes take every track through several batches.
	largest := int64(20 << 20)
	if kind.SplitsSrc() || kind.SplitsDst() {
		largest = max(largest/int64(members*members/4+1), ChunkBytes+1000)
	}
	size := func() int64 {
		if bytes := []int64{0, 1, lineBytes, 64 << 10, ChunkBytes / 2, ChunkBytes}; r.IntN(3) == 0 {
			return max(bytes[r.IntN(len(bytes))]/unit+r.Int64N(3)-1, 0) * unit
		}
		return r.Int64N(largest>>(r.IntN(3)*r.IntN(9))+1) / unit * unit
	}
	shape.Bytes = size()

	placement := Placement{SharedMemory: r.IntN(2) == 0, Ring: r.Perm(members)}
	placement.Mapped = placement.SharedMemory && r.IntN(2) == 0
	odds := r.IntN(3)
	for member := range members {
		hasBoth := kind != Broadcast && (!kind.Rooted() || member == shape.Root)
		placement.InPlace = append(placement.InPlace, hasBoth && r.IntN(2) < odds)
	}
	// sent[from][to] is the size of a block.
	sent := make([][]int64, members)
	for from := range sent {
		for to := range members {
			bytes := r.Int64N(shape.Bytes+1) * r.Int64N(2)
			if to < from && (placement.InPlace[from] || placement.InPlace[to]) {
				bytes = sent[to][from]
			}
			sent[from] = append(sent[from], bytes)
		}
	}
	unevenGather := kind == AllGather && r.IntN(3) == 0
	var plans []*Plan
	for member := range members {
		p := &Plan{Shape: shape, Placement: placement}
		p.Self = member
		if kind == AllToAllV || unevenGather {
			p.Bytes, p.SrcAt, p.DstAt = 0, []int64{0}, []int64{0}
			for other := range members {
				out, in := sent[member][other], sent[other][member]
				if unevenGather {
					out, in = 0, sent[other][0]
				}
				p.Bytes, p.SrcAt, p.DstAt = max(p.Bytes, out, in), append(p.SrcAt, p.SrcAt[other]+out), append(p.DstAt, p.DstAt[other]+in)
			}
		}
		p.Choose()
		plans = append(plans, p)
	}
	return plans
}

// A term stands for an expression of the members' numbers. Equal expressions have equal terms, and the zero term is
// memory that holds nothing of use.
type term uint64

func mix(a, b term) term {
	x := (a*0x9e3779b97f4a7c15 ^ b) * 0xbf58476d1ce4e5b9
	return x ^ x>>31
}

func sourceOf(member int) term { return mix(1, term(member)) }
func combined(a, b term) term  { return mix(mix(2, min(a, b)), max(a, b)) }

func scaled(a term, numerator, denominator int) term {
	if numerator == denominator {
		return a
	}
	return mix(mix(mix(3, a), term(numerator)), term(denominator))
}

// reduction returns the term of a reduction's result. The first members form pairs, until a power of two of terms is
// left, and adjacent terms are then combined level by level.
func reduction(members int, k arith.Kernel) term {
	var level []term
	for member := range members {
		level = append(level, sourceOf(member))
	}
	pairs, halvings := 0, 1
	for ; len(level)&(len(level)-1) != 0; pairs++ {
		level = slices.Replace(level, pairs, pairs+2, combined(level[pairs], level[pairs+1]))
	}
	if k.Halves() && pairs > 0 {
		halvings = 2
		for i := pairs; i < len(level); i++ {
			level[i] = scaled(level[i], 1, 2)
		}
	}
	for ; len(level) > 1; level, halvings = level[:len(level)/2], 2*halvings {
		for i := range len(level) / 2 {
			level[i] = combined(level[2*i], level[2*i+1])
		}
	}
	switch {
	case k.Halves():
		return scaled(level[0], halvings, members)
	case k.Averages():
		return scaled(level[0], 1, members)
	}
	return level[0]
}

// checkResults compares each destination with what the collective should leave there.
func (m *machine) checkResults() error {
	for member, p := range m.plans {
		var err error
		want := func(at, n int64, t term, origin int64) {
			for _, s := range m.segments(member, Span{member, Dst, at}, n) {
				if start := m.buffers[member][Dst].offset + at; s.term != t || s.origin-s.at != origin-start {
					err = fmt.Errorf("member %d has the wrong data at position %d", member, at+s.at-start)
				}
			}
		}
		switch kind := p.Kind; {
		case (kind == Reduce || kind == Gather) && member != p.Root:
		case kind == ReduceScatter:
			want(0, p.Bytes, reduction(p.Members, p.Kernel), int64(member)*p.Bytes)
		case kind.Reduces():
			want(0, p.Bytes, reduction(p.Members, p.Kernel), 0)
		case kind == Broadcast:
			want(0, p.Bytes, sourceOf(p.Root), 0)
		case kind == Scatter:
			want(0, p.Bytes, sourceOf(p.Root), int64(member)*p.Bytes)
		default:
			for from, sender := range m.plans {
				var origin int64
				if kind.Routes() {
					origin, _ = sender.SrcBlock(member)
				}
				at, n := p.DstBlock(from)
				want(at, n, sourceOf(from), origin)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
