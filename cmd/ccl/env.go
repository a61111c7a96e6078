package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/rules/envcheck"
	"github.com/ccl/ccl/internal/tool/envfile"
)

func init() { commands = append(commands, newEnvCommand) }

func newEnvCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "env",
		Short: "Check and explain the variables of ccl, NCCL, RCCL, MCCL and HCCL",
		Example: `  ccl env check job.sh
  ccl env explain HCCL_OP_EXPANSION_MODE
  ccl env preset peak-performance`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newEnvCheckCommand(), newEnvExplainCommand(), newEnvPresetCommand())
	return cmd
}

func newEnvCheckCommand() *cobra.Command {
	var asJSON bool
	var format envfile.Format
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check the environment, a .env file or a job script",
		Long: fmt.Sprintf(`Check the environment, or a .env file or job script of at most %d MiB (- is standard input).
Nothing in the file is executed.

  error        the library would reject or misread the value; the exit status is 1
  warning      a near-miss name, an overridden alias or a conflict
  not checked  the value depends on an expansion`, envfile.MaxSize>>20),
		Example: `  ccl env check
  ccl env check job.sh
  ccl env check --json .env`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if format != "" && format != envfile.Shell && format != envfile.Dotenv {
				return usageError(fmt.Errorf("--format is %q; use shell or dotenv", format))
			}
			where, findings, err := envFindings(args, format, cmd.InOrStdin())
			if err != nil {
				return err
			}
			return writeEnvFindings(cmd.OutOrStdout(), where, findings, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an array with one object for each finding")
	cmd.Flags().StringVar((*string)(&format), "format", "", "shell or dotenv; by default dotenv for names like .env, a.env and .env.a")
	suggest(cmd, "format", string(envfile.Shell), string(envfile.Dotenv))
	return cmd
}

// envFindings checks the file that args names, or else the environment.
func envFindings(args []string, format envfile.Format, in io.Reader) (where string, findings []envcheck.Finding, err error) {
	if len(args) == 0 {
		return "", envcheck.Environ(os.Environ()), nil
	}
	if where = args[0]; where == "-" {
		where = "stdin"
	} else {
		file, err := os.Open(where)
		if err != nil {
			return "", nil, err
		}
		defer file.Close()
		in = file
	}
	format = cmp.Or(format, envfile.FormatOf(where))
	if findings, err = envfile.Check(in, format); errors.Is(err, envfile.ErrSyntax) && format == envfile.Shell {
		return "", nil, fmt.Errorf("%s: %w (for a .env file, add --format dotenv)", where, err)
	} else if err != nil {
		return "", nil, fmt.Errorf("%s: %w", where, err)
	}
	return where, findings, nil
}

func writeEnvFindings(out io.Writer, where string, findings []envcheck.Finding, asJSON bool) (err error) {
	var text strings.Builder
	failed := false
	for _, f := range findings {
		if f.Line > 0 {
			fmt.Fprintf(&text, "%s:%d: ", call.Printable(where), f.Line)
		}
		fmt.Fprintln(&text, call.Printable(f.String()))
		failed = failed || f.Severity == envcheck.Error
	}
	if len(findings) == 0 {
		text.WriteString("ok\n")
	}
	if asJSON {
		err = writeJSON(out, append([]envcheck.Finding{}, findings...))
	} else {
		_, err = io.WriteString(out, text.String())
	}
	if err == nil && failed {
		return exitStatus(1)
	}
	return err
}

func newEnvExplainCommand() *cobra.Command {
	var list bool
	cmd := &cobra.Command{
		Use:   "explain NAME",
		Short: "Show a variable's meaning, values and default",
		Example: `  ccl env explain MCCL_MAX_NCHANNELS
  ccl env explain --list`,
		Args: func(cmd *cobra.Command, args []string) error {
			if list {
				return cobra.NoArgs(cmd, args)
			}
			return cobra.ExactArgs(1)(cmd, args)
		},
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return envcheck.Names(), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if list {
				_, err := fmt.Fprintln(cmd.OutOrStdout(), strings.Join(envcheck.Names(), "\n"))
				return err
			}
			text, err := envcheck.Explain(args[0])
			if err != nil {
				return usageError(err)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), text)
			return err
		},
	}
	cmd.Flags().BoolVar(&list, "list", false, "print the names of all variables")
	return cmd
}
