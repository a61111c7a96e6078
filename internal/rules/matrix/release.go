package matrix

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ccl/ccl/hal"
)

// parseVersion returns the leading numbers of a version, at least two, or else nil.
// What follows them, as in 8.1.RC1, v2.28.9-1 or 9.1.0-beta.1, is ignored.
func parseVersion(s string) []int {
	s = strings.TrimPrefix(strings.ToLower(s), "v")
	if i := strings.IndexAny(s, "-+_"); i >= 0 {
		s = s[:i]
	}
	var numbers []int
	for part := range strings.SplitSeq(s, ".") {
		n, err := strconv.Atoi(part)
		if err != nil {
			break
		}
		numbers = append(numbers, n)
	}
	if len(numbers) < 2 {
		return nil
	}
	return numbers
}

// findRelease returns the newest listed release that is not newer than name.
// A name without a patch number, such as 2.28, stands for the whole series.
func (b *rulebook) findRelease(product, name string) (string, error) {
	if name == "" {
		return b.Releases[0], nil
	}
	version, library := parseVersion(name), strings.ToLower(b.Library)
	if rest, ok := strings.CutPrefix(strings.ToLower(name), library); ok {
		version = parseVersion(strings.TrimLeft(rest, " -_"))
	}
	listed := strings.Join(b.Releases, ", ")
	if version == nil {
		return "", fmt.Errorf("%w: unknown release %q; %s has rules for %s %s", hal.ErrInvalid, name, product, b.Library, listed)
	}
	version = b.unalias(version)
	for _, release := range slices.Backward(b.Releases) {
		if !newer(parseVersion(release), version) {
			return release, nil
		}
	}
	return "", fmt.Errorf("%w: release %q is older than any with rules for %s; use %s %s or newer",
		hal.ErrInvalid, name, product, b.Library, listed)
}

// unalias translates a version in the numbering of b.ReleaseAliases, which starts above the library's own.
// One that lies between the two numberings gives a version older than all.
func (b *rulebook) unalias(version []int) []int {
	if len(b.ReleaseAliases) == 0 || version[0] <= parseVersion(b.Releases[len(b.Releases)-1])[0] {
		return version
	}
	nearest, result := []int{0, 0}, []int{0, 0}
	for alias, release := range b.ReleaseAliases {
		if v := parseVersion(alias); !newer(v, version) && newer(v, nearest) {
			nearest, result = v, parseVersion(release)
		}
	}
	return result
}

// newer compares two versions as far as both go.
func newer(a, b []int) bool {
	n := min(len(a), len(b))
	return slices.Compare(a[:n], b[:n]) > 0
}

func (b *rulebook) checkReleases() error {
	for i, release := range b.Releases {
		v := parseVersion(release)
		if v == nil || i > 0 && !newer(v, parseVersion(b.Releases[i-1])) {
			return fmt.Errorf("release %q is no version, or out of order", release)
		}
	}
	for alias, release := range b.ReleaseAliases {
		if parseVersion(alias) == nil || parseVersion(release) == nil {
			return fmt.Errorf("release alias %q is not a pair of versions", alias)
		}
	}
	return nil
}
