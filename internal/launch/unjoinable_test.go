package launch

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/hal"
)

func TestOneOfSeveralProcessesNeverRunsAlone(t *testing.T) {
	for _, c := range []struct{ launcher, several, one string }{
		{"SkyPilot", "SKYPILOT_NODE_RANK=0 SKYPILOT_NUM_NODES=2", "SKYPILOT_NODE_RANK=0 SKYPILOT_NUM_NODES=1"},
		{"Volcano", "VC_TASK_INDEX=0 VC_WORKER_NUM=2", "VC_TASK_INDEX=0 VC_WORKER_NUM=1"},
		{"Volcano", "VC_TASK_INDEX=0 VC_MASTER_NUM=1 VC_WORKER_NUM=1", "VC_MASTER_NUM=1 VC_WORKER_NUM=0"},
		{"Volcano", "VC_TASK_INDEX=1", "VC_TASK_INDEX=0"},
		{"Google Cloud Batch", "BATCH_TASK_COUNT=4 BATCH_HOSTS_FILE=hosts", "BATCH_TASK_COUNT=4"},
		{"msrun", "MS_ROLE=MS_WORKER MS_WORKER_NUM=8", "MS_ROLE=MS_WORKER MS_WORKER_NUM=1"},
		{"TFJob", `TF_CONFIG={"cluster":{"chief":["a:1"],"worker":["b:1"]}}`, `TF_CONFIG={"cluster":{"chief":["a:1"]}}`},
		{"TFJob", `TF_CONFIG={"cluster":{"worker":{"0":"a:1","1":"b:1"}}}`, "TF_CONFIG={}"},
		{"Vertex AI", `CLUSTER_SPEC={"cluster":{"workerpool1":["a:1","b:1"]}}`, "CLUSTER_SPEC=large"},
	} {
		_, _, err := Detect(environ(t, c.several))
		assert.ErrorIs(t, err, hal.ErrInvalid, c.several)
		assert.ErrorContains(t, err, c.launcher, c.several)
		assert.ErrorContains(t, err, "RANK is not set", c.several)

		assert.Equal(t, "env 1/4 local -1 at head:1234", describe(t, detect(t, c.several+plainVars)))
		assert.Equal(t, "torchrun", detect(t, c.several+" @torchrun").Launcher)

		job, found, err := Detect(environ(t, c.one))
		assert.NoError(t, err, c.one)
		assert.False(t, found, c.one)
		assert.Empty(t, job.Warning, c.one)
	}
}

// A container may be given only some of srun's variables.
func TestASlurmTaskAfterTheFirstNeverRunsAlone(t *testing.T) {
	_, _, err := Detect(environ(t, "SLURM_PROCID=1 SLURM_NTASKS=4"))
	assert.ErrorIs(t, err, hal.ErrInvalid)
	assert.ErrorContains(t, err, "SLURM_STEP_NUM_TASKS is not set")
}

func TestBatchScriptsOfFluxAndGridEngineWarn(t *testing.T) {
	for _, c := range []struct {
		vars, want string
		idleHosts  bool
	}{
		{"FLUX_URI=local:///run/flux", "flux run did not start", false},
		{"PE_HOSTFILE=hosts NHOSTS=2", "Grid Engine allocated 2 hosts", true},
	} {
		job, _, err := Detect(environ(t, c.vars))
		assert.NoError(t, err)
		assert.Contains(t, job.Warning, c.want)
		assert.Equal(t, c.idleHosts, job.IdleHosts, c.vars)
	}
	assert.Empty(t, detect(t, "FLUX_URI=local:///run/flux FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1").Warning)
}
