//go:build unix

package spawn

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/ccl/ccl/internal/call"
)

// reaperName is the reaper's argument 0. The others are the Job, the program's path and its arguments.
const reaperName = "ccl-reaper"

// lifeline is the reaper's descriptor of a pipe that nobody writes to. It ends when the caller of Run dies.
const lifeline = 3

func init() {
	// This runs on the main thread, which the ranks' parent-death signal is tied to.
	if len(os.Args) > 3 && os.Args[0] == reaperName {
		status, err := runReaper(os.Args[1:])
		if err != nil {
			fmt.Fprintln(os.Stderr, "ccl:", call.Printable(err.Error()))
			status = 1
		}
		os.Exit(status)
	}
}

// listen catches the signals that are passed on to the ranks.
func listen() chan os.Signal {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

func launch(job Job, path string) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer w.Close()
	reaper := &exec.Cmd{
		Path:  self,
		Args:  append([]string{reaperName, fmt.Sprint(job.Ranks, job.Label, job.Quiet, int64(job.Grace), job.Elastic, job.Restarts), path}, job.Args...),
		Stdin: job.Stdin, Stdout: job.Stdout, Stderr: job.Stderr,
		ExtraFiles: []*os.File{r},
		// Outside the terminal's session, ranks get each signal once, from us, and rank 0 can still read the terminal.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		WaitDelay:   5 * time.Second,
	}
	signals := listen()
	defer signal.Stop(signals)
	err = reaper.Start()
	r.Close()
	if err != nil {
		return 0, err
	}

	ended := make(chan error, 1)
	go func() { ended <- reaper.Wait() }()
	for {
		select {
		case sig := <-signals:
			_ = reaper.Process.Signal(sig) // it fails only if the reaper has just ended
			if sig == syscall.SIGTSTP {
				_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
			}
		case err := <-ended:
			if reaper.ProcessState == nil {
				return 0, err
			}
			e := exitOf(reaper.ProcessState.Sys().(syscall.WaitStatus))
			if e.signal != 0 {
				killSession(reaper.Process.Pid)
			}
			return e.status(), nil
		}
	}
}

func runReaper(args []string) (int, error) {
	job := Job{Args: args[2:], Stdout: os.Stdout, Stderr: os.Stderr}
	if _, err := fmt.Sscan(args[0], &job.Ranks, &job.Label, &job.Quiet, &job.Grace, &job.Elastic, &job.Restarts); err != nil {
		return 0, err
	}
	signals := listen()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed stdout must not end the reaper
	syscall.CloseOnExec(lifeline)
	go func() {
		_, _ = io.Copy(io.Discard, os.NewFile(lifeline, "lifeline"))
		signals <- syscall.SIGKILL
	}()
	return supervise(job, args[1], os.Stdin, signals)
}

func exitOf(status syscall.WaitStatus) exit {
	if status.Signaled() {
		return exit{signal: status.Signal()}
	}
	return exit{code: status.ExitStatus()}
}
