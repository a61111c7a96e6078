package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/tool/perf"
)

func init() {
	commandSetup = append(commandSetup, func() {
		if os.Getenv("GOCCL_BACKEND") == "flaky" {
			ccl.Register(flakyBackend{})
		}
	})
}

// flakyBackend flips one bit in each float32 all-reduce, on rank 1 only.
type flakyBackend struct{}

func (flakyBackend) Name() string                         { return "flaky" }
func (flakyBackend) Probe(hal.Settings) (hal.Info, error) { return hal.Info{}, nil }

func (flakyBackend) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	conn, err := cfg.Group.Host(ctx)
	if err != nil || cfg.Group.Rank() != 1 {
		return conn, err
	}
	return flakyConn{conn}, nil
}

type flakyConn struct{ hal.Conn }

func (c flakyConn) Submit(ctx context.Context, s hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	ticket, err := c.Conn.Submit(ctx, s, ops)
	for _, op := range ops {
		if op.Kind == hal.AllReduce && op.DType == hal.Float32 && op.Count > 0 {
			op.Dst.Bytes()[0] ^= 1
		}
	}
	return ticket, err
}

func benchResults(t *testing.T, env []string, status int, args ...string) (results []perf.Result) {
	t.Helper()
	got := finishProcess(t, cclProcess(t, env, append(args, "--json", "-n", "2", "-w", "0")...))
	require.Equal(t, status, got.status, got.stderr)
	require.NoError(t, json.Unmarshal([]byte(got.stdout), &results), got.stdout)
	return results
}

func TestBenchPrintsATableAndAPlot(t *testing.T) {
	t.Parallel()
	plot := filepath.Join(t.TempDir(), "a b=$c.svg")
	got := finishProcess(t, cclProcess(t, nil, "bench", "-b", "1K", "-e", "16k", "-f", "4", "-d", "half", "-o", "max", "--plot", plot))
	require.Zero(t, got.status, got.stderr)
	assert.Empty(t, got.stderr, "no progress without a terminal")
	assert.Regexp(t, `# +size +count +type +redop +root( +time +algbw +busbw +#wrong){2}\n`, got.stdout)

	var rows []string
	for line := range strings.Lines(got.stdout) {
		if f := strings.Fields(line); line[0] != '#' {
			require.Len(t, f, 13)
			rows = append(rows, strings.Join(append(f[:5:5], f[8], f[12]), " "))
		}
	}
	assert.Equal(t, []string{"1024 512 float16 max -1 0 0", "4096 2048 float16 max -1 0 0", "16384 8192 float16 max -1 0 0"}, rows)
	svg, err := os.ReadFile(plot)
	require.NoError(t, err)
	assert.Contains(t, string(svg), "allreduce on 2 ranks, backend fake, Go slices, over ")
}

func TestBenchRunsEveryCollective(t *testing.T) {
	t.Parallel()
	for _, name := range newBenchCommand().ValidArgs {
		results := benchResults(t, nil, 0, "bench", name, "--ranks", "3", "-b", "1200", "-e", "1200", "-r", "2", "--alloc")
		require.NotEmpty(t, results, name)
		for _, r := range results {
			assert.Equal(t, []string{name, "alloc"}, []string{r.Collective, r.Memory})
			assert.Equal(t, 3, r.Ranks)
			assert.Equal(t, new(0), r.Wrong)
			if name != "barrier" {
				assert.Equal(t, 1200, r.Size)
				assert.InEpsilon(t, 1200/r.Time/1e3, r.AlgBW, 1e-9)
			}
			if name == "allreduce" {
				assert.InEpsilon(t, r.AlgBW*4/3, r.BusBW, 1e-9)
			}
		}
	}
}

func TestBenchJoinsALaunchersJob(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	require.NoError(t, err)
	results := benchResults(t, nil, 0, "run", "-n", "3", self, "bench", "all_gather_perf", "-e", "48")
	require.Len(t, results, 2)
	assert.Equal(t, 3, results[0].Ranks)
}

func TestBenchRunsOtherToolsLines(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]struct {
		ranks int
		sizes []int // of the results that are not in place
	}{
		"all_reduce_perf -b 8 -e 32 -f 2 -g 1":                          {1, []int{8, 16, 32}},
		"./build/all_gather_perf_mpi -b 32 -e 128 -f 2 -i 1 -g 3":       {3, []int{0, 48, 96}},
		"reduce_perf -b 8 -e 1.5M -t 2 -g 2 -G 0 -R 0 -p 1":             {4, []int{8, 1<<20 + 8}},
		"broadcast_perf -b 8 -e 8 -g 2 -r all -N 2":                     {2, []int{8, 8, 8, 8}},
		"sendrecv_perf -b 8 -e 24 -f 1 -i 8 -g 2 -m 3 -z 3 -a 3 -T 600": {2, []int{8, 16, 24}},
		"bin/all_reduce_test -b 8 -e 32 -f 2.0 -i 0 -d fp32 -p 3 -c 2":  {3, []int{8, 16, 32}},
		"scatter_test -b 32 -e 352 -p 2 -t 0 -z 0 -m 0 -a default":      {2, []int{32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352}},
	} {
		var sizes []int
		for _, r := range benchResults(t, nil, 0, strings.Fields("bench "+line)...) {
			assert.Equal(t, want.ranks, r.Ranks, line)
			assert.Equal(t, "alloc", r.Memory, line)
			assert.Equal(t, new(0), r.Wrong, line)
			if !r.InPlace {
				sizes = append(sizes, r.Size)
			}
		}
		assert.Equal(t, want.sizes, sizes, line)
	}

	got := finishProcess(t, cclProcess(t, nil, strings.Fields("bench alltoall_perf -b 64 -e 64 -g 2 -w 0 -C 1 -S 1")...))
	require.Zero(t, got.status, got.stderr)
	assert.Regexp(t, `( +cputime +algbw +busbw +#wrong){2} +timestamp\n`, got.stdout)
	assert.Regexp(t, `\n +64 +8 +float +none +-1( +[\d.]+){3} +0( +[\d.]+){3} +N/A \d{4}-\d\d-\d\d \d\d:\d\d:\d\d\n`, got.stdout)
}

func TestBenchCountsWrongValuesOnOtherRanks(t *testing.T) {
	t.Parallel()
	flaky := []string{"GOCCL_BACKEND=flaky"}
	assert.Equal(t, new(3), benchResults(t, flaky, 1, "bench", "-e", "8", "-c", "3")[0].Wrong)
	assert.Nil(t, benchResults(t, flaky, 0, "bench", "-e", "8", "-c", "0")[0].Wrong)
}

func TestBenchSkipsWhatTheProductRefuses(t *testing.T) {
	t.Parallel()
	a2 := []string{"GOCCL_PRODUCT=atlas-a2"}
	var types []string
	for _, r := range benchResults(t, a2, 0, "bench", "-e", "8", "-d", "all") {
		types = append(types, r.DType)
	}
	assert.Contains(t, types, "float32")
	assert.NotContains(t, types, "float64")
	assert.Empty(t, benchResults(t, a2, 1, "bench", "-e", "8", "-d", "float64"))
	assert.Empty(t, benchResults(t, a2, 1, "bench", "reducescatter", "-e", "32", "-d", "float64"), "not even the empty sizes")
}

func TestBenchRefuses(t *testing.T) {
	t.Parallel()
	for line, message := range map[string]string{
		"allsum":                     "use one of allreduce",
		"-d float128":                "use one of int8",
		"-o xor":                     "use one of sum",
		"-b 1Q":                      "no size",
		"-b 2M -e 1M":                "above the largest",
		"-e 2T":                      "over the limit",
		"-f 1.5":                     "use -i",
		"-i 0":                       "above zero",
		"-i 1":                       "over the limit",
		"-n 0":                       "1 or more",
		"-w -1":                      "negative",
		"--ranks 0":                  "1 to 4096",
		"broadcast -r 2":             "not one of the 2 ranks",
		"--plot main.go":             "must end in .svg",
		"barrier --plot x.svg":       "have none",
		"-d all -o all --plot x.svg": "not both",
		"-N 2 --plot x.svg":          "one cycle",
		"-N 0 --json":                "-N",
		"-g 0":                       "1 to 4096",
		"-g 4096 -t 2":               "1 to 4096",
		"-m 2000":                    "1 to 1024",
		"-z 4":                       "0 to 3",
		"-p 8":                       "all_reduce_test",
		"hypercube_perf":             "use all_gather_perf",
		"reduce_perf -o mulsum":      "use -o sum",
		"reduce_perf -G 100":         "Use -G 0",
		"reduce_perf -R 2":           "Use -R 0",
		"reduce_perf -J x.json":      "Use --json",
		"reduce_perf -a ccu_ms":      "0 to 3",
		"reduce_test -a ccu_ms":      "HCCL_OP_EXPANSION_MODE",
		"reduce_test -t 1":           "-t (--onlydevicetime)",
		"reduce_test -z 1":           "zero copy",
		"reduce_test -m 1":           "symmetric memory",
		"reduce_test -p 0":           "-p (--npus)",
	} {
		cmd := cclProcess(t, nil, strings.Fields("bench "+line)...)
		cmd.Dir = t.TempDir()
		got := finishProcess(t, cmd)
		assert.Equal(t, 2, got.status, line)
		assert.Contains(t, got.stderr, message, line)
	}

	got := finishProcess(t, cclProcess(t, []string{"RANK=0", "WORLD_SIZE=1"}, "bench", "--ranks", "4"))
	assert.Equal(t, 2, got.status)
	assert.Contains(t, got.stderr, "one of 1")

	got = finishProcess(t, cclProcess(t, []string{"RANK=0", "WORLD_SIZE=1"}, "bench", "-g", "4"))
	assert.Equal(t, 2, got.status)
	assert.Contains(t, got.stderr, "4 processes in place of each")

	got = finishProcess(t, cclProcess(t, []string{"NCCL_TESTS_SPLIT=MOD 8"}, "bench", "reduce_perf"))
	assert.Equal(t, 2, got.status)
	assert.Contains(t, got.stderr, "NCCL_TESTS_SPLIT")

	got = finishProcess(t, cclProcess(t, []string{"RANK=0"}, "bench"))
	assert.Equal(t, 1, got.status)
	assert.Contains(t, got.stderr, "WORLD_SIZE")

	got = finishProcess(t, cclProcess(t, nil, "bench", "--plot", filepath.Join(t.TempDir(), "absent", "x.svg")))
	assert.Equal(t, 1, got.status)
	assert.Contains(t, got.stderr, "--plot")
	assert.Empty(t, got.stdout, "it is found before the run")
}
