package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/trace"
	"github.com/ccl/ccl/internal/trace/analysis"
)

func init() { commands = append(commands, newTraceCommand) }

func newTraceCommand() *cobra.Command {
	var asJSON bool
	var timeline string
	cmd := &cobra.Command{
		Use:   "trace [FILE or FOLDER]...",
		Short: "Say from the ranks' flight records which rank went wrong, and where",
		Long: `Merge the ranks' flight records, and name the first call on which they differ or the rank that the others
were waiting for. Ranks write their records on a failure when GOCCL_TRACE_DIR is set, which is also the default
folder here. Some may be missing. The exit status is 1 if something went wrong in the job.`,
		Example: `  GOCCL_TRACE_DIR=traces ccl run -n 4 -- ./train
  ccl trace traces
  ccl trace traces --perfetto timeline.json`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if dir := os.Getenv("GOCCL_TRACE_DIR"); len(paths) == 0 && dir != "" {
				paths = []string{dir}
			} else if len(paths) == 0 {
				return usageError(errors.New("name the trace files or their folder, or set GOCCL_TRACE_DIR"))
			}
			communicators, skipped := analysis.Load(paths)
			for _, err := range skipped {
				fmt.Fprintln(cmd.ErrOrStderr(), "ccl: skipped", printable(err.Error()))
			}
			if len(communicators) == 0 {
				return errors.New("found no trace file to read")
			}
			if timeline != "" {
				if err := saveTimeline(timeline, communicators); err != nil {
					return err
				}
			}
			var report diagnoses
			for _, c := range communicators {
				report = append(report, c.Diagnose())
			}
			if err := writeReport(cmd.OutOrStdout(), report, asJSON); err != nil {
				return err
			}
			if slices.ContainsFunc(report, func(d analysis.Diagnosis) bool { return d.Finding != analysis.None }) {
				return exitStatus(1)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, with one object for each communicator")
	cmd.Flags().StringVar(&timeline, "perfetto", "", "also write a timeline to `FILE`, for Perfetto")
	return cmd
}

func saveTimeline(path string, communicators []analysis.Communicator) error {
	if old, err := os.Open(path); err == nil {
		info, _ := old.Stat()
		isTrace := false
		if info != nil && info.Mode().IsRegular() {
			_, err := trace.Read(old)
			isTrace = err == nil
		}
		old.Close()
		if isTrace {
			return usageError(fmt.Errorf("--perfetto would overwrite the trace file %s", path))
		}
	}
	var timeline bytes.Buffer
	if err := analysis.WriteTimeline(&timeline, communicators); err != nil {
		return err
	}
	return os.WriteFile(path, timeline.Bytes(), 0o666)
}

type diagnoses []analysis.Diagnosis

func (all diagnoses) WriteText(w io.Writer) error {
	var text strings.Builder
	for _, d := range all {
		fmt.Fprintf(&text, "Communicator %s, %d ranks", printable(d.Comm), d.Size)
		if len(d.Missing) > 0 {
			fmt.Fprintf(&text, " (no file from %s)", call.Ranks(d.Missing))
		}
		fmt.Fprintf(&text, "\n  %s\n", d.Summary)
		if d.Error != "" {
			fmt.Fprintf(&text, "  First error, on %s\n", printable(d.Error))
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// printable keeps a file's text from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}
