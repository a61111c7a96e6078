package links

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ccl/ccl/internal/config/bytesize"
	"github.com/ccl/ccl/internal/tool/verify"
)

// A matrix has a row for each sender and a column for each receiver. Those are ranks, or hosts if the ranks are too many.
type matrix struct {
	caption string
	labels  []string  // of the rows, after their numbers
	cells   [][]*Link // nil where nothing was timed
}

func (r *Report) matrix(maxRanks int) matrix {
	m := matrix{caption: "GB/s from the rank of each row to that of each column"}
	index := func(rank int) int { return rank }
	if len(r.Places) > maxRanks && len(r.hosts) > 1 {
		m, index = matrix{caption: "GB/s of the worst link from the host of each row to that of each column", labels: r.hosts}, r.node
	} else {
		for _, p := range r.Places {
			m.labels = append(m.labels, fmt.Sprintf("%s:%d", r.hosts[p.Node], p.Device))
		}
	}
	for range m.labels {
		m.cells = append(m.cells, make([]*Link, len(m.labels)))
	}
	for _, l := range r.Links {
		cell := &m.cells[index(l.From)][index(l.To)]
		if old := *cell; old == nil || l.Slow && !old.Slow || l.Slow == old.Slow && l.Share < old.Share {
			*cell = l
		}
	}
	return m
}

func (m matrix) longestLabel() (letters int) {
	for _, label := range m.labels {
		letters = max(letters, utf8.RuneCountInString(label))
	}
	return letters
}

// rate writes GB/s to three figures, without an exponent.
func rate(v float64) string {
	return strconv.FormatFloat(v, 'f', int(min(max(2-math.Floor(math.Log10(v)), 0), 9)), 64)
}

func (r *Report) title() string {
	hosts, memory := "1 host", verify.Slices
	if len(r.hosts) > 1 {
		hosts = fmt.Sprint(len(r.hosts), " hosts")
	}
	if r.Memory == "alloc" {
		memory = verify.Allocated
	}
	return fmt.Sprintf("links of %d ranks on %s: %s of %s, %v", len(r.Places), hosts, r.Call, bytesize.Format(r.Bytes), memory)
}

// summary returns a line for each class.
func (r *Report) summary() (lines []string) {
	for _, class := range r.Classes {
		lines = append(lines, fmt.Sprintf("%s: %d links, usually %s GB/s", class.Name, class.Links, rate(class.Usual)))
	}
	return lines
}

// verdict returns a line for each finding, or one that says that there is none.
func (r *Report) verdict() (lines []string) {
	for _, f := range r.Findings {
		lines = append(lines, "SLOW: "+f.Text)
	}
	if lines == nil {
		return []string{"OK: no link is slow"}
	}
	return lines
}

// WriteText writes the report for people.
func (r *Report) WriteText(w io.Writer) error {
	const maxRanks = 16
	var b strings.Builder
	fmt.Fprintln(&b, r.title())
	verify.WritePlaces(&b, "", r.Places)

	m := r.matrix(maxRanks)
	digits, label := len(strconv.Itoa(len(m.labels)-1)), m.longestLabel()
	width := digits
	for _, l := range r.Links {
		width = max(width, len(rate(l.Rate)))
	}
	writeRow := func(head string, cell func(column int) string) {
		line := []string{head}
		for column := range m.labels {
			line = append(line, fmt.Sprintf("%*s", width+1, cell(column)))
		}
		fmt.Fprintln(&b, strings.TrimRight(strings.Join(line, " "), " "))
	}
	fmt.Fprintf(&b, "\n%s; * is slow, and . was not timed\n", m.caption)
	writeRow(strings.Repeat(" ", digits+label+2), func(column int) string { return fmt.Sprint(column, " ") })
	for i, row := range m.cells {
		writeRow(fmt.Sprintf("%*d %-*s ", digits, i, label, m.labels[i]), func(column int) string {
			switch l := row[column]; {
			case l == nil:
				return ". "
			case l.Slow:
				return rate(l.Rate) + "*"
			default:
				return rate(l.Rate) + " "
			}
		})
	}
	fmt.Fprintf(&b, "\n%s\n\n%s\n", strings.Join(r.summary(), "\n"), strings.Join(r.verdict(), "\n"))
	_, err := io.WriteString(w, b.String())
	return err
}
