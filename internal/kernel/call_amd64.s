//go:build !purego

#include "textflag.h"

TEXT ·call(SB), NOSPLIT, $0-57
	MOVQ code+0(FP), AX
	JMP  AX

TEXT ·pause(SB), NOSPLIT, $0-0
	PAUSE
	RET

TEXT ·fence(SB), NOSPLIT, $0-0
	SFENCE
	RET

TEXT ·claim(SB), NOSPLIT, $0-8
	MOVQ line+0(FP), AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which the assembler lacks
	RET

TEXT ·cpuidFeatures(SB), NOSPLIT, $0-4
	MOVL $1, AX
	XORL CX, CX
	CPUID
	MOVL CX, ret+0(FP)
	RET
