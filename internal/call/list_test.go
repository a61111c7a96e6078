package call

import (
	"errors"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

// arena is device memory at address 64 that the host can reach too.
type arena [16]int32

func (a *arena) Resolve(addr uintptr, size int) (unsafe.Pointer, error) {
	if int(addr)-64+size > 4*len(a) {
		return nil, errors.New("is outside")
	}
	return unsafe.Pointer(&a[(addr-64)/4]), nil
}

func TestTheShortWayAgreesWithTheFullChecks(t *testing.T) {
	memory, host := new(arena), new(arena)
	at := &Rank{Rank: 1, Size: 2, Memory: memory}
	buffers := []Buffer{{}, GoBuffer(unsafe.Pointer(host), 8, hal.Float32), GoBuffer(unsafe.Pointer(host), 8, hal.Int32).Sub(1, 9)}
	for _, whole := range []Buffer{GoBuffer(unsafe.Pointer(host), 64, hal.Int32), DeviceBuffer(64, 20, hal.Int32)} {
		for _, from := range []int{0, 2, 4, 15} {
			for _, n := range []int{0, 2, 3, 4} {
				buffers = append(buffers, whole.Sub(from, from+n))
			}
		}
	}
	taken := 0
	for _, kind := range hal.Kinds() {
		for _, dst := range buffers {
			for _, src := range buffers {
				for i := range 3 {
					r := Request{Kind: kind, Dst: dst, Src: src}
					if kind.Reduces() {
						r.Reduce = hal.ReduceOp(3 * i)
					} else if kind.Rooted() {
						r.Peer = i
					}
					if kind == hal.Broadcast {
						r.Src = Buffer{}
					}
					short := List{Ops: make([]hal.Op, 0, 1)}
					if short.plain(&r, at) {
						var full hal.Op
						require.NoError(t, new(List).check(&full, &r, at))
						require.Equal(t, full, short.Ops[0])
						taken++
					}
				}
			}
		}
	}
	require.Greater(t, taken, 500)
}
