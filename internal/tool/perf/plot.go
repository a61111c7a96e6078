package perf

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ccl/ccl/internal/config/bytesize"
)

// The plot is two panels side by side, over a legend. Lengths are pixels.
const (
	plotWidth   = 1000
	panelWidth  = 400
	panelHeight = 300
	panelTop    = 84
	legendTop   = panelTop + panelHeight + 72
	legendStep  = 22
	legendWidth = 180
	legendCols  = 5
)

// colours has one for each element type. The first six can be told apart with the common kinds of colour blindness.
var colours = []string{
	"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288",
	"#882255", "#999933", "#117733", "#aa4499", "#777777", "#661100", "#000000",
}

// A series is one line in each panel.
type series struct {
	name, style string
	colour      string
	results     []Result
}

// An axis maps values onto [0, 1].
type axis struct {
	low, high float64 // after scale
	scale     func(float64) float64
	ticks     []float64
	label     func(float64) string
}

func (a axis) at(v float64) float64 { return (a.scale(v) - a.low) / (a.high - a.low) }

// Plot draws bandwidth and time against size as an SVG document. Results of size 0 have no place in it.
func Plot(title string, results []Result) []byte {
	results = slices.DeleteFunc(slices.Clone(results), func(r Result) bool { return r.Size == 0 })
	lines := group(results)
	height := legendTop + (len(lines)+legendCols-1)/legendCols*legendStep

	var b bytes.Buffer
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#222">`+"\n", plotWidth, height)
	fmt.Fprintf(&b, "<title>%s</title>\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n", escape(title))
	fmt.Fprintf(&b, `<text x="24" y="34" font-size="17" font-weight="bold">%s</text>`+"\n", escape(title))

	if len(results) > 0 {
		name, bandwidth := "Bus bandwidth (GB/s)", func(r Result) float64 { return r.BusBW }
		if results[0].Ranks == 1 { // where there is no bus
			name, bandwidth = "Algorithm bandwidth (GB/s)", func(r Result) float64 { return r.AlgBW }
		}
		elapsed := func(r Result) float64 { return r.Time }
		sizes := sizeAxis(extent(results, func(r Result) float64 { return float64(r.Size) }))
		_, fastest := extent(results, bandwidth)
		panel(&b, 70, name, sizes, linearAxis(fastest), lines, bandwidth)
		panel(&b, 565, "Time per call", sizes, timeAxis(extent(results, elapsed)), lines, elapsed)
	}
	for i, s := range lines {
		x, y := 70+i%legendCols*legendWidth, legendTop+i/legendCols*legendStep
		fmt.Fprintf(&b, `<path d="M%d %dh26" %s/><text x="%d" y="%d">%s</text>`+"\n", x, y-4, s.style, x+32, y, escape(s.name))
	}
	b.WriteString("</svg>\n")
	return b.Bytes()
}

// group gives each type and reduction a colour, and dashes its in-place line.
func group(results []Result) (lines []series) {
	var kinds []string
	for _, r := range results {
		name := strings.TrimSpace(r.DType + " " + r.Op)
		if !slices.Contains(kinds, name) {
			kinds = append(kinds, name)
		}
		colour := colours[slices.Index(kinds, name)%len(colours)]
		style := `fill="none" stroke="` + colour + `" stroke-width="2" stroke-linejoin="round"`
		if r.InPlace {
			name, style = name+", in place", style+` stroke-dasharray="5 3"`
		}
		i := slices.IndexFunc(lines, func(s series) bool { return s.name == name })
		if i < 0 {
			i, lines = len(lines), append(lines, series{name: name, style: style, colour: colour})
		}
		lines[i].results = append(lines[i].results, r)
	}
	return lines
}

func panel(b *bytes.Buffer, left int, name string, across, up axis, lines []series, value func(Result) float64) {
	x := func(size float64) float64 { return across.at(size) * panelWidth }
	y := func(v float64) float64 { return (1 - up.at(v)) * panelHeight }
	fmt.Fprintf(b, `<g transform="translate(%d %d)">`+"\n", left, panelTop)
	fmt.Fprintf(b, `<text y="-14" font-size="13" font-weight="bold">%s</text>`+"\n", name)
	for _, v := range up.ticks {
		fmt.Fprintf(b, `<path d="M0 %.1fh%d" stroke="#e3e3e3"/><text x="-8" y="%.1f" text-anchor="end">%s</text>`+"\n",
			y(v), panelWidth, y(v)+4, up.label(v))
	}
	for _, v := range across.ticks {
		fmt.Fprintf(b, `<path d="M%.1f 0v%d" stroke="#e3e3e3"/><text x="%.1[1]f" y="%[3]d" text-anchor="middle">%s</text>`+"\n",
			x(v), panelHeight, panelHeight+18, across.label(v))
	}
	fmt.Fprintf(b, `<path d="M0 0v%dh%d" fill="none" stroke="#555"/>`+"\n", panelHeight, panelWidth)
	fmt.Fprintf(b, `<text x="%d" y="%d" text-anchor="middle">Size</text>`+"\n", panelWidth/2, panelHeight+38)
	for _, s := range lines {
		var points, marks strings.Builder
		for _, r := range s.results {
			px, py, fill := x(float64(r.Size)), y(value(r)), s.colour
			if r.InPlace {
				fill = "#fff"
			}
			fmt.Fprintf(&points, "%.1f,%.1f ", px, py)
			fmt.Fprintf(&marks, `<circle cx="%.1f" cy="%.1f" r="2.5" fill="%s" stroke="%s"><title>%s, %s: %.2f µs, busbw %.2f GB/s</title></circle>`+"\n",
				px, py, fill, s.colour, escape(s.name), bytesize.Format(r.Size), r.Time, r.BusBW)
		}
		fmt.Fprintf(b, `<polyline points="%s" %s/>`+"\n%s", strings.TrimSpace(points.String()), s.style, marks.String())
	}
	b.WriteString("</g>\n")
}

func extent(results []Result, value func(Result) float64) (low, high float64) {
	low, high = math.Inf(1), math.Inf(-1)
	for _, r := range results {
		low, high = min(low, value(r)), max(high, value(r))
	}
	return low, high
}

// sizeAxis has at most seven ticks, at powers of two.
func sizeAxis(low, high float64) axis {
	a := axis{low: math.Floor(math.Log2(low)), high: math.Ceil(math.Log2(high)), scale: math.Log2}
	if a.low == a.high {
		a.low, a.high = max(a.low-1, 0), a.high+1
	}
	step := math.Ceil((a.high - a.low) / 6)
	for e := math.Ceil(a.low/step) * step; e <= a.high; e += step {
		a.ticks = append(a.ticks, math.Exp2(e))
	}
	a.label = func(v float64) string { return bytesize.Format(int(v)) }
	return a
}

// timeAxis has a tick at each power of ten of microseconds.
func timeAxis(low, high float64) axis {
	a := axis{low: math.Floor(math.Log10(low)), high: math.Floor(math.Log10(high)) + 1, scale: math.Log10}
	for e := a.low; e <= a.high; e++ {
		a.ticks = append(a.ticks, math.Pow10(int(e)))
	}
	a.label = func(v float64) string {
		switch {
		case v < 1:
			return number(v*1e3) + " ns"
		case v < 1e3:
			return number(v) + " µs"
		case v < 1e6:
			return number(v/1e3) + " ms"
		}
		return number(v/1e6) + " s"
	}
	return a
}

// linearAxis runs from zero past high in at most six steps of 1, 2 or 5 times a power of ten.
func linearAxis(high float64) axis {
	if high <= 0 {
		high = 1
	}
	unit := math.Pow10(int(math.Floor(math.Log10(high / 6))))
	factors := []float64{1, 2, 5, 10, 20}
	step := unit * factors[slices.IndexFunc(factors, func(f float64) bool { return 6*f*unit >= high })]
	steps := int(math.Ceil(high / step))
	a := axis{high: float64(steps) * step, scale: func(v float64) float64 { return v }, label: number}
	for i := range steps + 1 {
		a.ticks = append(a.ticks, float64(i)*step)
	}
	return a
}

func number(v float64) string { return strconv.FormatFloat(v, 'g', 6, 64) }

func escape(text string) string {
	var b strings.Builder
	_ = xml.EscapeText(&b, []byte(text)) // a Builder does not fail
	return b.String()
}
