package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config/bytesize"
	"github.com/ccl/ccl/internal/rules/matrix"
)

func init() { commands = append(commands, newCapsCommand) }

type capsOptions struct {
	target                matrix.Target
	collective, dtype, op string
	bytes                 string
	inPlace, json         bool
	traces                []string
	policy                string
}

func newCapsCommand() *cobra.Command {
	var o capsOptions
	cmd := &cobra.Command{
		Use:   "caps --product P",
		Short: "Show what a product's library makes of each call",
		Long: `Show what a product's library makes of each call, without the hardware.

  native       the vendor has the call, in the chosen mode
  composed     ccl builds it from the vendor's other calls
  fallback     the vendor runs it, but outside the chosen mode
  unsupported  the vendor cannot compute it

Name a single call to see the reason and the nearest thing that would work.
The exit status is 0 whatever the verdicts are.

With --trace, judge the calls that a program made, against a list of products, each written PRODUCT or PRODUCT:MODE.
A call must then pass all of a product's releases, unless one is named. The ranks, scope and workload are those of
the recorded job, unless they are given. The exit status is 1 if a call is refused, or the trace is incomplete.`,
		Example: `  ccl caps --product atlas-a2 --mode AIV
  ccl caps --product atlas-a2 --collective allreduce --dtype float64 --op sum
  ccl caps --product nvidia --release 2.28.9 --json

  GOCCL_TRACE_DIR=traces GOCCL_TRACE_WHEN=close ccl run -n 4 -- ./train
  ccl caps --trace traces --product atlas-a2:AIV,atlas-a3,metax`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case o.target.Product == "":
				return usageError(errors.New("--product is required; use one of " + strings.Join(capsProducts(), ", ")))
			case o.target.Ranks < 1:
				return usageError(fmt.Errorf("--ranks is %d; use 1 or more", o.target.Ranks))
			case cmd.Flags().Changed("trace"):
				return o.judgeTrace(cmd)
			case o.policy != "":
				return usageError(errors.New("--policy needs --trace; the verdicts themselves do not depend on it"))
			}
			return o.run(cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	choice := func(value *string, name, usage string, choices func() []string) {
		flags.StringVar(value, name, "", usage)
		// This fails only for a flag that is missing or already has a completion.
		_ = cmd.RegisterFlagCompletionFunc(name, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return choices(), cobra.ShellCompDirectiveNoFileComp
		})
	}
	t := &o.target
	choice(&t.Product, "product", "the product, such as nvidia or atlas-a2 (required)", capsProducts)
	choice(&t.Release, "release", "the library's version (default: the oldest that has the product)", o.releases)
	choice(&t.Mode, "mode", "HCCL's expansion mode (default: the product's own)", o.modes)
	choice(&t.Scope, "scope", "server (default), supernode or cluster", matrix.Scopes)
	choice(&t.Graph, "graph", "none (default), dynamic or static", matrix.Graphs)
	choice(&t.Workload, "workload", "inference (default) or training", matrix.Workloads)
	flags.BoolVar(&t.Deterministic, "deterministic", false, "with HCCL's deterministic computing")
	flags.StringVar(&o.bytes, "bytes", "", "size of the whole vector, such as 4096 or 32M (default: small)")
	flags.IntVar(&t.Ranks, "ranks", 2, "number of ranks")
	flags.BoolVar(&o.inPlace, "in-place", false, "the call writes to the buffer that it reads")
	choice(&o.collective, "collective", "only this collective", func() []string { return matrix.Names(hal.Kinds()) })
	choice(&o.dtype, "dtype", "only this type", func() []string { return matrix.Names(hal.DTypes()) })
	choice(&o.op, "op", "only this reduction", func() []string { return matrix.Names(hal.ReduceOps()) })
	flags.StringArrayVar(&o.traces, "trace", nil, "judge the calls in this trace `FILE or FOLDER`; may be repeated")
	choice(&o.policy, "policy", "with --trace: strict, vendor or portable (default: GOCCL_POLICY, or vendor)",
		func() []string { return []string{"strict", "vendor", "portable"} })
	flags.BoolVar(&o.json, "json", false, "print an array with one object for each combination")
	return cmd
}

func capsProducts() []string { return matrix.Names(matrix.Products()) }

func (o *capsOptions) releases() []string {
	product, err := matrix.FindProduct(o.target.Product)
	if err != nil {
		return nil
	}
	return product.Releases()
}

func (o *capsOptions) modes() []string {
	profile, err := matrix.Resolve(matrix.Target{Product: o.target.Product, Release: o.target.Release})
	if err != nil {
		return nil
	}
	return profile.Modes()
}

func (o *capsOptions) run(out io.Writer) error {
	profile, err := matrix.Resolve(o.target)
	if err != nil {
		return usageError(err)
	}
	calls, err := o.calls()
	if err != nil {
		return usageError(err)
	}
	if o.json {
		return writeCapsJSON(out, profile, calls)
	}

	var text strings.Builder
	fmt.Fprintf(&text, "%s\n\n", profile.Describe())
	if len(calls) == 1 {
		a := profile.Judge(calls[0], nil)
		fmt.Fprintf(&text, "%s: %s\n  reason:  %s\n  source:  %s\n", calls[0], a.Verdict, a.Reason, a.Source)
		if a.Instead != "" {
			fmt.Fprintf(&text, "  instead: %s\n", a.Instead)
		}
	} else {
		if err := profile.WriteTable(&text, calls); err != nil {
			return err
		}
		fmt.Fprintf(&text, "\n%s. Name a --collective, --dtype and --op for the reason.\n", matrix.Legend)
		if remarks := profile.Remarks(); remarks != "" {
			fmt.Fprintln(&text, remarks)
		}
	}
	_, err = io.WriteString(out, text.String())
	return err
}

// calls lists the calls that the flags select.
func (o *capsOptions) calls() ([]matrix.Call, error) {
	kind, err1 := parseIfGiven(o.collective, hal.ParseKind)
	dtype, err2 := parseIfGiven(o.dtype, hal.ParseDType)
	op, err3 := parseIfGiven(o.op, hal.ParseReduceOp)
	bytes, err4 := parseIfGiven(o.bytes, bytesize.ParseExact)
	if err := cmp.Or(err1, err2, err3, err4); err != nil {
		return nil, err
	}
	// A collective that is asked for by name is shown even if it has no type or reduction to match.
	calls := slices.DeleteFunc(matrix.Calls(), func(c matrix.Call) bool {
		return kind != 0 && c.Kind != kind ||
			dtype != 0 && c.DType != dtype && (kind == 0 || c.DType != 0) ||
			op != 0 && c.Op != op && (kind == 0 || c.Op != 0)
	})
	for i := range calls {
		calls[i].Bytes, calls[i].InPlace = bytes, o.inPlace
	}
	return calls, nil
}

func parseIfGiven[T any](text string, parse func(string) (T, error)) (zero T, err error) {
	if text == "" {
		return zero, nil
	}
	return parse(text)
}

func writeCapsJSON(out io.Writer, profile *matrix.Profile, calls []matrix.Call) error {
	type row struct {
		Collective string         `json:"collective"`
		DType      string         `json:"dtype"`
		Op         string         `json:"op"`
		Verdict    matrix.Verdict `json:"verdict"`
		Reason     string         `json:"reason"`
		Source     string         `json:"source"`
		Instead    string         `json:"instead"`
	}
	rows := make([]row, len(calls))
	for i, call := range calls {
		a := profile.Judge(call, nil)
		rows[i] = row{Collective: call.Kind.String(), Verdict: a.Verdict, Reason: a.Reason, Source: a.Source, Instead: a.Instead}
		if call.DType != 0 {
			rows[i].DType = call.DType.String()
		}
		if call.Op != 0 {
			rows[i].Op = call.Op.String()
		}
	}
	return writeJSON(out, rows)
}
