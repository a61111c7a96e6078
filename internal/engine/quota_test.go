package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/internal/engine/cgroup"
	"github.com/ccl/ccl/internal/trace/recorder"
)

func TestOnlyTheRanksOfACgroupCountAgainstItsQuota(t *testing.T) {
	ranks, infos := []int{0, 1, 2}, []hostInfo{{cgroup: 7}, {cgroup: 7}, {cgroup: 8}, {cgroup: 7}}
	assert.True(t, exceeds(cgroup.Limit{Amount: 1500, Group: 7}, ranks, infos))
	assert.False(t, exceeds(cgroup.Limit{Amount: 2000, Group: 7}, ranks, infos))
	assert.False(t, exceeds(cgroup.Limit{}, ranks, make([]hostInfo, 3)))
}

func TestARankOverItsQuotaSleepsInPlaceOfYielding(t *testing.T) {
	for _, throttled := range []bool{false, true} {
		w := waiter{throttled: throttled, oversubscribed: true, perCore: 1 << 20}
		assert.Equal(t, !throttled, w.yield(&backoff{yields: 1, since: recorder.Now() - time.Millisecond}))
	}
}
