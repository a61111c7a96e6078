package comm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control"
)

// mixedGroups names each rank's group, or returns nil if all ranks have one backend and one product.
// The name is the backend's, with the product where ranks of that backend have several.
func mixedGroups(members []control.Member) ([]string, error) {
	if !slices.ContainsFunc(members, func(m control.Member) bool { return !bytes.Equal(m.Info, members[0].Info) }) {
		return nil, nil
	}
	ids, product, divided := make([]identity, len(members)), map[string]string{}, map[string]bool{}
	for rank, m := range members {
		id := &ids[rank]
		if err := json.Unmarshal(m.Info, id); err != nil {
			return nil, &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank}, Text: fmt.Sprintf("rank %d sent unreadable settings", rank)}
		}
		if other, seen := product[id.Backend]; seen && other != id.Product {
			divided[id.Backend] = true
		}
		product[id.Backend] = id.Product
	}
	names := make([]string, len(members))
	for rank, id := range ids {
		if names[rank] = id.Backend; divided[id.Backend] && id.Product != "" {
			names[rank] += "/" + id.Product
		}
	}
	return names, nil
}

// logGroups says, once for a mixed job, what nothing else would show: that it ignores the schedules, and that ranks of one
// backend were divided, which makes it slower.
func (c *Comm) logGroups() {
	if c.Rank() != 0 || c.health.Derived || c.backends == nil {
		return
	}
	if c.setup.schedules != nil && c.Backend() == fakeName { // any other backend has said so already
		c.settings.Logger.Warn("ccl: a mixed job divides each collective among its groups, and ignores GOCCL_SCHEDULES for the whole of it; " +
			"the files serve only the calls that ccl's own engine runs on the host")
	}
	if !slices.ContainsFunc(c.backends, func(name string) bool { return strings.Contains(name, "/") }) {
		return
	}
	var names, words []string
	ranks := map[string][]int{}
	for rank, name := range c.backends {
		if ranks[name] == nil {
			names = append(names, name)
		}
		ranks[name] = append(ranks[name], rank)
	}
	for _, name := range names {
		words = append(words, name+": "+call.Ranks(ranks[name]))
	}
	c.settings.Logger.Info("ccl: ranks of one backend have different products, so the host carries the data between their groups",
		"groups", strings.Join(words, "; "))
}
