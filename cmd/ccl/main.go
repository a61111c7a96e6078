// Command ccl starts, measures, checks and explains collective jobs.
//
// It exits with 0 on success, 1 on a failure or finding, and 2 on wrong usage.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// commands holds a constructor for each subcommand; their files add to it.
var commands []func() *cobra.Command

func main() {
	os.Exit(execute(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// execute runs the command line and returns the exit status.
func execute(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	out := &checkedOutput{Writer: stdout, failed: func(err error) {
		printError(stderr, err) // before stopping, since the other ranks then fail, and their launcher ends this one
		stop()
	}}
	root := newRootCommand()
	root.SetArgs(append([]string{}, args...)) // nil would mean os.Args
	root.SetIn(stdin)
	root.SetOut(out)
	root.SetErr(stderr)
	started := false
	onStart(root, func() { started = true })

	cmd, err := root.ExecuteContextC(ctx)
	var status exitStatus
	var usage badUsage
	switch {
	case out.err != nil:
		return 1
	case err == nil:
		return 0
	case errors.As(err, &status):
		return int(status)
	case !started || errors.As(err, &usage):
		printError(stderr, err)
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return 2
	default:
		printError(stderr, err)
		return 1
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ccl",
		Short: "Start, measure, check and explain collective jobs",
		Example: `  ccl bench                      time all-reduce between local processes
  ccl run -n 4 -- ./train        start four ranks of a program
  ccl caps --product atlas-a2    see what a product can compute`,
		Version:       "(devel)",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		root.Version = info.Main.Version
	}
	for _, newCommand := range commands {
		root.AddCommand(newCommand())
	}
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Args = func(_ *cobra.Command, topic []string) error {
			_, _, err := root.Find(topic)
			return err
		}
	}
	return root
}

// onStart has every command call f once cobra has accepted its flags and arguments.
// An error before that point is wrong usage.
func onStart(cmd *cobra.Command, f func()) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			f()
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		onStart(sub, f)
	}
}

type badUsage struct{ error }

// usageError marks err as wrong usage.
func usageError(err error) error { return badUsage{err} }

// exitStatus ends the command with that status and no further message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }
