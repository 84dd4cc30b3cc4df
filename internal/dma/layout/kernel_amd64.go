// The race detector does not see what assembly touches.

//go:build !race

package layout

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// hasWideMoves reports whether to use AVX-512. It excludes the first processors that had it, which lower their clock.
var hasWideMoves = cpu.X86.HasAVX512F && cpu.X86.HasAVX512VBMI2 && cpu.X86.HasERMS

const (
	// stringBytes is the length at which source and destination no longer fit the L1 cache. From there REP MOVSB is
	// faster, because it does not read the lines that it overwrites.
	stringBytes = 24 << 10
	// sparsePitch is about the pitch at which hardware prefetching, which stops at the end of a page, no longer helps.
	sparsePitch = 256
)

func moveLong(dst, src []byte) {
	d, s, n := &dst[0], &src[:len(dst)][0], int64(len(dst))
	switch {
	case !hasWideMoves:
		copy(dst, src)
	// Some processors do a string move byte by byte unless its ends are aligned alike.
	case n >= stringBytes && (uintptr(unsafe.Pointer(d))^uintptr(unsafe.Pointer(s)))%lineBytes == 0:
		moveString(d, s, n)
	default:
		moveWide(d, s, n, 1, 0, 0)
	}
}

// moveUncached copies at least a page with stores that bypass the caches. It is for parts of a copy that outgrows them.
func moveUncached(dst, src []byte) {
	if !hasWideMoves {
		copy(dst, src)
		return
	}
	head := int(-uintptr(unsafe.Pointer(&dst[0])) % lineBytes)
	tail := len(dst) - (len(dst)-head)%(4*lineBytes)
	copy(dst[:head], src)
	streamWide(&dst[head], &src[head:tail][0], int64(tail-head))
	copy(dst[tail:], src[tail:])
}

// moveBlock is moveBlockPortably with the fastest kernel for the block.
func moveBlock(dst, src []byte, b *Block, uncached bool) {
	d, s := &dst[0], &src[0]
	sparse := uncached && max(b.DstPitch, b.SrcPitch) >= sparsePitch
	switch {
	case b.Width == 4 && sparse:
		moveSparse4(d, s, b.Rows, b.DstPitch, b.SrcPitch)
	case b.Width == 8 && sparse:
		moveSparse8(d, s, b.Rows, b.DstPitch, b.SrcPitch)
	case b.Width == 16 && sparse:
		moveSparse16(d, s, b.Rows, b.DstPitch, b.SrcPitch)
	case b.Width >= lineBytes && b.Width < stringBytes && hasWideMoves:
		moveWide(d, s, b.Width, b.Rows, b.DstPitch, b.SrcPitch)
	default:
		moveBlockPortably(dst, src, b)
	}
}

// The kernels check no bounds, and need at least one row.

//go:noescape
func moveString(dst, src *byte, n int64)

// moveWide needs AVX-512, and rows of at least 64 bytes.
//
//go:noescape
func moveWide(dst, src *byte, width, rows, dstPitch, srcPitch int64)

// streamWide needs AVX-512, a dst at the start of a line, and a multiple of four lines.
//
//go:noescape
func streamWide(dst, src *byte, n int64)

//go:noescape
func moveSparse4(dst, src *byte, rows, dstPitch, srcPitch int64)

//go:noescape
func moveSparse8(dst, src *byte, rows, dstPitch, srcPitch int64)

//go:noescape
func moveSparse16(dst, src *byte, rows, dstPitch, srcPitch int64)
