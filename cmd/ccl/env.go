package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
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
		Short: "Check and explain the variables of ccl and of the vendors' libraries",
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
	formats := strings.Join(envfile.Formats(), ", ")
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check the environment, or a file that sets it",
		Long: fmt.Sprintf(`Check the environment together with nccl.conf, or one file of at most %d MiB (- is standard input).
Nothing in the file is executed. Its name gives its format, unless --format does:

  yaml        *.yaml, *.yml, *.json, for Kubernetes or Compose
  dockerfile  Dockerfile, Dockerfile.*, *.Dockerfile, Containerfile
  nccl.conf   nccl.conf, .nccl.conf, rccl.conf
  dotenv      .env, *.env, .env.*
  shell       any name that implies no other language

A finding is one of:

  error        the library would reject or misread the value; the exit status is 1
  warning      a near-miss name, an overridden alias or a conflict
  not checked  the value depends on an expansion, or is in text that is not read`, envcheck.MaxFileSize>>20),
		Example: `  ccl env check
  ccl env check job.sh
  ccl env check --json .env
  helm template . | ccl env check --format yaml -`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if format != "" && !slices.Contains(envfile.Formats(), string(format)) {
				return usageError(fmt.Errorf("--format is %q; use one of %s", format, formats))
			}
			where, findings, err := envFindings(args, format, cmd.InOrStdin())
			if err != nil {
				return err
			}
			return writeEnvFindings(cmd.OutOrStdout(), where, findings, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an array with one object for each finding")
	cmd.Flags().StringVar((*string)(&format), "format", "", "one of "+formats)
	suggest(cmd, "format", envfile.Formats()...)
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
	if format = cmp.Or(format, envfile.FormatOf(where)); format == "" {
		return "", nil, fmt.Errorf("%s: this kind of file is not read; if it is one of %s, say which with --format",
			where, strings.Join(envfile.Formats(), ", "))
	}
	if findings, err = envfile.Check(in, format); errors.Is(err, envfile.ErrSyntax) && format == envfile.Shell {
		return "", nil, fmt.Errorf("%s: %w (for another kind of file, add --format dotenv, yaml, dockerfile or nccl.conf)", where, err)
	} else if err != nil {
		return "", nil, fmt.Errorf("%s: %w", where, err)
	}
	return where, findings, nil
}

func writeEnvFindings(out io.Writer, where string, findings []envcheck.Finding, asJSON bool) (err error) {
	var text strings.Builder
	failed := false
	for _, f := range findings {
		if file := call.Printable(cmp.Or(f.File, where)); f.Line > 0 {
			fmt.Fprintf(&text, "%s:%d: ", file, f.Line)
		} else if file != "" {
			fmt.Fprintf(&text, "%s: ", file)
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
