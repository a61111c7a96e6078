//go:build unix

package ccl_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
)

func TestASignalSavesEveryRecordAndTheJobGoesOn(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, goroutines.run(2, func(ctx context.Context, c *ccl.Comm) error {
		child, err := c.Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		if c.Rank() == 1 {
			assert.Eventually(t, func() bool {
				assert.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGUSR2))
				files, _ := filepath.Glob(filepath.Join(dir, "ccl-*.json"))
				hung := false
				for _, file := range files {
					text, _ := os.ReadFile(file)
					hung = hung || strings.Contains(string(text), `"state":"running"`) && strings.Contains(string(text), "allreduce")
				}
				return len(files) == 4 && hung
			}, time.Minute, 20*time.Millisecond)
		}
		return child.AllReduce(ctx, floats(1), floats(1), ccl.Sum)
	}, ccl.WithTraceDir(dir), ccl.WithTraceSignal("SIGUSR2")))

	for text, options := range map[string][]ccl.Option{
		"needs GOCCL_TRACE_DIR": {ccl.WithTraceSignal("USR1")},
		"it accepts USR1":       {ccl.WithTraceSignal("KILL"), ccl.WithTraceDir(dir)},
	} {
		err := goroutines.run(1, func(context.Context, *ccl.Comm) error { return nil }, options...)
		assert.ErrorIs(t, err, ccl.ErrInvalid)
		assert.ErrorContains(t, err, text)
	}
}
