package launch

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/control/secret"
)

func secretIn(t *testing.T, assignments string) (string, *control.DefaultSecret, error) {
	values := map[string]string{}
	for entry := range strings.FieldsSeq(assignments) {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = value
	}
	getenv := func(name string) string { return values[name] }
	job, _, err := Detect(getenv)
	require.NoError(t, err)
	return job.Secret(getenv)
}

const twoPlainRanks = "RANK=0 WORLD_SIZE=2 MASTER_ADDR=first MASTER_PORT=1 "

func TestOnlyMpirunsKeyIsASecret(t *testing.T) {
	const ranks = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 MASTER_ADDR=first OMPI_MCA_orte_precondition_transports=12-34 "
	token, _, err := secretIn(t, ranks+"OMPI_MCA_orte_hnp_uri=1.0;tcp://first:1")
	require.NoError(t, err)
	assert.Contains(t, token, "12-34")
	token, fallback, err := secretIn(t, ranks)
	require.NoError(t, err)
	assert.Empty(t, token)
	assert.NotNil(t, fallback)
}

func TestTheSchedulersID(t *testing.T) {
	for assignments, want := range map[string]string{
		"":                "",
		"SLURM_JOB_ID=41": "SLURM_JOB_ID=41",
		"SLURM_JOB_ID=42 SLURM_JOB_ID_HET_GROUP_0=41": "SLURM_JOB_ID=41",
		"PBS_JOBID=7[2].server.example":               "PBS_JOBID=7[2]",
		"LSB_JOBID=9 LSB_JOBINDEX=0":                  "LSB_JOBID=9",
		"LSB_JOBID=9 LSB_JOBINDEX=3":                  "LSB_JOBID=9[3]",
	} {
		_, fallback, err := secretIn(t, twoPlainRanks+assignments)
		require.NoError(t, err)
		assert.Equal(t, want, fallback.Allocation)
	}
}

func TestPodsWithoutASecretAreRefusedBeforeTheyMeet(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("pods run Linux")
	}
	const pod, lws = "KUBERNETES_SERVICE_HOST=api ", "LWS_WORKER_INDEX=1 LWS_GROUP_SIZE=2 LWS_LEADER_ADDRESS="
	t.Setenv("XDG_CONFIG_HOME", "")
	for _, home := range []string{"", "/absent/home"} {
		t.Setenv("HOME", home)
		for assignments, refused := range map[string]bool{
			lws + "first":     true,
			lws + "127.0.0.1": false,
			pod + twoPlainRanks + "LOCAL_WORLD_SIZE=1": true,
			pod + twoPlainRanks + "PET_NNODES=2":       true,
			pod + twoPlainRanks + "LOCAL_WORLD_SIZE=2": false,
			pod + twoPlainRanks:                        false,
			twoPlainRanks + "LOCAL_WORLD_SIZE=1":       false,
		} {
			if _, _, err := secretIn(t, assignments); refused {
				assert.ErrorIs(t, err, hal.ErrInvalid, assignments)
				assert.ErrorContains(t, err, "kubectl create secret")
			} else {
				assert.NoError(t, err, assignments)
			}
		}
	}

	t.Setenv("HOME", "/proc/absent") // on another file system, as a volume is
	_, _, err := secretIn(t, lws+"first")
	require.NoError(t, err)

	t.Setenv("HOME", t.TempDir())
	path, err := secret.UserPath()
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, secret.Create(path, "copied"))
	_, _, err = secretIn(t, lws+"first")
	require.NoError(t, err)
}
