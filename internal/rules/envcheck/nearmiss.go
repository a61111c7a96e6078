package envcheck

import (
	"math/bits"
	"slices"
	"strings"
)

// longestName is more than the length of any variable's name.
const longestName = 64

// unknown remarks on a name that no catalogue has, or returns nil if it may well be another program's.
func (x *index) unknown(name string) *remark {
	if meant := x.misspelt(name); meant != "" {
		return reject("ccl has no such setting, and refuses to start; did you mean %s?", meant)
	}
	if meant := x.likely(name); meant != "" {
		return warn("no library is known to read this name; did you mean %s?", meant)
	}
	if c := x.owner(name); c != nil && c.own() {
		return warn("ccl reads no such variable")
	}
	return nil
}

// owner returns the catalogue whose prefix the name has, or nil.
func (x *index) owner(name string) *Catalogue {
	for _, c := range x.catalogues {
		if slices.ContainsFunc(c.Prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			return c
		}
	}
	return nil
}

// likely returns the variable of which name is a near miss, or "".
//
// Libraries of this kind share most of their names and differ in the prefix, and each has more variables than it
// documents. So a name is never corrected from one prefix of the form *CCL_ to another, unless that one is inherited.
func (x *index) likely(name string) string {
	upper := strings.ToUpper(name)
	owner := x.owner(upper)
	if len(name) > longestName || owner != nil && slices.Contains(owner.Others, name) {
		return ""
	}
	prefix, rest, _ := strings.Cut(upper, "_")
	best, least := "", longestName
	letters := lettersOf(upper)
	for i, known := range x.names {
		// Two edits add at most two letters and remove at most two. This spares nearly all the work below.
		if max(len(known)-len(name), len(name)-len(known)) > 3 || bits.OnesCount64(letters^x.letters[i]) > 4 && !strings.HasSuffix(known, rest) {
			continue
		}
		knownPrefix, knownRest, _ := strings.Cut(known, "_")
		cost, allowed := longestName, 1
		switch {
		case !slices.Contains(x.variables[known].catalogue.Prefixes, strings.TrimSuffix(known, knownRest)):
			// a name without a library's prefix is near only if it is distinctive
			if len(known) >= 12 {
				cost = distance(upper, known)
			}
		case prefix == knownPrefix:
			cost = wordDistance(rest, knownRest)
			if min(len(rest), len(knownRest)) >= 8 {
				allowed = 2
			}
		case rest != knownRest:
		case owner != nil && strings.EqualFold(owner.Inherits, knownPrefix):
			if v := x.variables[known]; slices.Contains(v.catalogue.Variables, v) { // the heir may have renamed the undocumented
				cost = 1
			}
		case !strings.HasSuffix(prefix, "CCL") || strings.HasSuffix(prefix, "CCCL"):
			cost = distance(prefix, knownPrefix)
		}
		if cost <= allowed && cost < least {
			best, least = known, cost
		}
	}
	return best
}

// lettersOf returns the set of a name's letters and digits.
func lettersOf(name string) (set uint64) {
	for i := range len(name) {
		if name[i] != '_' {
			set |= 1 << (name[i] % 64)
		}
	}
	return set
}

// wordDistance is distance, except that underscores and the order of words are free.
func wordDistance(a, b string) int {
	if len(a) == len(b) && slices.Equal(slices.Sorted(strings.SplitSeq(a, "_")), slices.Sorted(strings.SplitSeq(b, "_"))) {
		return 0
	}
	return distance(strings.ReplaceAll(a, "_", ""), strings.ReplaceAll(b, "_", ""))
}

// distance counts the insertions, deletions, replacements and swaps of neighbours between two names.
// Above 2 it is not exact.
func distance(a, b string) int { return boundedDistance(a, b, 3) }

func boundedDistance(a, b string, bound int) int {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" || bound == 0 || max(len(a)-len(b), len(b)-len(a)) >= bound {
		return min(max(len(a), len(b)), bound)
	}
	d := min(boundedDistance(a[1:], b, bound-1), boundedDistance(a, b[1:], bound-1), boundedDistance(a[1:], b[1:], bound-1))
	if len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0] {
		d = min(d, boundedDistance(a[2:], b[2:], bound-1))
	}
	return d + 1
}
