package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/comm"
	"github.com/ccl/ccl/internal/tool/links"
)

func init() { commands = append(commands, newLinksCommand) }

type linksOptions struct {
	job    selfJob
	config links.Config
	bytes  sizeFlag
	plot   string
	json   bool
}

func newLinksCommand() *cobra.Command {
	o := linksOptions{bytes: 32 << 20}
	cmd := &cobra.Command{
		Use:   "links",
		Short: "Find a slow host or link",
		Long: `Time pairs of ranks in each direction, compare each link with the others of its class (within a
host, between hosts, over the bridge between vendors), and name the hosts and links that are slow.

Under a launcher it measures that job's ranks; otherwise it starts its own, one for each device.
The exit status is 1 if a link is slow.`,
		Example: `  srun -N 16 --ntasks-per-node 8 ccl links
  mpirun -n 32 ccl links --min 20 --plot links.svg
  ccl links --ranks 4 --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.parse(cmd); err != nil {
				return usageError(err)
			}
			if err := o.job.detect(cmd); err != nil {
				return err
			}
			if !o.job.launched && !cmd.Flags().Changed("ranks") {
				o.job.ranks = max(o.job.ranks, len(o.job.host.Info.Devices))
			}
			if o.job.ranks < 2 {
				return usageError(errors.New("a job of one rank has no links; start two or more"))
			}
			if err := checkMemory(o.job, true, "--bytes", o.config.Bytes); err != nil {
				return err
			}
			return o.job.run(cmd, args, func(ctx context.Context, c *ccl.Comm) error {
				if !cmd.Flags().Changed("alloc") {
					o.config.Alloc = c.HasAccelerator()
				}
				slow, err := o.rank(ctx, c, cmd.OutOrStdout(), cmd.ErrOrStderr())
				return leaveJob(ctx, c, cmd.ErrOrStderr(), slow, err)
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(&o.bytes, "bytes", "size of each transfer")
	flags.Float64Var(&o.config.Tolerance, "tolerance", 0.7, "a link is slow below this share of the usual rate of its class")
	flags.Float64Var(&o.config.Min, "min", 0, "a link is also slow below this many GB/s")
	flags.BoolVar(&o.config.All, "all", false, "between hosts, time every pair of ranks and not only equal local ranks")
	o.job.addFlags(cmd)
	flags.BoolVar(&o.config.Alloc, "alloc", false, "use device memory from Alloc in place of Go slices (default true on an accelerator)")
	flags.BoolVar(&o.json, "json", false, "print the links and findings as a JSON object")
	flags.StringVar(&o.plot, "plot", "", "also draw a heat map in this SVG `file`")
	suggest(cmd, "bytes", "1M", "32M", "256M")
	suggest(cmd, "tolerance")
	suggest(cmd, "min")
	_ = cmd.MarkFlagFilename("plot", "svg") // it fails only for a flag that is missing
	return cmd
}

// parse completes o.config.
func (o *linksOptions) parse(cmd *cobra.Command) error {
	cfg := &o.config
	switch cfg.Bytes = int(o.bytes); {
	case cfg.Bytes < 1:
		return errors.New("--bytes must be above zero")
	case !(cfg.Tolerance >= 0 && cfg.Tolerance < 1):
		return fmt.Errorf("--tolerance is %v, but must be at least 0 and below 1, such as 0.7 for 70%% of the usual rate", cfg.Tolerance)
	case !(cfg.Min >= 0 && cfg.Min <= math.MaxFloat64):
		return fmt.Errorf("--min is %v, but must be a rate in GB/s that is not negative", cfg.Min)
	case cmd.Flags().Changed("plot"):
		return checkPlotName(o.plot)
	}
	return nil
}

func (o *linksOptions) rank(ctx context.Context, c *ccl.Comm, stdout, stderr io.Writer) (slow bool, err error) {
	speaks := c.Rank() == 0
	if speaks && o.plot != "" {
		if err := checkWritable(o.plot); err != nil {
			return false, err
		}
	}
	setup, err := comm.Prepare(o.job.settings)
	if err != nil {
		return false, err
	}
	progress := newProgressLine(c, stderr)
	o.config.Product, o.config.Progress = setup.Info.Product, progress.show
	report, err := links.Run(ctx, c, o.config)
	progress.clear()
	if err != nil {
		return false, err
	}
	if speaks {
		err = writeReport(stdout, report, o.json)
	}
	if speaks && o.plot != "" {
		err = errors.Join(err, os.WriteFile(o.plot, report.Plot(), 0o666))
	}
	return !report.OK, err
}
