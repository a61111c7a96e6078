package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal/haltest"
	"github.com/ccl/ccl/internal/comm"
	"github.com/ccl/ccl/internal/tool/verify"
)

func init() { commands = append(commands, newVerifyCommand) }

// verifyFailuresShown is how many failures each rank describes.
const verifyFailuresShown = 20

type verifyOptions struct {
	job                  selfJob
	large                sizeFlag
	failures, full, json bool
	noAbort              bool
}

func newVerifyCommand() *cobra.Command {
	o := verifyOptions{large: 64 << 20}
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check every operation, type and reduction on the live backend",
		Long: `Check the results of every operation, type and reduction against plain loops,
and that the job recovers from a timeout and from a mismatch.

Under a launcher it checks that job's ranks; otherwise it starts its own. A call that the product's
rules refuse is counted, and is no failure. The exit status is 1 if any rank saw a wrong value.`,
		Example: `  ccl verify --ranks 8
  ccl verify --full
  srun -N 4 --ntasks-per-node 8 ccl verify --maxbytes 1G
  GOCCL_PRODUCT=atlas-a2 ccl verify --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.job.detect(cmd); err != nil {
				return err
			}
			whole := o.full && !o.job.launched
			if whole && len(o.job.host.Info.Devices) > 0 && !o.job.shareable() && !cmd.Flags().Changed("ranks") {
				o.job.ranks = len(o.job.host.Info.Devices)
			}
			if err := checkMemory(o.job, true, "--maxbytes", int(o.large)); err != nil {
				return err
			}
			if whole {
				return o.runFull(cmd)
			}
			if o.full {
				setup, err := comm.Prepare(o.job.settings)
				o.noAbort = err == nil && setup.Info.NoAbort // joining reports the error, to all ranks
			}
			return o.job.run(cmd, args, func(ctx context.Context, c *ccl.Comm) error {
				return o.rank(ctx, c, cmd.OutOrStdout(), cmd.ErrOrStderr())
			})
		},
	}
	cmd.Flags().SortFlags = false
	o.job.addFlags(cmd)
	cmd.Flags().VarP(&o.large, "maxbytes", "e", "size of each operation's large case; 0 leaves those out")
	cmd.Flags().BoolVar(&o.failures, "failures", true, "check a timeout, a mismatch and with --full an abort, and Shrink after each")
	cmd.Flags().BoolVar(&o.full, "full", false, "also abort work on the device; without a launcher, use every device and run the backend suite too")
	cmd.Flags().BoolVar(&o.json, "json", false, "print the counts as a JSON object")
	suggest(cmd, "maxbytes", "0", "64M", "1G")
	return cmd
}

// runFull checks this host with ranks as processes, and then as goroutines. The second part runs even if the first
// fails, so that one visit to the machine shows all that is wrong.
func (o *verifyOptions) runFull(cmd *cobra.Command) error {
	out, found := cmd.OutOrStdout(), o.job.host.Info
	if o.json {
		out = cmd.ErrOrStderr()
	}
	if found.Library != "" {
		fmt.Fprintf(out, "library %s, version %s, product %s\n", found.Library, found.Version, found.Product)
	}
	for ordinal, d := range found.Devices {
		fmt.Fprintf(out, "device %d: %s %s\n", ordinal, d.Name, d.BusID)
	}
	fmt.Fprintln(out, "== ranks as processes")
	err := o.job.spawn(cmd, nil)
	if status := exitStatus(0); errors.As(err, &status) && status > 128 {
		return err // a signal asked the job to end
	}
	fmt.Fprintln(out, "\n== ranks as goroutines")
	skips, suite := haltest.Report(cmd.Context(), o.job.host.Backend)
	writeSkips(out, skips)
	if suite != nil {
		printError(cmd.ErrOrStderr(), suite)
		err = exitStatus(1)
	}
	if err != nil {
		fmt.Fprintln(out, "FAIL")
		return err
	}
	fmt.Fprintln(out, "PASS")
	return nil
}

// writeSkips writes a line for each reason, with its parts.
func writeSkips(w io.Writer, skips []haltest.Skip) {
	parts := map[string][]string{}
	for _, s := range skips {
		parts[s.Reason] = append(parts[s.Reason], s.Part)
	}
	for _, reason := range slices.Sorted(maps.Keys(parts)) {
		fmt.Fprintf(w, "not run, as %s: %s\n", reason, strings.Join(parts[reason], ", "))
	}
}

// verifySummary is rank 0's counts, with the failures of all ranks.
type verifySummary struct {
	Backend string             `json:"backend"`
	Ranks   int                `json:"ranks"`
	Places  []verify.RankPlace `json:"places"`
	OK      bool               `json:"ok"`
	Checks  []verify.Row       `json:"checks"`
}

func (o *verifyOptions) rank(ctx context.Context, c *ccl.Comm, stdout, stderr io.Writer) error {
	progress := newProgressLine(c, stderr)
	report, err := verify.Run(ctx, c, verify.Options{
		Large: int(o.large), Failures: o.failures && o.job.settings.Check, Abort: o.full && o.failures, NoAbort: o.noAbort,
		Progress:  progress.show,
		Provoking: func() { slog.SetLogLoggerLevel(slog.LevelError) }, // the slow calls are meant
	})
	progress.clear()
	for i, failure := range report.Failures {
		if i == verifyFailuresShown {
			fmt.Fprintf(stderr, "rank %d: and %d more\n", c.Rank(), len(report.Failures)-i)
			break
		}
		fmt.Fprintln(stderr, failure)
	}
	failed := true
	if err == nil {
		failed, err = o.summarize(ctx, report, stdout)
	}
	return leaveJob(ctx, report.Comm, stderr, failed, err)
}

// summarize adds up the ranks' reports, and has rank 0 print the result.
func (o *verifyOptions) summarize(ctx context.Context, report verify.Report, stdout io.Writer) (failed bool, err error) {
	c := report.Comm
	counts := make([]int, len(report.Rows))
	for i, row := range report.Rows {
		counts[i] = row.Failed
	}
	counts, err = verify.Totals(ctx, c, counts)
	if err != nil {
		return true, err
	}
	summary := verifySummary{Backend: strings.Join(verify.Backends(c), "+"), Ranks: c.Size(), Places: verify.Places(c), OK: true, Checks: report.Rows}
	for i, count := range counts {
		summary.Checks[i].Failed = count
		summary.OK = summary.OK && count == 0
	}
	if c.Rank() != 0 {
		return !summary.OK, nil
	}
	if o.json {
		return !summary.OK, writeJSON(stdout, summary)
	}
	summary.write(stdout)
	return !summary.OK, nil
}

func (s verifySummary) write(w io.Writer) {
	const columns = "%-16s %7v %8v %7v\n"
	fmt.Fprintf(w, "backend %s, ranks %d\n", s.Backend, s.Ranks)
	verify.WritePlaces(w, "", s.Places)
	fmt.Fprintf(w, "\n"+columns, "check", "passed", "refused", "failed")
	var sum verify.Row
	for _, row := range s.Checks {
		if row.NotRun != "" {
			fmt.Fprintf(w, "%-16s not run, as %s\n", row.Name, row.NotRun)
			continue
		}
		fmt.Fprintf(w, columns, row.Name, row.Passed, row.Refused, row.Failed)
		sum.Passed, sum.Refused, sum.Failed = sum.Passed+row.Passed, sum.Refused+row.Refused, sum.Failed+row.Failed
	}
	verdict := "OK"
	if !s.OK {
		verdict = fmt.Sprint("FAILED: ", sum.Failed, " wrong")
	}
	fmt.Fprintf(w, "\n%s, %d passed, %d refused\n", verdict, sum.Passed, sum.Refused)
}
