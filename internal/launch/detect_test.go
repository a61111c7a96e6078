package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ccl/ccl/hal"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// environ reads NAME=value words, of which a later one wins. The word @x stands for testdata/x.env.
func environ(t testing.TB, words string) env {
	vars := map[string]string{}
	for word := range strings.FieldsSeq(words) {
		lines := word
		if name, ok := strings.CutPrefix(word, "@"); ok {
			data, err := os.ReadFile(filepath.Join("testdata", name+".env"))
			require.NoError(t, err)
			lines = string(data)
		}
		for line := range strings.Lines(lines) {
			if name, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && name[0] != '#' {
				vars[name] = value
			}
		}
	}
	return func(name string) string { return vars[name] }
}

func detect(t testing.TB, words string) Job {
	job, found, err := Detect(environ(t, words))
	require.NoError(t, err, words)
	require.True(t, found, words)
	return job
}

func describe(t *testing.T, job Job) string {
	var where string
	switch meet := job.Meet.(type) {
	case nil:
		where = "alone"
	case *local:
		where = "locally"
	case *agent:
		where = "through the store at " + meet.address
	case *pmiMeeting:
		where = fmt.Sprintf("through PMI (one host: %v)", meet.oneHost)
	default:
		address, err := meet.Resolve(t.Context())
		require.NoError(t, err)
		where = "at " + address
	}
	return fmt.Sprintf("%s %d/%d local %d %s", job.Launcher, job.Rank, job.Size, job.LocalRank, where)
}

const (
	plainVars = " RANK=1 WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=1234 "
	twoNodes  = " SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=gpu[08-09] "
	table     = " RANK_TABLE_FILE=ranktable/testdata/two-servers.json "
)

func TestDetect(t *testing.T) {
	hostsFile = "testdata/pod-hosts"
	stepPort := fmt.Sprint(jobPort(detect(t, "@srun").ID))
	tablePort := fmt.Sprint(jobPort(detect(t, table+"RANK_ID=0").ID))
	for _, c := range []struct{ vars, want string }{
		{plainVars, "env 1/4 local -1 at head:1234"},
		{plainVars + "LOCAL_RANK=0 MASTER_ADDR=::1", "env 1/4 local 0 at [::1]:1234"},
		{plainVars + "MASTER_ADDR=[fe80::1%eth0]", "env 1/4 local -1 at [fe80::1%eth0]:1234"},
		{"RANK=0 WORLD_SIZE=1", "env 0/1 local -1 alone"},

		{"@torchrun", "torchrun 1/2 local 1 locally"},
		{"@torchrun WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=7", "torchrun 1/4 local 1 through the store at head:7"},
		{"@torchrun TORCHELASTIC_USE_AGENT_STORE=False MASTER_ADDR=head MASTER_PORT=7", "torchrun 1/2 local 1 at head:7"},

		{"@openmpi", "openmpi 1/2 local 1 locally"},
		{"@openmpi MASTER_PORT=7", "openmpi 1/2 local 1 at 127.0.0.1:7"},
		{"@openmpi OMPI_COMM_WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=7", "openmpi 1/4 local 1 at head:7"},

		{"@hydra", "pmi 1/2 local 1 through PMI (one host: true)"},
		{"@hydra PMI_SIZE=4", "pmi 1/4 local 1 through PMI (one host: false)"},
		{"@hydra PMI_SIZE=4 MASTER_ADDR=head MASTER_PORT=7", "pmi 1/4 local 1 at head:7"},
		{"@hydra PMI_SIZE=4 MASTER_ADDR=head PMI_FD=", "pmi 1/4 local 1 at head:29500"},

		{"@srun", "slurm 1/2 local 1 locally"},
		{"@srun" + twoNodes, "slurm 1/2 local 1 at gpu08:" + stepPort},
		{"@srun" + twoNodes + "MASTER_PORT=7", "slurm 1/2 local 1 at gpu08:7"},
		{"@srun" + twoNodes + "MASTER_ADDR=head SLURM_STEP_NODELIST=[", "slurm 1/2 local 1 at head:" + stepPort},
		{"@srun" + twoNodes + "PMI_RANK=1 PMI_SIZE=2 PMI_FD=9", "pmi 1/2 local 1 through PMI (one host: false)"},
		{"@srun" + twoNodes + "PMI_RANK=1 PMI_SIZE=2", "slurm 1/2 local 1 at gpu08:" + stepPort},

		{"@srun" + twoNodes + "SLURM_JOB_NODELIST_HET_GROUP_0=gpu09 SLURM_JOB_NODELIST_HET_GROUP_1=gpu08", "slurm 1/2 local 1 at gpu09:" + stepPort},
		{"@srun" + twoNodes + "SLURM_JOB_NODELIST_PACK_GROUP_0=gpu09", "slurm 1/2 local 1 at gpu09:" + stepPort},
		{"@srun" + twoNodes + "SLURM_JOB_NODELIST_HET_GROUP_0=cpu1 SLURM_JOB_NODELIST_HET_GROUP_1=gpu[07-09]", "slurm 1/2 local 1 at gpu08:" + stepPort},

		{"PET_NNODES=3 HOSTNAME=train-worker-2", "kubeflow 2/3 local 0 at train-worker-0:29500"},
		{"PET_NNODES=3:3 HOSTNAME=train-worker-2", "kubeflow 2/3 local 0 at train-worker-0:29500"},
		{"@indexed-job", "indexed-job 2/3 local 0 at train-0.train.default.svc.cluster.local:29500"},
		{"@indexed-job MASTER_ADDR=head", "indexed-job 2/3 local 0 at head:29500"},
		{"@lws", "lws 1/3 local 0 at serve-0.serve.default:29500"},
		{"@pytorchjob", "env 2/3 local 0 at train-master-0:23456"},
		{"@trainjob", "kubeflow 1/2 local 0 at train-node-0-0.train:29500"},

		{table + "RANK_ID=1", "ascend 1/3 local 5 at 192.0.2.10:" + tablePort},
		{table + "RANK_ID=2 RANK_SIZE=3 DEVICE_ID=7 MASTER_ADDR=head", "ascend 2/3 local 7 at head:" + tablePort},
		{"RANK_TABLE_FILE=testdata/one-server.json RANK_ID=1", "ascend 1/2 local 3 locally"},
		{"RANK_ID=1 RANK_SIZE=2 ASCEND_DEVICE_ID=1 MASTER_ADDR=head", "ascend 1/2 local 1 at head:29500"},
		{"RANK_TABLE_FILE=testdata/version-2.json RANK_ID=1 RANK_SIZE=2 MASTER_ADDR=head", "ascend 1/2 local -1 at head:29500"},

		// One launcher inside another.
		{"@srun @torchrun", "torchrun 1/2 local 1 locally"},
		{"@srun @torchrun RANK=0 WORLD_SIZE=1 LOCAL_RANK=0", "torchrun 0/1 local 0 alone"},
		{"@sbatch @openmpi", "openmpi 1/2 local 1 locally"},
		{"@srun SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 @hydra", "pmi 1/2 local 1 through PMI (one host: true)"},
		{"@trainjob PET_NPROC_PER_NODE=2 @torchrun", "torchrun 1/2 local 1 locally"},
		{"@pytorchjob @openmpi", "openmpi 1/2 local 1 at train-master-0:23456"},
		{"@sbatch" + plainVars, "env 1/4 local -1 at head:1234"},
		{"@srun SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1" + plainVars, "env 1/4 local -1 at head:1234"},
		{"@srun SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 MASTER_ADDR=head", "slurm 0/1 local 1 alone"},
		{"@srun" + plainVars + "RANK=0 WORLD_SIZE=2", "slurm 1/2 local 1 at head:1234"},
		{"@srun" + plainVars + "RANK=2", "env 2/4 local -1 at head:1234"},
		{"@srun PMI_RANK=1 PMI_SIZE=2 PMI_FD=9" + plainVars + "RANK=3", "env 3/4 local -1 at head:1234"},
		{"@openmpi RANK_ID=3 RANK_SIZE=4 MASTER_ADDR=head", "ascend 3/4 local -1 at head:29500"},
		{"RANK=0 WORLD_SIZE=1 RANK_ID=3 RANK_SIZE=4 MASTER_ADDR=head", "ascend 3/4 local -1 at head:29500"},
		{"@srun RANK=0", "slurm 1/2 local 1 locally"},
		{"@srun PMIX_RANK=1 PMIX_NAMESPACE=slurm.pmix.1.0", "slurm 1/2 local 1 locally"},
		{"@srun GOCCL_LAUNCHER=ENV" + plainVars, "env 1/4 local -1 at head:1234"},
		{"@lws" + table, "lws 1/3 local 0 at serve-0.serve.default:29500"},
	} {
		assert.Equal(t, c.want, describe(t, detect(t, c.vars)), c.vars)
	}
}

func TestAlone(t *testing.T) {
	for vars, warns := range map[string]bool{
		"":                              false,
		"RANK= PET_NO_PYTHON=1":         false,
		"@torchrun GOCCL_LAUNCHER=none": false,
		"PET_NNODES=1":                  false,
		`SM_HOSTS=["algo-1"] SM_CURRENT_HOST=algo-1`:           false,
		"AWS_BATCH_JOB_NODE_INDEX=0 AWS_BATCH_JOB_NUM_NODES=1": false,
		"PBS_TASKNUM=1 PBS_NODEFILE=absent":                    false,
		"PBS_TASKNUM=1 PBS_NODEFILE=testdata/slots":            true,
		"LSB_DJOB_RANKFILE=testdata/slots":                     true,
		"SLURM_JOB_NUM_NODES=2":                                true,
		"@sbatch":                                              true,
		"@sbatch SLURM_NTASKS=1":                               false,
		"@srun SLURM_STEP_ID=-5":                               true,
		"@srun SLURM_STEP_ID=4294967290":                       true,
		"SLURM_JOB_ID=3 SLURM_NTASKS=8":                        true,
		"GOCCL_LAUNCHER=auto DEVICE_ID=42":                     false,
	} {
		job, found, err := Detect(environ(t, vars))
		require.NoError(t, err, vars)
		assert.False(t, found, vars)
		assert.Equal(t, 1, job.Size, vars)
		assert.Equal(t, warns, job.Warning != "", vars)
	}
}

func TestErrorsNameTheLauncherAndTheVariable(t *testing.T) {
	hostsFile = "testdata/pod-hosts"
	for _, c := range []struct{ vars, launcher, want string }{
		{"RANK=1", "plain", "WORLD_SIZE is not set"},
		{"WORLD_SIZE=2", "plain", "RANK is not set"},
		{"LOCAL_RANK=0", "plain", "RANK and WORLD_SIZE are not set"},
		{"MASTER_ADDR=head", "plain", "RANK and WORLD_SIZE are not set"},
		{"RANK=0 WORLD_SIZE=2", "plain", "MASTER_ADDR and MASTER_PORT are not set"},
		{plainVars + "MASTER_ADDR=", "plain", "MASTER_ADDR is not set"},
		{plainVars + "MASTER_PORT=", "plain", "MASTER_PORT is not set"},
		{plainVars + "MASTER_PORT=0", "plain", `MASTER_PORT is "0"`},
		{plainVars + "MASTER_PORT=65536", "plain", `MASTER_PORT is "65536"`},
		{plainVars + "MASTER_ADDR=head:1234", "plain", `MASTER_ADDR is "head:1234"`},
		{plainVars + "MASTER_ADDR=n[1-2]", "plain", `MASTER_ADDR is "n[1-2]"`},
		{plainVars + "RANK=4", "plain", "RANK is 4, which is not below WORLD_SIZE, 4"},
		{plainVars + "RANK=-1", "plain", `RANK is "-1"`},
		{plainVars + "WORLD_SIZE=0", "plain", `WORLD_SIZE is "0"`},
		{plainVars + "WORLD_SIZE=99999999999", "plain", `WORLD_SIZE is "99999999999"`},
		{plainVars + "LOCAL_RANK=first", "plain", `LOCAL_RANK is "first"`},
		{"@torchrun MASTER_PORT=", "torchrun", "MASTER_PORT is not set"},
		{"@openmpi OMPI_COMM_WORLD_SIZE=4", "Open MPI", "-x MASTER_ADDR="},
		{"@openmpi OMPI_COMM_WORLD_RANK=", "Open MPI", "OMPI_COMM_WORLD_RANK is not set"},
		{"@hydra PMI_FD=", "MPICH", "PMI_FD is not set, and MASTER_ADDR is not set"},
		{"@hydra PMI_FD=x", "MPICH", `PMI_FD is "x"`},
		{"PMI_PORT=head:4000 PMI_ID=1", "MPICH", "-pmi-port"},
		{"@srun SLURM_STEP_NUM_TASKS=", "Slurm", "SLURM_STEP_NUM_TASKS is not set"},
		{"@srun" + twoNodes + "SLURM_STEP_NODELIST=", "Slurm", "SLURM_STEP_NODELIST is not set"},
		{"@srun" + twoNodes + "SLURM_STEP_NODELIST=n[1-", "Slurm", "SLURM_STEP_NODELIST cannot be read"},
		{"@srun" + twoNodes + "SLURM_PROCID=0 SLURM_NODEID=1", "Slurm", "not on the step's first node, gpu08, and MASTER_ADDR"},
		{"@indexed-job WORLD_SIZE=", "Indexed Job", "WORLD_SIZE is not set"},
		{"@indexed-job HOSTNAME=other-2", "Indexed Job", "MASTER_ADDR is not set"},
		{"@lws LWS_LEADER_ADDRESS=", "LeaderWorkerSet", "LWS_LEADER_ADDRESS is not set"},
		{"@lws LWS_WORKER_INDEX=", "LeaderWorkerSet", "LWS_WORKER_INDEX is not set"},
		{"PET_NNODES=3 HOSTNAME=node7", "Kubeflow", "PET_NODE_RANK is not set"},
		{"@srun" + plainVars, "GOCCL_LAUNCHER=slurm", "RANK and WORLD_SIZE make it rank 1 of 4"},
		{"@srun RANK=0 WORLD_SIZE=1", "Slurm", "GOCCL_LAUNCHER=env"},
		{"@openmpi" + table + "RANK_ID=0", "Open MPI", "RANK_ID and RANK_SIZE make it rank 0 of 3"},
		{"@srun" + twoNodes + "SLURM_PROCID=0 SLURMD_NODENAME=gpu09", "Slurm", "not on the step's first node, gpu08, and MASTER_ADDR"},
		{"@indexed-job HOSTNAME=node7", "Indexed Job", "hostNetwork"},
		{"@trainjob PET_NNODES=1:4", "Kubeflow", `PET_NNODES is "1:4"`},
		{"@pytorchjob PET_NPROC_PER_NODE=8 WORLD_SIZE=24", "Kubeflow", "torchrun --no-python"},
		{table, "Ascend", "RANK_ID is not set"},
		{"RANK_ID=0", "Ascend", "RANK_SIZE is not set"},
		{"RANK_ID=0 RANK_SIZE=2", "Ascend", "MASTER_ADDR is not set"},
		{table + "RANK_ID=3", "Ascend", "not below the size of RANK_TABLE_FILE, 3"},
		{table + "RANK_ID=0 RANK_SIZE=8", "Ascend", "RANK_SIZE is 8, and RANK_TABLE_FILE has 3 ranks"},
		{"RANK_ID=0 RANK_TABLE_FILE=absent.json", "Ascend", `RANK_TABLE_FILE cannot be used: rank table "absent.json"`},
		{"RANK_ID=0 RANK_TABLE_FILE=testdata/version-2.json", "Ascend", "set RANK_SIZE and MASTER_ADDR"},
		{"RANK_ID=0 RANK_TABLE_FILE=testdata/labels.json", "Ascend", `server_id "left" is an address that other servers can reach, and MASTER_ADDR is not set`},
		{plainVars + "GOCCL_LAUNCHER=slurm", "Slurm", "SLURM_PROCID"},
		{"GOCCL_LAUNCHER=sge", "GOCCL_LAUNCHER", "use one of auto, none, torchrun, "},
	} {
		_, _, err := Detect(environ(t, c.vars))
		assert.ErrorIs(t, err, hal.ErrInvalid, c.vars)
		assert.ErrorContains(t, err, c.launcher, c.vars)
		assert.ErrorContains(t, err, c.want, c.vars)
	}
}

func TestIDTellsJobsApartButNotRanks(t *testing.T) {
	for _, c := range []struct{ job, otherRank, otherJob string }{
		{"@torchrun TORCHELASTIC_RUN_ID=a", "RANK=0 TORCHELASTIC_RESTART_COUNT=1", "TORCHELASTIC_RUN_ID=b"},
		{"@openmpi", "OMPI_COMM_WORLD_RANK=0 PMIX_SERVER_TMPDIR=/elsewhere", "PMIX_NAMESPACE=1"},
		{"@srun", "SLURM_PROCID=0", "SLURM_STEP_ID=99"},
		{"@lws", "LWS_WORKER_INDEX=0", "LWS_LEADER_ADDRESS=serve-1.serve.default"},
		{"@trainjob", "PET_NODE_RANK=0", "PET_MASTER_ADDR=other"},
		{table + "RANK_ID=1", "RANK_ID=2", "RANK_TABLE_FILE=testdata/one-server.json"},
	} {
		id := detect(t, c.job).ID
		assert.Equal(t, id, detect(t, c.job+" "+c.otherRank).ID)
		assert.NotEqual(t, id, detect(t, c.job+" "+c.otherJob).ID)
	}
	assert.Empty(t, detect(t, "@torchrun TORCHELASTIC_RUN_ID=none").ID)
}

func TestAddress(t *testing.T) {
	for text, want := range map[string]string{"head:1": "head:1", "[::1]:65535": "[::1]:65535", ":80": ":80"} {
		meet, err := Address(text)
		require.NoError(t, err)
		got, err := meet.Resolve(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", "head", "head:", "head:0", "head:http", "head:65536", "::1:80", "tcp://head:80", "a b:80"} {
		_, err := Address(text)
		assert.ErrorIs(t, err, hal.ErrInvalid, text)
	}
}
