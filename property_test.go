package ccl_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/tool/verify"
)

// boundaries are the byte counts at which the engine changes its method or its chunk.
var boundaries = []int{0, 32, 128, 512, 4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10, 512 << 10}

// trial is one call on all ranks, on int32 or float32.
type trial struct {
	Kind    hal.Kind
	Counts  [][]int // [from][to], in elements
	Root    int
	InPlace []bool
	Device  []bool
	Skew    int // elements by which buffers are off a cache line
}

func drawTrial(t *rapid.T, n int) trial {
	size := func() int {
		elements := rapid.SampledFrom(boundaries).Draw(t, "boundary") / 4
		if rapid.Bool().Draw(t, "shared out") {
			elements /= n
		}
		return max(0, elements+rapid.IntRange(-2, 2).Draw(t, "beside"))
	}
	tr := trial{
		Kind: rapid.SampledFrom(hal.Kinds()).Draw(t, "kind"), Root: rapid.IntRange(0, n-1).Draw(t, "root"),
		InPlace: rapid.SliceOfN(rapid.Bool(), n, n).Draw(t, "in place"),
		Device:  rapid.SliceOfN(rapid.Bool(), n, n).Draw(t, "device"),
		Skew:    rapid.IntRange(0, 17).Draw(t, "skew"),
	}
	if rapid.Bool().Draw(t, "all on device") {
		tr.Device = slices.Repeat([]bool{true}, n)
	}
	even, uneven := size(), make([]int, n)
	for r := range uneven {
		uneven[r] = size()
	}
	for from := range n {
		row := slices.Repeat([]int{even}, n)
		for to := range row {
			switch tr.Kind {
			case hal.AllGatherV:
				row[to] = uneven[from]
			case hal.ReduceScatterV:
				row[to] = uneven[to]
			case hal.AllToAllV, hal.AllToAllVC, hal.Send, hal.Recv:
				row[to] = uneven[(from*2+to)%n] / (1 + (from+to)%3)
			}
		}
		tr.Counts = append(tr.Counts, row)
	}
	return tr
}

func element(rank, i int) int32 { return int32(i)*1000003 + int32(rank+1)*7919 }

func total(counts []int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

// expect returns the length of rank me's source, its result, and where in the larger the smaller lies in place.
func (tr *trial) expect(me int) (srcLen int, want []int32, own int) {
	n, row := len(tr.Counts), tr.Counts[me]
	srcLen, own = row[0], -1
	split := slices.Contains([]hal.Kind{
		hal.ReduceScatter, hal.ReduceScatterV, hal.Scatter, hal.AllToAll, hal.AllToAllV, hal.AllToAllVC, hal.Send, hal.Recv,
	}, tr.Kind)
	if split {
		srcLen = total(row)
	}
	for from := range n {
		start := 0
		if split {
			start = total(tr.Counts[from][:me])
		}
		if (tr.Kind == hal.Broadcast || tr.Kind == hal.Scatter) && from != tr.Root {
			continue
		}
		if from == me && !split {
			own = len(want)
		}
		count := tr.Counts[from][me]
		if from == 0 || !tr.Kind.Reduces() {
			want = append(want, make([]int32, count)...)
		}
		part := want[len(want)-count:]
		for i := range part {
			part[i] += element(from, start+i)
		}
	}
	switch tr.Kind {
	case hal.AllReduce, hal.Reduce, hal.Broadcast:
		own = 0
	case hal.ReduceScatter, hal.ReduceScatterV, hal.Scatter:
		own = total(row[:me])
	}
	return srcLen, want, own
}

func (tr *trial) issue(ctx context.Context, c *ccl.Comm, dst, src ccl.Buffer) error {
	var column []int
	for _, row := range tr.Counts {
		column = append(column, row[c.Rank()])
	}
	var b ccl.Batch
	verify.Call{
		Kind: tr.Kind, Op: ccl.Sum, Root: tr.Root, Dst: dst, Src: src,
		DstCounts: column, SrcCounts: tr.Counts[c.Rank()], Matrix: tr.Counts,
	}.Add(&b)
	return c.Do(ctx, &b)
}

// check runs the trial inside one region, and compares all of that: result, source and margins.
func (tr *trial) check(ctx context.Context, c *ccl.Comm) error {
	me := c.Rank()
	srcLen, result, own := tr.expect(me)
	srcAt, dstAt := tr.Skew, tr.Skew+srcLen+3
	if own >= 0 && (tr.InPlace[me] || tr.Kind == hal.Broadcast) {
		if srcAt, dstAt = tr.Skew+own, tr.Skew; tr.Kind == hal.Scatter || tr.Kind == hal.ReduceScatter || tr.Kind == hal.ReduceScatterV {
			srcAt, dstAt = dstAt, srcAt
		}
	}
	data := slices.Repeat([]int32{-7}, tr.Skew+srcLen+len(result)+9)
	for i := range srcLen {
		data[srcAt+i] = element(me, i)
	}
	want := slices.Clone(data)
	if tr.Kind != hal.Barrier && (me == tr.Root || tr.Kind != hal.Reduce && tr.Kind != hal.Gather) {
		copy(want[dstAt:], result)
	}

	region := ccl.Slice(data)
	if tr.Device[me] {
		var err error
		if region, err = c.Alloc(len(data), ccl.Int32); err != nil {
			return err
		}
		defer c.Free(region) //nolint:errcheck // TestFree covers it
		if err := c.Copy(ctx, region, ccl.Slice(data)); err != nil {
			return err
		}
	}
	if err := tr.issue(ctx, c, region.Sub(dstAt, dstAt+len(result)), region.Sub(srcAt, srcAt+srcLen)); err != nil {
		return err
	}
	if err := c.Copy(ctx, ccl.Slice(data), region); err != nil {
		return err
	}
	for i := range want {
		if data[i] != want[i] {
			return fmt.Errorf("%+v: rank %d has %d at %d, not %d (dst is at %d)", *tr, me, data[i], i, want[i], dstAt)
		}
	}
	return nil
}

var algos = []string{"auto", "ordered", "ring", "halving-doubling", "tree", "bcube"}

func TestEveryOperationAtEveryBoundary(t *testing.T) {
	check := func(t *testing.T, among ...path) {
		rapid.Check(t, func(t *rapid.T) {
			p := rapid.SampledFrom(among).Draw(t, "path")
			n := rapid.SampledFrom([]int{2, 3, 2, 4, 1, 5, 7, 9}).Draw(t, "ranks")
			algo := rapid.SampledFrom(append([]string{"auto", "auto", "auto"}, algos...)).Draw(t, "algo")
			trials := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) trial { return drawTrial(t, n) }), 1, 6).Draw(t, "trials")
			require.NoError(t, p.run(n, func(ctx context.Context, c *ccl.Comm) error {
				for i := range trials {
					if err := trials[i].check(ctx, c); err != nil {
						return err
					}
				}
				return nil
			}, ccl.WithAlgo(algo)))
		})
	}
	if *large || raceDetector { // each path gets as many checks as they otherwise share
		onEach(t, paths, func(t *testing.T, p path) { check(t, p) })
	} else {
		check(t, paths...)
	}
}

// Past 4 MiB a schedule runs in slabs, and past 8 MiB results are written around the cache.
func TestLargeBuffers(t *testing.T) {
	pair := path{name: "pair", joined: true}
	overTCP := path{name: "pair over TCP", options: tcp.options}
	ways := []path{pair, overTCP, twoHosts}
	switch {
	case *large:
		ways = append([]path{pair, overTCP, {name: "pair of goroutines"}}, paths...)
	case raceDetector:
		ways = paths
	}
	onEach(t, ways, func(t *testing.T, p path) {
		n, size := 3, 9<<18+5
		if strings.HasPrefix(p.name, "pair") {
			n = 2
		} else if !*large {
			size /= 2
		}
		require.NoError(t, p.run(n, func(ctx context.Context, c *ccl.Comm) error {
			for i, kind := range []hal.Kind{hal.AllReduce, hal.AllReduce, hal.AllReduce, hal.Reduce, hal.Broadcast, hal.AllGather, hal.ReduceScatter, hal.Send} {
				count := size
				if i > 4 {
					count /= n
				}
				tr := trial{
					Kind: kind, Root: 1, Skew: 1, Counts: slices.Repeat([][]int{slices.Repeat([]int{count}, n)}, n),
					InPlace: []bool{i == 1 || i == 2, false, false}, Device: slices.Repeat([]bool{i%2 == 1}, n),
				}
				if err := tr.check(ctx, c); err != nil {
					return err
				}
			}
			return nil
		}))
	})
}

func noise(rank, n int) []float32 {
	random, values := rand.New(rand.NewPCG(1, uint64(rank))), make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64() * math.Pow(10, float64(random.IntN(6))))
	}
	return values
}

func TestOrderedFoldsInRankOrder(t *testing.T) {
	const n, longest = 5, 100_000
	want := noise(0, longest) // a shorter noise is the start of a longer
	for rank := 1; rank < n; rank++ {
		for i, v := range noise(rank, longest) {
			want[i] += v
		}
	}
	onEach(t, paths, func(t *testing.T, p path) {
		require.NoError(t, p.run(n, func(ctx context.Context, c *ccl.Comm) error {
			for _, size := range []int{3, 1000, longest} {
				got := noise(c.Rank(), size)
				if err := c.AllReduce(ctx, ccl.Slice(got), ccl.Slice(got), ccl.Avg); err != nil {
					return err
				}
				for i := range got {
					if got[i] != want[i]/n {
						return fmt.Errorf("element %d of %d is %v, not %v", i, size, got[i], want[i]/n)
					}
				}
			}
			return nil
		}, ccl.WithAlgo("ordered")))
	})
}

func TestEveryAlgorithmGivesAllRanksTheSameBits(t *testing.T) {
	const n, size = 6, 50_001
	for _, algo := range algos {
		results := make([][]float32, n)
		require.NoError(t, twoHosts.run(n, func(ctx context.Context, c *ccl.Comm) error {
			results[c.Rank()] = noise(c.Rank(), size)
			b := ccl.Slice(results[c.Rank()])
			if err := c.AllReduce(ctx, b, b, ccl.Sum); err != nil {
				return err
			}
			// The sum of the largest float16 overflows unless it is carried in float32.
			halves := slices.Repeat([]uint16{0x7bff}, size)
			b = ccl.SliceAs(halves, ccl.Float16)
			if err := c.AllReduce(ctx, b, b, ccl.Avg); err != nil {
				return err
			}
			if slices.Min(halves) != 0x7bff || slices.Max(halves) != 0x7bff {
				return fmt.Errorf("the average of 65504s is %#x", slices.Max(halves))
			}
			return nil
		}, ccl.WithAlgo(algo)), algo)
		for rank := range results {
			require.True(t, slices.Equal(results[0], results[rank]), "%s: rank %d differs", algo, rank)
		}
	}
}
