package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOutputLostToAFullDiskIsReported(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	require.NoError(t, err)
	defer full.Close()
	for _, args := range [][]string{
		{"bench", "-e", "64"}, {"verify", "--ranks", "1", "-e", "0"}, {"--help"},
		{"run", "-l", "-n", "2", "sh", "-c", "for i in $(seq 20000); do echo result; done"},
	} {
		var stderr strings.Builder
		cmd := cclProcess(t, nil, args...)
		cmd.Stdout, cmd.Stderr = full, &stderr
		assert.EqualError(t, cmd.Run(), "exit status 1", args)
		assert.Equal(t, 1, strings.Count(stderr.String(), "no space left on device"), "%v: %s", args, &stderr)
	}
}

func TestBuffersPastAProcessLimitAreRefused(t *testing.T) {
	if !canMap(8 << 30) {
		t.Skip("this process has a lower limit already")
	}
	for _, name := range []string{"bench", "verify"} {
		// The race detector needs terabytes of addresses to start, so the limit is set afterwards.
		got := finishProcess(t, cclProcess(t, []string{"CCL_TEST_LIMIT_MEMORY=1"}, name, "--ranks", "1", "-e", "256M"))
		assert.Equal(t, 1, got.status)
		assert.Regexp(t, `^ccl: two buffers of 256 MiB .*ulimit -v.*\n$`, got.stderr)
	}
}

func init() {
	commandSetup = append(commandSetup, func() {
		if os.Getenv("CCL_TEST_LIMIT_MEMORY") == "" {
			return
		}
		var pages uint64
		statm, _ := os.ReadFile("/proc/self/statm")
		_, _ = fmt.Sscan(string(statm), &pages) // with no pages, the test fails
		limit := pages*uint64(os.Getpagesize()) + 400<<20
		if err := syscall.Setrlimit(syscall.RLIMIT_AS, &syscall.Rlimit{Cur: limit, Max: limit}); err != nil {
			panic(err)
		}
	})
}

const emptyTrace = `{"format":"ccl-trace","version":1,"comm":"c%d","rank":0,"size":%d,"entries":[]}`

func TestTraceSkipsAPipe(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a.json"), fmt.Appendf(nil, emptyTrace, 0, 1), 0o600))
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "b.json"), 0o600))
	got := finishProcess(t, cclProcess(t, nil, "trace", dir))
	assert.Contains(t, got.stdout, "Communicator c0")
	assert.Contains(t, got.stderr, "b.json: not a regular file")
}

// liveHeap notes the most memory that was in use at any write.
type liveHeap struct{ most uint64 }

func (h *liveHeap) Write(b []byte) (int, error) {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	h.most = max(h.most, stats.HeapAlloc)
	return len(b), nil
}

func TestSmallTracesOfVeryManyRanksTakeLittleMemory(t *testing.T) {
	dir := t.TempDir()
	for i := range 10 {
		require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".json")), fmt.Appendf(nil, emptyTrace, i, 1<<20), 0o600))
	}
	var heap liveHeap
	require.Zero(t, execute([]string{"trace", dir}, nil, &heap, io.Discard))
	assert.Less(t, int(heap.most), 40<<20)
}

func TestUsersTextCannotSteerTheTerminal(t *testing.T) {
	const escape = "\x1b[2J"
	file := filepath.Join(t.TempDir(), "a"+escape+".env")
	require.NoError(t, os.WriteFile(file, []byte("NCCL_DEBUG=x\n"), 0o600))
	for _, args := range [][]string{{"env", "check", file}, {"env", "check", file + "x"}, {"trace", file}, {"--a" + escape}} {
		_, out, errs := answer("", args...)
		assert.NotContains(t, out+errs, escape, args)
		assert.Contains(t, out+errs, `\x1b[2J`, args)
	}
}
