package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/launch/spawn"
	"github.com/ccl/ccl/internal/rules/matrix"
	"github.com/ccl/ccl/internal/tool/perf"
	"github.com/ccl/ccl/internal/tool/verify"
)

func init() { commands = append(commands, newBenchCommand) }

type benchOptions struct {
	job               selfJob
	config            perf.Config
	first, last, step sizeFlag
	factor            factorFlag
	root              rootFlag
	dtype, op, plot   string
	json              bool

	// From parse.
	tool       benchTool
	perProcess int // ranks, by -g and -t; 0 if neither is given
	perHost    int // ranks, by hccl_test's -p; 0 if it is not given
	timestamps bool
}

// maxBatch is the most calls in an iteration.
const maxBatch = 1024

func newBenchCommand() *cobra.Command {
	o := benchOptions{first: 8, last: 64 << 20, factor: 2}
	var collectives []string
	for _, k := range hal.Kinds() {
		if k != hal.Recv {
			collectives = append(collectives, perf.Name(k))
		}
	}
	cmd := &cobra.Command{
		Use:   "bench [COLLECTIVE]",
		Short: "Time a collective and check its results",
		Long: `Time a collective (by default allreduce) over a range of sizes, and check its results.

Under a launcher it measures that job's ranks; otherwise it starts its own. The exit status is 1
if any value was wrong. The columns are those of nccl-tests. A command line of nccl-tests or
hccl_test runs as it is, with that tool's defaults, or is refused with what to use instead.

Collectives: ` + strings.Join(collectives[:7], ", ") + ",\n" + strings.Join(collectives[7:], ", ") + ".",
		Example: `  ccl bench
  ccl bench allgather -b 1K -e 256M -f 4 -d bfloat16 --ranks 8
  ccl bench --alloc --plot allreduce.svg
  mpirun -n 16 ccl bench reducescatter --json
  ccl bench ./build/all_reduce_perf -b 8 -e 128M -f 2 -g 8`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: collectives,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.parse(cmd, args); err != nil {
				return usageError(err)
			}
			if err := o.job.detect(cmd); err != nil {
				return err
			}
			if err := o.settleRanks(cmd.Flags()); err != nil {
				return err
			}
			if root := o.config.Root; root < perf.AllRoots || root >= o.job.ranks {
				return usageError(fmt.Errorf("--root is %d, which is not one of the %d ranks", root, o.job.ranks))
			}
			sizes := slices.Clone(o.config.Sizes)
			for i := range sizes {
				sizes[i] *= o.config.Batch
			}
			if err := checkMemory(o.job, o.config.Alloc, "--maxbytes", sizes...); err != nil {
				return err
			}
			return o.job.run(cmd, args, func(ctx context.Context, c *ccl.Comm) error {
				wrong, err := o.rank(ctx, c, cmd.OutOrStdout(), cmd.ErrOrStderr())
				return leaveJob(ctx, c, cmd.ErrOrStderr(), wrong, err)
			})
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.VarP(&o.first, "minbytes", "b", "smallest size")
	flags.VarP(&o.last, "maxbytes", "e", "largest size")
	flags.VarP(&o.factor, "stepfactor", "f", "factor between sizes; 1 for a difference")
	flags.VarP(&o.step, "stepbytes", "i", "difference between sizes, in place of a factor")
	flags.Lookup("stepbytes").DefValue = ""
	flags.IntVarP(&o.config.Iterations, "iters", "n", 20, "timed iterations per result")
	flags.IntVarP(&o.config.Warmups, "warmup_iters", "w", 5, "iterations before those")
	flags.IntVarP(&o.config.Checks, "check", "c", 1, "checked iterations after those; 0 for none")
	flags.StringVarP(&o.dtype, "datatype", "d", "float32", "element type, or all")
	flags.StringVarP(&o.op, "op", "o", "sum", "reduction, or all")
	flags.VarP(&o.root, "root", "r", "root, where the collective has one, or all")
	flags.IntP("agg_iters", "m", 1, "calls in an iteration, issued as one batch")
	flags.IntP("run_cycles", "N", 1, "passes over the sizes; 0 for ever")
	flags.StringP("average", "a", "1", "whose time: 0 rank 0's, 1 the mean, 2 the least, 3 the most")
	flags.IntP("blocking", "z", 0, "1 to 3: wait for each iteration; 1 adds a timed barrier, and 3 an untimed one")
	flags.IntP("timeout", "T", 0, "`seconds` that a result's iterations may take; 0 for no limit")
	flags.IntP("report_cputime", "C", 0, "1: show the time to issue a call")
	flags.IntP("report_timestamps", "S", 0, "1: end each row with the time of day")
	flags.IntP("ngpus", "g", 1, "devices for each thread; bench starts a process for each")
	flags.IntP("nthreads", "t", 1, "threads for each process; bench starts a process for each")
	flags.Int("npus", 0, "devices on each host, which is hccl_test's -p")
	addIdleFlags(flags)
	o.job.addFlags(cmd)
	flags.BoolVar(&o.config.Alloc, "alloc", false, "use device memory from Alloc in place of Go slices")
	flags.BoolVar(&o.json, "json", false, "print an array with one object for each result")
	flags.StringVar(&o.plot, "plot", "", "also draw the results in this SVG `file`")

	suggest(cmd, "datatype", append(matrix.Names(hal.DTypes()), "all")...)
	suggest(cmd, "op", append(matrix.Names(hal.ReduceOps()), "all")...)
	for _, name := range []string{"minbytes", "maxbytes", "stepbytes"} {
		suggest(cmd, name, "8", "1K", "1M", "64M", "1G")
	}
	for _, name := range []string{
		"stepfactor", "iters", "warmup_iters", "check", "root", "agg_iters", "run_cycles",
		"average", "blocking", "timeout", "report_cputime", "report_timestamps", "ngpus", "nthreads", "npus",
	} {
		suggest(cmd, name)
	}
	_ = cmd.MarkFlagFilename("plot", "svg") // it fails only for a flag that is missing
	return cmd
}

// parse completes o.config.
func (o *benchOptions) parse(cmd *cobra.Command, args []string) (err error) {
	cfg, changed := &o.config, cmd.Flags().Changed
	cfg.Kind, cfg.Root = hal.AllReduce, int(o.root)
	if len(args) == 1 {
		if o.tool, cfg.Kind, err = parseProgram(args[0]); err != nil {
			return err
		}
	}
	if err := o.parseToolFlags(cmd.Flags()); err != nil {
		return err
	}
	if cfg.DTypes, err = oneOrAll(o.dtype, hal.ParseDType, hal.DTypes()); err != nil {
		return err
	}
	if o.op == "mulsum" {
		return errors.New("-o mulsum scales each rank's input before a sum, and ccl has no such reduction; use -o sum or -o avg")
	}
	if cfg.Ops, err = oneOrAll(o.op, hal.ParseReduceOp, hal.ReduceOps()); err != nil {
		return err
	}
	if err := o.parseSizes(changed); err != nil {
		return err
	}
	switch {
	case cfg.Iterations < 1:
		return errors.New("--iters must be 1 or more")
	case cfg.Warmups < 0 || cfg.Checks < 0:
		return errors.New("--warmup_iters and --check cannot be negative")
	case cfg.Cycles == 0 && o.json:
		return errors.New("--json prints at the end, and this run has none; give a number of cycles with -N, and a step above zero")
	case !changed("plot"):
	case checkPlotName(o.plot) != nil:
		return checkPlotName(o.plot)
	case cfg.Kind == hal.Barrier || o.last == 0:
		return errors.New("--plot draws results against size, and these have none")
	case cfg.Kind.Reduces() && len(cfg.DTypes) > 1 && len(cfg.Ops) > 1:
		return errors.New("--plot can show all types or all reductions, but not both")
	case cfg.Cycles != 1 || cfg.Kind.Rooted() && cfg.Root == perf.AllRoots:
		return errors.New("--plot can show one cycle with one root")
	}
	return nil
}

// parseToolFlags reads the flags, and sets the defaults, that depend on the tool.
func (o *benchOptions) parseToolFlags(flags *pflag.FlagSet) error {
	cfg, f := &o.config, toolFlags{tool: o.tool, set: flags}
	cfg.Batch = f.number("agg_iters", 1, maxBatch, 1)
	cfg.Cycles = f.number("run_cycles", 0, math.MaxInt32, 1)
	cfg.Average = perf.Average(f.number("average", 0, int(perf.Slowest), int(perf.Mean)))
	cfg.Blocking = perf.Blocking(f.number("blocking", 0, int(perf.UntimedBarrier), 0))
	cfg.Timeout = time.Duration(f.number("timeout", 0, math.MaxInt32, 0)) * time.Second
	cfg.CPUTime = f.number("report_cputime", 0, 1, 0) == 1
	o.timestamps = f.number("report_timestamps", 0, 1, 0) == 1
	o.perHost = f.number("npus", 1, spawn.MaxRanks, 0)
	if g, t := f.number("ngpus", 1, spawn.MaxRanks, 0), f.number("nthreads", 1, spawn.MaxRanks, 0); g+t > 0 {
		o.perProcess = max(g, 1) * max(t, 1)
	}
	if o.tool != ownBench && !flags.Changed("alloc") {
		cfg.Alloc = true
	}
	switch o.tool {
	case ownBench:
	case ncclTests:
		if !flags.Changed("warmup_iters") {
			cfg.Warmups = 1
		}
		for _, name := range []string{"NCCL_TESTS_SPLIT", "NCCL_TESTS_SPLIT_MASK"} {
			if os.Getenv(name) != "" {
				return fmt.Errorf("%s is set, but bench times one group of all ranks; unset it, and launch each group as a job", name)
			}
		}
	case hcclTest:
		cfg.Checks = min(cfg.Checks, 1) // there it is a level of detail
	}
	return cmp.Or(f.err, f.checkIdle())
}

// parseSizes lists the sizes as the tool would.
func (o *benchOptions) parseSizes(changed func(flag string) bool) (err error) {
	if size, ok := map[benchTool]sizeFlag{ncclTests: 32 << 20, hcclTest: 64 << 20}[o.tool]; ok {
		if !changed("minbytes") {
			o.first = size
		}
		if !changed("maxbytes") {
			o.last = size
		}
	}
	// A default gives way to the other end of the range.
	if !changed("maxbytes") {
		o.last = max(o.last, o.first)
	}
	if !changed("minbytes") {
		o.first = min(o.first, o.last)
	}
	first, last, step := int(o.first), int(o.last), 0
	switch {
	case changed("stepfactor") && o.factor > 1: // in both tools it beats a step
	case changed("stepbytes") && o.step > 0:
		step = int(o.step)
	case changed("stepbytes") && o.tool == ownBench:
		return errors.New("--stepbytes must be above zero")
	case changed("stepbytes"): // both tools then repeat the first size for ever
		last, o.config.Cycles = min(first, last), 0
	case o.tool == hcclTest:
		step = max((last-first)/10, 1)
	case o.tool == ncclTests || changed("stepfactor"):
		step = 1 << 20
	}
	o.config.Sizes, err = perf.Sweep(first, last, int(o.factor), step)
	return err
}

// settleRanks has a process started for each device that the line asks for, since a rank of bench is a process.
func (o *benchOptions) settleRanks(flags *pflag.FlagSet) error {
	ranks := o.job.ranks
	switch {
	case o.job.launched && o.perProcess > 1:
		return usageError(fmt.Errorf("-g and -t ask for %d devices in each process, but bench uses one; have the launcher start "+
			"%d processes in place of each, %d in all, and leave those flags out", o.perProcess, o.perProcess, o.perProcess*ranks))
	case o.job.launched:
		return nil
	case flags.Changed("ranks"):
		ranks *= max(o.perProcess, 1)
	case o.perProcess+o.perHost > 0 || o.tool == ncclTests:
		ranks = cmp.Or(o.perProcess, o.perHost, 1)
	}
	if err := checkRankCount(ranks); err != nil {
		return err
	}
	err := flags.Set("ranks", strconv.Itoa(ranks))
	if o.perProcess > 1 { // the ranks get these flags too
		err = errors.Join(err, flags.Set("ngpus", "1"))
		if o.tool != hcclTest {
			err = errors.Join(err, flags.Set("nthreads", "1"))
		}
	}
	return err
}

func oneOrAll[T any](name string, parse func(string) (T, error), all []T) ([]T, error) {
	if strings.EqualFold(name, "all") {
		return all, nil
	}
	one, err := parse(name)
	return []T{one}, err
}

func (o *benchOptions) rank(ctx context.Context, c *ccl.Comm, stdout, stderr io.Writer) (wrong bool, err error) {
	speaks, out := c.Rank() == 0, io.Discard
	if speaks && !o.json {
		out = stdout
	}
	if speaks && o.plot != "" {
		if err := checkWritable(o.plot); err != nil {
			return false, err
		}
	}
	backends := verify.Backends(c)
	o.config.Backend = strings.Join(backends, "+")
	enqueues, err := verify.CanEnqueue(ctx, c)
	if err != nil {
		return false, err
	}
	o.config.Streams = enqueues && c.HasAccelerator()
	o.config.Transport, o.config.Encrypted = describeTransport(c, backends)
	title := perf.Describe(o.config, c.Size())
	table := perf.Table{Config: o.config, Places: verify.Places(c), VendorNames: o.tool == ncclTests, Timestamps: o.timestamps}
	table.WriteHeader(out, title)

	results, noted := []perf.Result{}, map[string]bool{}
	note := func(what string, why error) {
		if why != nil && speaks && !noted[why.Error()] {
			noted[why.Error()] = true
			fmt.Fprintf(stderr, "# %s: %v\n", what, why)
		}
	}
	progress, schedule := newProgressLine(c, stderr), ""
	err = perf.Run(ctx, c, o.config, progress.show, func(row perf.Row) {
		progress.clear()
		if len(row.Results) > 0 && row.Results[0].Schedule != schedule {
			schedule = row.Results[0].Schedule
			fmt.Fprintf(out, "# schedule: %s\n", cmp.Or(strings.ReplaceAll(schedule, "\n", "\n# "), "built in"))
		}
		table.WriteRow(out, row.Results)
		if o.config.Cycles != 0 { // otherwise no end comes at which to use them
			results = append(results, row.Results...)
		}
		note("not run", row.Refusal)
		note("each call was waited for", row.Waited)
	})
	progress.clear()
	if err != nil {
		return false, err
	}
	perf.WriteFooter(out, results)
	if speaks && len(results) == 0 {
		fmt.Fprintln(stderr, "ccl: every call was refused")
	}
	if speaks && o.json {
		if len(results) > 0 {
			results[0].Places = table.Places
		}
		err = writeJSON(stdout, results)
	}
	if speaks && o.plot != "" && len(results) > 0 {
		err = errors.Join(err, os.WriteFile(o.plot, perf.Plot(title, results), 0o666))
	}
	return perf.Wrong(results) > 0 || len(results) == 0, err
}
