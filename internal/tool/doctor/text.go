package doctor

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/ccl/ccl/internal/call"
)

// WriteText prints the report for a person.
func (r *Report) WriteText(out io.Writer) error {
	var text strings.Builder
	field := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&text, "  %-10s %s\n", label, call.Printable(value))
		}
	}
	text.WriteString("build\n")
	field("go", r.Go+" "+r.Platform)
	field("tags off", strings.Join(r.NotBuilt, ", "))
	field("launcher", r.Launcher)
	field("transport", r.Transport)
	field("secret", r.Secret)
	for _, b := range r.Backends {
		state := "usable"
		if b.Name == r.Selected {
			state = "usable, selected"
		} else if !b.Usable {
			state = "cannot run"
		}
		fmt.Fprintf(&text, "\n%s: %s\n", call.Printable(b.Name), state)
		if field("library", b.Library); b.Library != "" {
			field("version", cmp.Or(b.Version, "unknown"))
		}
		if b.Product != "" {
			field("product", strings.TrimSuffix(b.Product+", release "+b.Release, ", release "))
		}
		for _, d := range b.Devices {
			field("device "+strconv.Itoa(d.Ordinal), strings.TrimSpace(d.Name+"  "+d.BusID))
		}
		if r.Selected != "" || !r.mentions(b.Name) {
			field("why", b.Error)
		}
	}
	for _, p := range r.Problems {
		fmt.Fprintf(&text, "\n%s: %s: %s\n  to do: %s\n", p.Severity, call.Printable(p.Subject), call.Printable(p.Text), call.Printable(p.Fix))
	}
	if r.Healthy() {
		text.WriteString("\nNo problems found.\n")
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func (r *Report) mentions(subject string) bool {
	for _, p := range r.Problems {
		if p.Subject == subject {
			return true
		}
	}
	return false
}
