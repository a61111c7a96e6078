//go:build !purego

#include "textflag.h"

// ADD_SQUARES widens the four elements at an offset from SI, and adds their squares to sum.
#define ADD_SQUARES(offset, wide, sum) \
	VCVTPS2PD   offset(SI), wide; \
	VFMADD231PD wide, wide, sum

// func sumBlocks(x *float32, n int) float64
TEXT ·sumBlocks(SB), NOSPLIT, $0-24
	MOVQ x+0(FP), SI
	MOVQ n+8(FP), CX
	VXORPD Y0, Y0, Y0
	VXORPD Y1, Y1, Y1
	VXORPD Y2, Y2, Y2
	VXORPD Y3, Y3, Y3
	VXORPD Y4, Y4, Y4
	VXORPD Y5, Y5, Y5
	VXORPD Y6, Y6, Y6
	VXORPD Y7, Y7, Y7

loop:
	ADD_SQUARES(0, Y8, Y0)
	ADD_SQUARES(16, Y9, Y1)
	ADD_SQUARES(32, Y10, Y2)
	ADD_SQUARES(48, Y11, Y3)
	ADD_SQUARES(64, Y8, Y4)
	ADD_SQUARES(80, Y9, Y5)
	ADD_SQUARES(96, Y10, Y6)
	ADD_SQUARES(112, Y11, Y7)
	ADDQ $128, SI
	SUBQ $32, CX
	JNZ  loop

	VADDPD Y1, Y0, Y0
	VADDPD Y2, Y0, Y0
	VADDPD Y3, Y0, Y0
	VADDPD Y4, Y0, Y0
	VADDPD Y5, Y0, Y0
	VADDPD Y6, Y0, Y0
	VADDPD Y7, Y0, Y0
	VEXTRACTF128 $1, Y0, X1
	VADDPD       X1, X0, X0
	VHADDPD      X0, X0, X0
	VZEROUPPER
	MOVSD        X0, ret+16(FP)
	RET
