package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/config"
)

func surface(cmd *cobra.Command) []string {
	lines := []string{cmd.CommandPath()}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if !f.Hidden {
			lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s --%s %s -%s", cmd.CommandPath(), f.Name, f.Value.Type(), f.Shorthand), " -"))
		}
	})
	for _, sub := range cmd.Commands() {
		if !sub.Hidden && sub.Name() != "help" {
			lines = append(lines, surface(sub)...)
		}
	}
	return lines
}

// Scripts rely on each line of testdata/surface.txt. Add new ones there, and never remove or change one.
func TestCommandsFlagsAndVariablesAreAsRecorded(t *testing.T) {
	recorded, err := os.ReadFile("testdata/surface.txt")
	require.NoError(t, err)
	current := append(surface(newRootCommand()), config.Names()...)
	slices.Sort(current)
	require.Equal(t, string(recorded), strings.Join(current, "\n")+"\n")
}

func TestHelpOnAnUnknownCommandIsWrongUsage(t *testing.T) {
	require.Equal(t, 2, execute([]string{"help", "nope"}, nil, io.Discard, io.Discard))
	require.Equal(t, 0, execute([]string{"help", "env", "check"}, nil, io.Discard, io.Discard))
	require.Equal(t, 0, execute([]string{"help"}, nil, io.Discard, io.Discard))
}
