package collective

import (
	"slices"

	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/net/wire"
)

// A router holds the blocks of an all-to-all that are passing through this member. It runs Bruck's algorithm on the
// partners of the group's schedule: in the round of each bit, a member forwards the blocks whose destinations differ
// from it in that bit. So each member sends about log2 of the group's size in steps, and not one to every other.
type router struct {
	blocks []block
	// buffers holds the memory of the blocks that are not borrowed.
	buffers [][]byte
}

// A block is the data from one member for another. On the wire, their indices and the data's size come first.
type block struct {
	from, to int
	data     []byte
}

const blockHeaderBytes = 12

func (r *router) reset(pool *bufferPool) {
	for _, buffer := range r.buffers {
		pool.put(buffer)
	}
	clear(r.buffers)
	clear(r.blocks)
	r.blocks, r.buffers = r.blocks[:0], r.buffers[:0]
}

// add takes over a buffer of encoded blocks between the members of a group, and reports whether it is well formed.
func (r *router) add(buffer []byte, members int) bool {
	r.buffers = append(r.buffers, buffer)
	in := wire.NewReader(buffer)
	for in.Len() > 0 {
		b := block{from: int(in.Uint32()), to: int(in.Uint32()), data: in.Text()}
		if max(b.from, b.to) >= members {
			return false
		}
		r.blocks = append(r.blocks, b)
	}
	return in.End() == nil
}

// routeOwn gives the exchange's value to its router, as this member's blocks. cut returns where each lies in the value.
func (x *exchange) routeOwn(cut func(member int) (at, bytes int64)) {
	for member := range x.group.ranks {
		at, n := cut(member)
		x.router.blocks = append(x.router.blocks, block{from: x.group.index, to: member, data: x.value[at:][:n]})
	}
	if !x.borrowed {
		x.router.buffers = append(x.router.buffers, x.value)
	}
	x.value, x.borrowed = nil, false
}

// routeIn gives the value of a step to the router, if the exchange has one and the step belongs to the same call.
func (x *exchange) routeIn(s *step) {
	if !x.merge.routes || !s.hasValue() || s.callers[0].call != x.callers[0].call {
		return
	}
	wellFormed := x.router.add(s.value, len(x.group.ranks))
	s.value = nil
	if !wellFormed {
		s.err = errOtherValues
	}
}

// routeOut takes out the blocks that a step to a member must carry, and appends them to parts.
func (x *exchange) routeOut(parts [][]byte, member int, r role) [][]byte {
	tree := plan.NewTree(len(x.group.ranks))
	own := tree.Leaf(x.group.index)
	bit := own ^ tree.Leaf(member)
	// Make room first, since parts points into the headers.
	x.engine.headers = slices.Grow(x.engine.headers[:0], blockHeaderBytes*len(x.router.blocks))
	headers, kept := x.engine.headers, x.router.blocks[:0]
	for _, b := range x.router.blocks {
		if r == foldIn || b.to == member || r == swap && (tree.Leaf(b.to)^own)&bit != 0 {
			headers = headers.Uint32(uint32(b.from)).Uint32(uint32(b.to)).Uint32(uint32(len(b.data)))
			parts = append(parts, headers[len(headers)-blockHeaderBytes:], b.data)
		} else {
			kept = append(kept, b)
		}
	}
	clear(x.router.blocks[len(kept):])
	x.router.blocks = kept
	return parts
}

// sortRouted orders the blocks of a finished exchange by their senders. It reports whether each member has sent one.
func (x *exchange) sortRouted() bool {
	blocks := x.router.blocks
	if len(blocks) != len(x.group.ranks) {
		return false
	}
	for i := range blocks {
		for from := blocks[i].from; from != i; from = blocks[i].from {
			if blocks[from].from == from {
				return false
			}
			blocks[i], blocks[from] = blocks[from], blocks[i]
		}
	}
	return true
}
