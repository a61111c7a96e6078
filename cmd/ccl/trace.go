package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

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
		Long: `Merge the ranks' flight records, and name the first call on which they differ, a deadlock, or the rank that the
others were waiting for. In a job that went well, name the slowest rank.

Ranks write their records to GOCCL_TRACE_DIR, which is also the default folder here: on a failure, and with
GOCCL_TRACE_WHEN=close also at the end. Some may be missing. The exit status is 1 if something went wrong in the job.`,
		Example: `  GOCCL_TRACE_DIR=traces ccl run -n 4 -- ./train
  ccl trace traces
  ccl trace traces --perfetto timeline.json`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if dir := os.Getenv("GOCCL_TRACE_DIR"); len(paths) == 0 && dir != "" {
				paths = []string{dir}
			} else if len(paths) == 0 {
				return usageError(errors.New("name the trace files or their folder, or set GOCCL_TRACE_DIR"))
			}
			communicators, _, err := loadTraces(cmd.ErrOrStderr(), paths)
			if err != nil {
				return err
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

// loadTraces also returns how many files it could not read, each of which it has reported.
func loadTraces(stderr io.Writer, paths []string) ([]analysis.Communicator, int, error) {
	communicators, skipped := analysis.Load(paths)
	for _, err := range skipped {
		fmt.Fprintln(stderr, "ccl: skipped", call.Printable(err.Error()))
	}
	switch {
	case len(communicators) > 0:
		return communicators, len(skipped), nil
	case len(skipped) > 0 && !errors.Is(skipped[0], os.ErrNotExist):
		return nil, 0, errors.New("found no trace file that can be read")
	}
	return nil, 0, errors.New("found no trace file; a job that goes well writes them only with GOCCL_TRACE_WHEN=close")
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

func writeDiagnoses(w io.Writer, communicators []analysis.Communicator, asJSON bool) error {
	var outcome error
	before, deadlocks := "[", map[string]string{} // by summary, the communicator under which it was printed
	for d := range analysis.Diagnose(communicators) {
		if d.Finding != analysis.None {
			outcome = exitStatus(1)
		}
		if !asJSON {
			if first, seen := deadlocks[d.Summary]; seen {
				d.Summary, d.Who, d.Error = "It is in the deadlock shown for communicator "+call.Printable(first)+".", nil, ""
			} else if d.Finding == analysis.Deadlock {
				deadlocks[d.Summary] = d.Comm
			}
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
	if len(d.Who) > 0 && d.Finding != analysis.None {
		fmt.Fprintf(w, "  At fault: %s\n", describeWho(d.Who))
	}
	if d.Error != "" {
		fmt.Fprintf(w, "  First error, on %s\n", call.Printable(d.Error))
	}
}

// describeWho words ranks by host, as in "world ranks [0 1] on node7, world rank 4 on node8".
func describeWho(who []analysis.Who) string {
	const shown = 8
	var hosts, words []string
	ranks := map[string][]int{}
	for _, w := range who {
		if ranks[w.Host] == nil {
			hosts = append(hosts, w.Host)
		}
		ranks[w.Host] = append(ranks[w.Host], w.WorldRank)
	}
	for _, host := range hosts[:min(len(hosts), shown)] {
		words = append(words, "world "+call.Ranks(ranks[host])+" on "+cmp.Or(call.Printable(host), "an unknown host"))
	}
	if len(hosts) > shown {
		words = append(words, fmt.Sprintf("and ranks on %d more hosts", len(hosts)-shown))
	}
	return strings.Join(words, ", ")
}
