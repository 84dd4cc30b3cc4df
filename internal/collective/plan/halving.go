package plan

// Recursive halving and doubling (Rabenseifner's algorithm) reduces a batch in two phases. In each round of the first,
// a member and its partner each keep half of their range, and combine the other's numbers for that half with their own.
// The second phase retraces those rounds, and copies the results. The first partners are adjacent members, which
// usually share a host, so the largest transfers stay off the network.
//
// The first member of a pair works for both (see Tree). Partial results are in scratch memory, at their position within
// the batch.

// minPieceBytes is what the last round should move, if the track's scratch memory allows it.
const minPieceBytes = 64 << 10

func (p *Plan) chooseHalving() {
	p.algorithm, p.Signals = builder.halveAndDouble, true
	p.chunkBytes = min(max(2*ChunkBytes, int64(p.tree.Leaves)*minPieceBytes), maxTrackBytes, roundUpToLine(max(p.Bytes, 1)))
	p.Batches, p.trackBytes = p.chunks(p.Bytes), p.chunkBytes
}

// An interval is a range of positions within a batch.
type interval struct{ at, bytes int64 }

// half returns the half of an interval that a leaf keeps in the round of a bit. Its partner keeps the other.
func (v interval) half(leaf, bit int) interval {
	lowerBytes := min(roundUpToLine(v.bytes/2), v.bytes)
	if leaf&bit == 0 {
		return interval{v.at, lowerBytes}
	}
	return interval{v.at + lowerBytes, v.bytes - lowerBytes}
}

func (b builder) halveAndDouble(batch int64) builder {
	start, n := b.chunk(batch, b.Bytes)
	leaf := b.tree.Leaf(b.Self)
	first := b.tree.Member(leaf)
	switch {
	case b.Self == first:
		b.leaf(leaf, start, n, b.scratch(b.Self, 0))
		b.halve(leaf, 1, start, interval{0, n})
		if leaf < b.tree.Pairs && b.Kind == AllReduce {
			b.signal(b.Self + 1)
		}
	case b.Kind == AllReduce:
		b.await(first)
		b.copy(Span{b.Self, Dst, start}, Span{first, Dst, start}, n)
	}
	return b
}

// halve does the round of a bit and all later ones for an interval of the batch at start, and then retraces them.
func (b *builder) halve(leaf, bit int, start int64, v interval) {
	if bit == b.tree.Leaves {
		owner := b.Self
		if b.Kind == Reduce {
			owner = b.Root
		}
		b.finishAverage(b.scratch(b.Self, v.at), v.bytes)
		b.copy(Span{owner, Dst, start + v.at}, b.scratch(b.Self, v.at), v.bytes)
		return
	}
	partner := b.tree.Member(leaf ^ bit)
	own := v.half(leaf, bit)
	ours, theirs := b.partialResult(leaf, bit, start, own.at), b.partialResult(leaf^bit, bit, start, own.at)
	if ours.Buffer == Scratch {
		b.signal(partner)
	}
	if theirs.Buffer == Scratch {
		b.await(partner)
	}
	b.combine(b.scratch(b.Self, own.at), ours, theirs, own.bytes)

	b.halve(leaf, 2*bit, start, own)

	// Writing the result takes two frames fewer than fetching the partner's. If its regions are in place, this
	// overwrites only numbers that both have read.
	if b.Kind == AllReduce {
		b.copy(Span{partner, Dst, start + own.at}, Span{b.Self, Dst, start + own.at}, own.bytes)
	}
	// The partner's signal also says that it has read this track's scratch memory, which the next batch overwrites.
	b.signal(partner)
	b.await(partner)
}

// partialResult returns where a leaf has its numbers for a position of the batch at start, before the round of a bit.
func (b *builder) partialResult(leaf, bit int, start, at int64) Span {
	member := b.tree.Member(leaf)
	if bit > 1 || leaf < b.tree.Pairs || b.tree.HalvesLeaf(b.Kernel, leaf) {
		return b.scratch(member, at)
	}
	return Span{member, Src, start + at}
}
