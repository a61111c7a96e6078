package comm

import (
	"encoding/json"

	"github.com/ccl/ccl/internal/control"
)

// Member returns what a rank said of itself when it joined, and the name of its backend.
func (c *Comm) Member(rank int) (m control.Member, backend string) {
	m = c.group.Members()[rank]
	var id identity
	_ = json.Unmarshal(m.Info, &id) // opening has refused a rank whose Info is unreadable
	return m, id.Backend
}
