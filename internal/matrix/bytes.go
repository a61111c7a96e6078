package matrix

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/ccl/ccl/hal"
)

// ParseBytes reads a size such as 4096, 32M or 1GiB. All units are powers of 1024.
func ParseBytes(text string) (int, error) {
	number, shift := strings.TrimSuffix(strings.ToUpper(text), "B"), 0
	for i, unit := range []string{"K", "M", "G", "T"} {
		if rest, ok := strings.CutSuffix(strings.TrimSuffix(number, "I"), unit); ok {
			number, shift = rest, 10*(i+1)
			break
		}
	}
	n, err := strconv.Atoi(strings.TrimSpace(number))
	if err != nil || n < 0 || n > math.MaxInt>>shift {
		return 0, fmt.Errorf("%w: size %q; use a whole number of bytes, or of K, M, G or T", hal.ErrInvalid, text)
	}
	return n << shift, nil
}
