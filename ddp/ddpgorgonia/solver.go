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
	comm    *ccl.Comm
	inner   gorgonia.Solver
	model   *ddp.Model
	params  []ddp.Param
	latest  []gorgonia.ValueGrad
	samples int
	counted bool // SetSamples has been called
	commit  func(context.Context, func() error) error
}

var _ gorgonia.Solver = (*Solver)(nil)

// NewSolver wraps inner, and gives every rank rank 0's weights. It is a collective, as [ddp.New] is, with the same
// errors. model is what will be passed to Step: float32 or float64 scalars and dense tensors that have their values.
// Call NewSolver before the first forward pass. ctx applies to every later call too.
func NewSolver(ctx context.Context, c *ccl.Comm, inner gorgonia.Solver, model []gorgonia.ValueGrad, opts ...ddp.Option) (*Solver, error) {
	s := &Solver{ctx: ctx, comm: c.ForTraining(), inner: inner, latest: model, samples: 1}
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

// SetSamples says over how many samples this rank's cost is the mean, from the next Step on. With 0, this rank's
// gradients are ignored. Until all ranks have called it, Step fails with [ccl.ErrMismatch] if some have, or if the
// inputs of their graphs differ in shape.
func (s *Solver) SetSamples(n int) { s.samples, s.counted = n, true }

// SetCommit has each step of the wrapped solver run by commit, such as the Commit of an elastic.Group. Step returns
// commit's error as it is, and does not stop the other ranks. nil turns that off.
func (s *Solver) SetCommit(commit func(ctx context.Context, update func() error) error) {
	s.commit = commit
}

// Step replaces the gradients with their average over the ranks, as [ddp.Model.Average] does, and then calls the
// wrapped solver. If it fails on this rank alone, it stops the others as [Solver.Stop] does.
// A step that fails zeroes the gradients, as a solver does, because a machine adds those of its next run to them.
func (s *Solver) Step(model []gorgonia.ValueGrad) error {
	if s.model == nil {
		return errUnmade
	}
	if err := s.bind(model); err != nil {
		return s.Stop(err)
	}
	s.latest = model
	err := s.compareInputs(model)
	if err == nil {
		err = s.model.Average(s.ctx, s.samples)
	}
	if err == nil {
		err = s.update(model)
	}
	if err != nil {
		s.zeroGradients()
	}
	return err
}

func (s *Solver) update(model []gorgonia.ValueGrad) error {
	if s.commit != nil {
		return s.commit(s.ctx, func() error { return s.inner.Step(model) })
	}
	if err := s.inner.Step(model); err != nil {
		return s.Stop(err)
	}
	return nil
}

func (s *Solver) zeroGradients() {
	for _, n := range s.latest {
		if grad, err := n.Grad(); err == nil {
			if b, err := buffer(grad); err == nil {
				clear(b.Bytes())
			}
		}
	}
}

// Stop takes the place of Step on a rank that cannot go on, as after a NaN cost. The others' Step then fails with
// [ddp.ErrStopped]. See [ddp.Model.Stop].
func (s *Solver) Stop(cause error) error {
	if s.model == nil {
		return errUnmade
	}
	s.zeroGradients()
	_, _ = s.gather(stopping) // if the communicator is broken, the model's Stop says so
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
