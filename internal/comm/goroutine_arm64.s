//go:build gc && !purego

#include "textflag.h"

TEXT ·goroutine(SB), NOSPLIT, $0-8
	MOVD g, ret+0(FP)
	RET
