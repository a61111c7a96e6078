package ddpgomlx

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gomlx/compute"
	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/ddp"
	"github.com/ccl/ccl/hal"
)

// variable is one that the ranks share. gradient is nil unless it is trained.
type variable struct{ value, gradient *model.Variable }

// isOwn reports whether v is meant to differ between ranks.
func isOwn(v *model.Variable) bool { return isRandom(v) || strings.HasPrefix(v.Path(), ownScope+"/") }

// replica is a set of variables as a ddp.Model.
type replica struct {
	key       string
	variables []variable
	backend   compute.Backend
	model     *ddp.Model
	gradients *gradients
	steps     int
	blank     []uint64 // stands for the values in calls that do not read them, so that those can stay on their device
}

func newReplica(backend compute.Backend, variables []variable) *replica {
	// A checkpoint changes the order in which variables come to exist.
	slices.SortFunc(variables, func(a, b variable) int { return strings.Compare(a.value.Path(), b.value.Path()) })
	var key strings.Builder
	for _, v := range variables {
		fmt.Fprintf(&key, "%q %v %t\n", v.value.Path(), v.value.Shape(), v.gradient != nil)
	}
	return &replica{key: key.String(), variables: variables, backend: backend}
}

// share is a collective that makes r's model, and so gives all ranks rank 0's values. It returns rank 0's seed.
func (o *Optimizer) share(r *replica) (seed int64, err error) {
	var largest int64
	for _, v := range r.variables {
		largest = max(largest, v.value.Shape().ByteSize())
	}
	r.blank = make([]uint64, (largest+7)/8)
	mine := facts{o.seed()}
	err = r.lend(true, o.Stop, func(params []ddp.Param) error {
		all, err := o.meet(sharing, mine)
		if err != nil {
			return err
		}
		seed = all[0][0]
		r.model, err = ddp.New(o.ctx, o.comm, params, o.options...)
		return err
	})
	return seed, o.abandon(err)
}

// replicaOf returns the replica of these variables. If they are new, that is a collective, which broadcasts them.
func (o *Optimizer) replicaOf(backend compute.Backend, variables []variable) (*replica, error) {
	r := newReplica(backend, variables)
	for _, known := range o.replicas {
		if known.key == r.key {
			known.variables = variables
			return known, nil
		}
	}
	seed, err := o.share(r)
	if err != nil {
		return nil, err
	}
	r.gradients = newGradients(o.store, r)
	o.replicas = append(o.replicas, r)
	if err := cmp.Or(o.reseed(backend, seed), o.keep()); err != nil {
		return nil, o.Stop(err)
	}
	return r, nil
}

func (o *Optimizer) syncReplicas() error {
	if len(o.replicas) == 0 {
		_, err := o.meet(syncing, facts{})
		return err
	}
	for _, r := range o.replicas {
		err := o.withModel(r, true, func() error {
			if _, err := o.meet(syncing, facts{}); err != nil {
				return err
			}
			if err := r.model.Verify(o.ctx); err != nil {
				return err
			}
			return r.model.Broadcast(o.ctx, 0)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *replica) close() error {
	r.gradients.finalize()
	return r.model.Close()
}

// withModel calls use while r's model has the memory that lend gives.
func (o *Optimizer) withModel(r *replica, values bool, use func() error) error {
	var local error
	err := r.lend(values, o.Stop, func(params []ddp.Param) error {
		if local = r.model.Rebind(params); local != nil {
			return nil
		}
		return use()
	})
	if local != nil {
		return o.Stop(local)
	}
	return o.abandon(err)
}

// lend calls use with the memory of the gradients, and of the values if they are wanted. If that cannot be had, it
// calls stop instead.
func (r *replica) lend(values bool, stop func(error) error, use func([]ddp.Param) error) error {
	params := make([]ddp.Param, len(r.variables))
	var loans []loan
	for i, v := range r.variables {
		p, t := &params[i], dtypeOf(v.value.DType())
		p.Name = v.value.Path()
		p.Value = ccl.SliceAs(r.blank, t).Sub(0, int(v.value.Shape().ByteSize())/t.Size())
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
	from *model.Variable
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
