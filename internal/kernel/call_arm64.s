//go:build !purego

#include "textflag.h"

TEXT ·call(SB), NOSPLIT, $0-57
	MOVD code+0(FP), R0
	JMP  (R0)

// YIELD does nothing on a core with one thread, whereas ISB stalls for about as long as x86's PAUSE.
TEXT ·pause(SB), NOSPLIT, $0-0
	ISB $15
	RET

TEXT ·claim(SB), NOSPLIT, $0-8
	MOVD line+0(FP), R0
	PRFM (R0), PSTL1KEEP
	RET
