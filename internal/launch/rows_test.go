package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

const (
	jsrunVars     = " JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_SIZE=4 JSM_NAMESPACE_LOCAL_RANK=1 LSB_JOBID=7 LSB_DJOB_RANKFILE=testdata/slots "
	palsVars      = " PALS_RANKID=3 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2 PALS_APID=a PMIX_RANK=3 PBS_NODEFILE=testdata/slots "
	fluxVars      = " FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4 FLUX_TASK_LOCAL_ID=1 FLUX_JOB_ID=ƒ2a FLUX_JOB_NNODES=2 "
	mvapichVars   = " MV2_COMM_WORLD_RANK=3 MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_LOCAL_RANK=1 MPIRUN_ID=9 PMI_PORT=c2:4000 PMI_ID=3 "
	horovodVars   = " HOROVOD_RANK=3 HOROVOD_SIZE=4 HOROVOD_LOCAL_RANK=1 HOROVOD_GLOO_RENDEZVOUS_PORT=9 "
	paddleVars    = " PADDLE_TRAINER_ID=1 PADDLE_TRAINERS_NUM=2 PADDLE_RANK_IN_NODE=0 PADDLE_TRAINER_ENDPOINTS=c1:6070,c2:6070 "
	sageMakerVars = ` SM_HOSTS=["algo-1","algo-2"] SM_CURRENT_HOST=algo-2 TRAINING_JOB_NAME=a `
	awsBatchVars  = " AWS_BATCH_JOB_NODE_INDEX=2 AWS_BATCH_JOB_NUM_NODES=3 AWS_BATCH_JOB_MAIN_NODE_INDEX=0 AWS_BATCH_JOB_ID=a#2 " +
		"AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=192.0.2.1 "
)

func TestRows(t *testing.T) {
	for _, c := range []struct{ vars, want string }{
		{jsrunVars, "lsf 3/4 local 1 at c1:PORT"},
		{jsrunVars + "JSM_NAMESPACE_LOCAL_SIZE=4", "lsf 3/4 local 1 locally"},
		{jsrunVars + "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 PMIX_RANK=3", "lsf 3/4 local 1 at c1:PORT"},
		{jsrunVars + plainVars + "RANK=3 LOCAL_RANK=5", "lsf 3/4 local 5 at head:1234"},
		{"JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=1", "lsf 0/1 local -1 alone"},

		{palsVars, "pbs 3/6 local 1 at batch:PORT"},
		{palsVars + "WORLD_SIZE=4", "pbs 3/4 local 1 at batch:PORT"},
		{palsVars + "PMI_RANK=3 PMI_SIZE=4", "pbs 3/4 local 1 at batch:PORT"},
		{palsVars + "PALS_LOCAL_SIZE=4 WORLD_SIZE=4 PBS_NODEFILE=", "pbs 3/4 local 1 locally"},
		{palsVars + plainVars, "env 1/4 local -1 at head:1234"},

		{fluxVars + "FLUX_JOB_NNODES=1", "flux 3/4 local 1 locally"},
		{fluxVars + "MASTER_ADDR=head PMI_RANK=3 PMI_SIZE=4", "flux 3/4 local 1 at head:PORT"},
		{fluxVars + "PMI_RANK=3 PMI_SIZE=4 PMI_FD=9", "pmi 3/4 local 1 through PMI (one host: false)"},
		{"@srun" + fluxVars + "FLUX_JOB_NNODES=1", "flux 3/4 local 1 locally"},

		{mvapichVars + "MASTER_ADDR=head", "mvapich 3/4 local 1 at head:PORT"},
		{mvapichVars + "MV2_COMM_WORLD_LOCAL_SIZE=4", "mvapich 3/4 local 1 locally"},
		{"@hydra MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2", "pmi 1/2 local 1 through PMI (one host: true)"},

		{"PMIX_RANK=3 WORLD_SIZE=4 MASTER_ADDR=head", "pmix 3/4 local -1 at head:PORT"},
		{"@srun PMIX_RANK=1 PMIX_NAMESPACE=prterun-1 WORLD_SIZE=4 MASTER_ADDR=head", "pmix 1/4 local -1 at head:PORT"},

		{horovodVars + "HOROVOD_LOCAL_SIZE=4", "horovod 3/4 local 1 locally"},
		{"@srun" + horovodVars + "MASTER_ADDR=head", "horovod 3/4 local 1 at head:PORT"},

		{paddleVars, "paddle 1/2 local 0 at c1:6070"},
		{paddleVars + "FLAGS_selected_gpus=5", "paddle 1/2 local 5 at c1:6070"},

		{sageMakerVars, "sagemaker 1/2 local 0 at algo-1:29500"},
		{sageMakerVars + "@openmpi", "openmpi 1/2 local 1 locally"},

		{awsBatchVars + "PET_NNODES=1", "aws-batch 2/3 local 0 at 192.0.2.1:29500"},
		{awsBatchVars, "aws-batch 2/3 local 0 at 192.0.2.1:29500"},
		{awsBatchVars + "AWS_BATCH_JOB_MAIN_NODE_INDEX=2 AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=", "aws-batch 0/3 local 0 at :29500"},
		{awsBatchVars + "AWS_BATCH_JOB_MAIN_NODE_INDEX=2 AWS_BATCH_JOB_NODE_INDEX=0", "aws-batch 2/3 local 0 at 192.0.2.1:29500"},
	} {
		job := detect(t, c.vars)
		assert.Equal(t, strings.Replace(c.want, "PORT", fmt.Sprint(jobPort(job.ID)), 1), describe(t, job), c.vars)
	}
}

func TestRowsNameTheLauncherAndTheVariable(t *testing.T) {
	for _, c := range []struct{ vars, launcher, want string }{
		{"JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=4", "jsrun", "LSB_DJOB_RANKFILE is not set, and MASTER_ADDR is not set"},
		{jsrunVars + "RANK=0 WORLD_SIZE=1", "jsrun", "GOCCL_LAUNCHER=lsf or GOCCL_LAUNCHER=env"},
		{"PALS_RANKID=0", "PALS", "WORLD_SIZE is not set"},
		{palsVars + "PBS_NODEFILE=absent", "PALS", "PBS_NODEFILE cannot be used"},
		{palsVars + "RANK=0 WORLD_SIZE=1", "PALS", "PALS_RANKID is 3, which is not below WORLD_SIZE"},
		{fluxVars, "Flux", "MASTER_ADDR is not set"},
		{fluxVars + "FLUX_JOB_SIZE=", "Flux", "FLUX_JOB_SIZE is not set"},
		{mvapichVars, "MVAPICH", "MASTER_ADDR is not set"},
		{"PMIX_RANK=0", "PMIx", "WORLD_SIZE is not set"},
		{horovodVars, "horovodrun", "MASTER_ADDR is not set"},
		{paddleVars + "PADDLE_TRAINER_ENDPOINTS=", "Paddle", "PADDLE_TRAINER_ENDPOINTS is not set, and MASTER_ADDR"},
		{sageMakerVars + "SM_HOSTS=algo-1,algo-2", "SageMaker", "JSON list"},
		{sageMakerVars + "SM_CURRENT_HOST=algo-3", "SageMaker", "not in SM_HOSTS"},
		{awsBatchVars + "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=", "AWS Batch", "MASTER_ADDR is not set"},
		{`SM_HOSTS=["algo-1"] WORLD_SIZE=8`, "plain", "RANK is not set"},
		{"LSF_PM_TASKID=1 LSB_DJOB_NUMPROC=4", "blaunch", "RANK is not set"},
		{"PBS_TASKNUM=00000002", "pbsdsh", "RANK is not set"},
		{"ALPS_APP_PE=0", "aprun", "RANK is not set"},
	} {
		_, _, err := Detect(environ(t, c.vars))
		assert.ErrorIs(t, err, hal.ErrInvalid, c.vars)
		assert.ErrorContains(t, err, c.launcher, c.vars)
		assert.ErrorContains(t, err, c.want, c.vars)
	}
}

func TestRowsTellJobsApartButNotRanks(t *testing.T) {
	for _, c := range []struct{ job, otherRank, otherJob string }{
		{jsrunVars, "JSM_NAMESPACE_RANK=0", "LSB_JOBID=8"},
		{palsVars, "PALS_RANKID=0 PMIX_RANK=0", "PALS_APID=b"},
		{fluxVars + "MASTER_ADDR=head", "FLUX_TASK_RANK=0", "FLUX_JOB_ID=ƒ2b"},
		{paddleVars, "PADDLE_TRAINER_ID=0", "PADDLE_TRAINER_ENDPOINTS=c1:6071,c2:6071"},
		{sageMakerVars, "SM_CURRENT_HOST=algo-1", "TRAINING_JOB_NAME=b"},
		{awsBatchVars, "AWS_BATCH_JOB_NODE_INDEX=1 AWS_BATCH_JOB_ID=a#1", "AWS_BATCH_JOB_ID=b#2"},
	} {
		id := detect(t, c.job).ID
		assert.Equal(t, id, detect(t, c.job+" "+c.otherRank).ID, c.job)
		assert.NotEqual(t, id, detect(t, c.job+" "+c.otherJob).ID, c.job)
	}
}

func TestTheOnlyRankOfAnInnerLauncherWarns(t *testing.T) {
	assert.Contains(t, detect(t, "@srun @torchrun RANK=0 WORLD_SIZE=1").Warning, "GOCCL_LAUNCHER=slurm")
	assert.Contains(t, detect(t, sageMakerVars+"RANK=0 WORLD_SIZE=1").Warning, "GOCCL_LAUNCHER=sagemaker")
	assert.Empty(t, detect(t, "@torchrun RANK=0 WORLD_SIZE=1").Warning)
	assert.Empty(t, detect(t, "@srun GOCCL_LAUNCHER=env RANK=0 WORLD_SIZE=1").Warning)
}

func TestHints(t *testing.T) {
	assert.Contains(t, detect(t, "@srun SLURM_PROCID=0 SLURM_PTY_PORT=1").Hint, "interactive shell")
	assert.Contains(t, detect(t, "@sbatch"+plainVars+"RANK=0 WORLD_SIZE=2").Hint, "put srun before")
	assert.Regexp(t, "set WORLD_SIZE; .* set MASTER_ADDR", detect(t, palsVars).Hint)
	assert.Contains(t, detect(t, "@indexed-job MASTER_ADDR=head").Hint, "JobSet")
	assert.Empty(t, detect(t, "@srun SLURM_PROCID=0").Hint)
}

func TestDevice(t *testing.T) {
	const refused = -2
	for _, c := range []struct {
		vars          string
		visible, want int
	}{
		{"@srun", 0, 1},
		{"@srun", 1, 0},
		{"@srun", 2, 1},
		{plainVars, 1, 0},
		{plainVars, 8, -1},
		{table + "RANK_ID=1", 1, 5},
		{"@trainjob", 8, 0},
		{"@trainjob PET_NPROC_PER_NODE=auto", 1, 0},
		{"@trainjob PET_NPROC_PER_NODE=auto", 8, refused},
		{"@trainjob PET_NPROC_PER_NODE=auto LOCAL_RANK=3", 8, 3},
		{"@trainjob PET_NPROC_PER_NODE=8", 8, refused},
		{"@trainjob PET_NPROC_PER_NODE=4", 0, 0},
		{"@pytorchjob", 8, refused},
	} {
		got, _, err := detect(t, c.vars).Device(c.visible)
		if err != nil {
			got = refused
			assert.ErrorIs(t, err, hal.ErrInvalid)
			assert.ErrorContains(t, err, "numProcPerNode: 1")
		}
		assert.Equal(t, c.want, got, "%s, %d visible", c.vars, c.visible)
	}
}

func TestHostFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	read := func(text string) ([]listedHost, error) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		return readHostFile(path)
	}
	got, err := read("\ufeffb \r\n\r\na\r\nb")
	require.NoError(t, err)
	assert.Equal(t, []listedHost{{"b", 2}, {"a", 1}}, got)

	_, err = read("a\nb slots=2\n")
	assert.ErrorContains(t, err, "line 2")
	_, err = read("\n")
	assert.ErrorContains(t, err, "lists no host")
	require.NoError(t, os.Truncate(path, maxHostFile+1))
	_, err = readHostFile(path)
	assert.ErrorContains(t, err, "limit of 32 MiB")
}

func TestHasNode(t *testing.T) {
	const list = "n[08-11,15],gpu7,r[1-2]x[9-10]"
	for _, name := range []string{"n08", "n11", "n15", "gpu7", "r2x9", "r1x10"} {
		assert.True(t, hasNode(list, name), name)
	}
	for _, name := range []string{"n8", "n12", "n", "gpu", "gpu70", "r3x9", "r1x09", "r1"} {
		assert.False(t, hasNode(list, name), name)
	}
}
