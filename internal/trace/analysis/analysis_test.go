package analysis_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/trace"
	"github.com/ccl/ccl/internal/trace/analysis"
	"github.com/ccl/ccl/internal/trace/recorder"
)

func floats(n int) ccl.Buffer { return ccl.Slice(make([]float32, n)) }

// failingJob runs three ranks through a barrier and then fn, and returns the folder once all have written to it.
func failingJob(t *testing.T, fn func(context.Context, *ccl.Comm) error) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "made [for] it")
	require.NoError(t, ccl.Run(t.Context(), 3, func(ctx context.Context, c *ccl.Comm) error {
		if err := c.Barrier(ctx); err != nil {
			return err
		}
		_ = fn(ctx, c) // the files tell
		assert.Eventually(t, func() bool {
			found, _ := analysis.Load([]string{dir})
			return len(found) == 1 && len(found[0]) == 3
		}, time.Minute, 5*time.Millisecond)
		return nil
	}, ccl.WithBackend("fake"), ccl.WithTraceDir(dir), ccl.WithLogger(slog.New(slog.DiscardHandler))))
	return dir
}

func diagnose(t *testing.T, paths ...string) analysis.Diagnosis {
	t.Helper()
	found, skipped := analysis.Load(paths)
	require.Empty(t, skipped)
	require.Len(t, found, 1)
	return slices.Collect(analysis.Diagnose(found))[0]
}

func soon(ctx context.Context, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	return fn(ctx)
}

func TestFailuresAreNamed(t *testing.T) {
	for name, test := range map[string]struct {
		fn      func(context.Context, *ccl.Comm) error
		finding string
		ranks   []int
		summary string
	}{
		"count": {func(ctx context.Context, c *ccl.Comm) error {
			return c.Broadcast(ctx, floats(4+c.Rank()%2), 0)
		}, analysis.Divergence, []int{1}, "collective 2: ranks [0 2] called Broadcast(4 float32, root 0), but rank 1 called Broadcast(5 float32, root 0)"},
		"counts": {func(ctx context.Context, c *ccl.Comm) error {
			counts := [][]int{{1, 2, 3}, {2, 1, 3}}[c.Rank()/2]
			return c.AllGatherV(ctx, floats(6), floats(counts[c.Rank()]), counts)
		}, analysis.Divergence, []int{2}, "rank 2 called AllGatherV(6 float32) with other counts"},
		"refusal": {func(ctx context.Context, c *ccl.Comm) error {
			_ = c.Broadcast(ctx, floats(1), []int{9, 0, 0}[c.Rank()])
			return c.Barrier(ctx)
		}, analysis.Divergence, []int{0}, "rank 0 called a refused Broadcast"},
		"message": {func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 0 {
				return c.Send(ctx, floats(3), 1)
			}
			return c.Recv(ctx, floats(4), 0)
		}, analysis.Divergence, []int{0, 1}, "rank 0 called Send(3 float32, to rank 1), but rank 1 called Recv(4 float32, from rank 0)"},
		"late": {func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 1 {
				return nil
			}
			return soon(ctx, c.Barrier)
		}, analysis.Straggler, []int{1}, "rank 1 had not entered it. Rank 1 last called Barrier"},
		"chain": {func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 2 {
				return nil
			}
			return soon(ctx, func(ctx context.Context) error { return c.Recv(ctx, floats(1), c.Rank()+1) })
		}, analysis.Straggler, []int{2}, "Rank 1 was waiting in Recv(1 float32, from rank 2)"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := diagnose(t, failingJob(t, test.fn))
			assert.Equal(t, test.finding, d.Finding)
			assert.Equal(t, test.ranks, d.Ranks)
			assert.Contains(t, d.Summary, test.summary)
			assert.NotEmpty(t, d.Error)
		})
	}
}

func TestRecordIsBoundedButCountsEveryCall(t *testing.T) {
	var mu sync.Mutex
	files := make(analysis.Communicator, 2)
	require.NoError(t, ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
		for range recorder.Capacity + 10 {
			assert.NoError(t, c.Barrier(ctx))
		}
		var out bytes.Buffer
		assert.NoError(t, c.WriteTrace(&out))
		f, err := trace.Read(&out)
		mu.Lock()
		defer mu.Unlock()
		files[c.Rank()] = f
		return err
	}, ccl.WithBackend("fake")))
	require.Len(t, files[0].Entries, recorder.Capacity)
	assert.Equal(t, []uint64{10, 11}, []uint64{files[0].Dropped, files[0].Entries[0].Seq})
	assert.Equal(t, []trace.Call{{Signature: trace.Signature{Op: "barrier"}, Times: recorder.Capacity + 10}}, files[0].Calls)
}

// The files in testdata/v1 were written by the first release. They must stay readable, and must not change.
func TestVersion1WithARankMissing(t *testing.T) {
	d := diagnose(t, "../testdata/v1")
	assert.Equal(t, analysis.Straggler, d.Finding)
	assert.Equal(t, []int{1}, d.Ranks)
	assert.Equal(t, []int{1}, d.Missing)
	assert.Contains(t, d.Summary, "Collective 3, AllReduce(1000 float32, avg), did not finish on ranks [0 2]")

	found, _ := analysis.Load([]string{"../testdata/v1"})
	var out bytes.Buffer
	require.NoError(t, analysis.WriteTimeline(&out, found))
	var timeline struct {
		TraceEvents []struct {
			Name, Ph string
			Tid      int
			Ts, Dur  float64
		}
	}
	require.NoError(t, json.Unmarshal(out.Bytes(), &timeline))
	var names []string
	for _, e := range timeline.TraceEvents {
		if e.Ph == "X" && e.Tid == 1 {
			names = append(names, e.Name)
			assert.Positive(t, e.Dur)
		}
	}
	assert.Equal(t, []string{"Broadcast", "Send", "AllReduce", "AllReduce (failed)"}, names)
}

// longestWrite notes the most bytes that it was given at once.
type longestWrite int

func (l *longestWrite) Write(b []byte) (int, error) {
	*l = max(*l, longestWrite(len(b)))
	return len(b), nil
}

func TestTheTimelineIsWrittenAsItIsMade(t *testing.T) {
	f := &trace.File{Size: 1, Entries: slices.Repeat([]trace.Entry{{Op: "barrier", State: trace.Done}}, 5000)}
	var longest longestWrite
	require.NoError(t, analysis.WriteTimeline(&longest, []analysis.Communicator{{f}}))
	assert.Less(t, int(longest), 64<<10)
}

func TestBadFilesAreSkippedWithAReason(t *testing.T) {
	good, err := os.ReadFile("../testdata/v1/rank0.json")
	require.NoError(t, err)
	for reason, text := range map[string]string{
		"cut short":          string(good[:len(good)/2]),
		"version 2":          strings.Replace(string(good), `"version":1`, `"version":2`, 1),
		"its format":         `{"traceEvents":[]}`,
		"out of range":       strings.Replace(string(good), `"size":3`, `"size":3000000000`, 1),
		"unknown op":         strings.Replace(string(good), `"broadcast"`, `"\u001b[2J"`, 1),
		"cannot be complete": `{"format":"ccl-trace","version":1,"size":1,"entries":[` + strings.Repeat("{},", 1000) + "{}]}",
		"that no call has":   strings.Replace(string(good), `"entries"`, `"calls":[{"op":"allreduce","dtype":"float32"}],"entries"`, 1),
		"larger than":        strings.Repeat(" ", trace.MaxBytes+1),
	} {
		path := filepath.Join(t.TempDir(), "bad.json")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		found, skipped := analysis.Load([]string{path, "../testdata/v1"})
		require.Len(t, found, 1)
		require.Len(t, skipped, 1)
		require.ErrorContains(t, skipped[0], reason)
	}
}

func FuzzTrace(f *testing.F) {
	for _, name := range []string{"rank0.json", "rank2.json"} {
		data, err := os.ReadFile("../testdata/v1/" + name)
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if file, err := trace.Read(bytes.NewReader(data)); err == nil {
			c := analysis.Communicator{file}
			for d := range analysis.Diagnose([]analysis.Communicator{c}) {
				require.NotEmpty(t, d.Summary)
			}
			analysis.Summarize([]analysis.Communicator{c}, analysis.Setting{})
			require.NoError(t, analysis.WriteTimeline(io.Discard, []analysis.Communicator{c}))
		}
	})
}
