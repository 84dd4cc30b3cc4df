#include "textflag.h"

// func ReturnAddresses(addresses *[4]uintptr)
TEXT ·ReturnAddresses(SB), NOSPLIT|NOFRAME, $0-8
	MOVQ addresses+0(FP), DI
	MOVQ BP, SI
	MOVQ $4, CX

frame:
	MOVQ  8(SI), AX
	MOVQ  AX, (DI)
	ADDQ  $8, DI
	MOVQ  (SI), SI
	TESTQ SI, SI
	JEQ   done
	DECQ  CX
	JNE   frame

done:
	RET
