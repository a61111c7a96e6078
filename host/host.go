// Package host has collectives for Go values: reductions by any function, and gathers and exchanges of any length.
//
//	type best struct{ Gain float64; Feature int32 }
//	err := host.AllReduce(ctx, c, splits, func(a, b best) best {
//		if b.Gain > a.Gain {
//			return b
//		}
//		return a
//	})
//
// The values travel as their bytes, through [ccl.Comm.OnHost], so these calls work alike on every backend and product.
// A type that holds a pointer, string, slice, map, channel, function or interface is [ccl.ErrInvalid].
// Ranks whose types differ in size get [ccl.ErrMismatch]. Types of one size are not told apart.
package host

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/ccl/ccl"
)

// window is the most bytes that AllReduce works on at a time, which a core's cache can hold.
const window = 512 << 10

// AllReduce sets each element of x, on every rank, to the fold of all ranks' elements at that index, in rank order:
// fold(fold(x0, x1), x2) and so on. Each element is folded by one rank, so all get the same bits. Ranks whose lengths
// differ get [ccl.ErrMismatch]. It needs 512 KiB of memory, or one element for each rank if that is more.
func AllReduce[T any](ctx context.Context, c *ccl.Comm, x []T, fold func(a, b T) T) error {
	var bad error
	if fold == nil {
		bad = errors.New("the function is nil")
	}
	ctx, c, err := begin[T](ctx, c, "AllReduce", fmt.Sprint(len(x), " "), bad)
	if err == nil {
		err = c.Barrier(ctx) // compares the label, whatever calls follow
	}
	if err != nil || c.Size() == 1 {
		return err
	}
	n := c.Size()
	share := min(max(1, window/n/max(1, sizeOf[T]())), (len(x)+n-1)/n)
	r := reducer[T]{c: c, fold: fold, scratch: make([]T, (n-1)*share), shares: make([][]T, n), inputs: make([][]T, n)}
	for piece := range slices.Chunk(x, max(1, n*share)) {
		if err := r.reduce(ctx, piece); err != nil {
			return err
		}
	}
	return nil
}

// AllGather returns every rank's elements, of any lengths, in rank order.
func AllGather[T any](ctx context.Context, c *ccl.Comm, mine []T) ([][]T, error) {
	ctx, c, err := begin[T](ctx, c, "AllGather", "", nil)
	if err != nil {
		return nil, err
	}
	lengths := make([]int64, c.Size())
	if err := c.AllGather(ctx, ccl.Slice(lengths), ccl.Slice([]int64{int64(len(mine))})); err != nil {
		return nil, err
	}
	whole, parts := allocate[T](lengths)
	if err := c.AllGatherV(ctx, bytesOf(whole), bytesOf(mine), sizesOf(parts)); err != nil {
		return nil, err
	}
	return parts, nil
}

// AllToAll sends parts[r], of any length, to rank r, and returns what each rank sent to this one. Every rank gives one
// part for each rank. With empty parts for all but one rank it is a gather, and from all but one a scatter.
func AllToAll[T any](ctx context.Context, c *ccl.Comm, parts [][]T) ([][]T, error) {
	var bad error
	if len(parts) != c.Size() {
		bad = fmt.Errorf("there are %d parts for %d ranks", len(parts), c.Size())
	}
	ctx, c, err := begin[T](ctx, c, "AllToAll", "", bad)
	if err != nil {
		return nil, err
	}
	mine, lengths := make([]int64, c.Size()), make([]int64, c.Size())
	for r, part := range parts {
		mine[r] = int64(len(part))
	}
	if err := c.AllToAll(ctx, ccl.Slice(lengths), ccl.Slice(mine)); err != nil {
		return nil, err
	}
	whole, received := allocate[T](lengths)
	if err := c.AllToAllV(ctx, bytesOf(whole), bytesOf(slices.Concat(parts...)), sizesOf(received), sizesOf(parts)); err != nil {
		return nil, err
	}
	return received, nil
}

// begin returns the context and the handle for the calls of op, or refuses it. bad is what else is wrong with it.
func begin[T any](ctx context.Context, c *ccl.Comm, op, length string, bad error) (context.Context, *ccl.Comm, error) {
	if t := reflect.TypeFor[T](); hasPointers(t) {
		bad = fmt.Errorf("%v holds a pointer, which would mean nothing on another rank", t)
	}
	if bad != nil && c.Err() == nil {
		// A refused call counts in the sequence, so this rank's next cannot pair with the one that the others are in.
		_ = c.Await(ctx, -1)
		return nil, nil, &ccl.Error{Op: "host." + op, Backend: c.Backend(), Rank: c.Rank(), Err: fmt.Errorf("%w: %w", ccl.ErrInvalid, bad)}
	}
	return ccl.LabelCalls(ctx, fmt.Sprintf("host.%s of %selements of %d bytes", op, length, sizeOf[T]())), c.OnHost(), nil
}

func hasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return hasPointers(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if hasPointers(field.Type) {
				return true
			}
		}
		return false
	default:
		return t.Kind() > reflect.Complex128
	}
}

func sizeOf[T any]() int { return int(reflect.TypeFor[T]().Size()) }

func bytesOf[T any](x []T) ccl.Buffer {
	return ccl.Slice(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(x))), len(x)*sizeOf[T]()))
}

func sizesOf[T any](parts [][]T) []int {
	sizes := make([]int, len(parts))
	for i, part := range parts {
		sizes[i] = len(part) * sizeOf[T]()
	}
	return sizes
}

// allocate returns memory for parts of the given lengths, whole and cut. Appending to a part spares the next.
func allocate[T any](lengths []int64) (whole []T, parts [][]T) {
	var total int64
	for _, n := range lengths {
		total += n
	}
	whole = make([]T, total)
	rest := whole
	for _, n := range lengths {
		parts, rest = append(parts, rest[:n:n]), rest[n:]
	}
	return whole, parts
}
