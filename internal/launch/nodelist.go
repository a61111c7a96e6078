package launch

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// maxNodeList is the longest node list that is read, in bytes.
const maxNodeList = 1 << 20

// firstNode checks a Slurm node list such as "n[08-11,15],r[1-2]gpu[1-4]". It returns the first name, and whether there
// are more. It never expands the list, which can stand for any number of names.
func firstNode(list string) (first string, several bool, err error) {
	if len(list) > maxNodeList {
		return "", false, fmt.Errorf("it is longer than %d bytes", maxNodeList)
	}
	var name strings.Builder
	for rest := list + ","; rest != ""; {
		i := strings.IndexAny(rest, ",[")
		name.WriteString(rest[:i])
		opens := rest[i] == '['
		rest = rest[i+1:]
		if opens {
			ranges, after, closed := strings.Cut(rest, "]")
			if !closed {
				return "", false, errors.New("a bracket is not closed")
			}
			number, more, err := firstNumber(ranges)
			if err != nil {
				return "", false, err
			}
			name.WriteString(number)
			several, rest = several || more, after
			continue
		}
		host, err := parseHost(name.String())
		if err != nil {
			return "", false, fmt.Errorf("%.80q is not a host's name", name.String())
		}
		if first == "" {
			first = host
		} else {
			several = true
		}
		name.Reset()
	}
	return first, several, nil
}

// firstNumber reads what stands between brackets. The number keeps its leading zeros.
func firstNumber(ranges string) (first string, several bool, err error) {
	for item := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		lo, loErr := strconv.ParseUint(from, 10, 64)
		hi, hiErr := strconv.ParseUint(to, 10, 64)
		if loErr != nil || hiErr != nil || lo > hi {
			return "", false, fmt.Errorf("%.80q is neither a number nor a rising range", item)
		}
		several = several || first != "" || lo < hi
		if first == "" {
			first = from
		}
	}
	return first, several, nil
}

// hasNode reports whether a list that firstNode accepts has name.
func hasNode(list, name string) bool {
	left, matches := name, true // what the current item has yet to match
	for rest := list + ","; rest != ""; {
		i := strings.IndexAny(rest, ",[")
		after, ok := strings.CutPrefix(left, rest[:i])
		opens := rest[i] == '['
		matches, rest = matches && ok, rest[i+1:]
		switch {
		case opens:
			var ranges string
			ranges, rest, _ = strings.Cut(rest, "]")
			left = strings.TrimLeft(after, "0123456789")
			matches = matches && hasNumber(ranges, after[:len(after)-len(left)])
		case matches && after == "":
			return true
		default:
			left, matches = name, true
		}
	}
	return false
}

func hasNumber(ranges, digits string) bool {
	n, _ := strconv.ParseUint(digits, 10, 64)
	for item := range strings.SplitSeq(ranges, ",") {
		from, to, _ := strings.Cut(item, "-")
		lo, _ := strconv.ParseUint(from, 10, 64)
		hi, _ := strconv.ParseUint(to, 10, 64)
		if lo <= n && n <= max(lo, hi) && fmt.Sprintf("%0*d", len(from), n) == digits {
			return true
		}
	}
	return false
}
