//go:build gloo && cgo

package gloo_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/kernel"
	"github.com/ccl/ccl/internal/tool/verify"
)

var seed = flag.Uint64("seed", 1, "of the calls in TestDifferential")

// epsilon is the gap above 1 in the types that Gloo reduces, in its own order.
var epsilon = map[hal.DType]float64{hal.Float16: 0x1p-10, hal.Float32: 0x1p-23, hal.Float64: 0x1p-52}

// TestDifferential makes the same random calls on Gloo and on the fake. On n ranks, a floating-point sum may differ by
// n·ε·Σ|x|, an average by ε·Σ|x| and a product by n·ε·|Πx|. All else is equal, and a NaN is a NaN on both.
func TestDifferential(t *testing.T) {
	count := 300
	if testing.Short() {
		count = 60
	}
	for _, ranks := range []int{1, 2, 3, 5} {
		t.Run(fmt.Sprintf("seed=%d,ranks=%d", *seed, ranks), func(t *testing.T) {
			random := rand.New(rand.NewPCG(*seed, uint64(ranks)))
			calls := make([]call, count)
			for i := range calls {
				calls[i] = newCall(random, ranks)
			}
			got, want := results(t, "gloo", calls), results(t, "fake", calls)
			for i, cl := range calls {
				for rank := range ranks {
					require.NoError(t, cl.compare(rank, got[i][rank], want[i][rank]), "call %d, %v, on rank %d", i, cl, rank)
					if cl.kind == hal.AllReduce {
						require.True(t, bytes.Equal(got[i][0], got[i][rank]), "call %d, %v: ranks 0 and %d differ", i, cl, rank)
					}
				}
			}
		})
	}
}

// A call is one operation with all its ranks' inputs. Send stands for every rank sending to every rank in one batch.
type call struct {
	kind    hal.Kind
	dtype   hal.DType
	op      hal.ReduceOp
	root    int
	inPlace bool
	parts   [][]int  // [from][to], in elements
	inputs  [][]byte // by rank
}

func (cl call) String() string {
	return fmt.Sprintf("%v %v %v, root %d, in place %t, parts %v", cl.kind, cl.dtype, cl.op, cl.root, cl.inPlace, cl.parts)
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func newCall(random *rand.Rand, n int) call {
	cl := call{
		kind:  pick(random, append(hal.Kinds(), hal.AllReduce, hal.AllReduce, hal.AllReduce, hal.Reduce, hal.Reduce)),
		dtype: pick(random, hal.DTypes()), op: pick(random, hal.ReduceOps()), root: random.IntN(n), inPlace: random.IntN(3) == 0,
	}
	longest := 1 << random.IntN(14)
	sizes := make([]int, n*n)
	for i := range sizes {
		sizes[i] = random.IntN(longest + 1)
	}
	for from := range n {
		row := make([]int, n)
		for to := range row {
			switch cl.kind {
			case hal.AllGatherV:
				row[to] = sizes[from]
			case hal.ReduceScatterV:
				row[to] = sizes[to]
			case hal.AllToAllV, hal.AllToAllVC, hal.Send, hal.Recv:
				row[to] = sizes[from*n+to]
			default:
				row[to] = sizes[0]
			}
		}
		length := sum(row)
		if slices.Contains([]hal.Kind{hal.AllReduce, hal.Reduce, hal.Broadcast, hal.AllGather, hal.AllGatherV, hal.Gather}, cl.kind) {
			length = row[0]
		}
		cl.parts, cl.inputs = append(cl.parts, row), append(cl.inputs, randomElements(random, cl.dtype, length))
	}
	return cl
}

func sum(counts []int) (total int) {
	for _, c := range counts {
		total += c
	}
	return total
}

// randomElements gives integers of any value. Floats are between 1/2 and 2 in size, so that nothing overflows,
// apart from a few that are not finite.
func randomElements(random *rand.Rand, t hal.DType, count int) []byte {
	var b []byte
	for range count {
		v := pick(random, []float64{-1, 1}) * (0.5 + 1.5*random.Float64())
		if random.IntN(100) == 0 {
			v = pick(random, []float64{math.NaN(), math.Inf(1), math.Inf(-1)})
		}
		switch {
		case !t.IsFloat():
			b = binary.NativeEndian.AppendUint64(b, random.Uint64())[:len(b)+t.Size()]
		case t == hal.Float64:
			b = binary.NativeEndian.AppendUint64(b, math.Float64bits(v))
		default:
			b = binary.NativeEndian.AppendUint32(b, math.Float32bits(float32(v)))
		}
	}
	if !t.IsFloat() || t.Size() >= 4 {
		return b
	}
	narrow := make([]byte, count*t.Size())
	kernel.Narrow(t, narrow, b)
	return narrow
}

// results returns the output of each call on each rank.
func results(t *testing.T, backend string, calls []call) [][][]byte {
	ranks := len(calls[0].inputs)
	outputs := make([][][]byte, len(calls))
	for i := range outputs {
		outputs[i] = make([][]byte, ranks)
	}
	run(t, ranks, func(ctx context.Context, c *ccl.Comm) error {
		for i, cl := range calls {
			var b ccl.Batch
			outputs[i][c.Rank()] = cl.add(&b, c.Rank())
			if err := c.Do(ctx, &b); err != nil {
				return fmt.Errorf("call %d, %v: %w", i, cl, err)
			}
		}
		return nil
	}, ccl.WithBackend(backend), ccl.WithPolicy("portable"))
	return outputs
}

// add lists one rank's side of the call, and returns the memory of its output.
func (cl call) add(b *ccl.Batch, rank int) []byte {
	width, sent := cl.dtype.Size(), cl.parts[rank]
	var received []int
	for _, row := range cl.parts {
		received = append(received, row[rank])
	}
	in := append(make([]byte, 0, len(cl.inputs[rank])+8), cl.inputs[rank]...) // the spare room keeps it aligned
	out := make([]byte, sum(received)*width, sum(received)*width+16)
	switch cl.kind {
	case hal.AllReduce, hal.Reduce, hal.Broadcast:
		if out = out[:len(in)]; cl.inPlace || cl.kind == hal.Broadcast {
			out = in
		}
	case hal.ReduceScatter, hal.ReduceScatterV, hal.Scatter:
		if out = out[:sent[rank]*width]; cl.inPlace {
			out = in[sum(sent[:rank])*width:][:len(out)]
		}
	case hal.AllGather, hal.AllGatherV, hal.Gather:
		if own := out[sum(received[:rank])*width:][:len(in)]; cl.inPlace {
			copy(own, in)
			in = own
		}
	default:
	}
	verify.Call{
		Kind: cl.kind, Op: cl.op, Root: cl.root, Dst: ccl.SliceAs(out, cl.dtype), Src: ccl.SliceAs(in, cl.dtype),
		DstCounts: received, SrcCounts: sent, Matrix: cl.parts,
	}.Add(b)
	return out
}

func (cl call) compare(rank int, got, want []byte) error {
	width := cl.dtype.Size()
	rounded := epsilon[cl.dtype] > 0 && cl.kind.Reduces() && (cl.kind != hal.Reduce || rank == cl.root)
	first := 0 // the element of the inputs that the output begins at
	if cl.kind == hal.ReduceScatter || cl.kind == hal.ReduceScatterV {
		first = sum(cl.parts[0][:rank])
	}
	for i := range len(want) / width {
		g, w := got[i*width:][:width], want[i*width:][:width]
		if bytes.Equal(g, w) {
			continue
		}
		if !rounded {
			return fmt.Errorf("element %d is %x on Gloo and %x on the fake", i, g, w)
		}
		x, y, bound := decode(g), decode(w), cl.bound(first+i)
		if bothNaN, near := math.IsNaN(x) && math.IsNaN(y), !math.IsInf(x-y, 0) && math.Abs(x-y) <= bound; !bothNaN && !near {
			return fmt.Errorf("element %d is %v on Gloo and %v on the fake, more than %v apart", i, x, y, bound)
		}
	}
	return nil
}

func (cl call) bound(i int) float64 {
	n, width := float64(len(cl.inputs)), cl.dtype.Size()
	total, product := 0.0, 1.0
	for _, in := range cl.inputs {
		v := math.Abs(decode(in[i*width:][:width]))
		total, product = total+v, product*v
	}
	if cl.dtype == hal.Float16 {
		n = 1 // it is rounded once
	}
	return epsilon[cl.dtype] * map[hal.ReduceOp]float64{hal.Sum: n * total, hal.Avg: total, hal.Prod: n * product}[cl.op]
}

// decode reads a float16, float32 or float64.
func decode(b []byte) float64 {
	switch len(b) {
	case 8:
		return math.Float64frombits(binary.NativeEndian.Uint64(b))
	case 2:
		wide := make([]byte, 4)
		kernel.Widen(hal.Float16, wide, b)
		b = wide
	}
	return float64(math.Float32frombits(binary.NativeEndian.Uint32(b)))
}
