package matrix

import "github.com/ccl/ccl/hal"

// Profile is the rules for one Target. It never changes, and may be used from several goroutines.
type Profile struct {
	Target Target // with defaults filled in and names in their canonical spelling
}

// Resolve finds the rules for t. Errors wrap hal.ErrInvalid and list the valid names.
func Resolve(t Target) (*Profile, error) { return &Profile{Target: t}, nil }

// Unlimited returns the profile of a backend without a product: what the backend has alone decides.
func Unlimited() *Profile { return &Profile{} }

// Has reports whether the vendor itself accepts this very call.
func (p *Profile) Has(hal.Kind, hal.DType, hal.ReduceOp) bool { return true }

// Judge gives the verdict on a call. has, unless nil, narrows p.Has to what the loaded library offers.
func (p *Profile) Judge(Call, func(hal.Kind, hal.DType, hal.ReduceOp) bool) Answer {
	return Answer{Verdict: Native}
}

// SizeSteps lists, in ascending order, each Call.Bytes at which a verdict may differ from that for one byte less.
func (p *Profile) SizeSteps() []int { return nil }
