package spawn

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/ccl/ccl/internal/launch/port"
)

// An exit is the end of one rank.
type exit struct {
	rank   int
	pid    int
	code   int
	signal syscall.Signal // that ended it, if any
}

func (e exit) status() int {
	if e.signal != 0 {
		return 128 + int(e.signal)
	}
	return e.code
}

func (e exit) String() string {
	if e.signal != 0 {
		return fmt.Sprintf("rank %d was ended by signal %d (%v)", e.rank, int(e.signal), e.signal)
	}
	return fmt.Sprintf("rank %d exited with status %d", e.rank, e.code)
}

// supervise starts the ranks and returns the job's status when they and their descendants are gone.
// SIGKILL on signals ends the job at once.
func supervise(job Job, path string, stdin *os.File, signals <-chan os.Signal) (int, error) {
	// For as long as the job runs, since a program may call Init late, or more than once.
	master, err := port.Reserve()
	if err != nil {
		return 0, err
	}
	defer master.Release()
	var common map[string]string
	if job.Elastic {
		var remove func()
		if common, remove, err = elasticVariables(); err != nil {
			return 0, err
		}
		defer remove()
	}
	environment := environments(job.Ranks, master.Number, common)
	null, err := os.Open(os.DevNull)
	if err != nil {
		return 0, err
	}
	defer null.Close()
	f, err := newFamily(job.Ranks)
	if err != nil {
		return 0, err
	}
	out := &output{label: job.Label, width: len(fmt.Sprint(job.Ranks - 1)), stderr: job.Stderr}
	defer out.wait()
	defer f.sweep()

	start := func(rank int) error {
		input := null
		if rank == 0 {
			input = stdin
		}
		stdout, stderr, started, err := out.open(rank, job.Stdout, job.Stderr)
		if err == nil {
			err = f.start(rank, path, job.Args, environment(rank), []*os.File{input, stdout, stderr})
			started()
		}
		if err != nil {
			return fmt.Errorf("starting rank %d: %w", rank, err)
		}
		return nil
	}
	for rank := range job.Ranks {
		if err := start(rank); err != nil {
			f.signal(syscall.SIGKILL)
			return 0, err
		}
	}

	cause, asked := await(f, job, signals, &restarter{limit: job.Restarts, start: start, out: out})
	switch {
	case cause.status() == 0:
		f.sweep()
		if out.wait(); out.lost {
			return 1, nil
		}
		return 0, nil
	case asked != 0 && cause.signal == syscall.SIGKILL:
		return 128 + int(asked), nil
	case asked == 0 && (!job.Quiet || cause.status() != 1):
		f.sweep()
		out.wait()
		fmt.Fprintf(job.Stderr, "ccl: %v\n", cause)
	}
	return cause.status(), nil
}

// await returns when all ranks have ended, with the first that failed and the signal, if one came before that,
// that asked the job to end.
func await(f *family, job Job, signals <-chan os.Signal, r *restarter) (cause exit, asked syscall.Signal) {
	var overdue <-chan time.Time   // set once the job is ending
	var lingering <-chan time.Time // set once a rank of an elastic job has succeeded
	running := make([]int, job.Ranks)
	for rank := range running {
		running[rank] = rank
	}
	sent := map[syscall.Signal]bool{}
	send := func(sig syscall.Signal) {
		sent[sig] = true
		f.signal(sig)
	}
	for len(running) > 0 {
		select {
		case e := <-f.exits:
			running = slices.DeleteFunc(running, func(rank int) bool { return rank == e.rank })
			if job.Elastic && overdue == nil {
				if e.status() != 0 {
					f.killRemains(e)
				}
				if r.ended(e, &cause) {
					running = append(running, e.rank)
				}
				if r.finished && lingering == nil {
					f.wake() // one that the job went on without would otherwise never end
					lingering = time.After(job.Grace)
				}
				continue
			}
			// The peers of a rank that crashed fail too, and may be seen to end first.
			crashed := e.signal != 0 && !sent[e.signal] && e.signal != syscall.SIGPIPE
			if cause.status() == 0 || crashed && cause.code == 1 {
				cause = e
			}
			if e.status() != 0 && overdue == nil {
				send(syscall.SIGTERM)
				overdue = time.After(job.Grace)
			}
		case s := <-signals:
			sig := s.(syscall.Signal)
			if sig == syscall.SIGINT && sent[sig] {
				sig = syscall.SIGKILL
			}
			send(sig)
			if ends(sig) && overdue == nil {
				asked, overdue, cause = sig, time.After(job.Grace), exit{}
			}
		case <-lingering: // they are not killed, since they may be using the result
			slices.Sort(running)
			r.out.write(r.out.stderr, fmt.Appendf(nil, "ccl: the job has finished, but ranks %v are still running\n", running))
		case <-overdue:
			send(syscall.SIGKILL)
		}
	}
	return cause, asked
}

func ends(sig syscall.Signal) bool {
	return sig == syscall.SIGINT || sig == syscall.SIGTERM || sig == syscall.SIGHUP || sig == syscall.SIGQUIT ||
		sig == syscall.SIGKILL
}
