package matrix

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/ccl/ccl/hal"
)

// Legend explains the marks in a table.
const Legend = "N native, C composed, F fallback, - unsupported"

var (
	marks      = map[Verdict]string{Native: "N", Composed: "C", Fallback: "F", Unsupported: "-"}
	shortTypes = strings.NewReplacer("float8", "", "bfloat", "bf", "float", "f", "uint", "u", "int", "i")
)

// Describe names the target in one line.
func (p *Profile) Describe() string {
	t := p.Target
	s := t.Product + ", " + p.Library()
	if t.Mode != "" {
		s += ", mode " + t.Mode
	}
	s += fmt.Sprintf(", scope %s, graph %s, %s, ranks %d", t.Scope, t.Graph, t.Workload, t.Ranks)
	if t.Deterministic {
		s += ", deterministic"
	}
	return s
}

// Remarks lists what holds for every call of the target and that no verdict can show.
func (p *Profile) Remarks() string {
	return strings.TrimSpace(p.remarks(Call{}))
}

type tableRow struct {
	kind  hal.Kind
	ops   []string
	marks []string // by column
}

// WriteTable writes the verdicts on calls, which are in the order of Calls, with a column for each type.
// Reductions of one collective that have the same verdicts share a row.
func (p *Profile) WriteTable(w io.Writer, calls []Call) error {
	types := slices.DeleteFunc(hal.DTypes(), func(t hal.DType) bool {
		return !slices.ContainsFunc(calls, func(c Call) bool { return c.DType == t })
	})
	var rows []tableRow
	for _, call := range calls {
		if call.DType != 0 && call.DType != types[0] {
			continue
		}
		row := tableRow{kind: call.Kind}
		for _, call.DType = range types {
			row.marks = append(row.marks, marks[p.judge(call.tidy(), nil).Verdict])
		}
		i := slices.IndexFunc(rows, func(r tableRow) bool { return r.kind == row.kind && slices.Equal(r.marks, row.marks) })
		if i < 0 {
			i, rows = len(rows), append(rows, row)
		}
		if call.Op != 0 {
			rows[i].ops = append(rows[i].ops, call.Op.String())
		}
	}

	table := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	fmt.Fprintf(table, "\t\t%s\n", shortTypes.Replace(strings.Join(Names(types), "\t")))
	for _, row := range rows {
		fmt.Fprintf(table, "%s\t%s \t%s\n", row.kind, strings.Join(row.ops, ","), strings.Join(row.marks, "\t"))
	}
	return table.Flush()
}
