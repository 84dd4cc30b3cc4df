#include "textflag.h"

// func outerReturnAddress() uintptr
TEXT ·outerReturnAddress(SB), NOSPLIT|NOFRAME, $0-8
	MOVQ (BP), AX
	MOVQ 8(AX), AX
	MOVQ AX, ret+0(FP)
	RET
