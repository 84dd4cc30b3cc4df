package plan

import "math/bits"

// Members that share memory cannot map each other's attached or GPU memory, but they can map each other's scratch
// memory. So each copies a batch of its source there, combines its own piece of everyone's, and leaves the result there
// for the others to fetch. That takes half the copies that streaming through the link would.

func (p *Plan) chooseStagedReduction() {
	members, slots := int64(p.Members), int64(bits.Len(uint(p.Members-1)))
	p.algorithm, p.Signals = builder.reduceStaged, true
	p.slotBytes = roundUpToLine((min(max(p.Bytes, 1), ChunkBytes) + members - 1) / members)
	p.chunkBytes = members * p.slotBytes
	p.Batches, p.trackBytes = p.chunks(p.Bytes), p.chunkBytes+slots*p.slotBytes
}

// reduceStaged keeps the batch's operands at the start of the track's scratch memory, and its slots after them. A signal
// also says that its sender has read what the previous signal announced, so that can be overwritten.
func (b builder) reduceStaged(batch int64) builder {
	start, n := b.chunk(batch, b.Bytes)
	piece := func(member int) (at, bytes int64) {
		at = min(int64(member)*b.slotBytes, n)
		return at, min(n-at, b.slotBytes)
	}
	at, bytes := piece(b.Self)
	b.copy(b.scratch(b.Self, 0), Span{b.Self, Src, start}, at)
	b.copy(b.scratch(b.Self, at+bytes), Span{b.Self, Src, start + at + bytes}, n-at-bytes)
	b.signalAll()
	for i := 1; i < b.Members; i++ {
		b.await((b.Self + i) % b.Members)
	}

	b.staged, b.stagedFrom, b.slotsAt = true, start, b.chunkBytes
	b.finishAverage(b.subtree(b.tree.Leaf(b.Self), b.tree.Leaves, start+at, bytes, 0), bytes)
	b.signalAll()

	for i := range b.Members {
		member := (b.Self + i) % b.Members
		if i > 0 {
			b.await(member)
		}
		if at, bytes := piece(member); b.Kind == AllReduce || b.Self == b.Root {
			b.copy(Span{b.Self, Dst, start + at}, b.scratch(member, b.slotsAt), bytes)
		}
	}
	return b
}

func (b *builder) signalAll() {
	for i := 1; i < b.Members; i++ {
		b.signal((b.Self + i) % b.Members)
	}
}

// source returns where this member reads another's numbers for a position.
func (b *builder) source(member int, at int64) Span {
	if b.staged && member != b.Self {
		return b.scratch(member, at-b.stagedFrom)
	}
	return Span{member, Src, at}
}
