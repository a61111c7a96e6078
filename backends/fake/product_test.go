package fake_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/fake"
	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/hal/haltest"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/rules/matrix"
	"github.com/ccl/ccl/internal/tool/verify"
)

func asProduct(product, policy string, more ...ccl.Option) []ccl.Option {
	return append(more, ccl.WithBackend("fake"), ccl.WithProduct(product), ccl.WithPolicy(policy), ccl.WithLogger(slog.New(slog.DiscardHandler)))
}

func TestSuiteAsEveryProduct(t *testing.T) {
	for _, p := range matrix.Products() {
		if testing.Short() && p.Name != "nvidia" && p.Name != "atlas-300i-duo" { // between them they compose the most
			continue
		}
		t.Run(p.Name, func(t *testing.T) {
			t.Parallel()
			assert.NoError(t, haltest.Check(t.Context(), fake.New(), asProduct(p.Name, "portable")...))
		})
	}
}

// Comm.Check must agree with caps.Check, the policy must refuse by the verdict, and what runs must be right.
func TestVerdictsAreThoseOfCaps(t *testing.T) {
	targets := []caps.Query{
		{Product: "atlas-300i-duo", Mode: "AI_CPU"}, {Product: "atlas-300i-duo", Ranks: 5},
		{Product: "atlas-800t-a2", Mode: "AIV"}, {Product: "atlas-a2", Release: "9.2", Mode: "AIV", Scope: "cluster"},
		{Product: "atlas-a2", Mode: "AIV", Deterministic: true}, {Product: "atlas-a3", Mode: "AIV", Workload: "training"},
		{Product: "ascend-950dt", Mode: "CCU_MS", InPlace: true}, {Product: "nvidia", Release: "2.28.9", Ranks: 1},
	}
	for _, p := range matrix.Products() {
		targets = append(targets, caps.Query{Product: p.Name})
	}
	if testing.Short() {
		targets = targets[:3]
	}
	for _, q := range targets {
		if q.Ranks == 0 {
			q.Ranks = 2
		}
		if product, err := matrix.FindProduct(q.Product); assert.NoError(t, err) && q.Release == "" {
			q.Release = product.Releases()[0] // the default of package caps
		}
		for _, policy := range []string{"strict", "vendor", "portable"} {
			t.Run(fmt.Sprint(q.Product, q.Release, q.Mode, "/", q.Ranks, "/", policy), func(t *testing.T) {
				t.Parallel()
				require.NoError(t, ccl.Run(t.Context(), q.Ranks, func(ctx context.Context, c *ccl.Comm) error {
					return everyCall(ctx, t, c, q, policy)
				}, asProduct(q.Product, policy, ccl.WithRelease(q.Release), ccl.WithMode(q.Mode), ccl.WithScope(q.Scope),
					ccl.WithWorkload(q.Workload), ccl.WithDeterministic(q.Deterministic))...))
			})
		}
	}
}

func everyCall(ctx context.Context, t *testing.T, c *ccl.Comm, target caps.Query, policy string) error {
	t.Helper()
	w := verify.NewWorkspace(c)
	for seed, call := range matrix.Calls() {
		// Only the root of a rooted call can work in place, and Send's case has a Recv too.
		q := target
		q.Collective, q.DType, q.Op = call.Kind, call.DType, call.Op
		if q.InPlace = q.InPlace && verify.HasInPlace(call.Kind) && !call.Kind.Rooted(); call.Kind == hal.Recv {
			continue
		}
		want, err := caps.Check(q)
		if err != nil {
			return err
		}
		trials, err := w.Load(ctx, verify.Case{
			Kind: call.Kind, DType: call.DType, Op: call.Op, Count: 5, Root: seed % c.Size(), InPlace: q.InPlace, Seed: seed,
		})
		if err != nil {
			return err
		}
		var b ccl.Batch
		trials[0].Add(&b)
		verdict, foretold := c.Check(&b)
		assert.Equal(t, want.Verdict, verdict, call)

		err = c.Do(ctx, &b)
		if want.Verdict == caps.Fallback && policy == "strict" ||
			want.Verdict == caps.Unsupported && (policy != "portable" || call.Kind == hal.Send) {
			assert.ErrorIs(t, foretold, ccl.ErrUnsupported, call)
			assert.ErrorIs(t, err, ccl.ErrUnsupported, call)
			assert.ErrorContains(t, err, q.Product, call)
			continue
		}
		wrong, inspectErr := trials[0].Inspect(ctx)
		if err := errors.Join(foretold, err, inspectErr); err != nil {
			return fmt.Errorf("%v: %w", call, err)
		}
		assert.Zero(t, wrong.Count, "%v: %s", call, wrong.Example)
	}
	return w.Close()
}

// boastful claims that the product has everything, so that nothing is lowered.
type boastful struct{ hal.Backend }

type boastfulConn struct{ hal.Conn }

func (b boastful) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	cfg.Product = "atlas-a2"
	conn, err := b.Backend.Open(ctx, cfg)
	return boastfulConn{conn}, err
}

func (boastfulConn) Features() hal.Features                     { return hal.Features{} }
func (boastfulConn) Has(hal.Kind, hal.DType, hal.ReduceOp) bool { return true }

func TestTheProductItselfRefusesWhatItLacks(t *testing.T) {
	err := ccl.Run(t.Context(), 1, func(ctx context.Context, c *ccl.Comm) error {
		x := ccl.Slice([]float64{1})
		return c.AllReduce(ctx, x, x, ccl.Sum)
	}, func(s *config.Settings) { s.Instance = boastful{fake.New()} })
	require.ErrorIs(t, err, ccl.ErrBackend)
	assert.ErrorContains(t, err, "atlas-a2 has no such call for float64 with sum")
}

func TestUnknownNamesListTheValidOnes(t *testing.T) {
	for valid, opts := range map[string][]ccl.Option{
		"atlas-a3": asProduct("atlas-a9", "vendor"),
		"AIV":      asProduct("atlas-a2", "vendor", ccl.WithMode("CCU_MS")),
		"8.5":      asProduct("atlas-a2", "vendor", ccl.WithRelease("latest and greatest")),
	} {
		err := ccl.Run(t.Context(), 2, func(context.Context, *ccl.Comm) error { return nil }, opts...)
		require.ErrorIs(t, err, ccl.ErrInvalid)
		assert.ErrorContains(t, err, valid)
	}
}
