package portability

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/ccl/ccl/caps"
)

// WriteText writes the report for people: the table, then for each product what it refuses or runs outside its mode.
func (r *Report) WriteText(w io.Writer) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "call\tranks\tscope\ttimes\tlargest bytes")
	for _, p := range r.Products {
		fmt.Fprint(table, "\t", p.Name)
	}
	for i := range r.Calls {
		c := &r.Calls[i]
		fmt.Fprintf(table, "\n%s\t%d\t%s\t%d\t%d", c.name(), c.Ranks, c.Scope, c.Times, c.Bytes)
		for _, v := range c.Verdicts {
			fmt.Fprint(table, "\t", v.word())
		}
	}
	fmt.Fprintln(table)
	if err := table.Flush(); err != nil {
		return err
	}
	for i := range r.Products {
		r.writeProduct(&text, i)
	}
	if r.Guessed {
		text.WriteString("\nSome files have no summary of calls. They do not show which were in place, enqueued or for training, so all count as plain.\n")
	}
	if len(r.Gaps) > 0 {
		const shown = 8
		fmt.Fprintf(&text, "\nThe trace is incomplete, so the program may make other calls too:\n  %s\n", strings.Join(r.Gaps[:min(len(r.Gaps), shown)], "\n  "))
		if len(r.Gaps) > shown {
			fmt.Fprintf(&text, "  So are %d more communicators.\n", len(r.Gaps)-shown)
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (r *Report) writeProduct(text *strings.Builder, i int) {
	p := &r.Products[i]
	outcome := "runs every call on record"
	if p.Refused > 0 {
		outcome = fmt.Sprintf("refuses %d of the %d calls", p.Refused, len(r.Calls))
	}
	fmt.Fprintf(text, "\n%s (%s) %s, under the policy %s.\n", p.Name, strings.Join(p.Releases, ", "), outcome, r.Policy)
	for j := range r.Calls {
		c := &r.Calls[j]
		v := &c.Verdicts[i]
		if !v.Refused && (v.Verdict == caps.Native || v.Verdict == caps.Composed) {
			continue
		}
		fmt.Fprintf(text, "  %s, on %d ranks: %s", c.name(), c.Ranks, v.word())
		if !slices.Equal(v.Releases, p.Releases) {
			fmt.Fprintf(text, " in %s", strings.Join(v.Releases, " and "))
		}
		fmt.Fprintf(text, "\n    reason:  %s\n", v.Reason)
		if v.Instead != "" {
			fmt.Fprintf(text, "    instead: %s\n", v.Instead)
		}
	}
}

// name words the call, as in "allreduce float32 sum, in place".
func (c *Call) name() string {
	name := strings.Join(strings.Fields(c.Op+" "+c.DType+" "+c.Reduce), " ")
	if c.InPlace {
		name += ", in place"
	}
	if c.Enqueued {
		name += ", enqueued"
	}
	if c.Training || c.Workload == "training" {
		name += ", training"
	}
	return name
}

func (v *Verdict) word() string {
	switch {
	case v.Refused:
		return "REFUSED"
	case v.Verdict == caps.Unsupported:
		return "on the host"
	}
	return v.Verdict.String()
}
