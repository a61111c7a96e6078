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
