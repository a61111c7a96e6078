package ccl_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// encodings holds -3, 1.5 and -0.75 in each floating-point type.
var encodings = map[ccl.DType]ccl.Buffer{
	ccl.Float64:    ccl.Slice([]float64{-3, 1.5, -0.75}),
	ccl.Float32:    ccl.Slice([]float32{-3, 1.5, -0.75}),
	ccl.Float16:    ccl.SliceAs([]uint16{0xC200, 0x3E00, 0xBA00}, ccl.Float16),
	ccl.BFloat16:   ccl.SliceAs([]uint16{0xC040, 0x3FC0, 0xBF40}, ccl.BFloat16),
	ccl.Float8E4M3: ccl.SliceAs([]uint8{0xC4, 0x3C, 0xB4}, ccl.Float8E4M3),
	ccl.Float8E5M2: ccl.SliceAs([]uint8{0xC2, 0x3E, 0xBA}, ccl.Float8E5M2),
}

// pattern returns n elements of t, each one of two neighbours among the encodings, starting at first.
func pattern(t ccl.DType, n, first int) ccl.Buffer {
	b := ccl.SliceAs(make([]uint64, n), t).Sub(0, n)
	for i := range n {
		which := first + i%3%2
		copy(b.Sub(i, i+1).Bytes(), encodings[t].Sub(which, which+1).Bytes())
	}
	return b
}

func TestConvertBetweenAllFloats(t *testing.T) {
	for from := range encodings {
		for to := range encodings {
			for _, n := range []int{0, 3, 2051} {
				name := fmt.Sprint(n, " ", from, " to ", to)
				src, dst := pattern(from, n, 0), pattern(to, n, 1)
				require.NoError(t, ccl.Convert(dst, src, 1))
				require.Equal(t, pattern(to, n, 0).Bytes(), dst.Bytes(), name)
				require.NoError(t, ccl.Convert(dst, src, -0.5))
				require.Equal(t, pattern(to, n, 1).Bytes(), dst.Bytes(), name)
				require.Equal(t, pattern(from, n, 0).Bytes(), src.Bytes(), name)
				if !raceDetector { // it moves the kernels' arguments to the heap
					require.Zero(t, testing.AllocsPerRun(10, func() { _ = ccl.Convert(dst, src, 3) }), name)
				}

				require.NoError(t, ccl.Convert(src, src, -0.5))
				require.Equal(t, pattern(from, n, 1).Bytes(), src.Bytes(), name)
			}
		}
	}
}

func TestConvertRounds(t *testing.T) {
	halves := make([]uint16, 3)
	require.NoError(t, ccl.Convert(ccl.SliceAs(halves, ccl.BFloat16), ccl.Slice([]float32{1 + 0x1p-8, 1 + 0x3p-8, float32(math.NaN())}), 1))
	assert.Equal(t, []uint16{0x3F80, 0x3F82, 0x7FC0}, halves)

	wide := []float64{1 + 0x1p-50}
	require.NoError(t, ccl.Convert(ccl.Slice(wide), ccl.Slice(wide), 2))
	assert.Equal(t, 2+0x1p-49, wide[0])
}

func TestConvertRefusesAndChangesNothing(t *testing.T) {
	data := []float32{1, 2, 3, 4}
	all := ccl.Slice(data)
	for _, refused := range []struct {
		text     string
		dst, src ccl.Buffer
	}{
		{"Go slices only", all, ccl.DevicePtr(0x1000, 4, ccl.Float32)},
		{"Go slices only", ccl.DevicePtr(0x1000, 4, ccl.Float32), all},
		{"src has 3", all, floats(3)},
		{"src holds int32", all, ccl.Slice(make([]int32, 4))},
		{"dst comes from Sub", all.Sub(2, 9), ccl.Buffer{}},
		{"src comes from Sub", ccl.Buffer{}, all.Sub(2, 9)},
		{"overlaps", all.Sub(0, 2), all.Sub(1, 3)},
		{"overlaps", ccl.SliceAs(data, ccl.Float16), ccl.SliceAs(data, ccl.BFloat16)},
	} {
		err := ccl.Convert(refused.dst, refused.src, 2)
		assert.ErrorIs(t, err, ccl.ErrInvalid, refused.text)
		assert.ErrorContains(t, err, refused.text)
	}
	assert.Equal(t, []float32{1, 2, 3, 4}, data)
}
