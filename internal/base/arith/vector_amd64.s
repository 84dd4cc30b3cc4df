//go:build !race

#include "textflag.h"

// Each function is put together from four macros: a loop, the constants that it needs, a step that loads and stores 32
// bytes of one type, and an operation. Go's assembler writes operands in the reverse of Intel's order.

// Loops

// LOOP reads from SI and DX, and writes CX bytes at DI. Hardware prefetching stops at the end of each page, so the loop
// asks for the lines ahead itself. A prefetch past the end does not fault.
#define LOOP(STEP, OPERATION) \
	XORL       AX, AX         \
	SUBQ       $32, CX        \
	JEQ        last           \
	PCALIGN    $32            \
line:                         \
	PREFETCHT0 2048(SI)(AX*1) \
	PREFETCHT0 2048(DX)(AX*1) \
	PREFETCHT0 2048(DI)(AX*1) \
	STEP(0, OPERATION)        \
	STEP(32, OPERATION)       \
	ADDQ       $64, AX        \
	CMPQ       AX, CX         \
	JLT        line           \
	JGT        done           \
last:                         \
	STEP(0, OPERATION)        \
done:                         \
	VZEROUPPER                \
	RET

// COMBINE defines a combineLoop.
#define COMBINE(NAME, CONSTANTS, STEP, OPERATION) \
TEXT NAME(SB), NOSPLIT, $0-32 \
	MOVQ dst+0(FP), DI        \
	MOVQ a+8(FP), SI          \
	MOVQ b+16(FP), DX         \
	MOVQ n+24(FP), CX         \
	CONSTANTS                 \
	LOOP(STEP, OPERATION)

// SCALE defines a scaleLoop. Its operation finds the operand in Y14.
#define SCALE(NAME, CONSTANTS, STEP, OPERATION) \
TEXT NAME(SB), NOSPLIT, $0-24        \
	MOVQ         values+0(FP), DI    \
	MOVQ         n+8(FP), CX         \
	VPBROADCASTQ operand+16(FP), Y14 \
	MOVQ         DI, SI              \
	MOVQ         DI, DX              \
	CONSTANTS                        \
	LOOP(STEP, OPERATION)

// Constants

#define BROADCAST(BITS, Y) MOVQ $BITS, AX; VMOVQ AX, X0; VPBROADCASTQ X0, Y

#define NO_CONSTANTS
#define LOW_BYTES         BROADCAST(0x00ff00ff00ff00ff, Y8)
#define SIGNS             BROADCAST(0x8000000000000000, Y8)
#define NO_SIGNS          VPXOR Y8, Y8, Y8
#define HALF              BROADCAST(0x3f0000003f000000, Y8)
#define FLOAT16_INFINITY  BROADCAST(0x7c007c007c007c00, Y8); BROADCAST(0x7fff7fff7fff7fff, Y9)
#define BFLOAT16_INFINITY BROADCAST(0x7f807f807f807f80, Y8); BROADCAST(0x7fff7fff7fff7fff, Y9)
#define BFLOAT16_MASKS    BROADCAST(0xffff0000ffff0000, Y8); BROADCAST(0x00007fff00007fff, Y9); BROADCAST(0x0000000100000001, Y10)

// Steps
//
// An operation combines Y0 and Y1 into Y0, and may overwrite Y1 to Y4. One on floats also leaves ones in the lanes of Y2
// whose result is a NaN, and the step sets all the bits of those results.

#define A(AT)   AT(SI)(AX*1)
#define B(AT)   AT(DX)(AX*1)
#define DST(AT) AT(DI)(AX*1)

// The operation of INTEGERS is one instruction.
#define INTEGERS(AT, OPERATION) VMOVDQU A(AT), Y0; OPERATION B(AT), Y0, Y0; VMOVDQU Y0, DST(AT)
#define COMPOSED(AT, OPERATION) VMOVDQU A(AT), Y0; VMOVDQU B(AT), Y1; OPERATION; VMOVDQU Y0, DST(AT)
#define FLOATS(AT, OPERATION)   VMOVDQU A(AT), Y0; VMOVDQU B(AT), Y1; OPERATION; VPOR Y2, Y0, Y0; VMOVDQU Y0, DST(AT)

// These two compute in a type of twice the size, 16 bytes at a time. The immediate 0 rounds to nearest, ties to even.
#define FLOAT16_HALF(AT, OPERATION)   VCVTPH2PS A(AT), Y0; VCVTPH2PS B(AT), Y1; OPERATION; VPOR Y2, Y0, Y0; VCVTPS2PH $0, Y0, DST(AT)
#define COMPLEX64_HALF(AT, OPERATION) VCVTPS2PD A(AT), Y0; VCVTPS2PD B(AT), Y1; OPERATION; VPOR Y2, Y0, Y0; VCVTPD2PSY Y0, X0; VMOVDQU X0, DST(AT)
#define FLOAT16(AT, OPERATION)        FLOAT16_HALF(AT, OPERATION); FLOAT16_HALF(AT+16, OPERATION)
#define COMPLEX64(AT, OPERATION)      COMPLEX64_HALF(AT, OPERATION); COMPLEX64_HALF(AT+16, OPERATION)

// ROUND_BFLOAT16 is shiftRounded without the shift: it leaves each result in the upper half of its lane.
#define ROUND_BFLOAT16 VPSRLD $16, Y0, Y1; VPAND Y10, Y1, Y1; VPADDD Y9, Y0, Y0; VPADDD Y1, Y0, Y0; VPOR Y2, Y0, Y0

// BFLOAT16 does the numbers in the lower halves of the lanes, and then those in the upper halves.
#define BFLOAT16(AT, OPERATION) \
	VMOVDQU  A(AT), Y5         \
	VMOVDQU  B(AT), Y6         \
	VPSLLD   $16, Y5, Y0       \
	VPSLLD   $16, Y6, Y1       \
	OPERATION                  \
	ROUND_BFLOAT16             \
	VPSRLD   $16, Y0, Y7       \
	VPAND    Y8, Y5, Y0        \
	VPAND    Y8, Y6, Y1        \
	OPERATION                  \
	ROUND_BFLOAT16             \
	VPBLENDW $0x55, Y7, Y0, Y0 \
	VMOVDQU  Y0, DST(AT)

// Operations on integers that AVX2 has no instruction for

// PRODUCT_8 multiplies the even and the odd bytes apart, as 16-bit numbers.
#define PRODUCT_8 VPSRLW $8, Y0, Y2; VPANDN Y1, Y8, Y3; VPMULLW Y3, Y2, Y2; VPMULLW Y1, Y0, Y0; VPAND Y8, Y0, Y0; VPOR Y2, Y0, Y0

// PRODUCT_64 adds the two products of a lower and an upper half, shifted, to the product of the lower halves.
#define PRODUCT_64 \
	VPSRLQ $32, Y0, Y2; VPMULUDQ Y1, Y2, Y2 \
	VPSRLQ $32, Y1, Y3; VPMULUDQ Y0, Y3, Y3 \
	VPADDQ Y3, Y2, Y2; VPSLLQ $32, Y2, Y2   \
	VPMULUDQ Y1, Y0, Y0; VPADDQ Y2, Y0, Y0

// The comparison is signed. Flipping the top bits, with SIGNS, makes it order unsigned numbers.
#define GREATER_64 VPXOR Y8, Y0, Y2; VPXOR Y8, Y1, Y3; VPCMPGTQ Y3, Y2, Y2
#define MIN_64     GREATER_64; VBLENDVPD Y2, Y1, Y0, Y0
#define MAX_64     GREATER_64; VBLENDVPD Y2, Y0, Y1, Y0

// Operations on floats

#define FIND_NANS_PS VCMPPS $3, Y0, Y0, Y2
#define FIND_NANS_PD VCMPPD $3, Y0, Y0, Y2

#define SUM_PS      VADDPS Y1, Y0, Y0; FIND_NANS_PS
#define SUM_PD      VADDPD Y1, Y0, Y0; FIND_NANS_PD
#define PRODUCT_PS  VMULPS Y1, Y0, Y0; FIND_NANS_PS
#define PRODUCT_PD  VMULPD Y1, Y0, Y0; FIND_NANS_PD
#define MULTIPLY_PS VMULPS Y14, Y0, Y0; FIND_NANS_PS
#define MULTIPLY_PD VMULPD Y14, Y0, Y0; FIND_NANS_PD
#define DIVIDE_PS   VDIVPS Y14, Y0, Y0; FIND_NANS_PS
#define DIVIDE_PD   VDIVPD Y14, Y0, Y0; FIND_NANS_PD
#define MEAN_PS     SUM_PS; VMULPS Y8, Y0, Y0

// Given two zeros, the processor's minimum and maximum return one operand whatever its sign. Running them in both orders
// and merging the results puts -0 before +0.
#define EXTREME(COMPARE, SELECT, MERGE) COMPARE $3, Y1, Y0, Y2; SELECT Y1, Y0, Y3; SELECT Y0, Y1, Y0; MERGE Y3, Y0, Y0
#define MIN_PS EXTREME(VCMPPS, VMINPS, VPOR)
#define MIN_PD EXTREME(VCMPPD, VMINPD, VPOR)
#define MAX_PS EXTREME(VCMPPS, VMAXPS, VPAND)
#define MAX_PD EXTREME(VCMPPD, VMAXPD, VPAND)

// 16-bit floats need no conversion to be compared. Their bits are ordered like signed integers, or in reverse if both
// are negative, and the magnitude of a NaN is above that of infinity.
#define EXTREME_16(SELECT, REVERSE) \
	VPAND Y9, Y0, Y2; VPAND Y9, Y1, Y3; VPMAXSW Y3, Y2, Y2; VPCMPGTW Y8, Y2, Y2     \
	VPAND Y1, Y0, Y3; VPSRAW $15, Y3, Y3                                            \
	REVERSE Y1, Y0, Y4; SELECT Y1, Y0, Y0; VPBLENDVB Y3, Y4, Y0, Y0; VPOR Y2, Y0, Y0
#define MIN_16 EXTREME_16(VPMINSW, VPMAXSW)
#define MAX_16 EXTREME_16(VPMAXSW, VPMINSW)

// PRODUCT_COMPLEX computes (ar×br - ai×bi, ai×br + ar×bi) in float64.
#define PRODUCT_COMPLEX \
	VMOVDDUP Y1, Y2; VMULPD Y0, Y2, Y2                             \
	VPERMILPD $15, Y1, Y1; VPERMILPD $5, Y0, Y0; VMULPD Y1, Y0, Y0 \
	VADDSUBPD Y0, Y2, Y0; FIND_NANS_PD

// Functions

COMBINE(·sum8, NO_CONSTANTS, INTEGERS, VPADDB)
COMBINE(·sum16, NO_CONSTANTS, INTEGERS, VPADDW)
COMBINE(·sum32, NO_CONSTANTS, INTEGERS, VPADDD)
COMBINE(·sum64, NO_CONSTANTS, INTEGERS, VPADDQ)
COMBINE(·product8, LOW_BYTES, COMPOSED, PRODUCT_8)
COMBINE(·product16, NO_CONSTANTS, INTEGERS, VPMULLW)
COMBINE(·product32, NO_CONSTANTS, INTEGERS, VPMULLD)
COMBINE(·product64, NO_CONSTANTS, COMPOSED, PRODUCT_64)
COMBINE(·minInt8, NO_CONSTANTS, INTEGERS, VPMINSB)
COMBINE(·minInt16, NO_CONSTANTS, INTEGERS, VPMINSW)
COMBINE(·minInt32, NO_CONSTANTS, INTEGERS, VPMINSD)
COMBINE(·minInt64, NO_SIGNS, COMPOSED, MIN_64)
COMBINE(·minUint8, NO_CONSTANTS, INTEGERS, VPMINUB)
COMBINE(·minUint16, NO_CONSTANTS, INTEGERS, VPMINUW)
COMBINE(·minUint32, NO_CONSTANTS, INTEGERS, VPMINUD)
COMBINE(·minUint64, SIGNS, COMPOSED, MIN_64)
COMBINE(·maxInt8, NO_CONSTANTS, INTEGERS, VPMAXSB)
COMBINE(·maxInt16, NO_CONSTANTS, INTEGERS, VPMAXSW)
COMBINE(·maxInt32, NO_CONSTANTS, INTEGERS, VPMAXSD)
COMBINE(·maxInt64, NO_SIGNS, COMPOSED, MAX_64)
COMBINE(·maxUint8, NO_CONSTANTS, INTEGERS, VPMAXUB)
COMBINE(·maxUint16, NO_CONSTANTS, INTEGERS, VPMAXUW)
COMBINE(·maxUint32, NO_CONSTANTS, INTEGERS, VPMAXUD)
COMBINE(·maxUint64, SIGNS, COMPOSED, MAX_64)
COMBINE(·andBits, NO_CONSTANTS, INTEGERS, VPAND)
COMBINE(·orBits, NO_CONSTANTS, INTEGERS, VPOR)
COMBINE(·xorBits, NO_CONSTANTS, INTEGERS, VPXOR)
COMBINE(·sumFloat16, NO_CONSTANTS, FLOAT16, SUM_PS)
COMBINE(·productFloat16, NO_CONSTANTS, FLOAT16, PRODUCT_PS)
COMBINE(·minFloat16, FLOAT16_INFINITY, COMPOSED, MIN_16)
COMBINE(·maxFloat16, FLOAT16_INFINITY, COMPOSED, MAX_16)
COMBINE(·sumBFloat16, BFLOAT16_MASKS, BFLOAT16, SUM_PS)
COMBINE(·productBFloat16, BFLOAT16_MASKS, BFLOAT16, PRODUCT_PS)
COMBINE(·minBFloat16, BFLOAT16_INFINITY, COMPOSED, MIN_16)
COMBINE(·maxBFloat16, BFLOAT16_INFINITY, COMPOSED, MAX_16)
COMBINE(·sumFloat32, NO_CONSTANTS, FLOATS, SUM_PS)
COMBINE(·productFloat32, NO_CONSTANTS, FLOATS, PRODUCT_PS)
COMBINE(·minFloat32, NO_CONSTANTS, FLOATS, MIN_PS)
COMBINE(·maxFloat32, NO_CONSTANTS, FLOATS, MAX_PS)
COMBINE(·sumFloat64, NO_CONSTANTS, FLOATS, SUM_PD)
COMBINE(·productFloat64, NO_CONSTANTS, FLOATS, PRODUCT_PD)
COMBINE(·minFloat64, NO_CONSTANTS, FLOATS, MIN_PD)
COMBINE(·maxFloat64, NO_CONSTANTS, FLOATS, MAX_PD)
COMBINE(·meanFloat16, HALF, FLOAT16, MEAN_PS)
COMBINE(·productComplex64, NO_CONSTANTS, COMPLEX64, PRODUCT_COMPLEX)
COMBINE(·productComplex128, NO_CONSTANTS, FLOATS, PRODUCT_COMPLEX)

SCALE(·multiplyFloat16, NO_CONSTANTS, FLOAT16, MULTIPLY_PS)
SCALE(·divideFloat16, NO_CONSTANTS, FLOAT16, DIVIDE_PS)
SCALE(·multiplyBFloat16, BFLOAT16_MASKS, BFLOAT16, MULTIPLY_PS)
SCALE(·divideBFloat16, BFLOAT16_MASKS, BFLOAT16, DIVIDE_PS)
SCALE(·multiplyFloat32, NO_CONSTANTS, FLOATS, MULTIPLY_PS)
SCALE(·divideFloat32, NO_CONSTANTS, FLOATS, DIVIDE_PS)
SCALE(·multiplyFloat64, NO_CONSTANTS, FLOATS, MULTIPLY_PD)
SCALE(·divideFloat64, NO_CONSTANTS, FLOATS, DIVIDE_PD)

// func hasF16C() bool
TEXT ·hasF16C(SB), NOSPLIT, $0-1
	MOVL  $1, AX
	CPUID
	BTL   $29, CX
	SETCS ret+0(FP)
	RET
