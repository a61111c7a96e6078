//go:build linux

package jobtest

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/trace/analysis"
)

// The first rank to exit breaks a communicator that the program never closes, which is no failure unless a call meets it.
func TestTraceOfACommunicatorThatIsLeftOpen(t *testing.T) {
	t.Parallel()
	closeWorld, leave := order{Do: "close-world"}, order{Do: "close-world", Exit: true}
	awaitRecords := func(p *process, n int) {
		require.Eventually(p.t, func() bool { return strings.Count(p.log(), "wrote the flight record") >= n }, patience, 10*time.Millisecond)
	}
	outlive := func(first, last job) {
		last.must(closeWorld)
		first.send(leave)
		awaitRecords(last[0], 3)
	}
	for name, test := range map[string]struct {
		end    func(first, last job)
		broken int
	}{
		"a peer exits after Close": {outlive, 0},
		"a peer exits before Close": {func(first, last job) {
			first.send(leave)
			awaitRecords(last[0], 1)
			last.must(closeWorld)
		}, 0},
		"a call needs the peer": {func(first, last job) {
			outlive(first, last)
			last.send(order{Do: "barrier"})
			last.expect("peer", 0)
		}, 1},
		"a peer closes nothing": {func(first, last job) {
			first.send(order{Do: "usage", Exit: true})
			awaitRecords(last[0], 2)
			last.must(closeWorld)
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			j := join(t, spec{size: 2, env: []string{"GOCCL_TRACE_DIR=" + dir, "GOCCL_TRACE_WHEN=close"}})
			j.must(order{Do: "split"})
			j.must(order{Do: "barrier"})
			test.end(j[:1], j[1:])

			communicators, skipped := analysis.Load([]string{dir})
			require.Empty(t, skipped)
			require.Len(t, communicators, 2)
			var failures []string
			for d := range analysis.Diagnose(communicators) {
				if d.Error != "" {
					failures = append(failures, d.Error)
				}
			}
			assert.Len(t, failures, test.broken)
			assert.Len(t, analysis.Summarize(communicators, analysis.Setting{}).Gaps, test.broken)
		})
	}
}
