package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// prefetchAhead is how many bytes ahead the copy asks for its source.
const prefetchAhead = 1 << 10

// functionWithCopy writes a kernel that folds the first two slices of srcs, and in the same loop copies the third
// to the fourth. It has only the unrolled stage.
func (x *x86) functionWithCopy() {
	x.prologue()
	x.stream = x.Load(x.Param("stream"), x.GP8())
	slice := func(i int) reg.Register {
		r := x.GP64()
		x.MOVQ(operand.Mem{Base: x.rest, Disp: (i - 1) * sliceBytes}, r)
		return r
	}
	second, from, to := slice(1), slice(2), slice(3)
	lanes := x.lanes()
	x.stage(unroll, lanes, func(accs []vec) {
		x.foldSource(accs, second, unroll, lanes)
		for at := 0; at < unroll*lanes*x.t.size(); at += x.width {
			source := x.address(from, x.t, 0).Offset(at)
			if at%64 == 0 {
				x.PREFETCHT0(source.Offset(prefetchAhead))
			}
			x.VMOVUPS(x.inRegister(source), x.address(to, x.t, 0).Offset(at))
		}
	})
	x.VZEROUPPER()
	x.RET()
}
