package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/tool/portability"
)

func recordJob(t *testing.T, fn func(context.Context, *ccl.Comm) error, opts ...ccl.Option) (dir string) {
	t.Helper()
	dir = t.TempDir()
	require.NoError(t, ccl.Run(t.Context(), 2, fn, append(opts,
		ccl.WithBackend("fake"), ccl.WithTraceDir(dir), ccl.WithTraceWhen("close"), ccl.WithLogger(slog.New(slog.DiscardHandler)))...))
	return dir
}

func capsOfTrace(t *testing.T, want int, dir, args string) string {
	t.Helper()
	var out bytes.Buffer
	require.Equal(t, want, execute(append([]string{"caps", "--trace", dir}, strings.Fields(args)...), nil, &out, &out), out.String())
	return out.String()
}

func sumOf[T float32 | float64](ctx context.Context, c *ccl.Comm, n int) error {
	return c.AllReduce(ctx, ccl.Slice(make([]T, n)), ccl.Slice(make([]T, n)), ccl.Sum)
}

func TestCapsJudgesEachDistinctCallOfATrace(t *testing.T) {
	dir := recordJob(t, func(ctx context.Context, c *ccl.Comm) error {
		err := errors.Join(sumOf[float64](ctx, c, 1), sumOf[float32](ctx, c, 1<<20))
		for range 600 {
			err = errors.Join(err, sumOf[float32](ctx, c, 1))
		}
		return err
	})
	out := capsOfTrace(t, 1, dir, "--product atlas-a3:AIV,metax")
	assert.Regexp(t, `allreduce float64 sum +2 +server +1 +8 +REFUSED +native\n`, out)
	assert.Regexp(t, `allreduce float32 sum +2 +server +601 +4194304 +fallback +native\n`, out)
	assert.Contains(t, out, "fallback in CANN 8.5 and CANN 9.2")
	assert.Contains(t, out, "instead: float32 in place of float64")
	assert.Contains(t, out, "instead: calls of at most 2097152 bytes")

	capsOfTrace(t, 0, dir, "--product metax,nvidia")
	capsOfTrace(t, 0, dir, "--product atlas-a3:AICPU_CacheDisable --policy portable")
	assert.Regexp(t, `4194304 +native`, capsOfTrace(t, 1, dir, "--product atlas-a3 --mode AIV --release 8.1"))
	assert.Regexp(t, `8 +server +601 +4194304 +native`, capsOfTrace(t, 1, dir, "--product atlas-a3:AIV --ranks 8"))
	assert.Regexp(t, `training +8 .* +4194304 +fallback`, capsOfTrace(t, 1, dir, "--product atlas-a3:AIV --ranks 8 --workload training"))
	assert.Regexp(t, `cluster .* +4194304 +REFUSED`, capsOfTrace(t, 1, dir, "--product atlas-a3:AIV --ranks 8 --scope cluster --policy strict"))
	for _, wrong := range []string{"tpu", "metax,", "metax:AIV", "metax --mode AIV", "metax --policy lax", "metax --scope town", "metax --dtype int8"} {
		capsOfTrace(t, 2, dir, "--product "+wrong)
	}

	files, err := filepath.Glob(filepath.Join(dir, "*rank1.json"))
	require.NoError(t, err)
	require.NoError(t, os.Remove(files[0]))
	assert.Contains(t, capsOfTrace(t, 1, dir, "--product metax"), "has no file from rank 1")
	require.NoError(t, os.WriteFile(files[0], []byte("{"), 0o600))
	assert.Contains(t, capsOfTrace(t, 1, dir, "--product metax"), "1 of the files could not be read")
}

// What the trace of a run on the plain fake foretells must be what a run as the product does.
func TestCapsOfATraceAgreeWithARehearsal(t *testing.T) {
	for name, fn := range map[string]func(context.Context, *ccl.Comm) error{
		"plain":    func(ctx context.Context, c *ccl.Comm) error { return sumOf[float64](ctx, c, 1) },
		"training": func(ctx context.Context, c *ccl.Comm) error { return sumOf[float64](ctx, c.ForTraining(), 1) },
		"mode":     func(ctx context.Context, c *ccl.Comm) error { return sumOf[float32](ctx, c.ForTraining(), 1) },
		"size":     func(ctx context.Context, c *ccl.Comm) error { return sumOf[float32](ctx, c, 1<<20) },
		"in place": func(ctx context.Context, c *ccl.Comm) error {
			x := ccl.Slice(make([]float32, 4))
			return c.AllReduce(ctx, x, x, ccl.Sum)
		},
		"enqueue": func(ctx context.Context, c *ccl.Comm) error {
			x, err := c.Alloc(4, ccl.Float32)
			if err != nil {
				return err
			}
			var b ccl.Batch
			b.AllReduce(x, x, ccl.Avg)
			w, err := c.Enqueue(ctx, 0, &b)
			if err != nil {
				return err
			}
			return w.Wait()
		},
	} {
		dir, outcomes := recordJob(t, fn), map[bool]bool{}
		for _, target := range []string{"metax::vendor", "atlas-a2::vendor", "atlas-a3:AIV:strict", "ascend-950dt:CCU_MS:strict"} {
			parts := strings.Split(target, ":")
			err := ccl.Run(t.Context(), 2, fn, ccl.WithBackend("fake"), ccl.WithProduct(parts[0]), ccl.WithMode(parts[1]),
				ccl.WithPolicy(parts[2]), ccl.WithLogger(slog.New(slog.DiscardHandler)))
			status := 0
			if outcomes[err == nil] = true; err != nil {
				require.ErrorIs(t, err, ccl.ErrUnsupported)
				status = 1
			}
			capsOfTrace(t, status, dir, "--product "+parts[0]+":"+parts[1]+" --policy "+parts[2])
		}
		assert.Len(t, outcomes, 2, name)
	}
}

func TestCapsLeavesOutWhatNeverReachesTheVendor(t *testing.T) {
	dir := recordJob(t, func(ctx context.Context, c *ccl.Comm) error {
		_, split := c.Split(ctx, 0, 0)
		_, fork := c.Fork(ctx)
		return errors.Join(split, fork, c.Await(ctx, 0), sumOf[float64](ctx, c.OnHost(), 1), sumOf[float64](ctx, c, 0))
	})
	var report portability.Report
	require.NoError(t, json.Unmarshal([]byte(capsOfTrace(t, 0, dir, "--product atlas-a2:AIV --policy strict --json")), &report))
	assert.True(t, report.OK)
	assert.Empty(t, report.Calls)
}

func TestClosingSavesTheCommunicatorsThatAreLeftOpen(t *testing.T) {
	t.Setenv("GOCCL_LAUNCHER", "none")
	dir := t.TempDir()
	c, err := ccl.Init(t.Context(), ccl.WithBackend("fake"), ccl.WithTraceDir(dir), ccl.WithTraceWhen("close"), ccl.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	child, err := c.Split(t.Context(), 0, 0)
	require.NoError(t, err)
	defer child.Close()
	require.NoError(t, errors.Join(sumOf[float64](t.Context(), child, 1), c.Close()))
	assert.Contains(t, capsOfTrace(t, 1, dir, "--product atlas-a2"), "allreduce float64 sum")
}

func TestCapsReadsTracesWithoutASummary(t *testing.T) {
	out := capsOfTrace(t, 1, "../../internal/trace/testdata/v1", "--product atlas-a2")
	assert.Regexp(t, `allreduce float32 avg +3 +server +\d+ +4000 +composed`, out)

	path := filepath.Join(t.TempDir(), "old.json")
	const old = `{"format":"ccl-trace","version":1,"comm":"c","size":1,"dropped":0,"entries":[{"op":"split","state":"done"},{"op":"barrier","state":"done"}]}`
	require.NoError(t, os.WriteFile(path, []byte(old), 0o600))
	assert.Regexp(t, `\nbarrier +1 +server +1 +0 +composed\n\n`, capsOfTrace(t, 0, path, "--product atlas-a2"))
	require.NoError(t, os.WriteFile(path, []byte(strings.Replace(old, `"dropped":0`, `"dropped":9`, 1)), 0o600))
	assert.Contains(t, capsOfTrace(t, 1, path, "--product atlas-a2"), "too short to judge: rank 0 kept only the last 2 of its 11")
}
