package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/ccl/ccl/internal/call"
)

// checkedOutput is the standard output. Its first error ends the command, so what prints a table need not check each line.
type checkedOutput struct {
	io.Writer
	failed func(error)
	err    error
}

func (o *checkedOutput) Write(b []byte) (n int, err error) {
	if o.err == nil {
		if n, o.err = o.Writer.Write(b); o.err != nil {
			o.failed(o.err)
		}
	}
	return n, o.err
}

// printError writes err, which may hold a user's text, so that it cannot steer the terminal.
func printError(w io.Writer, err error) {
	lines := strings.Split(strings.TrimPrefix(err.Error(), "ccl: "), "\n")
	for i, line := range lines {
		text := strings.TrimLeft(line, "\t")
		lines[i] = line[:len(line)-len(text)] + call.Printable(text)
	}
	fmt.Fprintln(w, "ccl:", strings.Join(lines, "\n"))
}

func writeJSON[T any](out io.Writer, v T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// writeReport prints what a command found.
func writeReport(out io.Writer, report interface{ WriteText(io.Writer) error }, asJSON bool) error {
	if !asJSON {
		return report.WriteText(out)
	}
	return writeJSON(out, report)
}
