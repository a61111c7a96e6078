package perf

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/ccl/ccl/hal"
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
	encryption := "not encrypted"
	if cfg.Encrypted {
		encryption = "encrypted"
	}
	return fmt.Sprintf("%s on %d %s, backend %s, %v, over %s, %s", Name(cfg.Kind), ranks, noun, cfg.Backend, memory, cfg.Transport, encryption)
}

// Table prints the results of one run.
type Table struct {
	Config
	Places      []verify.RankPlace
	VendorNames bool // types are spelt as nccl-tests spells them
	Timestamps  bool // each row ends with the time of day
}

var vendorNames = map[string]string{
	"float16": "half", "float32": "float", "float64": "double", "float8e4m3": "f8e4m3", "float8e5m2": "f8e5m2",
}

// WriteHeader begins the table.
func (t Table) WriteHeader(w io.Writer, title string) {
	waits := "each waited for"
	if t.queues() {
		waits = "queued on a stream"
	}
	if t.Batch > 1 {
		waits = fmt.Sprintf("of %d calls, %s", t.Batch, waits)
	}
	fmt.Fprintf(w, "# %s\n# per result: %d warm-up, %d timed and %d checked iterations, %s\n",
		title, max(t.Warmups, 1), t.Iterations, t.Checks, waits)
	verify.WritePlaces(w, "# ", t.Places)
	if !verify.HasInPlace(t.Kind) {
		fmt.Fprintf(w, "# %s has one form, so both sets of columns show the same calls\n", Name(t.Kind))
	}
	over := fmt.Sprintf("#"+caseColumns, "", "", "", "", "")
	names := fmt.Sprintf("#"+caseColumns, "size", "count", "type", "redop", "root")
	units := fmt.Sprintf("#"+caseColumns, "(B)", "(elements)", "", "", "")
	timeName := "time"
	if t.CPUTime {
		timeName = "cputime"
	}
	for _, form := range []string{"out-of-place", "in-place"} {
		over += fmt.Sprintf("%*s%*s", 21+len(form)/2, form, 16-len(form)/2, "")
		names += fmt.Sprintf(resultColumns, timeName, "algbw", "busbw", "#wrong")
		units += fmt.Sprintf(resultColumns, "(us)", "(GB/s)", "(GB/s)", "")
	}
	if t.Timestamps {
		names += fmt.Sprintf(" %*s", len(time.DateTime), "timestamp")
	}
	for _, line := range []string{"#", over, names, units} {
		fmt.Fprintln(w, strings.TrimRight(line, " "))
	}
}

// WriteRow adds the results of one row, if it has any.
func (t Table) WriteRow(w io.Writer, results []Result) {
	if len(results) == 0 {
		return
	}
	first := results[0]
	dtype := cmp.Or(first.DType, "none")
	if t.VendorNames {
		dtype = cmp.Or(vendorNames[dtype], dtype)
	}
	line := fmt.Sprintf(" "+caseColumns, strconv.Itoa(first.Size), strconv.Itoa(first.Count),
		dtype, cmp.Or(first.Op, "none"), strconv.Itoa(first.Root)) + resultText(first)
	switch {
	case len(results) > 1:
		line += resultText(results[1])
	case verify.HasInPlace(t.Kind): // that form was refused
		line += fmt.Sprintf(resultColumns, "N/A", "N/A", "N/A", "N/A")
	case t.Kind == hal.Broadcast: // its one form is in place
		line += resultText(first)
	default:
		first.Wrong = nil
		line += resultText(first)
	}
	if t.Timestamps {
		line += " " + time.Now().Format(time.DateTime)
	}
	fmt.Fprintln(w, line)
}

func resultText(r Result) string {
	wrong := "N/A"
	if r.Wrong != nil {
		wrong = strconv.Itoa(*r.Wrong)
	}
	return fmt.Sprintf(resultColumns, fit(cmp.Or(r.CPUTime, r.Time), 7), fit(r.AlgBW, 6), fit(r.BusBW, 6), wrong)
}

// fit rounds as nccl-tests does: to two decimals, or to as many as leave at most width characters.
func fit(v float64, width int) (text string) {
	for decimals := 2; decimals >= 0; decimals-- {
		if text = strconv.FormatFloat(v, 'f', decimals, 64); len(text) <= width {
			break
		}
	}
	return text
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
	fmt.Fprintf(w, "# Out of bounds values : %s\n# Avg bus bandwidth    : %.6g\n", verdict, sum/float64(len(results)))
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
