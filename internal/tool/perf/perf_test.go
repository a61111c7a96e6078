package perf

import (
	"context"
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/test/simulator"
	"github.com/ccl/ccl/internal/trace/recorder"
)

func TestSweep(t *testing.T) {
	for _, tc := range []struct {
		first, last, factor, step int
		want                      []int
	}{
		{8, 100, 4, 0, []int{8, 32}},
		{0, 4, 2, 0, []int{0, 1, 2, 4}},
		{8, 8, 0, 0, []int{8}},
		{8, 24, 2, 8, []int{8, 16, 24}},
		{8, MaxSize, 1 << 62, 0, []int{8}},
		{9, 8, 2, 0, nil},
		{8, 16, 1, 0, nil},
		{1, MaxSize, 2, 1, nil},
	} {
		got, err := Sweep(tc.first, tc.last, tc.factor, tc.step)
		assert.Equal(t, tc.want, got)
		assert.Equal(t, tc.want == nil, err != nil, tc)
	}
}

func TestBusFactorsOnFourRanks(t *testing.T) {
	for kind, want := range map[hal.Kind]float64{
		hal.AllReduce: 1.5, hal.Reduce: 1, hal.Broadcast: 1, hal.Send: 1,
		hal.AllGather: 0.75, hal.ReduceScatter: 0.75, hal.AllToAll: 0.75, hal.Gather: 0.75, hal.Scatter: 0.75,
	} {
		assert.Equal(t, want, recorder.BusFactor(kind, 4), kind)
	}
}

func TestPartsAreRoundedDownTo16Bytes(t *testing.T) {
	assert.Equal(t, 87380, count(hal.AllGather, hal.Float32, 1<<20, 3))
	assert.Equal(t, 16, count(hal.AllToAll, hal.Int8, 95, 3))
	assert.Zero(t, count(hal.Scatter, hal.Float32, 8, 1))
	assert.Equal(t, 2, count(hal.AllReduce, hal.Float32, 11, 3))
}

func TestAverages(t *testing.T) {
	for a, want := range map[Average]int64{RankZero: 3, Mean: 4, Fastest: 1, Slowest: 8} {
		assert.Equal(t, want, a.of([]int64{3, 8, 1}))
	}
}

func TestEveryRowHasThirteenFields(t *testing.T) {
	r := Result{Size: 8, Count: 4, DType: "float16", Root: -1, Time: 12345.678, AlgBW: 1234.56, BusBW: 0.126, Wrong: new(2)}
	for kind, inPlace := range map[hal.Kind]string{
		hal.Broadcast: "12345.7 1234.6 0.13 2", hal.AllToAll: "12345.7 1234.6 0.13 N/A", hal.AllGather: "N/A N/A N/A N/A",
	} {
		var row strings.Builder
		Table{Config: Config{Kind: kind}, VendorNames: true}.WriteRow(&row, []Result{r})
		assert.Equal(t, strings.Fields("8 4 half none -1 12345.7 1234.6 0.13 2 "+inPlace), strings.Fields(row.String()), kind)
	}
}

// callCounts runs cfg on a device with streams. It returns the row, and how often rank 0 made each kind of call.
func callCounts(t *testing.T, cfg Config) (row Row, calls map[string]int) {
	t.Helper()
	cfg.Kind, cfg.Sizes, cfg.Alloc, cfg.Streams, cfg.Checks, cfg.Cycles = hal.AllReduce, []int{64}, true, true, 1, 1
	device := simulator.New(simulator.Library{})
	calls = map[string]int{}
	require.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
		err := Run(ctx, c, cfg, func(string, int, int) {}, func(r Row) {
			if c.Rank() == 0 {
				row = r
			}
		})
		if c.Rank() == 0 {
			for _, s := range c.Stats() {
				calls[s.Op] = int(s.Calls)
			}
		}
		return err
	}, func(s *config.Settings) { s.Instance = device }))
	require.Len(t, row.Results, 2)
	for _, r := range row.Results {
		assert.Equal(t, new(0), r.Wrong)
	}
	return row, calls
}

func TestWaysToWait(t *testing.T) {
	cfg := Config{DTypes: []hal.DType{hal.Int32}, Ops: []hal.ReduceOp{hal.Sum}, Iterations: 5, Batch: 3, CPUTime: true}
	const iterations = 1 + 5 + 1
	for blocking, barriers := range map[Blocking]int{AtTheEnd: 0, TimedBarrier: iterations, AfterEach: 0, UntimedBarrier: iterations} {
		cfg.Blocking = blocking
		row, calls := callCounts(t, cfg)
		assert.Equal(t, blocking == AtTheEnd, row.Results[0].Queued)
		assert.Positive(t, row.Results[0].CPUTime)
		assert.Equal(t, 2*3*iterations, calls["allreduce"])
		assert.Equal(t, 2*(2+barriers), calls["barrier"], "one comes before the timing, and one with the totals")
	}

	cfg.Blocking, cfg.Ops = AtTheEnd, []hal.ReduceOp{hal.Avg}
	row, _ := callCounts(t, cfg)
	assert.False(t, row.Results[0].Queued)
	assert.ErrorContains(t, row.Waited, "the host takes part")
}

func TestPlot(t *testing.T) {
	const title = `<script>"a" & b</script>`
	point := func(size int, time, busbw float64, inPlace bool) Result {
		return Result{Ranks: 2, DType: "<t>", Op: "sum", Size: size, Time: time, BusBW: busbw, InPlace: inPlace}
	}
	for name, tc := range map[string]struct {
		results []Result
		lines   []string // of the first panel
	}{
		"nothing":   {[]Result{point(0, 1, 0, false)}, nil},
		"one point": {[]Result{point(1024, 10, 0, false)}, []string{"200.0,300.0"}},
		"two forms": {
			[]Result{point(8, 0.5, 0, false), point(8, 0.5, 3, true), point(1<<20, 300, 6, false)},
			[]string{"0.0,300.0 400.0,0.0", "0.0,150.0"},
		},
	} {
		svg := Plot(title, tc.results)
		var doc struct {
			Title  string `xml:"title"`
			Panels []struct {
				Lines []struct {
					Points string `xml:"points,attr"`
				} `xml:"polyline"`
			} `xml:"g"`
		}
		require.NoError(t, xml.Unmarshal(svg, &doc), name)
		assert.Equal(t, title, doc.Title)
		assert.NotRegexp(t, `NaN|Inf|%!|<t>`, string(svg))
		var lines []string
		for _, panel := range doc.Panels[:min(len(doc.Panels), 1)] {
			for _, line := range panel.Lines {
				lines = append(lines, line.Points)
			}
		}
		assert.Equal(t, tc.lines, lines, name)
	}
}
