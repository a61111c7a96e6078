package main

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/engine/schedule/msccl"
	"github.com/ccl/ccl/internal/rules/matrix"
)

func init() { commands = append(commands, newScheduleCommand) }

func newScheduleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schedule",
		Short: "Prove and write algorithms in MSCCL's XML",
		Example: `  ccl schedule export --algo ring --ranks 4 > ring.xml
  ccl schedule check ring.xml
  GOCCL_SCHEDULES=ring.xml ccl bench --ranks 4`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newScheduleCheckCommand(), newScheduleExportCommand())
	return cmd
}

func newScheduleCheckCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check FILE...",
		Short: "Prove that files compute their collective",
		Long: `Prove files in the XML of MSCCL or RCCL: every contribution arrives exactly once, and there is
no deadlock, no race and no access out of bounds. A folder stands for its .xml files.

The exit status is 0 only if every file is proved.`,
		Example: "  ccl schedule check ring.xml msccl-algorithms/",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (status error) {
			fail := func(err error) {
				fmt.Fprintln(cmd.OutOrStdout(), "FAILED", err)
				status = exitStatus(1)
			}
			for _, arg := range args {
				paths, err := msccl.Expand(arg)
				if err != nil {
					fail(err)
					continue
				}
				for _, path := range paths {
					if file, err := msccl.Open(path); err != nil {
						fail(err)
					} else {
						fmt.Fprintln(cmd.OutOrStdout(), "proved", describeSchedule(file))
					}
				}
			}
			return status
		},
	}
}

func describeSchedule(f *msccl.File) string {
	text := fmt.Sprintf("%s: %v on %d ranks", f.Path, f.Kind, len(f.Plans))
	if f.Kind.Rooted() {
		text += fmt.Sprintf(" with root %d", f.Root)
	}
	placement, sizes := "in place or not", fmt.Sprintf("%d to %d bytes", f.MinBytes, f.MaxBytes)
	if !f.OutOfPlace {
		placement = "in place"
	} else if !f.InPlace {
		placement = "out of place"
	}
	if f.MaxBytes >= math.MaxInt64-1 {
		sizes = fmt.Sprintf("%d bytes or more", f.MinBytes)
	}
	text += fmt.Sprintf(", %d chunks, %s, %s, dialect %s", f.Plans[0].Blocks, placement, sizes, f.Dialect)
	if f.Disorder != nil {
		text += fmt.Sprintf("\n  ranks fold in different orders, so their floats would differ and ccl does not run it: %v", f.Disorder)
	}
	return text
}

type exportOptions struct {
	algo, dialect                string
	ranks, perHost, root, chunks int
	first, last                  sizeFlag
	outOfPlace                   bool
}

func newScheduleExportCommand() *cobra.Command {
	var o exportOptions
	cmd := &cobra.Command{
		Use:   "export [COLLECTIVE]",
		Short: "Write one of ccl's algorithms as XML",
		Long: `Write one of ccl's algorithms for a collective (by default allreduce) to standard output,
as XML that passes ccl schedule check and keeps within the limits of the dialect's parser.`,
		Example: `  ccl schedule export --algo ring --ranks 8 > ring.xml
  ccl schedule export allgather --algo bcube --ranks 16 --per-host 8 --dialect rccl`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: matrix.Names(schedule.Kinds()),
		RunE: func(cmd *cobra.Command, args []string) error {
			export, err := o.parse(args)
			if err != nil {
				return usageError(err)
			}
			data, err := export.XML()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(data)
			}
			return err
		},
	}
	algos, flags := matrix.Names(schedule.Algos()), cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.algo, "algo", "ring", "one of "+strings.Join(algos, ", "))
	flags.IntVar(&o.ranks, "ranks", 8, "number of ranks")
	flags.StringVar(&o.dialect, "dialect", string(msccl.MSCCL), "msccl, or rccl, which Azure's executor also reads")
	flags.IntVar(&o.perHost, "per-host", 0, "ranks on each host, for the algorithm in two levels; 0 for one level")
	flags.IntVar(&o.chunks, "pipeline", 1, "pieces in which the vector is pipelined, up to 32")
	flags.IntVar(&o.root, "root", 0, "root of a reduce or broadcast")
	flags.Var(&o.first, "minbytes", "smallest call that the file is for")
	flags.Var(&o.last, "maxbytes", "largest call that the file is for; 0 for no limit")
	flags.BoolVar(&o.outOfPlace, "out-of-place", false, "declare that placement; the dialect msccl serves only one, and rccl both")
	suggest(cmd, "algo", algos...)
	suggest(cmd, "dialect", string(msccl.MSCCL), string(msccl.RCCL))
	for _, name := range []string{"ranks", "per-host", "pipeline", "root", "minbytes", "maxbytes"} {
		suggest(cmd, name)
	}
	return cmd
}

func (o *exportOptions) parse(args []string) (x msccl.Export, err error) {
	x = msccl.Export{
		Kind: hal.AllReduce, Root: o.root, Dialect: msccl.Dialect(strings.ToLower(o.dialect)),
		OutOfPlace: o.outOfPlace, MinBytes: int64(o.first), MaxBytes: int64(o.last),
	}
	if len(args) == 1 {
		if x.Kind, err = hal.ParseKind(args[0]); err != nil {
			return x, err
		}
	}
	if x.Choice.Algo, err = schedule.ParseAlgo(o.algo); err != nil {
		return x, err
	}
	if err := checkRankCount(o.ranks); err != nil {
		return x, err
	}
	switch {
	case x.Dialect != msccl.MSCCL && x.Dialect != msccl.RCCL:
		return x, fmt.Errorf("--dialect is %q; it accepts %s and %s", o.dialect, msccl.MSCCL, msccl.RCCL)
	case o.perHost < 0:
		return x, errors.New("--per-host cannot be negative")
	case o.chunks < 1 || o.chunks > 32:
		return x, errors.New("--pipeline must be from 1 to 32")
	case o.chunks > 1 && schedule.Parts(x.Kind, 2) > 1:
		return x, fmt.Errorf("%v is never pipelined; leave --pipeline out", x.Kind)
	case o.root != 0 && !x.Kind.Rooted():
		return x, fmt.Errorf("%v has no root; leave --root out", x.Kind)
	case o.root < 0 || o.root >= o.ranks:
		return x, fmt.Errorf("--root is %d, which is not one of the %d ranks", o.root, o.ranks)
	case o.last > 0 && o.first > o.last:
		return x, errors.New("--minbytes is above --maxbytes")
	}
	hosts := make([]int, o.ranks)
	for rank := range hosts {
		hosts[rank] = rank / max(1, o.perHost)
	}
	x.Layout = schedule.NewLayout(hosts)
	x.Choice.TwoLevel, x.Choice.Chunks = 1 < x.Layout.Hosts() && x.Layout.Hosts() < o.ranks, uint8(o.chunks)
	return x, nil
}
