//go:build nccl && realnccl && cgo && linux

package realnccl

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

// A checkedCall is one rank's buffers for a collective. Its values differ by call, rank and position, so that neither
// stale nor missing data can pass for the result.
type checkedCall struct {
	t          *testing.T
	c          *ccl.Comm
	collective string
	count      int // elements in each rank's part
	number     int // of the call that was prepared last
	in, out    []int32
	src, dst   ccl.Buffer // in and out, or their copies on the device
}

func newCheckedCall(t *testing.T, c *ccl.Comm, collective string, count int, onDevice bool) *checkedCall {
	in, out := count, count
	if collective == "ReduceScatter" || collective == "AllToAll" {
		in *= c.Size()
	}
	if collective == "AllGather" || collective == "AllToAll" {
		out *= c.Size()
	}
	k := &checkedCall{t: t, c: c, collective: collective, count: count, in: make([]int32, in), out: make([]int32, out)}
	k.src, k.dst = ccl.Slice(k.in), ccl.Slice(k.out)
	if onDevice {
		k.src, k.dst = alloc(t, c, in, ccl.Int32), alloc(t, c, out, ccl.Int32)
	}
	if collective == "Broadcast" {
		k.out, k.dst = k.in, k.src
	}
	return k
}

func (k *checkedCall) input(rank, i int) int32 { return int32(1 + rank + 8*i + 1_000_003*k.number) }

// The root changes, so that every rank soon waits for every other.
func (k *checkedCall) root() int { return k.number % k.c.Size() }

func (k *checkedCall) want(i int) (sum int32) {
	own := k.c.Rank() * k.count
	switch k.collective {
	case "Broadcast":
		return k.input(k.root(), i)
	case "AllGather":
		return k.input(i/k.count, i%k.count)
	case "AllToAll":
		return k.input(i/k.count, own+i%k.count)
	case "ReduceScatter":
		i += own
	}
	for rank := range k.c.Size() {
		sum += k.input(rank, i)
	}
	return sum
}

// prepare fills the input for the call with that number, and returns the call.
func (k *checkedCall) prepare(number int) *ccl.Batch {
	k.number = number
	for i := range k.in {
		k.in[i] = k.input(k.c.Rank(), i)
	}
	if k.src.Addr() != 0 {
		require.NoError(k.t, k.c.Copy(k.t.Context(), k.src, ccl.Slice(k.in)))
	}
	var batch ccl.Batch
	switch k.collective {
	case "AllReduce":
		batch.AllReduce(k.dst, k.src, ccl.Sum)
	case "AllGather":
		batch.AllGather(k.dst, k.src)
	case "ReduceScatter":
		batch.ReduceScatter(k.dst, k.src, ccl.Sum)
	case "Broadcast":
		batch.Broadcast(k.dst, k.root())
	case "AllToAll":
		batch.AllToAll(k.dst, k.src)
	}
	return &batch
}

// check passes on the call's error. If that is nil, it fails the test unless the result is right.
func (k *checkedCall) check(err error) error {
	if err != nil {
		return err
	}
	if k.dst.Addr() != 0 {
		require.NoError(k.t, k.c.Copy(k.t.Context(), ccl.Slice(k.out), k.dst))
	}
	expectValues(k.t, k.out, k.want)
	return nil
}
