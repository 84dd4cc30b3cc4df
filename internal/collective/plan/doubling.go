package plan

// Bruck's algorithm does an all-gather in about log2 of the group's size in rounds, and so with as few partners. In each
// round, a member doubles the run of blocks that it has, which starts at its own, by fetching the run that follows.

func (p *Plan) chooseDoubling() {
	p.algorithm, p.Signals, p.Batches = builder.allGatherByDoubling, true, 1
}

func (b builder) allGatherByDoubling(int64) builder {
	if at, n := b.DstBlock(b.Self); !b.InPlace[b.Self] {
		b.copy(Span{b.Self, Dst, at}, Span{b.Self, Src, 0}, n)
	}
	for held := 1; held < b.Members; held *= 2 {
		partner := (b.Self + held) % b.Members
		b.signal((b.Self - held + b.Members) % b.Members)
		b.await(partner)
		last := partner + min(held, b.Members-held) - 1
		b.fetchRun(partner, partner, min(last, b.Members-1))
		if last >= b.Members {
			b.fetchRun(partner, 0, last-b.Members)
		}
	}
	return b
}

// fetchRun copies the blocks from first to last out of a member's destination.
func (b *builder) fetchRun(member, first, last int) {
	start, _ := b.DstBlock(first)
	lastAt, lastBytes := b.DstBlock(last)
	for at, end := start, lastAt+lastBytes; at < end; at += b.chunkBytes {
		b.copy(Span{b.Self, Dst, at}, Span{member, Dst, at}, min(end-at, b.chunkBytes))
	}
}
