package perf

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/ccl/ccl/internal/tool/verify"
)

// The table has the columns of nccl-tests, and every other line begins with #, so that their scripts can read it.
const (
	caseColumns   = "%13s %12s %10s %6s %5s"
	resultColumns = " %10s %8s %8s %7s"
)

// Describe says in one line what was run.
func Describe(cfg Config, ranks int) string {
	memory, noun := verify.Slices, "ranks"
	if cfg.Alloc {
		memory = verify.Allocated
	}
	if ranks == 1 {
		noun = "rank"
	}
	return fmt.Sprintf("%s on %d %s, backend %s, %v", Name(cfg.Kind), ranks, noun, cfg.Backend, memory)
}

// WriteHeader begins the table.
func WriteHeader(w io.Writer, cfg Config, title string) {
	forms := []string{""}
	if verify.HasInPlace(cfg.Kind) {
		forms = []string{"out-of-place", "in-place"}
	}
	fmt.Fprintf(w, "# %s\n# per result: %d warm-up, %d timed and %d checked calls\n#\n",
		title, cfg.Warmups, cfg.Iterations, cfg.Checks)
	over := fmt.Sprintf("#"+caseColumns, "", "", "", "", "")
	names := fmt.Sprintf("#"+caseColumns, "size", "count", "type", "redop", "root")
	units := fmt.Sprintf("#"+caseColumns, "(B)", "(elements)", "", "", "")
	for _, form := range forms {
		over += fmt.Sprintf("%*s%*s", 21+len(form)/2, form, 16-len(form)/2, "")
		names += fmt.Sprintf(resultColumns, "time", "algbw", "busbw", "#wrong")
		units += fmt.Sprintf(resultColumns, "(us)", "(GB/s)", "(GB/s)", "")
	}
	for _, line := range []string{over, names, units} {
		if line = strings.TrimRight(line, " "); line != "#" {
			fmt.Fprintln(w, line)
		}
	}
}

// WriteRow adds the results of one row, if it has any.
func WriteRow(w io.Writer, results []Result) {
	if len(results) == 0 {
		return
	}
	first := results[0]
	line := fmt.Sprintf(" "+caseColumns, strconv.Itoa(first.Size), strconv.Itoa(first.Count),
		cmp.Or(first.DType, "none"), cmp.Or(first.Op, "none"), strconv.Itoa(first.Root))
	for _, r := range results {
		wrong := "N/A"
		if r.Wrong != nil {
			wrong = strconv.Itoa(*r.Wrong)
		}
		decimals := func(v float64) string { return strconv.FormatFloat(v, 'f', 2, 64) }
		line += fmt.Sprintf(resultColumns, decimals(r.Time), decimals(r.AlgBW), decimals(r.BusBW), wrong)
	}
	fmt.Fprintln(w, line)
}

// WriteFooter ends the table of these results.
func WriteFooter(w io.Writer, results []Result) {
	if len(results) == 0 {
		return
	}
	var sum float64
	for _, r := range results {
		sum += r.BusBW
	}
	verdict := "0 OK"
	if wrong := Wrong(results); wrong > 0 {
		verdict = fmt.Sprint(wrong, " FAILED")
	} else if results[0].Wrong == nil {
		verdict = "not checked"
	}
	fmt.Fprintf(w, "# Out of bounds values : %s\n# Avg bus bandwidth    : %.3f\n", verdict, sum/float64(len(results)))
}

// Wrong is the number of wrong elements in all the results.
func Wrong(results []Result) (n int) {
	for _, r := range results {
		if r.Wrong != nil {
			n += min(*r.Wrong, math.MaxInt-n)
		}
	}
	return n
}
