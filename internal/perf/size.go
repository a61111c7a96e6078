package perf

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Limits on a sweep.
const (
	MaxSize  = 1 << 40
	MaxSizes = 10_000
)

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?$`)

// ParseSize reads a number of bytes with an optional suffix K, M, G or T, which are powers of 1024: 8, 64K, 1.5GiB.
func ParseSize(text string) (int, error) {
	m := sizePattern.FindStringSubmatch(strings.ToUpper(text))
	if m == nil {
		return 0, fmt.Errorf("%q is no size; write bytes, or such as 64K, 128M or 1G", text)
	}
	size, err := strconv.ParseFloat(m[1], 64)
	if m[2] != "" {
		size *= float64(int(1) << (10 * (1 + strings.Index("KMGT", m[2]))))
	}
	if err != nil || size > MaxSize {
		return 0, fmt.Errorf("%s is over the limit of %s", text, FormatSize(MaxSize))
	}
	return int(size), nil
}

// FormatSize writes bytes in the largest unit that divides them, as ParseSize reads it.
func FormatSize(size int) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for size > 0 && size%1024 == 0 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprint(size, " ", units[0])
}

// Sweep lists the sizes from first up to last. They grow by step bytes if that is positive, and otherwise by factor.
func Sweep(first, last, factor, step int) ([]int, error) {
	switch {
	case first > last:
		return nil, fmt.Errorf("the smallest size, %s, is above the largest, %s", FormatSize(first), FormatSize(last))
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
