package main

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl/internal/config/registry"
	"github.com/ccl/ccl/internal/launch/topo"
	"github.com/ccl/ccl/internal/tool/doctor"
)

func init() { commands = append(commands, newDoctorCommand) }

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this build, machine and environment, and say what to fix",
		Long: `Show this build's backends with their libraries, devices and products, and which of them a program would use.
Then take the steps of Init that need no other rank, and list what fails or looks wrong, and what to do about it.
For a moment this binds the rank's ports, and opens a communicator of one rank on its device.

Build ccl with your program's tags, and run it where the program runs.
The exit status is 1 if there is an error or a warning.`,
		Example: `  ccl doctor
  srun ccl doctor --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if out, ok := cmd.OutOrStdout().(*checkedOutput); ok && out.Writer == os.Stdout {
				out.Writer = reserveStdout() // NCCL logs there, which would spoil the report
			}
			system := doctor.System{Backends: registry.All(), Environ: os.Environ(), OpenFiles: openFileLimit(), ProbeTimeout: time.Minute}
			if pci, err := topo.Sysfs("/sys"); err == nil { // it only adds a hint
				system.PCI = pci.Devices
			}
			report := doctor.Examine(system)
			if err := writeReport(cmd.OutOrStdout(), report, asJSON); err != nil {
				return err
			}
			if !report.Healthy() {
				return exitStatus(1)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}
