package hal_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func ExampleParseDType() {
	t, err := hal.ParseDType("BFP16")
	fmt.Println(t, t.Size(), err)
	// Output: bfloat16 2 <nil>
}

func ExampleMem_Slice() {
	part := hal.HostMem([]byte("collective")).Slice(3, 7)
	fmt.Println(string(part.Bytes()))
	// Output: lect
}

func roundTrip[T fmt.Stringer](t *testing.T, all []T, count int, parse func(string) (T, error)) {
	require.Len(t, all, count)
	for _, v := range all {
		got, err := parse(strings.ToUpper(v.String()))
		require.NoError(t, err)
		assert.Equal(t, v, got)
	}
	_, err := parse("")
	require.ErrorIs(t, err, hal.ErrInvalid)
	require.ErrorContains(t, err, all[count-1].String())
}

func TestNames(t *testing.T) {
	roundTrip(t, hal.DTypes(), 14, hal.ParseDType)
	roundTrip(t, hal.ReduceOps(), 5, hal.ParseReduceOp)
	roundTrip(t, hal.Kinds(), 15, hal.ParseKind)
	assert.Equal(t, "DType(99)", hal.DType(99).String())
}

func TestSizeIsInTheName(t *testing.T) {
	for _, dtype := range hal.DTypes() {
		assert.Regexp(t, fmt.Sprintf(`^[a-z]+%d($|e)`, 8*dtype.Size()), dtype.String())
		assert.Equal(t, strings.Contains(dtype.String(), "float"), dtype.IsFloat())
	}
}
