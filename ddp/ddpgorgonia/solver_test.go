package ddpgorgonia_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ccltest"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/ddp/ddpgorgonia"
)

// framework guards Gorgonia, whose pools are not made for several graphs at once. Real ranks are processes.
var framework sync.Mutex

// locked is a solver that holds it.
type locked struct{ G.Solver }

func (s locked) Step(model []G.ValueGrad) error {
	framework.Lock()
	defer framework.Unlock()
	return s.Solver.Step(model)
}

func dense(t tensor.Dtype, seed uint64, from, to, cols int) *tensor.Dense {
	random := rand.New(rand.NewPCG(seed, 0))
	wide, narrow := make([]float64, to*cols), make([]float32, to*cols)
	for i := range wide {
		wide[i] = random.NormFloat64() / 2
		narrow[i] = float32(wide[i])
	}
	if t == tensor.Float32 {
		return tensor.New(tensor.WithShape(to-from, cols), tensor.WithBacking(narrow[from*cols:]))
	}
	return tensor.New(tensor.WithShape(to-from, cols), tensor.WithBacking(wide[from*cols:]))
}

// net is two layers and a scalar gain, on some rows of a fixed batch.
type net struct {
	machine G.VM
	weights G.Nodes
}

func newNet(t tensor.Dtype, seed uint64, from, to int) *net {
	framework.Lock()
	defer framework.Unlock()
	g := G.NewGraph()
	matrix := func(name string, d *tensor.Dense) *G.Node {
		return G.NewMatrix(g, t, G.WithName(name), G.WithShape(d.Shape()...), G.WithValue(d))
	}
	x, y := matrix("x", dense(t, 100, from, to, 5)), matrix("y", dense(t, 101, from, to, 2))
	w1, w2 := matrix("w1", dense(t, 2*seed, 0, 5, 4)), matrix("w2", dense(t, 2*seed+1, 0, 4, 2))
	var start G.Value = G.NewF64(1 + float64(seed))
	if t == tensor.Float32 {
		start = G.NewF32(1 + float32(seed))
	}
	gain := G.NewScalar(g, t, G.WithName("gain"), G.WithValue(start))
	out := G.Must(G.Mul(G.Must(G.Mul(G.Must(G.Tanh(G.Must(G.Mul(x, w1)))), w2)), gain))
	cost := G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(out, y))))))
	n := &net{weights: G.Nodes{w1, w2, gain}}
	if _, err := G.Grad(cost, n.weights...); err != nil {
		panic(err)
	}
	n.machine = G.NewTapeMachine(g, G.BindDualValues(n.weights...))
	return n
}

func (n *net) model() []G.ValueGrad { return G.NodesToValueGrads(n.weights) }

func (n *net) step(solver G.Solver) error {
	framework.Lock()
	n.machine.Reset()
	err := n.machine.RunAll()
	framework.Unlock()
	if err != nil {
		return err
	}
	return solver.Step(n.model())
}

func (n *net) values() (all []float64) {
	for _, w := range n.weights {
		switch data := w.Value().Data().(type) {
		case []float32:
			for _, x := range data {
				all = append(all, float64(x))
			}
		case []float64:
			all = append(all, data...)
		case float32:
			all = append(all, float64(data))
		case float64:
			all = append(all, data)
		}
	}
	return all
}

func sgd() G.Solver { return locked{G.NewVanillaSolver(G.WithLearnRate(0.1))} }

func TestEqualsOneProcessOnTheWholeBatch(t *testing.T) {
	adam := func() G.Solver { return locked{G.NewAdamSolver(G.WithLearnRate(0.01))} }
	for _, test := range []struct {
		dtype     tensor.Dtype
		solver    func() G.Solver
		cuts      []int // between the ranks' rows
		product   string
		tolerance float64
	}{
		{tensor.Float32, sgd, []int{0, 12}, "", 0},
		{tensor.Float32, sgd, []int{0, 6, 12}, "", 1e-6},
		{tensor.Float32, adam, []int{0, 3, 6, 9, 12}, "nvidia", 1e-5},
		{tensor.Float32, sgd, []int{0, 7, 10, 12}, "atlas-300i-duo", 1e-6},
		{tensor.Float64, sgd, []int{0, 2, 12}, "", 1e-14},
		{tensor.Float64, adam, []int{0, 4, 8, 12}, "atlas-a2", 1e-13},
	} {
		for _, steps := range []int{1, 5} {
			t.Run(fmt.Sprint(test.dtype, test.cuts, steps), func(t *testing.T) {
				alone, solver := newNet(test.dtype, 0, 0, 12), test.solver()
				start := alone.values()
				for range steps {
					require.NoError(t, alone.step(solver))
				}
				for i, x := range alone.values() {
					require.Greater(t, math.Abs(x-start[i]), test.tolerance, "weight %d has not moved", i)
				}

				got := make([][]float64, len(test.cuts)-1)
				ccltest.Run(t, ccltest.Job{Ranks: len(got), Product: test.product}, func(ctx context.Context, c *ccl.Comm) error {
					from, to := test.cuts[c.Rank()], test.cuts[c.Rank()+1]
					n := newNet(test.dtype, uint64(c.Rank()), from, to)
					solver, err := ddpgorgonia.NewSolver(ctx, c, test.solver(), n.model())
					if err != nil {
						return err
					}
					solver.SetSamples(to - from)
					for range steps {
						if err := n.step(solver); err != nil {
							return err
						}
					}
					got[c.Rank()] = n.values()
					return errors.Join(solver.Model().Verify(ctx), solver.Model().Close())
				})
				assert.InDeltaSlice(t, alone.values(), got[0], test.tolerance)
				for _, other := range got {
					assert.Equal(t, got[0], other)
				}
			})
		}
	}
}

type failing struct{}

func (failing) Step([]G.ValueGrad) error { return errors.New("out of memory") }

// Every rank keeps its communicator open, so it is not Close that releases rank 0.
func TestStoppingReleasesTheOthers(t *testing.T) {
	for reason, stop := range map[string]func(*net, *ddpgorgonia.Solver) error{
		"the cost is NaN": func(_ *net, s *ddpgorgonia.Solver) error { return s.Stop(errors.New("the cost is NaN")) },
		"out of memory":   func(n *net, s *ddpgorgonia.Solver) error { return n.step(s) },
		`tensor 0 was "w1" (20 float32), but is now "w2" (8 float32)`: func(n *net, s *ddpgorgonia.Solver) error {
			n.weights[0], n.weights[1] = n.weights[1], n.weights[0]
			return n.step(s)
		},
	} {
		ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
			n := newNet(tensor.Float32, 0, 0, 2)
			solver, err := ddpgorgonia.NewSolver(ctx, c, []G.Solver{sgd(), failing{}}[c.Rank()], n.model())
			if err != nil {
				return err
			}
			if c.Rank() == 1 {
				err = stop(n, solver)
			}
			for i := 0; err == nil && i < 2; i++ {
				err = n.step(solver)
			}
			assert.ErrorIs(t, err, ddp.ErrStopped)
			assert.ErrorContains(t, err, "by rank 1")
			assert.ErrorContains(t, err, reason)
			return c.Barrier(ctx)
		})
	}
}

type pair struct{ value G.Value }

func (p pair) Value() G.Value         { return p.value }
func (p pair) Grad() (G.Value, error) { return nil, nil }

func TestRefusals(t *testing.T) {
	view, err := dense(tensor.Float32, 0, 0, 4, 4).Slice(G.S(0, 2), G.S(0, 2))
	require.NoError(t, err)
	good := pair{G.NewF32(1)}
	for want, bad := range map[string]G.ValueGrad{
		"tensor 1 is nil":   (*G.Node)(nil),
		"there is none yet": G.NewMatrix(G.NewGraph(), tensor.Float32, G.WithShape(2, 2)),
		"view with gaps":    pair{view},
		"it holds int":      pair{tensor.New(tensor.WithBacking([]int{1, 2}))},
		"*gorgonia.I":       pair{G.NewI(1)},
	} {
		ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
			_, err := ddpgorgonia.NewSolver(ctx, c, sgd(), []G.ValueGrad{good, bad}[:1+c.Rank()])
			assert.ErrorIs(t, err, ccl.ErrInvalid)
			assert.ErrorContains(t, err, []string{"on rank 1", want}[c.Rank()])
			return c.Barrier(ctx)
		})
	}
	assert.ErrorIs(t, new(ddpgorgonia.Solver).Step(nil), ccl.ErrInvalid)
}

func TestDifferentModels(t *testing.T) {
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		n := newNet([]tensor.Dtype{tensor.Float32, tensor.Float64}[c.Rank()], 0, 0, 2)
		_, err := ddpgorgonia.NewSolver(ctx, c, sgd(), n.model())
		assert.ErrorIs(t, err, ccl.ErrMismatch)
		assert.ErrorContains(t, err, `tensor 0 is "w1" (20 float32) on rank 0, but "w1" (20 float64) on rank 1`)
		return nil
	})
}

func TestUnevenRowsNeedSetSamples(t *testing.T) {
	alone := newNet(tensor.Float64, 0, 0, 3)
	require.NoError(t, alone.step(sgd()))
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		from, to := 2*c.Rank(), 2+c.Rank()
		n := newNet(tensor.Float64, 0, from, to)
		solver, err := ddpgorgonia.NewSolver(ctx, c, sgd(), n.model())
		if err != nil {
			return err
		}
		start := n.values()
		for setter, want := range []string{"differ in shape on ranks 0 and 1", "rank 0 has called SetSamples, but rank 1 has not"} {
			err := n.step(solver)
			assert.ErrorIs(t, err, ccl.ErrMismatch)
			assert.ErrorContains(t, err, want)
			assert.Equal(t, start, n.values())
			if c.Rank() == setter {
				solver.SetSamples(to - from)
			}
		}
		err = n.step(solver)
		assert.InDeltaSlice(t, alone.values(), n.values(), 1e-14)
		return err
	})
}

// As in an elastic job, a commit fails without updating, and a new solver takes the step again.
func TestCommit(t *testing.T) {
	alone := newNet(tensor.Float64, 0, 0, 4)
	require.NoError(t, alone.step(sgd()))
	ccltest.Run(t, ccltest.Job{Ranks: 2}, func(ctx context.Context, c *ccl.Comm) error {
		n := newNet(tensor.Float64, 0, 2*c.Rank(), 2*c.Rank()+2)
		start := n.values()
		for _, outcome := range []error{assert.AnError, nil} {
			solver, err := ddpgorgonia.NewSolver(ctx, c, sgd(), n.model())
			if err != nil {
				return err
			}
			solver.SetCommit(func(_ context.Context, update func() error) error {
				assert.Equal(t, start, n.values())
				if outcome != nil {
					return outcome
				}
				return update()
			})
			assert.Equal(t, outcome, n.step(solver))
		}
		assert.InDeltaSlice(t, alone.values(), n.values(), 1e-14)
		return nil
	})
}
