package verify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
)

// assortment returns an accepted case of every operation that has one, with two of Send so that matching in list
// order shows. Recv is left out: in a batch, Send's case covers it.
func (s *suite) assortment(ctx context.Context) (cases []Case, err error) {
	if _, err := s.baseline(ctx); err != nil {
		return nil, err
	}
	for _, k := range hal.Kinds() {
		if k == hal.Recv {
			continue
		}
		cs, ok, err := s.accepted(ctx, k)
		if err != nil {
			return nil, err
		}
		if !ok {
			continue
		}
		if k == hal.Send {
			cs.Root = 1 % s.comm.Size()
			cases = append(cases, cs)
			cs.Seed++
		}
		cases = append(cases, cs)
	}
	return cases, nil
}

// batches runs one Batch of everything, twice, and then one with a member that many products refuse.
func (s *suite) batches(ctx context.Context) error {
	cases, err := s.assortment(ctx)
	if err != nil {
		return err
	}
	for _, cases := range [][]Case{cases, {cases[0], s.vary(hal.AllReduce, hal.Uint16, hal.Prod)}} {
		trials, err := s.Load(ctx, cases...)
		if err != nil {
			return err
		}
		b := batchOf(trials)
		for range 2 {
			_, foretold := s.comm.Check(b)
			if err := s.judge(ctx, trials, foretold, s.comm.Do(ctx, b)); err != nil {
				return err
			}
			for _, t := range trials {
				if err := t.Refill(ctx); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// starts has everything outstanding at once, from one Batch that is reused, and ends with a blocking call,
// which must come after it all.
func (s *suite) starts(ctx context.Context) error {
	cases, err := s.assortment(ctx)
	if err != nil {
		return err
	}
	last := cases[0]
	last.Seed++
	trials, err := s.Load(ctx, append(cases, last)...)
	if err != nil {
		return err
	}
	var b ccl.Batch
	works := make([]*ccl.Work, len(cases))
	for i := range works {
		trials[i].Add(&b)
		works[i] = s.comm.Start(ctx, &b)
		b.Reset()
	}
	outcome := trials[len(cases)].Do(ctx)
	var failure error
	for _, w := range works {
		<-w.Done()
		if failure == nil {
			failure = w.Wait()
		}
	}
	if failure != nil {
		outcome = failure
	}
	return s.judge(ctx, trials, nil, outcome)
}

// enqueues puts each operation on the default stream. One that the library has itself may not be refused,
// unless the host has to carry it between backends or products.
func (s *suite) enqueues(ctx context.Context) error {
	cases, err := s.assortment(ctx)
	if err != nil {
		return err
	}
	can, err := CanEnqueue(ctx, s.comm)
	if err != nil {
		return err
	}
	for _, cs := range cases {
		cs.Place = Allocated
		trials, err := s.Load(ctx, cs)
		if err != nil {
			return err
		}
		b := batchOf(trials)
		verdict, foretold := s.comm.Check(b)
		w, outcome := s.comm.Enqueue(ctx, 0, b)
		if outcome == nil {
			outcome = w.Wait()
		} else if verdict != caps.Native || !can {
			foretold = outcome // it may need the host, which Check does not tell
		}
		if err := s.judge(ctx, trials, foretold, outcome); err != nil {
			return fmt.Errorf("enqueue: %w", err)
		}
	}
	return nil
}

// copies passes bytes from a slice through two places on the device and another slice to a third.
func (s *suite) copies(ctx context.Context) (err error) {
	const n = 3*period + 1
	device, err := s.comm.Alloc(2*n+1, ccl.Uint8)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.comm.Free(device)) }()

	first, middle, last := make([]byte, n), make([]byte, n), make([]byte, n)
	for i := range first {
		first[i] = byte(mix(uint64(i)))
	}
	want := slices.Clone(first)
	hops := []ccl.Buffer{ccl.Slice(first), device.Sub(0, n), device.Sub(n+1, 2*n+1), ccl.Slice(middle), ccl.Slice(last)}
	for i := range hops[1:] {
		if err := s.comm.Copy(ctx, hops[i+1], hops[i]); err != nil {
			return err
		}
	}
	if bytes.Equal(last, want) && bytes.Equal(first, want) {
		s.row.Passed++
	} else {
		s.fail("bytes copied to the device, within it and back have changed")
	}
	return nil
}

// splits parts the even ranks from the odd ones, each in reverse order, and leaves rank 2 out.
func (s *suite) splits(ctx context.Context) (err error) {
	colorOf := func(rank int) int {
		if rank == 2 {
			return -1
		}
		return rank % 2
	}
	rank := s.comm.Rank()
	var members []int
	for r := s.comm.Size() - 1; r >= 0; r-- {
		if colorOf(r) == colorOf(rank) {
			members = append(members, r)
		}
	}

	child, err := s.comm.Split(ctx, colorOf(rank), -rank)
	switch {
	case errors.Is(err, ccl.ErrUnsupported): // a product may allow only one communicator
		s.row.Refused++
		s.splitRefused = true
	case err != nil:
		return err
	case (child == nil) != (colorOf(rank) < 0):
		return fmt.Errorf("split: color %d gave communicator %v", colorOf(rank), child)
	case child != nil:
		if err := errors.Join(s.child(ctx, child, members), child.Close()); err != nil {
			return fmt.Errorf("split: %w", err)
		}
	}
	cs, err := s.baseline(ctx)
	if err != nil {
		return err
	}
	return s.direct(ctx, cs)
}

func (s *suite) child(ctx context.Context, c *ccl.Comm, members []int) error {
	if want := slices.Index(members, s.comm.Rank()); c.Rank() != want || c.Size() != len(members) {
		return fmt.Errorf("became rank %d of %d, want %d of %d", c.Rank(), c.Size(), want, len(members))
	}
	// Siblings have different seeds, so data that crosses between them is wrong.
	inner := &suite{Workspace: NewWorkspace(c), row: s.row, seed: 1000 * members[0]}
	cases, err := inner.assortment(ctx)
	for _, cs := range cases {
		if err == nil {
			err = inner.direct(ctx, cs)
		}
	}
	for _, failure := range inner.report.Failures {
		s.report.Failures = append(s.report.Failures, fmt.Errorf("split from rank %d: %w", s.comm.Rank(), failure))
	}
	return errors.Join(err, inner.Close())
}

// invalid makes the same bad calls on every rank, and then a good one.
func (s *suite) invalid(ctx context.Context) error {
	c, n := s.comm, s.comm.Size()
	memory := make([]float32, 8)
	for i := range memory {
		memory[i] = float32(i + 1)
	}
	want, all := slices.Clone(memory), ccl.Slice(memory)
	dst, src := all.Sub(0, 4), all.Sub(4, 8)
	var overlapping ccl.Batch
	overlapping.AllReduce(dst, src, ccl.Sum)
	overlapping.Broadcast(dst, 0)

	for _, bad := range []struct {
		name string
		err  error
	}{
		{"lengths that differ", c.AllReduce(ctx, dst.Sub(0, 3), src, ccl.Sum)},
		{"types that differ", c.AllReduce(ctx, ccl.SliceAs(memory[:4], ccl.Int32), src, ccl.Sum)},
		{"no reduction", c.AllReduce(ctx, dst, src, 0)},
		{"a partial overlap", c.AllReduce(ctx, all.Sub(1, 5), src, ccl.Sum)},
		{"bounds outside the buffer", c.Broadcast(ctx, all.Sub(4, 9), 0)},
		{"a root that is no rank", c.Broadcast(ctx, dst, n)},
		{"a peer that is no rank", c.Send(ctx, src, -1)},
		{"too many counts", c.AllGatherV(ctx, dst, src, make([]int, n+1))},
		{"an overlap across a batch", c.Do(ctx, &overlapping)},
	} {
		var detail *ccl.Error
		switch {
		case !errors.Is(bad.err, ccl.ErrInvalid):
			s.fail("%s: got %v, want ErrInvalid", bad.name, fmt.Sprint(bad.err))
		case !errors.As(bad.err, &detail) || detail.Rank != c.Rank() || detail.Backend != c.Backend():
			s.fail("%s: not a *ccl.Error with this rank and backend: %w", bad.name, bad.err)
		default:
			s.row.Passed++
		}
	}
	if !slices.Equal(memory, want) {
		s.fail("an invalid call wrote to its buffers")
	}
	cs, err := s.baseline(ctx)
	if err != nil {
		return err
	}
	return s.direct(ctx, cs)
}
