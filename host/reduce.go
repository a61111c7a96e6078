package host

import (
	"context"

	"github.com/ccl/ccl"
)

// reducer is the memory of one AllReduce, which serves each piece in turn.
type reducer[T any] struct {
	c              *ccl.Comm
	fold           func(a, b T) T
	scratch        []T
	shares, inputs [][]T // by rank: the part of x that it folds, and what it gives to this rank's part
	exchange       ccl.Batch
}

// reduce has each rank fold its own share of x, and then gives all the results to all.
// The inputs travel as messages, since an all-to-all would also copy the rank's own.
func (r *reducer[T]) reduce(ctx context.Context, x []T) error {
	n, rank := r.c.Size(), r.c.Rank()
	for peer := range n {
		r.shares[peer] = x[len(x)*peer/n : len(x)*(peer+1)/n]
	}
	mine, scratch := r.shares[rank], r.scratch
	r.exchange.Reset()
	for peer, share := range r.shares {
		if peer == rank {
			r.inputs[peer] = mine
			continue
		}
		r.inputs[peer], scratch = scratch[:len(mine)], scratch[len(mine):]
		if len(share) > 0 {
			r.exchange.Send(bytesOf(share), peer)
		}
		if len(mine) > 0 {
			r.exchange.Recv(bytesOf(r.inputs[peer]), peer)
		}
	}
	if err := r.c.Do(ctx, &r.exchange); err != nil {
		return err
	}
	result := r.inputs[0]
	for peer := 1; peer < n; peer++ {
		before := result
		if peer == rank { // its own input is needed no further
			result = mine
		}
		foldInto(result, before, r.inputs[peer], r.fold)
	}
	return r.c.AllGatherV(ctx, bytesOf(x), bytesOf(mine), sizesOf(r.shares))
}

// foldInto is unrolled, because a loop's variables are saved and loaded again around each call.
//
//go:noinline
func foldInto[T any](dst, a, b []T, fold func(a, b T) T) {
	for ; len(dst) >= 8; dst, a, b = dst[8:], a[8:], b[8:] {
		d, x, y := (*[8]T)(dst), (*[8]T)(a), (*[8]T)(b)
		d[0] = fold(x[0], y[0])
		d[1] = fold(x[1], y[1])
		d[2] = fold(x[2], y[2])
		d[3] = fold(x[3], y[3])
		d[4] = fold(x[4], y[4])
		d[5] = fold(x[5], y[5])
		d[6] = fold(x[6], y[6])
		d[7] = fold(x[7], y[7])
	}
	for i := range dst {
		dst[i] = fold(a[i], b[i])
	}
}
