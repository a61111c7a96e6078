package perf

import (
	"fmt"

	"github.com/ccl/ccl/internal/config/bytesize"
)

// Limits on a sweep.
const (
	MaxSize  = 1 << 40
	MaxSizes = 10_000
)

// Sweep lists the sizes from first up to last. They grow by step bytes if that is positive, and otherwise by factor.
func Sweep(first, last, factor, step int) ([]int, error) {
	switch {
	case first > last:
		return nil, fmt.Errorf("the smallest size, %s, is above the largest, %s", bytesize.Format(first), bytesize.Format(last))
	case step <= 0 && factor < 2 && first < last:
		return nil, fmt.Errorf("a factor of %d never reaches the largest size; use 2 or more", factor)
	}
	var sizes []int
	for size := first; size <= last; {
		if sizes = append(sizes, size); len(sizes) > MaxSizes {
			return nil, fmt.Errorf("the sweep is over the limit of %d sizes; take larger steps", MaxSizes)
		}
		switch {
		case step > 0:
			size += step
		case size == 0:
			size = 1
		case size == last || factor > last/size:
			return sizes, nil
		default:
			size *= factor
		}
	}
	return sizes, nil
}
