package layout

import "sync"

// A reduction's kernel is fast only on long runs. Narrow runs are therefore packed into a buffer that fits the L1 cache,
// combined there, and unpacked again.

const (
	// wideBytes is the width from which calling the kernel for each run costs less than packing.
	wideBytes = 512
	// batchBytes is the most that is packed at a time.
	batchBytes = 8 << 10
	// uncachedRows limits a batch of rows that lie far apart, so that they are still cached when they are unpacked.
	uncachedRows = 128
)

type batchBuffers struct{ dst, src [batchBytes]byte }

// The buffers cannot be on the stack, since they are passed to a function value.
var spareBuffers = sync.Pool{New: func() any { return new(batchBuffers) }}

// Combine calls f on pairs of contiguous pieces of n bytes of two allocations, for f to update the first of each pair.
// The pieces may be copies, and come in any order. If the positions are at the start of an element, so are the pieces.
func Combine(dst []byte, to *Layout, dstAt int64, src []byte, from *Layout, srcAt, n int64, f func(dst, src []byte)) {
	if to.Dims == 0 && from.Dims == 0 {
		f(dst[to.Offset+dstAt:][:n], src[from.Offset+srcAt:][:n])
		return
	}
	buffers := spareBuffers.Get().(*batchBuffers)
	defer spareBuffers.Put(buffers)
	uncached := to.outgrowsPrivateCache() || from.outgrowsPrivateCache()
	tiled := to.Transposed() || from.Transposed()
	for done := int64(0); done < n; {
		b, t := NextBlock(to, dstAt+done, from, srcAt+done, n-done), tile{blocks: 1}
		if b.Width >= wideBytes || b.Rows == 1 {
			for row := range b.Rows {
				f(dst[b.Dst+row*b.DstPitch:][:b.Width], src[b.Src+row*b.SrcPitch:][:b.Width])
			}
		} else {
			if tiled && uncached {
				t = tileFrom(&b, to, dstAt+done, from, srcAt+done, n-done)
			}
			buffers.combine(dst, src, &b, &t, uncached, f)
		}
		done += t.blocks * b.Bytes()
	}
}

// combine does a tile in batches, each of which has some rows of all its blocks.
func (buffers *batchBuffers) combine(dst, src []byte, b *Block, t *tile, uncached bool, f func(dst, src []byte)) {
	most := batchBytes / (t.blocks * b.Width)
	if uncached {
		most = min(most, uncachedRows)
	}
	for row := int64(0); row < b.Rows; row += most {
		shape := batch{blocks: t.blocks, rows: min(most, b.Rows-row), width: b.Width, uncached: uncached}
		home := place{dst[b.Dst+row*b.DstPitch:], b.DstPitch, t.dstStep}
		d := shape.pack(buffers.dst[:], home)
		s := shape.pack(buffers.src[:], place{src[b.Src+row*b.SrcPitch:], b.SrcPitch, t.srcStep})
		n := shape.rows * b.Width
		for block := range t.blocks {
			f(d.memory[block*d.step:][:n], s.memory[block*s.step:][:n])
		}
		if home.pitch != b.Width {
			shape.move(home, d)
		}
	}
}

// A batch is the shape of what is packed at a time.
type batch struct {
	blocks, rows, width int64
	uncached            bool
}

// A place is where a batch lies: it starts memory, its rows are pitch bytes apart, and its blocks step bytes.
type place struct {
	memory      []byte
	pitch, step int64
}

// pack returns a place where each block is contiguous. That is from itself, or else a copy in buffer.
func (b *batch) pack(buffer []byte, from place) place {
	if from.pitch == b.width {
		return from
	}
	packed := place{buffer, b.width, b.rows * b.width}
	b.move(packed, from)
	return packed
}

func (b *batch) move(to, from place) {
	block := Block{Width: b.width, Rows: b.rows, DstPitch: to.pitch, SrcPitch: from.pitch}
	if t := (tile{b.blocks, to.step, from.step}); t.move(to.memory, from.memory, &block) {
		return
	}
	for i := range b.blocks {
		// Slicing checks the whole block against both allocations, once.
		d, s := to.memory[i*to.step:], from.memory[i*from.step:]
		moveBlock(d[:(b.rows-1)*to.pitch+b.width:len(d)], s[:(b.rows-1)*from.pitch+b.width:len(s)], &block, b.uncached)
	}
}
