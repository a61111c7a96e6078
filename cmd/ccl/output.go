package main

import (
	"encoding/json"
	"io"
)

func writeJSON[T any](out io.Writer, v T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// writeReport prints what doctor or topo found.
func writeReport(out io.Writer, report interface{ WriteText(io.Writer) error }, asJSON bool) error {
	if !asJSON {
		return report.WriteText(out)
	}
	return writeJSON(out, report)
}
