package layout

import (
	"bytes"
	"unsafe"
)

// These are typical sizes. They only decide which kernel is used.
const (
	lineBytes         = 64
	pageBytes         = 4 << 10
	privateCacheBytes = 1 << 20
	sharedCacheBytes  = 32 << 20
)

// Copy copies n bytes between two allocations, from position at in both.
func Copy(dst []byte, to *Layout, src []byte, from *Layout, at, n int64) {
	move(dst, to, at, src, from, at, n)
}

// CopyRange is like Copy, from a different position in each allocation.
func CopyRange(dst []byte, to *Layout, dstAt int64, src []byte, from *Layout, srcAt, n int64) {
	move(dst, to, dstAt, src, from, srcAt, n)
}

// Move copies between two runs of one length that do not overlap. On some processors it is faster than the built-in
// copy. Neither can be preempted, so callers keep runs to about a MiB.
func Move(dst, src []byte) {
	if len(dst) < longBytes {
		copy(dst, src)
	} else {
		moveLong(dst, src)
	}
}

// longBytes is the length from which a kernel can beat the built-in copy.
const longBytes = 512

// Pack fills packed with the bytes of src from position at.
func Pack(packed, src []byte, from *Layout, at int64) {
	dense := Dense(int64(len(packed)))
	move(packed, &dense, 0, src, from, at, dense.Run)
}

// Unpack copies packed to dst, from position at.
func Unpack(dst []byte, to *Layout, at int64, packed []byte) {
	dense := Dense(int64(len(packed)))
	move(dst, to, at, packed, &dense, 0, dense.Run)
}

// A Pattern is an element repeated often enough to be worth a memmove.
type Pattern struct {
	tile         []byte
	elementBytes int64
}

const tileBytes = 8 << 10

// NewPattern returns the pattern for filling up to n bytes with an element.
func NewPattern(element []byte, n int64) Pattern {
	size := int64(len(element))
	return Pattern{tile: bytes.Repeat(element, int(min(n, tileBytes)/size+1)), elementBytes: size}
}

// Bytes returns the memory that the pattern takes.
func (p Pattern) Bytes() int { return len(p.tile) }

// Element returns what the pattern repeats.
func (p Pattern) Element() []byte { return p.tile[:p.elementBytes] }

// Fill writes the pattern to n positions of dst, from position at.
func (p Pattern) Fill(dst []byte, to *Layout, at, n int64) {
	for end := at + n; at < end; {
		part := p.tile[at%p.elementBytes:]
		part = part[:min(int64(len(part)), end-at)]
		Unpack(dst, to, at, part)
		at += int64(len(part))
	}
}

// Pack fills packed with the pattern, from position at.
func (p Pattern) Pack(packed []byte, at int64) {
	for done := 0; done < len(packed); {
		done += copy(packed[done:], p.tile[(at+int64(done))%p.elementBytes:])
	}
}

func move(dst []byte, to *Layout, dstAt int64, src []byte, from *Layout, srcAt, n int64) {
	if to.Dims == 0 && from.Dims == 0 {
		if d, s := dst[to.Offset+dstAt:][:n], src[from.Offset+srcAt:][:n]; to.Run >= sharedCacheBytes && n >= pageBytes {
			moveUncached(d, s)
		} else {
			Move(d, s)
		}
		return
	}
	uncached := to.outgrowsPrivateCache() || from.outgrowsPrivateCache()
	tiled := uncached && (to.Transposed() || from.Transposed())
	for done := int64(0); done < n; {
		b := NextBlock(to, dstAt+done, from, srcAt+done, n-done)
		if tiled {
			if t := tileFrom(&b, to, dstAt+done, from, srcAt+done, n-done); t.move(dst, src, &b) {
				done += t.blocks * b.Bytes()
				continue
			}
		}
		// Slicing checks the whole block against both allocations, once.
		d := dst[b.Dst : b.Dst+(b.Rows-1)*b.DstPitch+b.Width : len(dst)]
		s := src[b.Src : b.Src+(b.Rows-1)*b.SrcPitch+b.Width : len(src)]
		moveBlock(d, s, &b, uncached)
		done += b.Bytes()
	}
}

// outgrowsPrivateCache reports whether each run starts on a cache line of its own, and those lines overflow a core's
// cache. A stride that is a multiple of a power of two uses only some of the cache's sets, and so overflows it sooner.
func (l *Layout) outgrowsPrivateCache() bool {
	runs, stride := int64(1), l.Outer[0].Stride
	for _, d := range l.Outer[:l.Dims] {
		runs *= d.Count
	}
	bytesPerRun := min(max(stride&-stride, lineBytes), pageBytes)
	return stride >= lineBytes && min(runs, privateCacheBytes)*bytesPerRun >= privateCacheBytes
}

// moveBlockPortably copies a block whose first rows are at the start of dst and src.
func moveBlockPortably(dst, src []byte, b *Block) {
	switch width := b.Width; {
	case width == 1:
		moveRows[[1]byte](dst, src, b)
	case width == 2:
		moveRows[[2]byte](dst, src, b)
	case width == 4:
		moveRows[[4]byte](dst, src, b)
	case width == 8:
		moveRows[[8]byte](dst, src, b)
	case width == 16:
		moveRows[[16]byte](dst, src, b)
	case width > 4 && width < 8:
		moveRowEnds[[4]byte](dst, src, b)
	case width > 8 && width < 16:
		moveRowEnds[[8]byte](dst, src, b)
	case width > 16 && width <= 32:
		moveRowEnds[[16]byte](dst, src, b)
	default:
		for row := range b.Rows {
			Move(dst[row*b.DstPitch:][:b.Width], src[row*b.SrcPitch:][:b.Width])
		}
	}
}

type narrowRow interface {
	[1]byte | [2]byte | [4]byte | [8]byte | [16]byte
}

// moveRows copies narrow rows with one load and one store each.
func moveRows[Row narrowRow](dst, src []byte, b *Block) {
	d, s := unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src))
	dstPitch, srcPitch := b.DstPitch, b.SrcPitch
	for row := range b.Rows {
		*(*Row)(unsafe.Add(d, row*dstPitch)) = *(*Row)(unsafe.Add(s, row*srcPitch))
	}
}

// moveRowEnds copies rows of up to twice the size of End, as a first and a last End that may overlap.
func moveRowEnds[End narrowRow](dst, src []byte, b *Block) {
	d, s := unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src))
	dstPitch, srcPitch, last := b.DstPitch, b.SrcPitch, b.Width-int64(unsafe.Sizeof(*(*End)(d)))
	for row := range b.Rows {
		to, from := unsafe.Add(d, row*dstPitch), unsafe.Add(s, row*srcPitch)
		*(*End)(to) = *(*End)(from)
		*(*End)(unsafe.Add(to, last)) = *(*End)(unsafe.Add(from, last))
	}
}
