package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl/internal/rules/matrix"
	"github.com/ccl/ccl/internal/tool/portability"
	"github.com/ccl/ccl/internal/trace"
	"github.com/ccl/ccl/internal/trace/analysis"
)

// judgeTrace is ccl caps --trace.
func (o *capsOptions) judgeTrace(cmd *cobra.Command) error {
	for _, flag := range []string{"collective", "dtype", "op", "bytes", "in-place"} {
		if cmd.Flags().Changed(flag) {
			return usageError(fmt.Errorf("--%s does not go with --trace, which gives the calls", flag))
		}
	}
	if o.target.Ranks > trace.MaxRanks {
		return usageError(fmt.Errorf("--ranks is %d; with --trace the most is %d", o.target.Ranks, trace.MaxRanks))
	}
	targets, err := o.targets()
	if err != nil {
		return usageError(err)
	}
	judge, err := portability.New(targets, strings.ToLower(strings.TrimSpace(cmp.Or(o.policy, os.Getenv("GOCCL_POLICY"), "vendor"))))
	if err != nil {
		return usageError(err)
	}
	communicators, skipped, err := loadTraces(cmd.ErrOrStderr(), o.traces)
	if err != nil {
		return err
	}
	override := analysis.Setting{Scope: strings.ToLower(o.target.Scope), Workload: strings.ToLower(o.target.Workload)}
	if cmd.Flags().Changed("ranks") {
		override.Ranks = o.target.Ranks
	}
	summary := analysis.Summarize(communicators, override)
	if skipped > 0 {
		summary.Gaps = slices.Insert(summary.Gaps, 0, fmt.Sprintf("%d of the files could not be read.", skipped))
	}
	report, err := judge.Report(summary)
	if err != nil {
		return fmt.Errorf("a damaged trace file: %w", err)
	}
	if err := writeReport(cmd.OutOrStdout(), report, o.json); err != nil || report.OK {
		return err
	}
	return exitStatus(1)
}

// targets reads --product as a list. --mode and --deterministic are for those of the products that have modes.
func (o *capsOptions) targets() (targets []matrix.Target, err error) {
	for item := range strings.SplitSeq(o.target.Product, ",") {
		t := o.target
		name, mode, _ := strings.Cut(strings.TrimSpace(item), ":")
		profile, err := matrix.Resolve(matrix.Target{Product: name})
		if err != nil {
			return nil, err
		}
		if profile.Modes() == nil {
			t.Mode, t.Deterministic = "", false
		}
		t.Product, t.Mode = profile.Target.Product, cmp.Or(mode, t.Mode)
		targets = append(targets, t)
	}
	if o.target.Mode != "" && !slices.ContainsFunc(targets, func(t matrix.Target) bool { return t.Mode == o.target.Mode }) {
		return nil, errors.New("--mode applies to none of the products")
	}
	return targets, nil
}
