package ddpgomlx

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlctx "github.com/gomlx/gomlx/pkg/ml/context"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/hal"
)

// variable is one that the ranks share. gradient is nil unless it is trained.
type variable struct{ value, gradient *mlctx.Variable }

// isOwn reports whether v is meant to differ between ranks.
func isOwn(v *mlctx.Variable) bool {
	return v.Name() == mlctx.RNGStateVariableName || strings.HasPrefix(v.Scope()+"/", scope+"/")
}

// replica is a set of variables as a ddp.Model.
type replica struct {
	key       string
	variables []variable
	model     *ddp.Model
	stepped   bool
	blank     []uint64 // stands for the values in calls that do not read them, so that those can stay on their device
}

// replicaOf returns the replica of these variables. If they are new, that is a collective, which broadcasts them.
func (o *Optimizer) replicaOf(variables []variable) (*replica, error) {
	// A checkpoint changes the order in which variables come to exist.
	slices.SortFunc(variables, func(a, b variable) int { return strings.Compare(a.value.ScopeAndName(), b.value.ScopeAndName()) })
	var key strings.Builder
	var largest uintptr
	for _, v := range variables {
		fmt.Fprintf(&key, "%q %v %t\n", v.value.ScopeAndName(), v.value.Shape(), v.gradient != nil)
		largest = max(largest, v.value.Shape().Memory())
	}
	for _, r := range o.replicas {
		if r.key == key.String() {
			r.variables = variables
			return r, nil
		}
	}

	if err := o.compareFirstBatch(); err != nil {
		return nil, err
	}
	r := &replica{key: key.String(), variables: variables, blank: make([]uint64, (largest+7)/8)}
	err := r.lend(true, o.Stop, func(params []ddp.Param) (err error) {
		r.model, err = ddp.New(o.ctx, o.comm, params, o.options...)
		return err
	})
	if err != nil {
		return nil, err
	}
	o.replicas = append(o.replicas, r)
	return r, nil
}

// compareFirstBatch only warns: independent shuffles still give a fair sample, and GoMLX's own cannot be seeded.
func (o *Optimizer) compareFirstBatch() error {
	var mine []byte
	if sum := o.firstBatch.Load(); sum != nil {
		mine = *sum
	}
	all, err := ddp.AllGatherBytes(o.ctx, o.comm, mine)
	for rank, theirs := range all {
		if o.comm.Rank() == 0 && len(o.replicas) == 0 && !bytes.Equal(theirs, mine) {
			slog.Warn("ddpgomlx: Shard was given different batches on two ranks, so an epoch will repeat some "+
				"samples and miss others; shuffle alike, or leave out Shard if each rank has data of its own", "ranks", []int{0, rank})
			break
		}
	}
	return err
}

// average has the values at hand for the first step, which compares them.
func (r *replica) average(ctx context.Context, samples int, stop func(error) error) error {
	return r.lend(!r.stepped, stop, func(params []ddp.Param) error {
		if err := r.model.Rebind(params); err != nil {
			return stop(err)
		}
		err := r.model.Average(ctx, samples)
		r.stepped = r.stepped || err == nil
		return err
	})
}

func (r *replica) sync(ctx context.Context, stop func(error) error) error {
	return r.lend(true, stop, func(params []ddp.Param) error {
		if err := r.model.Rebind(params); err != nil {
			return stop(err)
		}
		if err := r.model.Verify(ctx); err != nil {
			return err
		}
		return r.model.Broadcast(ctx, 0)
	})
}

// lend calls use with the memory of the gradients, and of the values if they are wanted. If that cannot be had, it
// calls stop instead.
func (r *replica) lend(values bool, stop func(error) error, use func([]ddp.Param) error) error {
	params := make([]ddp.Param, len(r.variables))
	var loans []loan
	for i, v := range r.variables {
		p, t := &params[i], dtypeOf(v.value.DType())
		p.Name = v.value.ScopeAndName()
		p.Value = ccl.SliceAs(r.blank, t).Sub(0, int(v.value.Shape().Memory())/t.Size())
		if values {
			loans = append(loans, loan{v.value, &p.Value})
		}
		if v.gradient != nil {
			loans = append(loans, loan{v.gradient, &p.Grad})
		}
	}
	var result error
	if err := borrow(loans, map[*tensors.Tensor]ccl.Buffer{}, func() { result = use(params) }); err != nil {
		return stop(err)
	}
	return result
}

type loan struct {
	from *mlctx.Variable
	to   *ccl.Buffer
}

// borrow nests the loans, since GoMLX lends a tensor's memory only during a callback, and holds its lock meanwhile.
func borrow(loans []loan, held map[*tensors.Tensor]ccl.Buffer, use func()) error {
	if len(loans) == 0 {
		use()
		return nil
	}
	t, err := loans[0].from.Value()
	if err != nil {
		return err
	}
	if b, ok := held[t]; ok || t.Size() == 0 {
		*loans[0].to = b
		return borrow(loans[1:], held, use)
	}
	var inner error
	err = t.MutableBytes(func(data []byte) {
		held[t] = ccl.SliceAs(data, dtypeOf(t.DType()))
		*loans[0].to = held[t]
		inner = borrow(loans[1:], held, use)
	})
	return cmp.Or(err, inner)
}

// dtypeOf goes by GoMLX's type, since its two half types are both a uint16 to Go.
func dtypeOf(t dtypes.DType) ccl.DType {
	if same, err := hal.ParseDType(t.RealDType().String()); err == nil { // a complex number is two floats
		return same
	}
	if same, err := hal.ParseDType(t.String()); err == nil {
		return same
	}
	return ccl.Uint8 // can be broadcast, but not averaged
}
