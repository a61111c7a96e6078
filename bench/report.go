package main

import (
	"fmt"
	"html"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/config/bytesize"
	"github.com/ccl/ccl/internal/kernel"
)

func machine() string {
	name := runtime.GOARCH
	if info, err := os.ReadFile("/proc/cpuinfo"); err == nil {
		if m := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); m != nil {
			name = string(m[1])
		}
	}
	return fmt.Sprintf("%d cores of an %s, %s, %s kernels", runtime.NumCPU(), name, runtime.Version(), kernel.Name())
}

// tables returns the ratios and the times, in Markdown.
func tables(r results, goals []goal, subjects []subject, rounds int) string {
	var text strings.Builder
	row := func(first string, cell func(size int) string, last ...string) {
		cells := []string{first}
		for _, size := range allSizes {
			cells = append(cells, cell(size))
		}
		fmt.Fprintf(&text, "| %s |\n", strings.Join(append(cells, last...), " | "))
	}
	rule := func(int) string { return "--:" }

	fmt.Fprintf(&text, "Measured on %s; the median of %d rounds.\n\n", machine(), rounds)
	row("Case", bytesize.Format, "Mean", "Target", "Met")
	row("---", rule, "--:", "---", "---")
	for _, g := range goals {
		bySize, overall := r.figures(&g)
		target, met := fmt.Sprint("at least ", g.target), "yes"
		if g.within {
			target = fmt.Sprint("at most ", g.target)
		} else if g.floor > 0 {
			target += fmt.Sprint(", none under ", g.floor)
		}
		if !g.met(bySize, overall) {
			met = "**no**"
		}
		row(g.title, func(size int) string {
			if i := slices.Index(g.sizes, size); i >= 0 {
				return fmt.Sprintf("%.2f", bySize[i])
			}
			return ""
		}, fmt.Sprintf("**%.2f**", overall), target, met)
	}

	text.WriteString("\n")
	row("Time in µs", bytesize.Format)
	row("---", rule)
	for _, s := range subjects {
		name := fmt.Sprintf("%s, %d ranks: %s", s.Collective, s.Ranks, s.Way)
		if s.DType != ccl.Float32 {
			name += ", " + s.DType.String()
		}
		row(name, func(size int) string {
			if r[s][size] == nil {
				return ""
			}
			micros := r.time(s, size)
			return strconv.FormatFloat(micros, 'f', max(0, 2-int(math.Floor(math.Log10(max(micros, 1))))), 64)
		})
	}
	return text.String()
}

// plot draws each ratio to a peer as a bar from 1, on a logarithmic scale.
func plot(r results, goals []goal) string {
	const left, width, top, bar, perDoubling, one = 250, 860, 64, 9, 120, 400
	goals = slices.DeleteFunc(slices.Clone(goals), func(g goal) bool { return g.within })
	colours := []string{"#c6dbef", "#9ecae1", "#6baed6", "#4292c6", "#2171b5", "#08306b"}
	group := bar*len(allSizes) + 18
	height := top + group*len(goals) + 24
	x := func(ratio float64) float64 { return min(max(one+perDoubling*math.Log2(ratio), left), width-10) }

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="22" font-size="15" font-weight="bold">The fastest peer's time over ccl's (right of 1× is faster)</text>
`, width, height)
	for i, size := range allSizes {
		fmt.Fprintf(&svg, `<rect x="%d" y="36" width="12" height="12" fill="%s"/><text x="%d" y="46">%s</text>`+"\n",
			left+i*80, colours[i], left+i*80+16, bytesize.Format(size))
	}
	for _, ratio := range []float64{0.5, 1, 2, 4, 8} {
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#bbb"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%g×</text>`+"\n",
			x(ratio), top-6, height-26, height-10, ratio)
	}
	for i, g := range goals {
		bySize, _ := r.figures(&g)
		y := top + i*group
		fmt.Fprintf(&svg, `<text x="10" y="%d">%s</text>`+"\n", y+group/2-4, html.EscapeString(g.title))
		for j, ratio := range bySize {
			fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n",
				min(x(ratio), one), y+j*bar, math.Abs(x(ratio)-one), bar-1, colours[j])
		}
	}
	return svg.String() + "</svg>\n"
}

// publish replaces the marked part of docs/performance.md, and its plot.
func publish(tables, plot string) error {
	const page, begin, end = "docs/performance.md", "<!-- bench/run -write begins here -->\n", "<!-- and ends here -->"
	old, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	before, rest, begins := strings.Cut(string(old), begin)
	_, after, ends := strings.Cut(rest, end)
	if !begins || !ends {
		return fmt.Errorf("%s lacks the marks between which the tables go", page)
	}
	if err := os.WriteFile("docs/performance.svg", []byte(plot), 0o666); err != nil {
		return err
	}
	return os.WriteFile(page, []byte(before+begin+tables+end+after), 0o666)
}
