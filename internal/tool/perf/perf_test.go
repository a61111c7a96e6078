package perf

import (
	"encoding/xml"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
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

func TestSizesRoundToWholeParts(t *testing.T) {
	cfg := Config{Kind: hal.AllGather, DTypes: []hal.DType{hal.Float32}, Sizes: []int{0, 1, 8, 16, 32, 64}}
	var counts []int
	for _, cs := range cfg.cases(3) {
		counts = append(counts, cs.Count)
	}
	assert.Equal(t, []int{0, 1, 2, 5}, counts)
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
