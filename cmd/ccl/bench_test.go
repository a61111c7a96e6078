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
	results := benchResults(t, nil, 0, "run", "-n", "3", self, "bench", "all_gather_perf", "-e", "12")
	require.Len(t, results, 2)
	assert.Equal(t, 3, results[0].Ranks)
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
		"-f 1":                       "2 or more",
		"-i 1":                       "over the limit",
		"-n 0":                       "1 or more",
		"-w -1":                      "negative",
		"--ranks 0":                  "1 to 4096",
		"broadcast -r 2":             "not one of the 2 ranks",
		"--plot main.go":             "must end in .svg",
		"barrier --plot x.svg":       "have none",
		"-d all -o all --plot x.svg": "not both",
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

	got = finishProcess(t, cclProcess(t, []string{"RANK=0"}, "bench"))
	assert.Equal(t, 1, got.status)
	assert.Contains(t, got.stderr, "WORLD_SIZE")

	got = finishProcess(t, cclProcess(t, nil, "bench", "--plot", filepath.Join(t.TempDir(), "absent", "x.svg")))
	assert.Equal(t, 1, got.status)
	assert.Contains(t, got.stderr, "--plot")
	assert.Empty(t, got.stdout, "it is found before the run")
}
