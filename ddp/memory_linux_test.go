package ddp_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

var checkpointMiB = flag.Int("checkpoint-mib", 0, "the size of the checkpoint in TestCheckpointMemory, which should run alone")

func peakMiB(t *testing.T) float64 {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(t, err)
	return float64(kib) / 1024
}

// Two ranks save, and three load. All of them together must stay within what one rank may use.
func TestCheckpointMemory(t *testing.T) {
	if *checkpointMiB == 0 {
		t.Skip("it needs -checkpoint-mib")
	}
	all := make([]byte, *checkpointMiB<<20)
	pattern := func(i int) byte { return byte(i ^ i>>11 ^ i>>22) }
	for i := range all {
		all[i] = pattern(i)
	}
	tensors := []tensor{{"half of it", ccl.Float32, all[:len(all)/2], true}}
	for i, each := 0, len(all)/512; i < 256; i++ {
		tensors = append(tensors, tensor{fmt.Sprint(i), ccl.Float32, all[len(all)/2+i*each:][:each], true})
	}
	dir, before := t.TempDir(), peakMiB(t)
	save(t, 2, dir, tensors)
	saved := peakMiB(t) - before
	clear(all)
	onRanks(t, 3, func(ctx context.Context, c *ccl.Comm) error { return ddp.Load(ctx, c, dir, partsOf(c, tensors)) })
	loaded := peakMiB(t) - before
	t.Logf("the process's peak grew by %.1f MiB in Save, and by %.1f MiB after Load too", saved, loaded)
	assert.Less(t, loaded, 64.0)
	for i, x := range all {
		if x != pattern(i) {
			t.Fatalf("byte %d is wrong", i)
		}
	}
}
