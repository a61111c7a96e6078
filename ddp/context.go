package ddp

import (
	"context"
	"reflect"

	"github.com/ccl/ccl"
)

var errNilContext = invalid("the context is nil")

// enter checks the arguments that every collective function has, and returns the context and handle to make it with.
// The label keeps its calls from pairing with those of a rank that is elsewhere.
func enter(ctx context.Context, c *ccl.Comm, label string) (context.Context, *ccl.Comm, error) {
	switch {
	case ctx == nil:
		return nil, nil, errNilContext
	case c.Size() == 0:
		return nil, nil, invalid("the communicator is nil")
	}
	return ccl.LabelCalls(ctx, label), c.ForTraining(), nil
}

// contexts are those that a model has derived from its caller's latest, kept so that a warm call allocates nothing.
type contexts struct {
	given    context.Context // nil if comparing it would panic
	labelled map[string]context.Context
	detached context.Context
}

func (s *contexts) label(ctx context.Context, label string) context.Context {
	if s.given != ctx {
		if *s = (contexts{labelled: s.labelled}); s.labelled == nil {
			s.labelled = map[string]context.Context{}
		}
		if clear(s.labelled); reflect.ValueOf(ctx).Comparable() {
			s.given = ctx
		}
	}
	if s.labelled[label] == nil {
		s.labelled[label] = ccl.LabelCalls(ctx, label)
	}
	return s.labelled[label]
}

// detach returns a step's context for work that outlasts the step, and so may outlast its caller's context.
func (s *contexts) detach(step context.Context) context.Context {
	if s.detached == nil {
		s.detached = context.WithoutCancel(step)
	}
	return s.detached
}
