//go:build unix

package ddp_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/ddp/internal/checkpoint"
)

var (
	killIn    = flag.String("kill-in", "", "the folder in which TestKillAtEachPoint's child saves")
	killAt    = flag.Int("kill-at", 0, "the change to the disk before which that child kills itself")
	smallDisk = flag.String("small-disk", "", "an empty file system of about 1 MiB, for ci/training")
)

// watchDisk calls fn before each change that Save makes, with their count so far, until stop.
func watchDisk(fn func(n int, op, path string) error) (stop func() int) {
	var n atomic.Int64
	usual := checkpoint.BeforeChange
	checkpoint.BeforeChange = func(op, path string) error { return fn(int(n.Add(1)), op, path) }
	return func() int {
		checkpoint.BeforeChange = usual
		return int(n.Load())
	}
}

const none = -1

// generationIn returns which of samples 0 and 1 is in dir, whole, or none.
func generationIn(t *testing.T, dir string) int {
	t.Helper()
	found := none
	onRanks(t, 1, func(ctx context.Context, c *ccl.Comm) error {
		for generation := range 2 {
			switch same, err := holds(ctx, c, dir, sample(generation)); {
			case errors.Is(err, fs.ErrNotExist):
				return nil
			case err != nil || same:
				found = generation
				return err
			}
		}
		return errors.New("the checkpoint is neither the old nor the new")
	})
	return found
}

// atEachPoint has interrupt stop a Save of sample 1 at each point in turn, until it reports that there was no such point.
func atEachPoint(t *testing.T, interrupt func(dir string, point int) (reached bool)) {
	for _, previous := range []int{none, 0} {
		var outcomes []int
		for point, reached := 1, true; reached; point++ {
			dir := filepath.Join(t.TempDir(), "checkpoint")
			if previous != none {
				require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/checkpoint-v1")))
			}
			reached = interrupt(dir, point)
			outcomes = append(outcomes, generationIn(t, dir))
			save(t, 1, dir, sample(0))
			assert.Len(t, names(t, dir), 2, "the next Save removes what point %d left", point)
		}
		assert.Greater(t, len(outcomes), 12)
		assert.Equal(t, []int{previous, 1}, slices.Compact(outcomes))
	}
}

func TestKillAtEachPoint(t *testing.T) {
	if *killAt > 0 {
		watchDisk(func(n int, _, _ string) error {
			if n >= *killAt {
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			}
			return nil
		})
		save(t, 2, *killIn, sample(1))
		return
	}
	atEachPoint(t, func(dir string, point int) bool {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKillAtEachPoint$", "-kill-in", dir, "-kill-at", fmt.Sprint(point))
		output, err := child.CombinedOutput()
		if err != nil {
			require.EqualError(t, err, "signal: killed", "%s", output)
		}
		return err != nil
	})
}

func TestFullDiskAtEachPoint(t *testing.T) {
	for _, lasting := range []bool{false, true} {
		atEachPoint(t, func(dir string, point int) bool {
			stop := watchDisk(func(n int, _, _ string) error {
				if n == point || lasting && n > point {
					return syscall.ENOSPC
				}
				return nil
			})
			errs := trySave(t, dir, sample(1))
			reached := stop() >= point
			if errs[0] == nil {
				assert.Equal(t, 1, generationIn(t, dir))
			}
			return reached
		})
	}
}

// trySave saves on two ranks, which must succeed or find the disk full together.
func trySave(t *testing.T, dir string, tensors []tensor) []error {
	errs, err := ccltest.Try(t.Context(), ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		defer func() { assert.NoError(t, c.Barrier(ctx)) }()
		return ddp.Save(ctx, c, dir, partsOf(c, tensors))
	})
	require.NoError(t, err)
	if assert.Equal(t, errs[0], errs[1]); errs[0] != nil {
		refused(t, errs[0], ddp.ErrCheckpoint, "no space left on device")
		assert.ErrorContains(t, errs[0], filepath.Dir(dir))
	}
	return errs
}

// The disk is filled but for one page more each time, until the checkpoint fits.
func TestRealFullDisk(t *testing.T) {
	if *smallDisk == "" {
		t.Skip("it needs -small-disk")
	}
	dir, filler := filepath.Join(*smallDisk, "checkpoint"), filepath.Join(*smallDisk, "filler")
	save(t, 3, dir, sample(0))
	require.ErrorIs(t, os.WriteFile(filler, make([]byte, 16<<20), 0o600), syscall.ENOSPC)
	info, err := os.Stat(filler)
	require.NoError(t, err)
	larger := append(sample(1), tensor{"long", ccl.Uint8, make([]byte, 100_000), true})
	failures := 0
	for ; trySave(t, dir, larger)[0] != nil; failures++ {
		require.Equal(t, 0, generationIn(t, dir))
		require.Len(t, names(t, dir), 4)
		require.NoError(t, os.Truncate(filler, info.Size()-int64((failures+1)*os.Getpagesize())))
	}
	assert.Greater(t, failures, 100_000/os.Getpagesize())
	assertHolds(t, 3, dir, larger)
}

// A power cut can lose whatever has not been synced: a file's bytes, or a name in a folder.
func TestSaveSyncsBeforeItCommits(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "checkpoint")
	var mu sync.Mutex
	var changes []string
	ids := regexp.MustCompile(`-[0-9a-f]{16}.*`)
	defer watchDisk(func(_ int, op, path string) error {
		mu.Lock()
		defer mu.Unlock()
		name, err := filepath.Rel(root, path)
		changes = append(changes, op+" "+ids.ReplaceAllString(filepath.Base(name), ""))
		return err
	})()
	save(t, 1, dir, sample(0))
	save(t, 1, dir, sample(1))
	each := []string{
		"open manifest", "sync manifest", "sync checkpoint", "open shard", "write shard", "sync shard",
		"open manifest", "write manifest", "sync manifest", "sync checkpoint", "rename manifest", "sync checkpoint",
	}
	assert.Equal(t, slices.Concat([]string{"mkdir checkpoint", "sync ."}, each, each, []string{"remove shard"}), changes)
}

// A second job saves to the same folder, wholly, at each point of the first one's Save.
func TestTwoJobsNeverLeaveHalfACheckpoint(t *testing.T) {
	for point, reached := 1, true; reached; point++ {
		dir := t.TempDir()
		save(t, 1, dir, sample(0))
		stop := watchDisk(func(n int, _, _ string) error {
			if n == point {
				save(t, 1, dir, sample(0))
			}
			return nil
		})
		_, err := ccltest.Try(t.Context(), ccltest.Job{Ranks: 1}, func(ctx context.Context, c *ccl.Comm) error {
			return ddp.Save(ctx, c, dir, partsOf(c, sample(1)))
		})
		require.NoError(t, err)
		reached = stop() >= point
		assert.NotEqual(t, none, generationIn(t, dir), "point %d", point)
	}
}

func TestDeathAtEachCallOfSave(t *testing.T) {
	dir := t.TempDir()
	save(t, 2, dir, sample(0))
	dieAtEachCall(t, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == 0 {
			defer func() { assert.NotEqual(t, none, generationIn(t, dir)) }()
		}
		return ddp.Save(ctx, c, dir, partsOf(c, sample(1)))
	})
}
