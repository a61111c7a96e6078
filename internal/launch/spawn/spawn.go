// Package spawn runs the ranks of a job as local processes and leaves none of their descendants behind.
//
// On Unix the ranks are children of a reaper, a second copy of this program in a session of its own, which outlives
// the caller for as long as it takes to end them. A program that imports this package becomes the reaper, before its
// main runs, when it is started under the reaper's name. On Windows a job object does the same work.
package spawn

import (
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MaxRanks is the most ranks in one job.
const MaxRanks = 4096

// Job describes the processes to run.
type Job struct {
	Ranks int
	Args  []string      // the program, looked up in PATH, and its arguments
	Label bool          // begin each line of output with its rank
	Quiet bool          // the program explains its own status 1, so do not say which rank had it first
	Grace time.Duration // how long ranks have to end when asked, before they are killed

	// Elastic is for a program whose ranks carry on without each other. Up to Restarts that fail are started again.
	Elastic  bool
	Restarts int

	Stdin          io.Reader // rank 0's; the others read nothing
	Stdout, Stderr io.Writer
}

// Run runs the job to its end, passing on the signals that this process gets meanwhile. It returns 0 if every rank
// did, and otherwise the exit status of the first that failed, or 128 plus the signal that ended it. If none
// failed but their output could not be written, it returns 1. In an elastic job, a rank that succeeds makes up for
// the failures before it.
func Run(job Job) (status int, err error) {
	if job.Ranks < 1 || job.Ranks > MaxRanks {
		return 0, fmt.Errorf("a job has 1 to %d ranks, not %d", MaxRanks, job.Ranks)
	}
	path, err := exec.LookPath(job.Args[0])
	if err != nil {
		return 0, err
	}
	if status, err = launch(job, path); status != 0 || err != nil {
		if fault := scriptFault(path); fault != "" {
			fmt.Fprintf(job.Stderr, "ccl: %q: %s\n", path, fault)
		}
	}
	return status, err
}

// environments returns a function that gives each rank's environment: this process's, with the job's variables in
// place of any outer launcher's. Those in common are added, and one that is empty there is left as it is.
func environments(ranks, port int, common map[string]string) func(rank int) []string {
	token := rand.Text()
	return func(rank int) []string {
		own := map[string]string{
			"RANK": strconv.Itoa(rank), "WORLD_SIZE": strconv.Itoa(ranks),
			"LOCAL_RANK": strconv.Itoa(rank), "LOCAL_WORLD_SIZE": strconv.Itoa(ranks),
			"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": strconv.Itoa(port),
			"GOCCL_TOKEN": token, "GOCCL_LAUNCHER": "env",
		}
		maps.Copy(own, common)
		maps.DeleteFunc(own, func(_, value string) bool { return value == "" })
		env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
			name, _, _ := strings.Cut(entry, "=")
			return own[name] != "" || name == "TORCHELASTIC_USE_AGENT_STORE" // no agent holds our port
		})
		for name, value := range own {
			env = append(env, name+"="+value)
		}
		return env
	}
}
