package main

import (
	"github.com/spf13/cobra"

	"github.com/ccl/ccl/internal/launch/topo"
)

func init() { commands = append(commands, newTopoCommand) }

func newTopoCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "topo",
		Short: "Show how far this machine's accelerators are from each other",
		Long: `Show the best path between each two accelerators, and each one's nearest NUMA node and CPUs.

A build with the tag nccl asks NVML, and so shows NVLink. Otherwise the PCIe tree comes from sysfs.`,
		Example: `  ccl topo
  ccl topo --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			t, err := topo.Discover()
			if err != nil {
				return err
			}
			return writeReport(cmd.OutOrStdout(), t, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}
