package collective

import (
	"encoding/binary"

	"github.com/sluice/sluice/internal/collective/plan"
)

// A router holds the blocks of an all-to-all that are passing through this member. It runs Bruck's algorithm on the
// partners of the group's schedule: in the round of each bit, a member forwards the blocks whose destinations differ
// from it in that bit. So each member sends about log2 of the group's size in steps, and not one to every other.
type router struct {
	blocks []block
	// buffers holds the memory of the blocks.
	buffers [][]byte
}

// A block is the data from one member for another. It starts with their indices and the data's size, as on the wire.
type block []byte

const blockHeaderBytes = 12

func (b block) from() int    { return int(binary.LittleEndian.Uint32(b)) }
func (b block) to() int      { return int(binary.LittleEndian.Uint32(b[4:])) }
func (b block) data() []byte { return b[blockHeaderBytes:] }

func appendBlockHeader(buffer []byte, from, to, bytes int) []byte {
	for _, field := range [...]int{from, to, bytes} {
		buffer = binary.LittleEndian.AppendUint32(buffer, uint32(field))
	}
	return buffer
}

func (r *router) reset(pool *bufferPool) {
	for _, buffer := range r.buffers {
		pool.put(buffer)
	}
	clear(r.buffers)
	clear(r.blocks)
	r.blocks, r.buffers = r.blocks[:0], r.buffers[:0]
}

// add takes over a buffer of blocks between the members of a group, and reports whether it is well formed.
func (r *router) add(buffer []byte, members int) bool {
	r.buffers = append(r.buffers, buffer)
	for len(buffer) >= blockHeaderBytes {
		b, size := block(buffer), blockHeaderBytes+int(binary.LittleEndian.Uint32(buffer[8:]))
		if size > len(b) || max(b.from(), b.to()) >= members {
			return false
		}
		r.blocks, buffer = append(r.blocks, b[:size]), buffer[size:]
	}
	return len(buffer) == 0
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
	kept := x.router.blocks[:0]
	for _, b := range x.router.blocks {
		if r == foldIn || b.to() == member || r == swap && (tree.Leaf(b.to())^own)&bit != 0 {
			parts = append(parts, b)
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
		for from := blocks[i].from(); from != i; from = blocks[i].from() {
			if blocks[from].from() == from {
				return false
			}
			blocks[i], blocks[from] = blocks[from], blocks[i]
		}
	}
	return true
}
