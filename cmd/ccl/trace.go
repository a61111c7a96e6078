package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl/internal/call"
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
				fmt.Fprintln(cmd.ErrOrStderr(), "ccl: skipped", call.Printable(err.Error()))
			}
			if len(communicators) == 0 {
				return errors.New("found no trace file to read")
			}
			if timeline != "" {
				if err := saveTimeline(timeline, communicators); err != nil {
					return err
				}
			}
			return writeDiagnoses(cmd.OutOrStdout(), communicators, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, with one object for each communicator")
	cmd.Flags().StringVar(&timeline, "perfetto", "", "also write a timeline to `FILE`, for Perfetto")
	return cmd
}

func saveTimeline(path string, communicators []analysis.Communicator) error {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		if found, _ := analysis.Load([]string{path}); len(found) > 0 {
			return usageError(fmt.Errorf("--perfetto would overwrite the trace file %s", path))
		}
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(analysis.WriteTimeline(file, communicators), file.Close())
}

// writeDiagnoses holds one diagnosis at a time, since a small file may stand for very many missing ranks.
func writeDiagnoses(w io.Writer, communicators []analysis.Communicator, asJSON bool) error {
	var outcome error
	before := "["
	for _, c := range communicators {
		d := c.Diagnose()
		if d.Finding != analysis.None {
			outcome = exitStatus(1)
		}
		if !asJSON {
			writeDiagnosis(w, d)
			continue
		}
		text, err := json.MarshalIndent(d, "  ", "  ")
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "%s\n  %s", before, text)
		before = ","
	}
	if asJSON {
		fmt.Fprint(w, "\n]\n")
	}
	return outcome
}

func writeDiagnosis(w io.Writer, d analysis.Diagnosis) {
	fmt.Fprintf(w, "Communicator %s, %d ranks", call.Printable(d.Comm), d.Size)
	if len(d.Missing) > 0 {
		fmt.Fprintf(w, " (no file from %s)", call.Ranks(d.Missing))
	}
	fmt.Fprintf(w, "\n  %s\n", d.Summary)
	if d.Error != "" {
		fmt.Fprintf(w, "  First error, on %s\n", call.Printable(d.Error))
	}
}
