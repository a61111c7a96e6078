package verify

import (
	"fmt"
	"io"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/call"
)

// RankPlace is a [ccl.Place] as the commands report it.
type RankPlace struct {
	Rank    int    `json:"rank"`
	Node    int    `json:"node"`
	Host    string `json:"host"`
	Backend string `json:"backend"`
	Device  int    `json:"device"`
}

// Places returns the place of each rank.
func Places(c *ccl.Comm) []RankPlace {
	places := make([]RankPlace, c.Size())
	for rank := range places {
		p := c.Place(rank)
		places[rank] = RankPlace{Rank: rank, Node: p.Node, Host: p.Host, Backend: p.Backend, Device: p.Device}
	}
	return places
}

// Backends lists the ranks' distinct backends, in order of first appearance.
func Backends(c *ccl.Comm) (names []string) {
	for rank := range c.Size() {
		if name := c.Place(rank).Backend; !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// HostNames returns a name for each node that is safe to print. One that is shared, or empty, gets the node's number.
func HostNames(places []RankPlace) (names []string) {
	uses := map[string]int{"": 1}
	for _, p := range places {
		if p.Node == len(names) {
			names = append(names, call.Printable(p.Host))
			uses[names[p.Node]]++
		}
	}
	for node, name := range names {
		if uses[name] > 1 {
			names[node] = fmt.Sprintf("%s[node %d]", name, node)
		}
	}
	return names
}

// WritePlaces writes a line for each rank, which begins with prefix.
func WritePlaces(w io.Writer, prefix string, places []RankPlace) {
	hosts, width := HostNames(places), len(fmt.Sprint(len(places)-1))
	for _, p := range places {
		fmt.Fprintf(w, "%s  rank %*d: %s device %d on %s\n", prefix, width, p.Rank, call.Printable(p.Backend), p.Device, hosts[p.Node])
	}
}
