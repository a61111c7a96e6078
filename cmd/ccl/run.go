package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/ccl/ccl/internal/launch"
	"github.com/ccl/ccl/internal/launch/spawn"
)

func init() { commands = append(commands, newRunCommand) }

const defaultGrace = 5 * time.Second

func newRunCommand() *cobra.Command {
	var job spawn.Job
	cmd := &cobra.Command{
		Use:   "run -n N [--] PROGRAM [ARGUMENT...]",
		Short: "Start the ranks of a program on this host",
		Long: `Start N processes of a program on this host, with the variables that ccl.Init reads.

Signals are passed on to every rank, and rank 0 gets the standard input. When a rank fails,
the others are stopped and ccl exits with that rank's status, or 128 plus its signal.
Nothing that the ranks started is left running, even if ccl itself is killed.

With --elastic, for a program that uses package elastic, the others go on and the rank is started
again. The job succeeds if a rank does, and none fails after that.`,
		Example: `  ccl run -n 4 -- ./train --epochs 3
  ccl run -n 2 --label -- sh -c 'echo "I am $RANK of $WORLD_SIZE"'
  ccl run -n 8 --grace 2m ./train     allow time for a checkpoint after SIGTERM
  ccl run -n 4 --elastic --max-restarts 10 ./train`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the program to run")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("ranks") {
				return usageError(errors.New("say how many ranks to start with -n, before the program"))
			}
			if job.Grace < 0 {
				return usageError(errors.New("--grace cannot be negative"))
			}
			if job.Restarts < 0 || !job.Elastic && cmd.Flags().Changed("max-restarts") {
				return usageError(errors.New("--max-restarts needs --elastic, and cannot be negative"))
			}
			job.Args = args
			warnOfSeparateJobs(cmd, job)
			return spawnRanks(cmd, job)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetInterspersed(false) // what follows the program is its own
	flags.IntVarP(&job.Ranks, "ranks", "n", 0, "number of processes (required)")
	flags.BoolVarP(&job.Label, "label", "l", false, "begin each line of output with its rank")
	flags.DurationVar(&job.Grace, "grace", defaultGrace, "how long ranks have to end when asked, before they are killed")
	flags.BoolVar(&job.Elastic, "elastic", false, "provide a store for package elastic, and let the others go on when a rank fails")
	flags.IntVar(&job.Restarts, "max-restarts", 3, "with --elastic, how many failed ranks are started again in all")
	suggest(cmd, "max-restarts", "0", "3", "100")
	suggest(cmd, "ranks", "1", "2", "4", "8")
	suggest(cmd, "grace", "5s", "30s", "2m")
	return cmd
}

// spawnRanks runs job on the command's streams, and ends the command with its status.
func spawnRanks(cmd *cobra.Command, job spawn.Job) error {
	if err := checkRankCount(job.Ranks); err != nil {
		return err
	}
	job.Stdin, job.Stdout, job.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	if out, ok := job.Stdout.(*checkedOutput); ok {
		job.Stdout = out.Writer // ranks write to the file itself
	}
	status, err := spawn.Run(job)
	if err == nil && status != 0 {
		return exitStatus(status)
	}
	return err
}

// warnOfSeparateJobs speaks up if a launcher started this command several times, and nothing joins their ranks.
func warnOfSeparateJobs(cmd *cobra.Command, job spawn.Job) {
	outer, _, _ := launch.Detect(os.Getenv) // only its size matters
	if outer.Size < 2 || job.Elastic && os.Getenv("GOCCL_ELASTIC_DIR") != "" {
		return
	}
	advice := "for one job, let that launcher start the program itself"
	if job.Elastic {
		advice = "for one job, set GOCCL_ELASTIC_DIR to a shared folder, unless the program names a store"
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "ccl: a launcher started this command as one of %d, and each makes a separate job; %s\n", outer.Size, advice)
}

func checkRankCount(ranks int) error {
	if ranks < 1 || ranks > spawn.MaxRanks {
		return usageError(fmt.Errorf("the number of ranks must be 1 to %d, not %d", spawn.MaxRanks, ranks))
	}
	return nil
}

// suggest has the shell complete a flag with these values.
func suggest(cmd *cobra.Command, flag string, values ...string) {
	// This fails only for a flag that is missing or already has a completion.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}
