package fake_test

import (
	"bytes"
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

func TestWithoutAReleaseTheStrictestApplies(t *testing.T) {
	run := func(bytes int, opts ...ccl.Option) error {
		return ccl.Run(t.Context(), 2, func(ctx context.Context, c *ccl.Comm) error {
			x := ccl.Slice(make([]float32, bytes/4))
			return c.AllReduce(ctx, x, x, ccl.Sum)
		}, append(asProduct("atlas-a3", "strict", ccl.WithMode("AIV")), opts...)...)
	}
	err := run(4 << 20)
	require.ErrorIs(t, err, ccl.ErrUnsupported)
	require.ErrorContains(t, err, "That is so in CANN 8.5 and CANN 9.2;")
	require.NoError(t, run(4<<20, ccl.WithRelease("8.1")))
	require.NoError(t, run(1<<20))
	require.ErrorContains(t, run(4, ccl.WithScope("supernode")), "That is so in CANN 8.1;")

	var log bytes.Buffer
	require.NoError(t, run(4<<20, ccl.WithPolicy("vendor"), ccl.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
	assert.Contains(t, log.String(), "verdict=fallback product=atlas-a3 release=8.5")
}

// A library's own Barrier must not be used where it leaves a mode in which an AllReduce stays.
func TestBarrierStaysInTheModeWhereverAllReduceDoes(t *testing.T) {
	for _, product := range matrix.Products() {
		for _, release := range product.Releases() {
			profile, err := matrix.Resolve(matrix.Target{Product: product.Name, Release: release})
			require.NoError(t, err)
			for _, mode := range profile.Modes() {
				for _, scope := range matrix.Scopes() {
					q := caps.Query{Product: product.Name, Release: release, Mode: mode, Scope: scope, Collective: hal.AllReduce, DType: hal.Float32, Op: hal.Sum}
					if a, err := caps.Check(q); assert.NoError(t, err) && a.Verdict == caps.Native {
						q.Collective = hal.Barrier
						a, _ = caps.Check(q)
						assert.Contains(t, []caps.Verdict{caps.Native, caps.Composed}, a.Verdict, "%+v", q)
					}
				}
			}
		}
	}
}
