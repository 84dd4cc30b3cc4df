package plan

import (
	"math/bits"
	"slices"
)

// In a direct algorithm, each byte of each destination is written by one member, from sources that nothing overwrites
// before that member has read them. So no member waits for another.

// share returns the range of a reduction's or a broadcast's positions that this member is responsible for.
func (p *Plan) share() (at, bytes int64) {
	if p.Kind == ReduceScatter {
		return p.SrcBlock(p.Self)
	}
	each := roundUpToLine((p.Bytes + int64(p.Members) - 1) / int64(p.Members))
	at = min(int64(p.Self)*each, p.Bytes)
	return at, min(p.Bytes-at, each)
}

// chunkShare cuts the member's share into batches, each of which needs scratch memory for some number of chunks.
func (p *Plan) chunkShare(slots int64) {
	_, bytes := p.share()
	p.chunkBytes = min(p.chunkBytes, maxTrackBytes/max(slots, 1)&^(lineBytes-1), roundUpToLine(max(bytes, 1)))
	p.Batches, p.slotBytes, p.trackBytes = p.chunks(bytes), p.chunkBytes, slots*p.chunkBytes
}

func (p *Plan) chooseDirectReduction() {
	p.algorithm = builder.reduceShare
	p.chunkShare(int64(bits.Len(uint(p.Members - 1))))
}

// reduceShare reads a chunk of the member's share from every source, and writes the result to all that need it.
func (b builder) reduceShare(batch int64) builder {
	start, bytes := b.share()
	within, n := b.chunk(batch, bytes)
	at := start + within
	result := b.subtree(b.tree.Leaf(b.Self), b.tree.Leaves, at, n, 0)
	b.finishAverage(result, n)
	switch {
	case b.Members == 1 && b.InPlace[0]:
	case b.Kind == ReduceScatter:
		b.copy(Span{b.Self, Dst, within}, result, n)
	case b.Kind == Reduce:
		b.copy(Span{b.Root, Dst, at}, result, n)
	default:
		for i := range b.Members {
			b.copy(Span{(b.Self + i) % b.Members, Dst, at}, result, n)
		}
	}
	return b
}

// subtree combines the subtree of some number of leaves that holds a given leaf, and returns where the result is. It
// uses the slots from slot on. Each member starts at its own leaf, so they do not all read one source at once.
func (b *builder) subtree(leaf, leaves int, at, n, slot int64) Span {
	result := b.scratch(b.Self, b.slotsAt+slot*b.slotBytes)
	if leaves == 1 {
		return b.leaf(leaf, at, n, result)
	}
	near := b.subtree(leaf, leaves/2, at, n, slot)
	far := b.subtree(leaf^(leaves/2), leaves/2, at, n, slot+1)
	b.combine(result, near, far, n)
	return result
}

func (p *Plan) chooseDirectBroadcast() {
	p.algorithm = builder.broadcastShare
	if p.Members > 2 {
		p.chunkShare(1)
	} else {
		p.chunkShare(0)
	}
}

// broadcastShare copies a chunk of the member's share from the root to all others. So the root works too, and its
// memory is read only once.
func (b builder) broadcastShare(batch int64) builder {
	start, bytes := b.share()
	within, n := b.chunk(batch, bytes)
	from := Span{b.Root, Dst, start + within}
	if b.Members > 2 && b.Self != b.Root {
		b.copy(b.scratch(b.Self, 0), from, n)
		from = b.scratch(b.Self, 0)
	}
	for i := range b.Members {
		if member := (b.Self + i) % b.Members; member != b.Root {
			b.copy(Span{member, Dst, start + within}, from, n)
		}
	}
	return b
}

func (p *Plan) chooseDirectBlocks() {
	p.chunkBytes = min(p.chunkBytes, max(p.Bytes, 1))
	if p.Kind.Rooted() {
		p.algorithm, p.Batches = builder.copyOwnBlock, p.chunks(p.Bytes)
		return
	}
	p.algorithm, p.Batches = builder.fetchBlock, p.chunks(p.Bytes)*int64(p.Members)
	if !p.Mapped {
		p.Tracks = int(min(usualTracks*ChunkBytes/p.chunkBytes, MaxTracks))
	}
	if p.Kind.Routes() && slices.Contains(p.InPlace, true) {
		p.trackBytes = p.chunkBytes
	}
}

// copyOwnBlock copies a chunk of the member's block to the root of a gather, or from the root of a scatter.
func (b builder) copyOwnBlock(batch int64) builder {
	at, n := b.chunk(batch, b.Bytes)
	switch inRoot := int64(b.Self)*b.Bytes + at; {
	case b.InPlace[b.Self]:
	case b.Kind == Gather:
		b.copy(Span{b.Root, Dst, inRoot}, Span{b.Self, Src, at}, n)
	default:
		b.copy(Span{b.Self, Dst, at}, Span{b.Root, Src, inRoot}, n)
	}
	return b
}

// fetchBlock fetches a chunk of another member's block in an all-gather or an all-to-all. Each member starts with a
// different one.
func (b builder) fetchBlock(batch int64) builder {
	i, other := batch/int64(b.Members), (b.Self+int(batch%int64(b.Members)))%b.Members
	start, bytes := b.DstBlock(other)
	var theirs int64
	if b.Kind == AllToAll || b.Kind == AllToAllV && other == b.Self {
		theirs, _ = b.SrcBlock(b.Self)
	}
	switch {
	case other == b.Self && b.InPlace[b.Self]:
	case b.Kind.Routes() && (b.InPlace[b.Self] || b.InPlace[other]):
		b.swapBlocks(other, theirs, i)
	default:
		at, n := b.chunk(i, bytes)
		b.copy(Span{b.Self, Dst, start + at}, Span{other, Src, theirs + at}, n)
	}
	return b
}

// swapBlocks exchanges the i-th chunk of this member's half of two blocks, at least one of which is in place. The other
// member exchanges the other half. theirs is where the block lies in that member's regions.
func (b *builder) swapBlocks(other int, theirs, i int64) {
	src, _ := b.SrcBlock(other)
	dst, bytes := b.DstBlock(other)
	start, end := int64(0), min(roundUpToLine(bytes/2), bytes)
	if b.Self > other {
		start, end = end, bytes
	}
	at, n := b.chunk(i, end-start)
	at += start
	b.copy(b.scratch(b.Self, 0), Span{b.Self, Src, src + at}, n)
	b.copy(Span{b.Self, Dst, dst + at}, Span{other, Src, theirs + at}, n)
	b.copy(Span{other, Dst, theirs + at}, b.scratch(b.Self, 0), n)
}
