//go:build unix

package serve_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/serve"
)

// BenchmarkIdle reports the share of a core that four idle ranks use together.
func BenchmarkIdle(b *testing.B) {
	const idle = 5 * time.Second
	used := func() time.Duration {
		var usage syscall.Rusage
		assert.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	serving(b, ccltest.Job{Ranks: 4}, func(context.Context, *serve.Server) {
		before := used()
		time.Sleep(idle)
		b.ReportMetric(100*float64(used()-before)/float64(idle), "%-of-a-core")
	})
}
