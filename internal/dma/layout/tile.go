package layout

import "unsafe"

// A transposed end touches one cache line for each narrow run, and needs the rest of that line only in the following
// blocks. A tile is a group of such blocks that are moved together.

// tileBlocks is small enough that the cache lines in use at the other end fit in one set of the L1 cache.
const tileBlocks = 8

// Transposed reports whether the layout is a transpose of small elements, which is copied faster in tiles.
func (l *Layout) Transposed() bool {
	return l.Dims > 1 && l.Run <= 16 && l.Run&(l.Run-1) == 0 && l.Outer[1].Stride < lineBytes && l.Outer[0].Stride >= lineBytes
}

// A tile is a number of blocks with the same shape, whose offsets grow by fixed steps.
type tile struct{ blocks, dstStep, srcStep int64 }

// tileFrom returns the tile of at most limit bytes that starts with first, the block at positions dstAt and srcAt.
func tileFrom(first *Block, to *Layout, dstAt int64, from *Layout, srcAt, limit int64) tile {
	t, size := tile{blocks: 1}, first.Bytes()
	for ; t.blocks < tileBlocks && (t.blocks+1)*size <= limit; t.blocks++ {
		next, like := NextBlock(to, dstAt+t.blocks*size, from, srcAt+t.blocks*size, size), *first
		if t.blocks == 1 {
			t.dstStep, t.srcStep = next.Dst-first.Dst, next.Src-first.Src
		}
		like.Dst, like.Src = first.Dst+t.blocks*t.dstStep, first.Src+t.blocks*t.srcStep
		if next != like || min(t.dstStep, t.srcStep) < 0 {
			break
		}
	}
	return t
}

// move copies the tile between two allocations. It reports false, and copies nothing, if no kernel suits the tile.
func (t *tile) move(dst, src []byte, b *Block) bool {
	if t.blocks == 1 {
		return false
	}
	// Slicing checks the whole tile against both allocations, once.
	d := dst[b.Dst : b.Dst+(t.blocks-1)*t.dstStep+(b.Rows-1)*b.DstPitch+b.Width : len(dst)]
	s := src[b.Src : b.Src+(t.blocks-1)*t.srcStep+(b.Rows-1)*b.SrcPitch+b.Width : len(src)]
	switch b.Width {
	case 1:
		moveTile[[1]byte](d, s, b, t)
	case 2:
		moveTile[[2]byte](d, s, b, t)
	case 4:
		moveTile[[4]byte](d, s, b, t)
	case 8:
		moveTile[[8]byte](d, s, b, t)
	case 16:
		moveTile[[16]byte](d, s, b, t)
	default:
		return false
	}
	return true
}

func moveTile[Row narrowRow](dst, src []byte, b *Block, t *tile) {
	d, s := unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src))
	dstPitch, srcPitch, dstStep, srcStep, blocks := b.DstPitch, b.SrcPitch, t.dstStep, t.srcStep, t.blocks
	for row := range b.Rows {
		to, from := row*dstPitch, row*srcPitch
		for range blocks {
			*(*Row)(unsafe.Add(d, to)) = *(*Row)(unsafe.Add(s, from))
			to, from = to+dstStep, from+srcStep
		}
	}
}
