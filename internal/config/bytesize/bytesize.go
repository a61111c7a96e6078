// Package bytesize reads and writes numbers of bytes. All units are powers of 1024.
package bytesize

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/ccl/ccl/hal"
)

var pattern = regexp.MustCompile(`^(\d+)(\.\d+)? ?(?:([KMGT])I?)?B?$`)

// Parse reads a size of at most limit bytes, with an optional unit K, M, G or T: 8, 64K, 1.5GiB.
func Parse(text string, limit int) (int, error) {
	m := pattern.FindStringSubmatch(strings.ToUpper(text))
	if m == nil {
		return 0, fmt.Errorf("%q is no size; write bytes, or such as 64K, 128M or 1G", text)
	}
	shift := 0
	if m[3] != "" {
		shift = 10 * (1 + strings.Index("KMGT", m[3]))
	}
	whole, err := strconv.Atoi(m[1])
	fraction, _ := strconv.ParseFloat("0"+m[2], 64) // the pattern has checked it
	rest := int(math.Ldexp(fraction, shift))
	if err != nil || whole > limit>>shift || rest > limit-whole<<shift {
		return 0, fmt.Errorf("%s is over the limit of %s", text, Format(limit))
	}
	return whole<<shift + rest, nil
}

// ParseExact is Parse without a limit, for a size that must not be rounded. Its error wraps hal.ErrInvalid.
func ParseExact(text string) (int, error) {
	size, err := Parse(text, math.MaxInt)
	if err != nil || strings.Contains(text, ".") {
		return 0, fmt.Errorf("%w: size %q; use a whole number of bytes, or of K, M, G or T", hal.ErrInvalid, text)
	}
	return size, nil
}

// Format writes a size in the largest unit that divides it, as Parse reads it.
func Format(size int) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for size > 0 && size%1024 == 0 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprint(size, " ", units[0])
}
