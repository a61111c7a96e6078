package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNoCommandAcceptsAClusterThatItDidNotCross(t *testing.T) {
	for launcher, env := range map[string][]string{
		"Flux":                    {"FLUX_TASK_RANK=3", "FLUX_JOB_SIZE=8"},
		"Slurm allocated 2 hosts": {"SLURM_JOB_ID=1", "SLURM_JOB_NUM_NODES=2"},
	} {
		for _, args := range [][]string{{"verify"}, {"bench", "all_reduce"}} {
			got := finishProcess(t, cclProcess(t, env, args...))
			assert.NotZero(t, got.status, args)
			assert.Contains(t, got.stderr, launcher, args)
			assert.Empty(t, got.stdout, args)
		}
		assert.Contains(t, finishProcess(t, cclProcess(t, env, "doctor")).stdout, launcher)
	}
}

func TestBenchOnOneHostOfAnAllocationSaysSo(t *testing.T) {
	got := finishProcess(t, cclProcess(t, []string{"SLURM_JOB_NUM_NODES=2"}, "bench", "all_reduce", "--ranks", "1", "-b", "8", "-e", "8"))
	assert.Zero(t, got.status, got.stderr)
	assert.Contains(t, got.stderr, "srun did not start this process")
}
