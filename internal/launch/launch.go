// Package launch works out, from the variables that a launcher set, which rank this process is and how it finds rank 0.
package launch

import (
	"cmp"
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

	// IdleHosts is true if no launcher started this process, though a scheduler gave its job several hosts.
	IdleHosts bool

	// Hint, if not empty, is a likely reason for a join that does not complete.
	Hint string

	// Met, if set, is called once all ranks have met, and before any has completed its join.
	Met func(*control.Group)

	sizeAssumed bool   // the launcher itself did not give Size
	perPod      string // how many processes Kubeflow expects torchrun to start in this pod
}

// A launcher is one family of variables. Rank and size always come from the same family.
type launcher struct {
	name, title string
	present     func(env) bool
	job         func(env) (Job, error)
	kind        kind
}

// A kind says how a launcher's variables combine with those of others.
type kind int

const (
	// tasks are processes, each of which may be a script that starts the ranks.
	tasks kind = iota
	// script is for variables that a user's script sets.
	script
	// hosts is for a service that starts one process on each host or pod. With one host it is no launcher.
	hosts
	// final variables stand as they are.
	final
)

// Inner launchers keep the variables of outer ones, so those that are usually inside come first.
var launchers = []launcher{
	{"torchrun", "torchrun", anyOf("TORCHELASTIC_RUN_ID"), torchrun, final},
	horovod.launcher(),
	paddle.launcher(),
	{"openmpi", "Open MPI", underOpenMPI, openMPI, tasks},
	mvapich.launcher(),
	{"pmi", "PMI (MPICH, Flux or Slurm)", underPMI, pmi, tasks},
	pmix.launcher(),
	flux.launcher(),
	jsrun.launcher(),
	pals.launcher(),
	{"slurm", "Slurm", inSlurmStep, slurm, tasks},
	{"env", "the plain variables", anyOf("RANK"), plain, script},
	{"ascend", "the Ascend variables", anyOf("RANK_ID"), ascend, script},
	{"kubeflow", "Kubeflow", anyOf("PET_NODE_RANK"), kubeflow, final},
	{"lws", "a Kubernetes LeaderWorkerSet", anyOf("LWS_WORKER_INDEX", "LWS_GROUP_SIZE"), leaderWorkerSet, final},
	{"indexed-job", "a Kubernetes Indexed Job", anyOf("JOB_COMPLETION_INDEX"), indexedJob, final},
	sageMaker.launcher(),
	awsBatch.launcher(),
	{"kubeflow", "Kubeflow", anyOf("PET_NNODES"), kubeflow, hosts},

	// With no rank from anywhere, these are half-set environments, and the launcher's own error says what is missing.
	{"env", "LSF's blaunch", underBlaunch, needsPlain, final},
	{"env", "PBS's pbsdsh", underPbsdsh, needsPlain, final},
	{"env", "Cray's aprun", anyOf("ALPS_APP_PE"), needsPlain, final},
	{"env", "SkyPilot", underSkyPilot, needsPlain, final},
	{"env", "MindSpore's msrun", underMsrun, needsPlain, final},
	{"env", "Google Cloud Batch", underGoogleBatch, needsPlain, final},
	{"env", "Vertex AI", severalInCluster("CLUSTER_SPEC"), needsPlain, final},
	{"env", "a TFJob or another source of TF_CONFIG", severalInCluster("TF_CONFIG"), needsPlain, final},
	{"ascend", "the Ascend variables", anyOf("RANK_SIZE", "RANK_TABLE_FILE"), ascend, final},
	{"env", "the plain variables", anyOf("WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT"), plain, final},
	{"env", "Volcano", underVolcano, needsPlain, final},
	{"slurm", "Slurm", isLaterSlurmTask, slurm, final},
}

// Detect reads the environment. Without a launcher it reports !found, and a Job of one rank.
// GOCCL_LAUNCHER names the launcher to believe. Errors wrap hal.ErrInvalid, and name the launcher and the variable.
// Beside an error, the Job has only its size and local rank, or 0 and -1 if those could not be read either.
// Detect opens no connection, and may be called any number of times.
func Detect(getenv func(string) string) (job Job, found bool, err error) {
	e := env(getenv)
	alone := Job{Launcher: "none", Size: 1}
	var r reading
	switch choice := strings.ToLower(e.get("GOCCL_LAUNCHER")); choice {
	case "none":
		return alone, false, nil
	case "", "auto":
		expectsPeers := e.has("WORLD_SIZE") && !e.is("WORLD_SIZE", 1)
		present := slices.DeleteFunc(slices.Clone(launchers), func(l launcher) bool { return !l.present(e) || onlyHost(e, l) && expectsPeers })
		if len(present) == 0 || onlyHost(e, present[0]) {
			alone.Warning, alone.IdleHosts = unusedAllocation(e)
			return alone, false, nil
		}
		r = choose(e, present)
	default:
		i := slices.IndexFunc(launchers, func(l launcher) bool { return l.name == choice })
		if i < 0 {
			return Job{LocalRank: -1}, false, fmt.Errorf("%w: GOCCL_LAUNCHER is %q; use one of %s", hal.ErrInvalid, choice, strings.Join(names(), ", "))
		}
		r = launchers[i].read(e)
	}
	if r.err != nil {
		if job.LocalRank = -1; r.Size > 0 {
			job.Size, job.LocalRank, job.PhysicalDevice = r.Size, r.LocalRank, r.PhysicalDevice
		}
		return job, false, fmt.Errorf("%w: launched with %s (GOCCL_LAUNCHER=%s), but %w", hal.ErrInvalid, r.title, r.name, r.err)
	}
	r.Launcher, r.Hint = r.name, cmp.Or(r.Hint, loneSlurmTask(e, r))
	return r.Job, true, nil
}

func onlyHost(e env, l launcher) bool { return l.kind == hosts && l.read(e).single() }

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
	if err == nil && setByKubeflow(e) && job.LocalRank < 0 {
		job.LocalRank, job.perPod = 0, e.get("PET_NPROC_PER_NODE")
		if !e.is("PET_NNODES", job.Size) {
			err = fmt.Errorf("WORLD_SIZE counts processes that nothing will start: %s", needsTorchrun(job.perPod))
		}
	}
	if err != nil || job.Size == 1 {
		return job, err
	}
	host, port, err := e.master()
	job.Meet = at(host, port)
	return job, err
}
