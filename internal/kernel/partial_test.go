package kernel

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	calls "github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control/wire"
)

func partialOf(dtype hal.DType, op hal.ReduceOp, src []byte) []byte {
	partial := make([]byte, len(src)*calls.PartialOf(dtype, op).Widening)
	ToPartial(dtype, partial, src)
	return partial
}

func TestPartialResultsGiveWhatOneFoldDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 10))
	for _, dtype := range hal.DTypes() {
		a, b := allPairs(dtype.Size(), edges(dtype))
		c := make([]byte, len(a))
		fill(random, dtype, c)
		for _, op := range hal.ReduceOps() {
			p := calls.PartialOf(dtype, op)
			if p.Widening == 1 {
				continue
			}
			for _, srcs := range [][][]byte{{a}, {a, b}, {a, b, c}, {a, a, b, a, a, b, c}} {
				var partials [][]byte
				for _, src := range srcs {
					partials = append(partials, partialOf(dtype, op, src))
				}
				Reduce(p.Type, p.Op, partials[0], partials, 1)
				got := make([]byte, len(a))
				FromPartial(dtype, op, got, partials[0], len(srcs))
				requireSame(t, dtype, op.String(), referenceReduce(dtype, op, srcs, len(srcs)), got, srcs...)
			}
		}
	}
}

// Some libraries saturate, so no sum of digits may leave int32.
func TestDigitsOfTheLargestJobFit(t *testing.T) {
	for _, dtype := range slices.DeleteFunc(hal.DTypes(), hal.DType.IsFloat) {
		src := pack(dtype.Size(), edges(dtype)...)
		all := partialOf(dtype, hal.Avg, src)
		for i, digit := range view[int32](all) {
			view[int32](all)[i] = digit * wire.MaxRanks
			require.Equal(t, int64(digit)*wire.MaxRanks, int64(view[int32](all)[i]), dtype)
		}
		got := make([]byte, len(src))
		FromPartial(dtype, hal.Avg, got, all, wire.MaxRanks)
		require.Equal(t, src, got, dtype)
	}
}
