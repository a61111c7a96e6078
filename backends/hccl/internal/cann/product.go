// Package cann holds the facts about Huawei's CANN that the hccl backend decides by: chips, releases, and the
// numbers of types, reductions and modes. It is free of cgo, so that the default build tests it.
package cann

import (
	"regexp"
	"strconv"
	"strings"
)

// The products of package caps that a chip's name can tell.
const (
	Duo         = "atlas-300i-duo"
	A2          = "atlas-a2"
	A3          = "atlas-a3"
	Ascend950PR = "ascend-950pr"
	Ascend950DT = "ascend-950dt"
)

var chips = []struct {
	name    *regexp.Regexp
	product string
}{
	{regexp.MustCompile(`^Ascend310P\d`), Duo},
	{regexp.MustCompile(`^Ascend910B\d`), A2}, // 910B without a digit is the generation before
	{regexp.MustCompile(`^Ascend910_93`), A3},
	{regexp.MustCompile(`^Ascend950DT`), Ascend950DT},
	{regexp.MustCompile(`^(Ascend950PR|Ascend910_95)`), Ascend950PR}, // CANN 8.5 uses the second name
}

// Product returns the product that has the chip named by aclrtGetSocName, or "" if its rules are unknown.
func Product(chip string) string {
	for _, c := range chips {
		if c.name.MatchString(chip) {
			return c.product
		}
	}
	return ""
}

// Classic reports whether the product is known to use HCCL's first implementation, which the 950 replaces.
func Classic(product string) bool { return product == Duo || product == A2 || product == A3 }

// HasAbortAndSplit reports whether the product is known to have aclrtDeviceTaskAbort and HcclCreateSubCommConfig.
func HasAbortAndSplit(product string) bool { return product != "" && product != Duo }

func is950(product string) bool { return strings.HasPrefix(product, "ascend-950") }

var versionStart = regexp.MustCompile(`^(\d{1,4})\.(\d{1,4})`)

// Release returns the CANN release, such as "8.1", of a version such as "8.1.RC1", or "" if it is no version.
func Release(version string) string {
	m := versionStart.FindStringSubmatch(version)
	if m == nil {
		return ""
	}
	major, _ := strconv.Atoi(m[1])
	minor, _ := strconv.Atoi(m[2])
	if major < 8 || major == 8 && minor < 1 {
		// The packages of CANN 8.1 call themselves 7.7, and no older rules are known.
		return "8.1"
	}
	return strconv.Itoa(major) + "." + strconv.Itoa(minor)
}

// ReleaseBySymbols returns the oldest release that has the newest function for which has is true.
func ReleaseBySymbols(has func(symbol string) bool) string {
	switch {
	case has("HcclConfigGetInfo"):
		return "9.1"
	case has("HcclGroupStart"):
		return "9.0"
	case has("aclsysGetVersionStr"):
		return "8.5"
	}
	return "8.1"
}

// Rules returns the release whose rules apply. The 950 came before 9.2, but its rules are known only from then.
func Rules(product, release string) string {
	if is950(product) && (strings.HasPrefix(release, "8.") || release == "9.0" || release == "9.1") {
		return "9.2"
	}
	return release
}
