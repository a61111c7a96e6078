package recorder

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func TestEachSignatureIsCountedApartAndAllocatesOnce(t *testing.T) {
	var ops []hal.Op
	for _, kind := range hal.Kinds() {
		for _, dtype := range hal.DTypes() {
			ops = append(ops, hal.Op{Kind: kind, DType: dtype, Count: 2, Src: hal.Mem{Addr: 64, Size: 16}})
		}
	}
	var r Recorder
	assert.Zero(t, testing.AllocsPerRun(1, func() { r.Note(ops, Training) })) // which first runs it once more
	ops[0].Count, ops[0].Src.Size = 1, 8
	r.Note(ops, Training)
	require.Len(t, r.Calls(), len(ops))
	for i, c := range r.Calls() {
		assert.Equal(t, Call{Signature{ops[i].Kind, ops[i].DType, 0, Training}, 3, 2, 16}, c)
	}
}

func BenchmarkNote(b *testing.B) {
	var r Recorder
	ops := []hal.Op{{Kind: hal.AllReduce, DType: hal.Float32, Reduce: hal.Sum, Count: 1, Src: hal.Mem{Addr: 64, Size: 4}, Dst: hal.Mem{Addr: 128, Size: 4}}}
	for b.Loop() {
		r.Note(ops, 0)
	}
}
