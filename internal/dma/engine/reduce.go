package engine

import (
	"slices"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/dma/layout"
)

// Reductions are atomic against each other because only the owner of the
// destination applies them, and one piece at a time: under Engine.reducing in host
// memory, and in the mill's turns on a GPU.

// combine reduces at most a chunk into host memory.
func (e *Engine) combine(k arith.Kernel, dst []byte, to *layout.Layout, dstAt int64, src []byte, from *layout.Layout, srcAt, n int64) {
	e.reducing.Lock()
	defer e.reducing.Unlock()
	layout.Combine(dst, to, dstAt, src, from, srcAt, n, k.Apply)
}

// combinePacked reduces operands into host memory, from a position.
func (e *Engine) combinePacked(k arith.Kernel, dst []byte, to *layout.Layout, at int64, operands []byte) {
	dense := layout.Dense(int64(len(operands)))
	e.combine(k, dst, to, at, operands, &dense, 0, dense.Run)
}

// reducingSink is a sink that combines what it gets with its destination.
type reducingSink sink

func (r *reducingSink) Write(p []byte) int {
	if r.muted {
		return len(p)
	}
	if m := &r.engine.mill; !r.dst.onHost() && m.backlogBytes >= millBacklogBytes {
		r.engine.staging.pause(r.peer)
		return 0
	}
	size, rest := r.kernel.ElementBytes(), p
	// An element may straddle two reads.
	if r.partialBytes > 0 {
		n := copy(r.partial[r.partialBytes:size], rest)
		if rest, r.partialBytes = rest[n:], r.partialBytes+n; r.partialBytes < size {
			return len(p)
		}
		r.apply(r.partial[:size])
	}
	whole := len(rest) - len(rest)%size
	for operands := range slices.Chunk(rest[:whole], chunkBytes) {
		r.apply(operands)
	}
	r.partialBytes = copy(r.partial[:], rest[whole:])
	return len(p)
}

func (r *reducingSink) apply(operands []byte) {
	switch {
	case r.muted:
	case r.ref.MayFault():
		(*sink)(r).store(func() { r.engine.combinePacked(r.kernel, r.ref.Host, &r.dst.layout, r.position, operands) })
	case r.dst.onHost():
		r.engine.combinePacked(r.kernel, r.ref.Host, &r.dst.layout, r.position, operands)
	default:
		r.engine.millArrival((*sink)(r), operands)
	}
	r.position += int64(len(operands))
}

func (*reducingSink) Window(int) []byte { return nil }
func (*reducingSink) Wrote(int)         {}
func (r *reducingSink) End() error      { return (*sink)(r).End() }
