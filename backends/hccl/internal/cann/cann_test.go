package cann

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

func TestProductOfEachChip(t *testing.T) {
	for product, names := range map[string][]string{
		"atlas-300i-duo": {"310P1", "310P3", "310P7"},
		"atlas-a2":       {"910B1", "910B2C", "910B4-1"},
		"atlas-a3":       {"910_9362", "910_9392"},
		"ascend-950pr":   {"950PR_9599", "910_9591"},
		"ascend-950dt":   {"950DT_9581"},
		"":               {"910", "910A", "910B", "910ProB", "910PremiumA", "310B1", "910_9691", "960", "350_x", ""},
	} {
		for _, name := range names {
			assert.Equal(t, product, Product("Ascend"+name), name)
		}
	}
}

func TestEveryDetectedReleaseHasRules(t *testing.T) {
	for version, want := range map[string]string{
		"8.1.RC1": "8.1", "7.7.0.1.238": "8.1", "8.0.0": "8.1", "8.3.RC1": "8.3", "8.5.0-beta.1": "8.5",
		"9.0.0": "9.0", "9.1.0": "9.1", "9.2.0": "9.2", "9.10.1": "9.10",
	} {
		require.Equal(t, want, Release(version))
		for _, chip := range chips {
			_, err := matrix.Resolve(matrix.Target{Product: chip.product, Release: Rules(chip.product, want)})
			assert.NoError(t, err, "%s %s", chip.product, version)
		}
	}
	assert.Empty(t, Release("unknown"))
}

func TestEnumerations(t *testing.T) {
	var types, reductions []int32
	for _, dtype := range hal.DTypes() {
		value, ok := DataType(dtype)
		assert.True(t, ok, dtype)
		types = append(types, value)
	}
	assert.Equal(t, []int32{0, 1, 2, 5, 7, 8, 9, 6, 3, 11, 4, 10, 15, 16}, types)
	for _, r := range hal.ReduceOps() {
		if value, ok := ReduceOp(r); assert.Equal(t, r != hal.Avg, ok) && ok {
			reductions = append(reductions, value)
		}
	}
	assert.Equal(t, []int32{0, 1, 2, 3}, reductions)
	_, ok := DataType(0)
	assert.False(t, ok)
}

func TestTakesHidesNothingThatAProductHas(t *testing.T) {
	for _, chip := range chips {
		profile, err := matrix.Resolve(matrix.Target{Product: chip.product, Release: "9.2"})
		require.NoError(t, err)
		for _, c := range matrix.Calls() {
			if profile.Has(c.Kind, c.DType, c.Op) {
				assert.True(t, Function(c.Kind) != "" && Takes(chip.product, c.Kind, c.DType, c.Op), "%s %v", chip.product, c)
			}
		}
	}
	assert.False(t, Takes(A2, hal.AllReduce, hal.Float32, hal.Avg))
	assert.False(t, Takes(A2, hal.AllReduce, hal.Uint32, hal.Sum))
	assert.False(t, Takes("", hal.AllGather, hal.BFloat16, 0))
	assert.Empty(t, Function(hal.Gather))
}

func TestOptions(t *testing.T) {
	for _, c := range []struct {
		product, release, mode, envMode string
		deterministic                   bool
		envDeterministic                string
		wantMode, wantDeterministic     uint32
	}{
		{A2, "9.2", "", "", false, "", 0, Unset},
		{A2, "8.1", "aiv", "", true, "", 3, 1},
		{A2, "8.5", "HOST", "AIV", false, "true", 1, 0},
		{A2, "8.5", "HOST", "", false, "", 0, Unset},
		{A2, "9.2", "HOST_TS", "HOST_TS", true, "strict", 0, Unset},
		{Duo, "8.1", "AI_CPU", "AI_CPU", false, "false", 0, Unset},
		{A3, "9.0", "AI_CPU", "HOST", false, "", 2, Unset},
		{A3, "8.5", "AI_CPU", "AIV", false, "", 1, Unset},
		{Ascend950DT, "8.5", "AICPU_TS", "", false, "", 2, Unset},
		{Ascend950DT, "9.2", "CCU_MS", "", false, "", 5, Unset},
		{Ascend950PR, "9.2", "CCU_SCHED", "", false, "", 6, Unset},
	} {
		env := map[string]string{"HCCL_OP_EXPANSION_MODE": c.envMode, "HCCL_DETERMINISTIC": c.envDeterministic}
		got, err := NewOptions(hal.Settings{Mode: c.mode, Deterministic: c.deterministic}, c.product, c.release,
			func(name string) string { return env[name] })
		require.NoError(t, err, c)
		assert.Equal(t, Options{c.wantMode, c.wantDeterministic, Unset}, got, c)
	}
	for _, c := range []struct{ product, release, mode, envMode string }{
		{Duo, "9.2", "AI_CPU", ""}, {A2, "9.2", "HOST_TS", ""}, {A2, "9.2", "CCU_MS", ""}, {Ascend950PR, "9.2", "HOST", ""},
		{A3, "8.5", "HOST", ""}, {A3, "8.5", "HOST", "AIV"}, {A3, "8.5", "AI_CPU", "HOST"},
		{A2, "8.5", "AI_CPU", ""}, {A2, "8.5", "HOST", "HOST_TS"}, {Duo, "8.1", "HOST", "AI_CPU"},
	} {
		_, err := NewOptions(hal.Settings{Mode: c.mode}, c.product, c.release, func(string) string { return c.envMode })
		assert.ErrorIs(t, err, hal.ErrInvalid, c)
		assert.ErrorContains(t, err, "HCCL_OP_EXPANSION_MODE")
	}
}

func TestBufferSizeIsRoundedUpToMebibytes(t *testing.T) {
	for size, want := range map[int]uint32{0: Unset, 1: 1, 1 << 20: 1, 1<<20 + 1: 2} {
		got, err := NewOptions(hal.Settings{BufferSize: size}, A2, "9.2", func(string) string { return "" })
		require.NoError(t, err)
		assert.Equal(t, want, got.BufferMiB)
	}
}

func TestInstalledVersion(t *testing.T) {
	for _, c := range []struct{ file, text, library, want string }{
		{"share/info/hccl/version.info", "Version=8.5.0\n", "lib64", "8.5.0"},
		{"hccl/version.info", "Version=7.7.0.1.238\nversion_dir=8.1.RC1\n", "aarch64-linux/lib64", "8.1.RC1"},
		{"other/version.info", "Version=1\n", "lib64", ""},
	} {
		root := t.TempDir()
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, c.file)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, c.file), []byte(c.text), 0o644))
		assert.Equal(t, c.want, InstalledVersion(filepath.Join(root, c.library, "libhccl.so")))
	}
}
