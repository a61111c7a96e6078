package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/comm"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/launch"
	"github.com/ccl/ccl/internal/launch/spawn"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// A selfJob is a command that is itself the program of a job. It joins the job of a launcher that started it,
// and otherwise starts copies of itself.
type selfJob struct {
	ranks    int
	launched bool
	settings *config.Settings
	host     *comm.Setup // unless launched
	sharing  string      // in a rank that this command started, the backend whose only device all ranks use
}

const sharingFlag = "sharing"

func (j *selfJob) addFlags(cmd *cobra.Command) {
	cmd.Flags().IntVar(&j.ranks, "ranks", 2, "number of processes to start, when no launcher started this one")
	suggest(cmd, "ranks", "1", "2", "4", "8")
	cmd.Flags().StringVar(&j.sharing, sharingFlag, "", "")
	cmd.Flags().Lookup(sharingFlag).Hidden = true
}

// detect settles how many ranks there are.
func (j *selfJob) detect(cmd *cobra.Command) (err error) {
	if err := checkRankCount(j.ranks); err != nil {
		return err
	}
	if j.settings, err = config.Load(os.Getenv, ccl.WithLogger(slog.New(slog.DiscardHandler))); err != nil {
		return err // once, and not from every rank; but the warnings are left to the ranks
	}
	job, found, err := launch.Detect(os.Getenv)
	switch {
	case err != nil:
		return err
	case job.IdleHosts && !cmd.Flags().Changed("ranks"):
		return fmt.Errorf("%w: %s, and would test only this host; start it with that launcher, or give --ranks to stay on this host",
			ccl.ErrInvalid, job.Warning)
	case !found:
		if job.Warning != "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "ccl: %s, and starts its own ranks on this host\n", job.Warning)
		}
		j.host, err = comm.Prepare(j.settings)
		return err
	case cmd.Flags().Changed("ranks") && j.ranks != job.Size:
		return usageError(fmt.Errorf("--ranks is %d, but a launcher (%s) started this as one of %d; "+
			"leave the flag out, or set GOCCL_LAUNCHER=none", j.ranks, job.Launcher, job.Size))
	}
	j.ranks, j.launched = job.Size, true
	return nil
}

// run calls rank in every process of the job.
func (j *selfJob) run(cmd *cobra.Command, args []string, rank func(context.Context, *ccl.Comm) error) error {
	if !j.launched {
		return j.spawn(cmd, args)
	}
	var opts []ccl.Option
	if j.sharing != "" {
		opts = append(opts, ccl.WithDevice(0))
	}
	for name, value := range matrix.VendorOf(j.sharing).ShareDevice {
		if err := os.Setenv(name, os.ExpandEnv(value)); err != nil {
			return err
		}
	}
	c, err := ccl.Init(cmd.Context(), opts...)
	if err != nil {
		return err
	}
	return rank(cmd.Context(), c)
}

// shareable reports whether the host has only one device, and several ranks can use it.
func (j *selfJob) shareable() bool {
	return len(j.host.Info.Devices) == 1 && matrix.VendorOf(j.host.Backend.Name()).ShareDevice != nil
}

func (j *selfJob) spawn(cmd *cobra.Command, args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	line := []string{self, cmd.Name()}
	cmd.Flags().Visit(func(f *pflag.Flag) { line = append(line, "--"+f.Name+"="+f.Value.String()) })
	if j.ranks > 1 && j.shareable() {
		line = append(line, "--"+sharingFlag+"="+j.host.Backend.Name())
		fmt.Fprintln(cmd.ErrOrStderr(), "ccl: the ranks share this host's only device and talk over loopback TCP, so no interconnect is tested or timed")
	}
	line = append(append(line, "--"), args...)
	return spawnRanks(cmd, spawn.Job{Ranks: j.ranks, Args: line, Quiet: true, Grace: defaultGrace})
}

// leaveJob closes c, and returns the rank's result. A finding is status 1.
func leaveJob(ctx context.Context, c *ccl.Comm, stderr io.Writer, finding bool, err error) error {
	if err == nil {
		// A launcher stops the others as soon as one rank fails, so none leaves before all have had their say.
		if err = c.Barrier(ctx); errors.Is(err, ccl.ErrUnsupported) {
			err = nil
		}
	}
	if err != nil && ctx.Err() == nil {
		printError(stderr, err) // before Close, which fails the others and so has the launcher stop this rank
	}
	if closing := c.Close(); closing != nil || err == nil && !finding {
		return closing
	}
	return exitStatus(1)
}

// A progressLine is one line on a terminal that says how far a command has come. Its zero value shows nothing.
type progressLine struct{ terminal *os.File }

func newProgressLine(c *ccl.Comm, w io.Writer) progressLine {
	if f, ok := w.(*os.File); ok && c.Rank() == 0 && term.IsTerminal(int(f.Fd())) {
		return progressLine{f}
	}
	return progressLine{}
}

func (p progressLine) show(what string, done, total int) {
	p.write(fmt.Sprintf("[%d/%d] %s", done+1, total, what))
}

func (p progressLine) clear() { p.write("") }

// write needs no control sequence but the carriage return, and so no particular terminal.
func (p progressLine) write(text string) {
	if p.terminal == nil {
		return
	}
	width := 79
	if columns, _, err := term.GetSize(int(p.terminal.Fd())); err == nil && columns > 1 {
		width = min(width, columns-1)
	}
	fmt.Fprint(p.terminal, "\r", (text + strings.Repeat(" ", width))[:width], "\r")
}
