package ddp

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"

	"github.com/ccl/ccl"
)

// Sampling says how a data set is cut into batches.
type Sampling struct {
	Samples  int    // in the data set, at most 2^31-1
	Batch    int    // samples in one step, on all ranks together
	Seed     uint64 // decides the order of every epoch
	DropLast bool   // leave out an epoch's last batch if it is short
}

// Sampler deals out batches. Each epoch is a new shuffle that holds every sample once, and all ranks get the same
// number of steps. The batches do not depend on the number of ranks, which only divide them.
// Its methods are local, and may be called from any goroutine.
type Sampler struct {
	of         Sampling
	rank, size int

	mu    sync.Mutex
	epoch int
	order []int
}

// NewSampler returns this rank's sampler. If the ranks' arguments differ, all get [ccl.ErrMismatch].
func NewSampler(ctx context.Context, c *ccl.Comm, s Sampling) (*Sampler, error) {
	ctx, c, err := enter(ctx, c, "ddp.NewSampler")
	if err != nil {
		return nil, err
	}
	if err := same(ctx, c, "the sampling", fmt.Sprintf("%+v", s)); err != nil {
		return nil, err
	}
	switch {
	case s.Samples < 1 || s.Samples > math.MaxInt32:
		return nil, invalid("Samples is %d; the range is 1 to %d", s.Samples, math.MaxInt32)
	case s.Batch < 1:
		return nil, invalid("Batch is %d, but must be 1 or more", s.Batch)
	case s.DropLast && s.Batch > s.Samples:
		return nil, invalid("DropLast leaves no step, since Batch is %d and there are only %d samples", s.Batch, s.Samples)
	}
	return &Sampler{of: s, rank: c.Rank(), size: c.Size()}, nil
}

// Steps returns the number of steps in an epoch.
func (s *Sampler) Steps() int {
	switch {
	case s.size == 0:
		return 0
	case s.of.DropLast:
		return s.of.Samples / s.of.Batch
	}
	return (s.of.Samples-1)/s.of.Batch + 1
}

// Batch returns the indices of this rank's samples in a step. Steps count from 0 and run on through the epochs, so
// training can resume at any. The ranks' shares differ by at most one sample, and may be empty: pass the length to
// [Model.Average]. A negative step has no samples. The result stays valid, and must not be changed.
func (s *Sampler) Batch(step int) []int {
	if step < 0 || s.size == 0 {
		return nil
	}
	rest := s.shuffled(step / s.Steps())[step%s.Steps()*s.of.Batch:]
	from, to := share(min(len(rest), s.of.Batch), s.rank, s.size)
	return rest[from:to:to]
}

func (s *Sampler) shuffled(epoch int) []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.order == nil || s.epoch != epoch {
		s.epoch, s.order = epoch, rand.New(rand.NewPCG(s.of.Seed, uint64(epoch))).Perm(s.of.Samples)
	}
	return s.order
}

// share returns rank's part of n things. Parts differ by at most one, and the first ranks get the larger.
func share(n, rank, size int) (from, to int) {
	each, extra := n/size, n%size
	return rank*each + min(rank, extra), (rank+1)*each + min(rank+1, extra)
}
