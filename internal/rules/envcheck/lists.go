package envcheck

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// eachItem checks the items of a comma list.
func (v *Variable) eachItem(list string, check func(item string) *remark) *remark {
	if strings.Trim(list, ",") == "" {
		return reject("the list is empty; it takes %s", v.Accepts())
	}
	var r *remark
	for item := range strings.SplitSeq(list, ",") {
		if item == "" {
			r = worst(r, warn("%s has an empty item; was it cut short at a space?", quote(list)))
		} else if r = worst(r, check(item)); r != nil && r.severity == Error {
			break
		}
	}
	return r
}

func describeList(v *Variable) string {
	s := "a comma list of " + listValues(v) + "; a leading ^ excludes them"
	if v.Calls != nil {
		s += "; lists for single calls follow, as in ;allreduce:LIST"
	}
	return s
}

func checkList(v *Variable, value string) *remark {
	lists := []string{value}
	if v.Calls != nil {
		lists = strings.Split(value, ";")
	}
	var r *remark
	for i, list := range lists {
		if call, rest, ok := strings.Cut(list, ":"); ok && v.Calls != nil {
			r, list = worst(r, v.word(call, v.Calls)), rest
		} else if i > 0 {
			return reject("%s needs a call before it, as in allreduce:LIST; commas join the items of one list", quote(list))
		}
		r = worst(r, v.eachItem(strings.TrimPrefix(list, "^"), func(item string) *remark { return v.word(item, v.Values.names) }))
	}
	return r
}

const nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-@"

func withoutListPrefixes(value string) string {
	return strings.TrimPrefix(strings.TrimPrefix(value, "^"), "=")
}

func checkInterfaces(v *Variable, value string) *remark {
	return v.eachItem(withoutListPrefixes(value), func(item string) *remark {
		if _, err := netip.ParseAddr(item); err == nil {
			return reject("%s is an address; it takes the names of interfaces", quote(item))
		}
		characters := nameCharacters + ":"
		if v.catalogue.own() {
			characters += " "
		}
		if !madeOf(item, characters) {
			return v.invalid(item)
		}
		return nil
	})
}

func checkAdapters(v *Variable, value string) *remark {
	return v.eachItem(withoutListPrefixes(value), func(item string) *remark {
		fields := strings.Split(item, ":")
		ok := madeOf(fields[0], nameCharacters) && len(fields) <= 1+v.Members && fields[len(fields)-1] != ""
		for _, number := range fields[1:] {
			ok = ok && (number == "" || madeOf(number, decimalDigits))
		}
		if !ok {
			return v.invalid(item)
		}
		return nil
	})
}

func checkDevices(v *Variable, value string) *remark {
	seen := map[string]bool{}
	return v.eachItem(value, func(item string) *remark {
		id := strings.ToLower(item)
		uuid, isUUID := strings.CutPrefix(item, "GPU-")
		switch {
		case isUUID && !madeOf(uuid, decimalDigits+"abcdefABCDEF-"),
			!isUUID && !madeOf(strings.TrimPrefix(id, "s"), decimalDigits):
			return v.invalid(item)
		case seen[id]:
			return reject("device %s is listed twice", quote(item))
		}
		seen[id] = true
		return nil
	})
}

func checkAddress(v *Variable, value string) *remark {
	if _, err := netip.ParseAddr(value); err != nil {
		return v.invalid(value)
	}
	return nil
}

func checkSubnet(v *Variable, value string) *remark {
	if _, err := netip.ParsePrefix(value); err != nil {
		return v.invalid(value)
	}
	return nil
}

func checkEndpoint(v *Variable, value string) *remark {
	host, port, err := net.SplitHostPort(value)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil || !madeOf(host, nameCharacters+":%") {
		return v.invalid(value)
	}
	return nil
}

func checkPorts(v *Variable, value string) *remark {
	if value == "auto" {
		return nil
	}
	return v.eachItem(value, func(item string) *remark { return checkPortRange(v, item) })
}

func checkPortRange(v *Variable, value string) *remark {
	from, to, isRange := strings.Cut(strings.TrimSpace(value), "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(from, 10, 16)
	last, err2 := strconv.ParseUint(to, 10, 16)
	if err1 != nil || err2 != nil || first == 0 || last < first {
		return v.invalid(value)
	}
	return nil
}

func describeRings(v *Variable) string {
	if v.Members != 0 {
		return fmt.Sprintf("rings joined by |, each the ids 0 to %d in some order, with spaces between", v.Members-1)
	}
	return "rings joined by |, each of GPU numbers with spaces between; N before a number marks a NIC, and P a PCIe peer-to-peer hop"
}

func checkRings(v *Variable, value string) *remark {
	var short []string
	for i, ring := range strings.Split(value, "|") {
		seen := map[int]bool{}
		for member := range strings.FieldsSeq(ring) {
			number := member
			if v.Members == 0 && (member[0] == 'N' || member[0] == 'P') {
				number = member[1:]
			}
			id, err := strconv.Atoi(number)
			switch {
			case err != nil || !madeOf(number, decimalDigits) || v.Members != 0 && id >= v.Members:
				return v.invalid(member)
			case member[0] == 'N':
			case seen[id]:
				return reject("ring %d has GPU %d twice", i+1, id)
			default:
				seen[id] = true
			}
		}
		if len(seen) == 0 {
			return reject("ring %d has no GPU", i+1)
		}
		var missing []string
		for id := range v.Members {
			if !seen[id] {
				missing = append(missing, strconv.Itoa(id))
			}
		}
		if missing != nil && len(short) < 8 {
			short = append(short, fmt.Sprintf("ring %d lacks GPU %s", i+1, strings.Join(missing, ", ")))
		}
	}
	if short == nil {
		return nil
	}
	if value == v.Default {
		short = append(short, "the manual's default has these gaps too")
	}
	return warn("%s", strings.Join(short, "; "))
}

// eachPair checks items of the form key:value, with each key at most once. HCCL drops the spaces in them.
func (v *Variable) eachPair(text, separator string, keys []string, check func(key, value string) *remark) *remark {
	var r *remark
	seen := map[string]bool{}
	for item := range strings.SplitSeq(strings.ReplaceAll(text, " ", ""), separator) {
		key, value, ok := strings.Cut(item, ":")
		i := slices.IndexFunc(keys, func(k string) bool { return strings.EqualFold(k, key) })
		switch {
		case !ok || i < 0:
			return v.invalid(item)
		case seen[keys[i]]:
			return reject("%s is given twice", keys[i])
		}
		seen[keys[i]] = true
		r = worst(worst(r, v.word(key, keys)), check(keys[i], value))
	}
	return r
}

func describePairs(v *Variable) string {
	var keys []string
	for _, key := range slices.Sorted(maps.Keys(v.Ranges)) {
		keys = append(keys, fmt.Sprintf("%s (%d to %d)", key, v.Ranges[key][0], v.Ranges[key][1]))
	}
	return "a comma list of key:number, for the keys " + strings.Join(keys, ", ")
}

func checkPairs(v *Variable, value string) *remark {
	return v.eachPair(value, ",", slices.Sorted(maps.Keys(v.Ranges)), func(key, number string) *remark {
		if n, r := v.integer(number); r != nil || n < v.Ranges[key][0] || n > v.Ranges[key][1] {
			return reject("%s is %s; it takes %d to %d", key, quote(number), v.Ranges[key][0], v.Ranges[key][1])
		}
		return nil
	})
}

func describeLevels(v *Variable) string {
	var levels []string
	for _, key := range slices.Sorted(maps.Keys(v.Keys)) {
		levels = append(levels, key+" ("+strings.Join(v.Keys[key], ", ")+")")
	}
	return "level:algorithm joined by semicolons, for " + strings.Join(levels, ", ") +
		"; or call=LEVELS joined by slashes, for " + strings.Join(v.Calls, ", ")
}

func checkLevels(v *Variable, value string) *remark {
	var r *remark
	parts := strings.Split(value, "/")
	for _, part := range parts {
		if call, rest, ok := strings.Cut(part, "="); ok {
			r, part = worst(r, v.word(strings.TrimSpace(call), v.Calls)), rest
		} else if len(parts) > 1 {
			return reject("%s needs a call before it, as in allreduce=LEVELS", quote(part))
		}
		r = worst(r, v.eachPair(part, ";", slices.Sorted(maps.Keys(v.Keys)), func(level, algorithm string) *remark {
			return v.word(algorithm, v.Keys[level])
		}))
	}
	return r
}
