package plan

import "slices"

// In a pipeline, a member fetches each chunk from one other member, and signals to those that fetch it in turn. The
// members stand in the order of Placement.Ring, so a chunk that goes round enters each host only once.

func (p *Plan) choosePipeline(algorithm func(builder, int64) builder) {
	p.algorithm, p.Signals, p.Batches = algorithm, true, p.chunks(p.Bytes)
	p.position = slices.Index(p.Ring, p.Self)
	if p.Kind == Broadcast {
		p.position = (p.position - slices.Index(p.Ring, p.Root) + p.Members) % p.Members
	}
}

// neighbour returns the member that stands some distance after this one in the ring, or before it.
func (p *Plan) neighbour(distance int) int {
	self := p.position
	if p.Kind == Broadcast {
		self += slices.Index(p.Ring, p.Root)
	}
	return p.Ring[(self+distance+p.Members)%p.Members]
}

// broadcastDownTree passes a chunk from the root down a chain, in which each member sends the data once. If there are
// too few chunks to keep a chain busy, it uses a binomial tree, which is less deep. position counts from the root.
func (b builder) broadcastDownTree(batch int64) builder {
	if b.position == 0 {
		return b
	}
	// A member's children are at the powers of two below limit.
	toParent, limit := 1, 2
	if b.Batches < 2*int64(b.Members) {
		toParent = b.position & -b.position
		limit = toParent
	}
	parent := b.neighbour(-toParent)
	if parent != b.Root {
		b.await(parent)
	}
	at, n := b.chunk(batch, b.Bytes)
	b.copy(Span{b.Self, Dst, at}, Span{parent, Dst, at}, n)
	for distance := limit / 2; distance > 0; distance /= 2 {
		if b.position+distance < b.Members {
			b.signal(b.neighbour(distance))
		}
	}
	return b
}

// allGatherRoundRing passes one chunk of every block round the ring.
func (b builder) allGatherRoundRing(batch int64) builder {
	previous := b.neighbour(-1)
	for distance := range b.Members {
		owner := b.neighbour(-distance)
		start, bytes := b.DstBlock(owner)
		at, n := b.chunk(batch, bytes)
		from := Span{owner, Src, at}
		if distance > 1 {
			b.await(previous)
			from = Span{previous, Dst, start + at}
		}
		if distance > 0 || !b.InPlace[b.Self] {
			b.copy(Span{b.Self, Dst, start + at}, from, n)
		}
		if distance > 0 && distance < b.Members-1 {
			b.signal(b.neighbour(1))
		}
	}
	return b
}
