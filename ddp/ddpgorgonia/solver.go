// Package ddpgorgonia makes a Gorgonia training loop data-parallel, by wrapping its solver.
package ddpgorgonia

import (
	"context"
	"errors"
	"fmt"
	"unsafe"

	_ "go4.org/unsafe/assume-no-moving-gc" // keeps the version in go.mod: the one that Gorgonia asks for panics at start-up
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
)

// Solver averages the ranks' gradients and hands them to another solver. It is for one goroutine at a time.
type Solver struct {
	ctx     context.Context // gorgonia.Solver's Step takes none
	inner   gorgonia.Solver
	model   *ddp.Model
	params  []ddp.Param
	samples int
}

var _ gorgonia.Solver = (*Solver)(nil)

// NewSolver wraps inner, and gives every rank rank 0's weights. It is a collective, as [ddp.New] is, with the same
// errors. model is what will be passed to Step: float32 or float64 scalars and dense tensors that have their values.
// Call NewSolver before the first forward pass. ctx applies to every later call too.
func NewSolver(ctx context.Context, c *ccl.Comm, inner gorgonia.Solver, model []gorgonia.ValueGrad, opts ...ddp.Option) (*Solver, error) {
	s := &Solver{ctx: ctx, inner: inner, samples: 1}
	flaw := s.collect(model, standIn)
	if inner == nil {
		flaw = fmt.Errorf("ddpgorgonia: %w: the solver is nil", ccl.ErrInvalid)
	}
	if flaw != nil {
		_, _ = ddp.New(ctx, c, nil) // fails on every rank, so that none waits for this one
		return nil, flaw
	}
	var err error
	if s.model, err = ddp.New(ctx, c, s.params, opts...); err != nil {
		return nil, err
	}
	return s, nil
}

// SetSamples says over how many samples this rank's cost is the mean, from the next Step on. It is needed only if
// ranks differ in that, and then all must call it. With 0, this rank's gradients are ignored.
func (s *Solver) SetSamples(n int) { s.samples = n }

// Step replaces the gradients with their average over the ranks, as [ddp.Model.Average] does, and then calls the
// wrapped solver. If it fails on this rank alone, it stops the others as [Solver.Stop] does.
func (s *Solver) Step(model []gorgonia.ValueGrad) error {
	if s.model == nil {
		return errUnmade
	}
	if err := s.bind(model); err != nil {
		return s.Stop(err)
	}
	if err := s.model.Average(s.ctx, s.samples); err != nil {
		return err
	}
	if err := s.inner.Step(model); err != nil {
		return s.Stop(err)
	}
	return nil
}

// Stop takes the place of Step on a rank that cannot go on, as after a NaN cost. The others' Step then fails with
// [ddp.ErrStopped]. See [ddp.Model.Stop].
func (s *Solver) Stop(cause error) error {
	if s.model == nil {
		return errUnmade
	}
	return s.model.Stop(s.ctx, cause)
}

// Model returns the replica, for Verify, Broadcast and Close. It refers to the tensors of the latest Step.
func (s *Solver) Model() *ddp.Model { return s.model }

var errUnmade = fmt.Errorf("ddpgorgonia: %w: the solver does not come from NewSolver", ccl.ErrInvalid)

// bind follows the tensors, which a machine may replace from one run to the next.
func (s *Solver) bind(model []gorgonia.ValueGrad) error {
	err := s.collect(model, func(n gorgonia.ValueGrad, _ ccl.Buffer) (ccl.Buffer, error) {
		grad, err := n.Grad()
		if err != nil {
			return ccl.Buffer{}, err
		}
		return buffer(grad)
	})
	if err != nil {
		return err
	}
	return s.model.Rebind(s.params)
}

// standIn takes the place of a gradient, which may not exist before the first run.
func standIn(_ gorgonia.ValueGrad, value ccl.Buffer) (ccl.Buffer, error) {
	if value.DType() == ccl.Float32 {
		return ccl.Slice(make([]float32, value.Len())), nil
	}
	return ccl.Slice(make([]float64, value.Len())), nil
}

func (s *Solver) collect(model []gorgonia.ValueGrad, gradOf func(gorgonia.ValueGrad, ccl.Buffer) (ccl.Buffer, error)) error {
	s.params = s.params[:0]
	for i, n := range model {
		if node, ok := n.(*gorgonia.Node); n == nil || ok && node == nil {
			return fmt.Errorf("ddpgorgonia: %w: tensor %d is nil", ccl.ErrInvalid, i)
		}
		var p ddp.Param
		if named, ok := n.(gorgonia.Namer); ok {
			p.Name = named.Name()
		}
		var err error
		if p.Value, err = buffer(n.Value()); err != nil {
			return fmt.Errorf("ddpgorgonia: %w: the value of tensor %d %q: %w", ccl.ErrInvalid, i, p.Name, err)
		}
		if p.Grad, err = gradOf(n, p.Value); err != nil {
			return fmt.Errorf("ddpgorgonia: %w: the gradient of tensor %d %q: %w", ccl.ErrInvalid, i, p.Name, err)
		}
		s.params = append(s.params, p)
	}
	return nil
}

// buffer returns v's live memory.
func buffer(v gorgonia.Value) (b ccl.Buffer, err error) {
	switch v := v.(type) {
	case nil:
		return b, errors.New("there is none yet")
	case *gorgonia.F32:
		return ccl.Slice(unsafe.Slice((*float32)(v), 1)), nil
	case *gorgonia.F64:
		return ccl.Slice(unsafe.Slice((*float64)(v), 1)), nil
	case *tensor.Dense:
		switch {
		case !v.IsNativelyAccessible():
			return b, errors.New("it is not in the host's memory")
		case v.Dtype() == tensor.Float32:
			b = ccl.Slice(v.Float32s())
		case v.Dtype() == tensor.Float64:
			b = ccl.Slice(v.Float64s())
		default:
			return b, fmt.Errorf("it holds %v, not float32 or float64", v.Dtype())
		}
		if b.Len() != v.Shape().TotalSize() {
			return b, errors.New("it is a view with gaps between its elements")
		}
		return b, nil
	}
	return b, fmt.Errorf("it is a %T, not a dense tensor or scalar of float32 or float64", v)
}
