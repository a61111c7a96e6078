package matrix

import (
	"cmp"
	"slices"

	"github.com/ccl/ccl/hal"
)

// TargetOf returns the Target of a communicator on a product.
// Unless the settings give a scope, several hosts count as a cluster, whose rules are the narrowest.
func TargetOf(product, release string, s hal.Settings, g hal.Group) Target {
	scope := "server"
	if slices.Contains(g.Hosts(), 1) {
		scope = "cluster"
	}
	if p, err := FindProduct(product); err == nil {
		if book, err := loadRulebook(p.Rules); err == nil && len(book.Modes) == 0 {
			s.Mode, s.Deterministic = "", false // they come from another library's variables
		}
	}
	return Target{
		Product: product, Release: release, Mode: s.Mode, Scope: cmp.Or(s.Scope, scope), Workload: s.Workload,
		Deterministic: s.Deterministic, Ranks: g.Size(),
	}
}
