package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl/internal/rules/envcheck"
)

func newEnvPresetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "preset [NAME [VARIABLE=VALUE]...]",
		Short: "Print the export lines that MetaX advises for a scenario",
		Long: `Print the export lines that MetaX advises for a scenario, with its caveats as comments.
Without a name, list the presets.

A value that depends on your site is not guessed. Until you give it as VARIABLE=VALUE,
its line is a comment, and standard error asks for it.`,
		Example: `  ccl env preset
  ccl env preset peak-performance > mccl.sh
  eval "$(ccl env preset multi-node MCCL_IB_HCA=mlx5_0,mlx5_1)"`,
		ValidArgsFunction: completeEnvPreset,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return listEnvPresets(cmd.OutOrStdout())
			}
			preset, err := envcheck.FindPreset(args[0])
			if err != nil {
				return usageError(err)
			}
			given := map[string]string{}
			for _, arg := range args[1:] {
				name, value, _ := strings.Cut(arg, "=")
				if value == "" {
					return usageError(fmt.Errorf("%q is not of the form VARIABLE=VALUE", arg))
				}
				given[strings.ToUpper(name)] = value
			}
			script, missing, err := preset.Script(given)
			if err != nil {
				return usageError(err)
			}
			for _, s := range missing {
				cmd.PrintErrf("ccl: %s is left unset; add %s=VALUE, with %s\n", s.Name, s.Name, s.Ask)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), script)
			return err
		},
	}
}

func listEnvPresets(out io.Writer) error {
	presets, err := envcheck.Presets()
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, p := range presets {
		fmt.Fprintf(table, "%s\t%s\n", p.Name, p.About)
	}
	return table.Flush()
}

func completeEnvPreset(_ *cobra.Command, args []string, _ string) (words []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		presets, _ := envcheck.Presets() // nothing to offer if this fails
		for _, p := range presets {
			words = append(words, p.Name+"\t"+p.About)
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	}
	preset, _ := envcheck.FindPreset(args[0])
	for _, s := range preset.Settings {
		words = append(words, s.Name+"=")
	}
	return words, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}
