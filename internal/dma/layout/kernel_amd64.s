//go:build !race

#include "textflag.h"

// func moveString(dst, src *byte, n int64)
TEXT ·moveString(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	REP; MOVSB
	RET

// The first and the last 64 bytes of a row are stored where they lie, and all between at
// whole lines. Z16 and up leave no state behind that would need VZEROUPPER.
//
// func moveWide(dst, src *byte, width, rows, dstPitch, srcPitch int64)
TEXT ·moveWide(SB), NOSPLIT, $0-48
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ width+16(FP), DX
	MOVQ rows+24(FP), CX
	MOVQ dstPitch+32(FP), R8
	MOVQ srcPitch+40(FP), R9
	SUBQ $64, DX                // where the last 64 bytes start
	LEAQ -192(DX), BX           // four lines fit from below here

row:
	PREFETCHT0 (SI)(R9*2)
	PREFETCHT0 (DI)(R8*2)
	VMOVDQU64  (SI), Z20
	VMOVDQU64  (SI)(DX*1), Z21
	VMOVDQU64  Z20, (DI)
	MOVQ       DI, AX
	NOTQ       AX
	ANDQ       $63, AX
	INCQ       AX               // where the second line starts
	CMPQ       AX, BX
	JGE        rest

	PCALIGN $32

four:
	VMOVDQU64 (SI)(AX*1), Z16
	VMOVDQU64 64(SI)(AX*1), Z17
	VMOVDQU64 128(SI)(AX*1), Z18
	VMOVDQU64 192(SI)(AX*1), Z19
	VMOVDQA64 Z16, (DI)(AX*1)
	VMOVDQA64 Z17, 64(DI)(AX*1)
	VMOVDQA64 Z18, 128(DI)(AX*1)
	VMOVDQA64 Z19, 192(DI)(AX*1)
	ADDQ      $256, AX
	CMPQ      AX, BX
	JLT       four

rest:
	CMPQ      AX, DX
	JGE       last
	VMOVDQU64 (SI)(AX*1), Z16
	VMOVDQA64 Z16, (DI)(AX*1)
	ADDQ      $64, AX
	JMP       rest

last:
	VMOVDQU64 Z21, (DI)(DX*1)
	ADDQ      R8, DI
	ADDQ      R9, SI
	DECQ      CX
	JNZ       row
	RET

// The fence orders the stores before the store that marks the copy as complete.
//
// func streamWide(dst, src *byte, n int64)
TEXT ·streamWide(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

four:
	PREFETCHT0 2048(SI)
	PREFETCHT0 2112(SI)
	PREFETCHT0 2176(SI)
	PREFETCHT0 2240(SI)
	VMOVDQU64  (SI), Z16
	VMOVDQU64  64(SI), Z17
	VMOVDQU64  128(SI), Z18
	VMOVDQU64  192(SI), Z19
	VMOVNTDQ   Z16, (DI)
	VMOVNTDQ   Z17, 64(DI)
	VMOVNTDQ   Z18, 128(DI)
	VMOVNTDQ   Z19, 192(DI)
	ADDQ       $256, SI
	ADDQ       $256, DI
	SUBQ       $256, CX
	JGT        four
	SFENCE
	RET

// Rows that lie far apart each miss the TLB and the caches. These loops ask for the row
// that is 64 ahead, and only into the outer caches: at a pitch that is a power of two the
// first holds just a dozen. A prefetch past the end does not fault.
#define SPARSE(MOVE, REGISTER) \
	IMUL3Q     $64, R8, R10    \
	IMUL3Q     $64, R9, R11    \
row:                           \
	PREFETCHT2 (SI)(R11*1)     \
	PREFETCHT2 (DI)(R10*1)     \
	MOVE       (SI), REGISTER  \
	MOVE       REGISTER, (DI)  \
	ADDQ       R8, DI          \
	ADDQ       R9, SI          \
	DECQ       CX              \
	JNZ        row

// func moveSparse4(dst, src *byte, rows, dstPitch, srcPitch int64)
TEXT ·moveSparse4(SB), NOSPLIT, $0-40
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ rows+16(FP), CX
	MOVQ dstPitch+24(FP), R8
	MOVQ srcPitch+32(FP), R9
	SPARSE(MOVL, AX)
	RET

// func moveSparse8(dst, src *byte, rows, dstPitch, srcPitch int64)
TEXT ·moveSparse8(SB), NOSPLIT, $0-40
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ rows+16(FP), CX
	MOVQ dstPitch+24(FP), R8
	MOVQ srcPitch+32(FP), R9
	SPARSE(MOVQ, AX)
	RET

// func moveSparse16(dst, src *byte, rows, dstPitch, srcPitch int64)
TEXT ·moveSparse16(SB), NOSPLIT, $0-40
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ rows+16(FP), CX
	MOVQ dstPitch+24(FP), R8
	MOVQ srcPitch+32(FP), R9
	SPARSE(MOVOU, X0)
	RET
