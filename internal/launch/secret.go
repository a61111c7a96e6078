package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/control/secret"
)

// Secret returns how a job that was given no token gets one: a token from its launcher, or else the default.
// The error, which wraps hal.ErrInvalid, is for a job that plainly has no way to share one. Secret writes nothing.
func (j Job) Secret(getenv func(string) string) (token string, fallback *control.DefaultSecret, err error) {
	e := env(getenv)
	if key := e.mpirunKey(); j.Launcher == "openmpi" && key != "" {
		return "goccl " + key, nil, nil
	}
	pod := e.has("KUBERNETES_SERVICE_HOST") || j.ranksArePods()
	fallback = &control.DefaultSecret{User: secret.User, Advice: secret.Advice(pod), Allocation: e.allocation()}
	if _, carried := j.Meet.(control.SecretCarrier); pod && !carried && j.spansPods(e) && !mayShareHome() {
		return "", nil, fmt.Errorf("%w: the job's pods share no secret, and no home folder in which to keep one; %s", hal.ErrInvalid, fallback.Advice)
	}
	return "", fallback, nil
}

// mpirunKey returns the 128 random bits that Open MPI's mpirun gives each job. Other launchers that set the variable
// may compute it from the job's id, which is no secret.
func (e env) mpirunKey() string {
	if !e.has("OMPI_MCA_orte_hnp_uri") {
		return ""
	}
	return e.get("OMPI_MCA_orte_precondition_transports")
}

// allocation returns the scheduler's id for the batch job that this process runs in, or "".
func (e env) allocation() string {
	// Each part of a heterogeneous job has an id of its own, and all know the first part's.
	if id := cmp.Or(e.get("SLURM_JOB_ID_HET_GROUP_0"), e.get("SLURM_JOB_ID")); id != "" {
		return "SLURM_JOB_ID=" + id
	}
	// Hosts may spell the server's name, which follows the dot, differently.
	if id, _, _ := strings.Cut(e.get("PBS_JOBID"), "."); id != "" {
		return "PBS_JOBID=" + id
	}
	if index := e.get("LSB_JOBINDEX"); e.has("LSB_JOBID") && index != "" && index != "0" { // an array's jobs have one id
		return "LSB_JOBID=" + e.get("LSB_JOBID") + "[" + index + "]"
	}
	if e.has("LSB_JOBID") {
		return "LSB_JOBID=" + e.get("LSB_JOBID")
	}
	return ""
}

func (j Job) ranksArePods() bool {
	return slices.Contains([]string{"kubeflow", "lws", "indexed-job"}, j.Launcher)
}

// spansPods reports whether a job on Kubernetes is known to have several pods.
func (j Job) spansPods(e env) bool {
	first := cmp.Or(e.get("MASTER_ADDR"), e.get("PET_MASTER_ADDR"), e.get("LWS_LEADER_ADDRESS"))
	if ip, _ := netip.ParseAddr(strings.Trim(first, "[]")); j.Size == 1 || j.Launcher == "" || first == "localhost" || ip.IsLoopback() {
		return false
	}
	here, err := e.number("LOCAL_WORLD_SIZE", 1)
	if err == nil && !j.ranksArePods() {
		return here < j.Size
	}
	_, err = e.number("PET_NNODES", 2)
	return err == nil || j.ranksArePods()
}

// mayShareHome reports whether a pod has the user's secret, or would keep it on a volume and not in its own container.
func mayShareHome() bool {
	path, err := secret.UserPath()
	if err != nil {
		return false
	}
	root, err := os.Stat("/")
	if err != nil {
		return true
	}
	for name := path; ; name = filepath.Dir(name) {
		info, err := os.Stat(name)
		if !errors.Is(err, fs.ErrNotExist) || name == filepath.Dir(name) {
			return err == nil && (name == path || !sameDevice(info, root))
		}
	}
}
