// Package launch works out, from the variables that a launcher set, which rank this process is and how it finds rank 0.
package launch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
)

// Job is this process's place in a job.
type Job struct {
	Launcher   string // as GOCCL_LAUNCHER spells it
	Rank, Size int
	LocalRank  int // -1 if the launcher does not say

	// PhysicalDevice is true if LocalRank is a device's physical id; see hal.DeviceLocator.
	PhysicalDevice bool

	// ID is the same on all ranks, and differs between jobs. It is empty where the launcher gives no such thing.
	ID string

	// Meet serves one join, and holds nothing until it is used. It is nil if Size is 1.
	Meet control.Rendezvous

	// Warning, if not empty, should be logged: the process is alone where its user may expect peers.
	Warning string
}

// A launcher is one family of variables. Rank and size always come from the same family.
type launcher struct {
	name, title string
	present     func(env) bool
	job         func(env) (Job, error)

	// Launchers such as srun are also used to start one script, which then starts the ranks.
	startsScripts, setByScripts bool
}

// Inner launchers keep the variables of outer ones, so those that are usually inside come first.
var launchers = []launcher{
	{name: "torchrun", title: "torchrun", present: anyOf("TORCHELASTIC_RUN_ID"), job: torchrun},
	{name: "openmpi", title: "Open MPI", present: anyOf("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), job: openMPI, startsScripts: true},
	{name: "pmi", title: "PMI (MPICH or Slurm)", present: anyOf("PMI_RANK", "PMI_SIZE", "PMI_PORT"), job: pmi, startsScripts: true},
	{name: "slurm", title: "Slurm", present: inSlurmStep, job: slurm, startsScripts: true},
	{name: "env", title: "the plain variables", present: anyOf("RANK"), job: plain, setByScripts: true},
	{name: "ascend", title: "the Ascend variables", present: anyOf("RANK_ID"), job: ascend, setByScripts: true},
	{name: "kubeflow", title: "Kubeflow", present: anyOf("PET_NODE_RANK"), job: kubeflow},
	{name: "lws", title: "a Kubernetes LeaderWorkerSet", present: anyOf("LWS_WORKER_INDEX", "LWS_GROUP_SIZE"), job: leaderWorkerSet},
	{name: "indexed-job", title: "a Kubernetes Indexed Job", present: anyOf("JOB_COMPLETION_INDEX"), job: indexedJob},

	// With no rank from anywhere, these are half-set environments, and the launcher's own error says what is missing.
	{name: "ascend", title: "the Ascend variables", present: anyOf("RANK_SIZE", "RANK_TABLE_FILE"), job: ascend},
	{name: "env", title: "the plain variables", present: anyOf("WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT"), job: plain},
}

// Detect reads the environment. Without a launcher it reports !found, and a Job of one rank.
// GOCCL_LAUNCHER names the launcher to believe. Errors wrap hal.ErrInvalid, and name the launcher and the variable.
// Detect opens no connection, and may be called any number of times.
func Detect(getenv func(string) string) (job Job, found bool, err error) {
	e := env(getenv)
	alone := Job{Launcher: "none", Size: 1}
	choice := strings.ToLower(e.get("GOCCL_LAUNCHER"))
	if choice == "none" {
		return alone, false, nil
	}
	if choice != "" && choice != "auto" {
		i := slices.IndexFunc(launchers, func(l launcher) bool { return l.name == choice })
		if i < 0 {
			return Job{}, false, fmt.Errorf("%w: GOCCL_LAUNCHER is %q; use one of %s", hal.ErrInvalid, choice, strings.Join(names(), ", "))
		}
		return launchers[i].read(e)
	}
	for _, l := range launchers {
		if !l.present(e) {
			continue
		}
		job, found, err = l.read(e)
		if err == nil && job.Size == 1 && l.startsScripts {
			if i := slices.IndexFunc(launchers, func(l launcher) bool { return l.setByScripts && l.present(e) }); i >= 0 {
				return launchers[i].read(e)
			}
		}
		return job, found, err
	}
	alone.Warning = unusedAllocation(e)
	return alone, false, nil
}

func (l launcher) read(e env) (Job, bool, error) {
	job, err := l.job(e)
	if err != nil {
		return Job{}, false, fmt.Errorf("%w: launched with %s (GOCCL_LAUNCHER=%s), but %w", hal.ErrInvalid, l.title, l.name, err)
	}
	job.Launcher = l.name
	return job, true, nil
}

func names() []string {
	all := []string{"auto", "none"}
	for _, l := range launchers {
		if !slices.Contains(all, l.name) {
			all = append(all, l.name)
		}
	}
	return all
}

// plain reads the variables that `ccl run`, Kubeflow's PyTorchJob, Volcano and users' own scripts set.
func plain(e env) (Job, error) {
	job, err := e.place("RANK", "WORLD_SIZE", "LOCAL_RANK")
	if err != nil || job.Size == 1 {
		return job, err
	}
	if err := checkPodsAreRanks(e, job); err != nil {
		return job, err
	}
	host, port, err := e.master()
	job.Meet = at(host, port)
	return job, err
}
