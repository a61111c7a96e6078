package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
	"github.com/ccl/ccl/internal/tool/perf"
	"github.com/ccl/ccl/internal/tool/verify"
)

func init() { commands = append(commands, newBenchCommand) }

type benchOptions struct {
	job               selfJob
	config            perf.Config
	first, last, step sizeFlag
	factor            int
	dtype, op, plot   string
	json              bool
}

func newBenchCommand() *cobra.Command {
	o := benchOptions{first: 8, last: 64 << 20}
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

The flags and columns are those of nccl-tests. Under a launcher it measures that job's ranks;
otherwise it starts its own. The exit status is 1 if any value was wrong.

Collectives: ` + strings.Join(collectives[:7], ", ") + ",\n" + strings.Join(collectives[7:], ", ") + ".",
		Example: `  ccl bench
  ccl bench allgather -b 1K -e 256M -f 4 -d bfloat16 --ranks 8
  ccl bench --alloc --plot allreduce.svg
  mpirun -n 16 ccl bench reducescatter --json`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: collectives,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.parse(cmd, args); err != nil {
				return usageError(err)
			}
			if err := o.job.detect(cmd); err != nil {
				return err
			}
			if root := o.config.Root; root < 0 || root >= o.job.ranks {
				return usageError(fmt.Errorf("--root is %d, which is not one of the %d ranks", root, o.job.ranks))
			}
			if err := checkMemory(o.job, o.config.Alloc, o.config.Sizes...); err != nil {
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
	flags.IntVarP(&o.factor, "stepfactor", "f", 2, "factor between sizes")
	flags.VarP(&o.step, "stepbytes", "i", "difference between sizes, in place of a factor")
	flags.Lookup("stepbytes").DefValue = ""
	flags.IntVarP(&o.config.Iterations, "iters", "n", 20, "timed calls per result")
	flags.IntVarP(&o.config.Warmups, "warmup_iters", "w", 5, "calls before those")
	flags.IntVarP(&o.config.Checks, "check", "c", 1, "checked calls after those; 0 for none")
	flags.StringVarP(&o.dtype, "datatype", "d", "float32", "element type, or all")
	flags.StringVarP(&o.op, "op", "o", "sum", "reduction, or all")
	flags.IntVarP(&o.config.Root, "root", "r", 0, "root, where the collective has one")
	o.job.addFlags(cmd)
	flags.BoolVar(&o.config.Alloc, "alloc", false, "use device memory from Alloc in place of Go slices")
	flags.BoolVar(&o.json, "json", false, "print an array with one object for each result")
	flags.StringVar(&o.plot, "plot", "", "also draw the results in this SVG `file`")
	cmd.MarkFlagsMutuallyExclusive("stepfactor", "stepbytes")

	suggest(cmd, "datatype", append(matrix.Names(hal.DTypes()), "all")...)
	suggest(cmd, "op", append(matrix.Names(hal.ReduceOps()), "all")...)
	for _, name := range []string{"minbytes", "maxbytes", "stepbytes"} {
		suggest(cmd, name, "8", "1K", "1M", "64M", "1G")
	}
	for _, name := range []string{"stepfactor", "iters", "warmup_iters", "check", "root"} {
		suggest(cmd, name)
	}
	_ = cmd.MarkFlagFilename("plot", "svg") // it fails only for a flag that is missing
	return cmd
}

// parse completes o.config.
func (o *benchOptions) parse(cmd *cobra.Command, args []string) (err error) {
	cfg, changed := &o.config, cmd.Flags().Changed
	cfg.Kind = hal.AllReduce
	if len(args) == 1 {
		if cfg.Kind, err = parseBenchKind(args[0]); err != nil {
			return err
		}
	}
	if cfg.DTypes, err = oneOrAll(o.dtype, hal.ParseDType, hal.DTypes()); err != nil {
		return err
	}
	if cfg.Ops, err = oneOrAll(o.op, hal.ParseReduceOp, hal.ReduceOps()); err != nil {
		return err
	}
	// A default gives way to the other end of the range.
	if !changed("maxbytes") {
		o.last = max(o.last, o.first)
	}
	if !changed("minbytes") {
		o.first = min(o.first, o.last)
	}
	switch {
	case cfg.Iterations < 1:
		return errors.New("--iters must be 1 or more")
	case cfg.Warmups < 0 || cfg.Checks < 0:
		return errors.New("--warmup_iters and --check cannot be negative")
	case changed("stepbytes") && o.step == 0:
		return errors.New("--stepbytes must be above zero")
	case changed("plot") && !strings.EqualFold(filepath.Ext(o.plot), ".svg"):
		return fmt.Errorf("--plot writes SVG, so its file must end in .svg, and %q does not", o.plot)
	case changed("plot") && (cfg.Kind == hal.Barrier || o.last == 0):
		return errors.New("--plot draws results against size, and these have none")
	case changed("plot") && cfg.Kind.Reduces() && len(cfg.DTypes) > 1 && len(cfg.Ops) > 1:
		return errors.New("--plot can show all types or all reductions, but not both")
	}
	cfg.Sizes, err = perf.Sweep(int(o.first), int(o.last), o.factor, int(o.step))
	return err
}

// parseBenchKind also reads the names of nccl-tests' programs, such as all_reduce_perf.
func parseBenchKind(name string) (hal.Kind, error) {
	name = strings.TrimSuffix(name, "_perf")
	if strings.EqualFold(name, perf.Name(hal.Send)) {
		return hal.Send, nil
	}
	k, err := hal.ParseKind(name)
	if k == hal.Recv {
		k = hal.Send
	}
	return k, err
}

func oneOrAll[T any](name string, parse func(string) (T, error), all []T) ([]T, error) {
	if strings.EqualFold(name, "all") {
		return all, nil
	}
	one, err := parse(name)
	return []T{one}, err
}

func (o *benchOptions) rank(ctx context.Context, c *ccl.Comm, stdout, stderr io.Writer) (wrong bool, err error) {
	speaks, table := c.Rank() == 0, io.Discard
	if speaks && !o.json {
		table = stdout
	}
	if speaks && o.plot != "" {
		if err := checkWritable(o.plot); err != nil {
			return false, err
		}
	}
	backends, err := verify.Backends(ctx, c)
	if err != nil {
		return false, err
	}
	o.config.Backend = strings.Join(backends, "+")
	title := perf.Describe(o.config, c.Size())
	if o.config.Backend == "fake" {
		title += ", over " + c.Transport()
	}
	perf.WriteHeader(table, o.config, title)

	results, refusals := []perf.Result{}, map[string]bool{}
	progress := newProgressLine(c, stderr)
	err = perf.Run(ctx, c, o.config, progress.show, func(row perf.Row) {
		progress.clear()
		perf.WriteRow(table, row.Results)
		results = append(results, row.Results...)
		if row.Refusal != nil && speaks && !refusals[row.Refusal.Error()] {
			refusals[row.Refusal.Error()] = true
			fmt.Fprintln(stderr, "# not run:", row.Refusal)
		}
	})
	progress.clear()
	if err != nil {
		return false, err
	}
	perf.WriteFooter(table, results)
	if speaks && len(results) == 0 {
		fmt.Fprintln(stderr, "ccl: every call was refused")
	}
	if speaks && o.json {
		err = writeJSON(stdout, results)
	}
	if speaks && o.plot != "" && len(results) > 0 {
		err = errors.Join(err, os.WriteFile(o.plot, perf.Plot(title, results), 0o666))
	}
	return perf.Wrong(results) > 0 || len(results) == 0, err
}

// checkWritable finds out before a long run, and without changing anything, whether a file can be written after it.
func checkWritable(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		defer os.Remove(path)
	} else if errors.Is(err, os.ErrExist) {
		f, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return fmt.Errorf("--plot: %w", err)
	}
	return f.Close()
}
