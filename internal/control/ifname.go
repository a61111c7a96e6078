package control

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// nic is a network interface that is up, with its addresses.
type nic struct {
	name  string
	addrs []netip.Addr
}

func systemNICs() ([]nic, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var nics []nic
	for _, ifc := range interfaces {
		addrs, err := ifc.Addrs()
		if err != nil || ifc.Flags&net.FlagUp == 0 {
			continue
		}
		n := nic{name: ifc.Name}
		for _, a := range addrs {
			prefix, err := netip.ParsePrefix(a.String())
			if err != nil {
				continue
			}
			addr := prefix.Addr().Unmap()
			if addr.IsLinkLocalUnicast() {
				addr = addr.WithZone(ifc.Name)
			}
			n.addrs = append(n.addrs, addr)
		}
		nics = append(nics, n)
	}
	return nics, nil
}

// allowedNICs returns the interfaces of this host that an interface list admits, or nil for an empty list.
func allowedNICs(list string) ([]nic, error) {
	if list == "" {
		return nil, nil
	}
	nics, err := systemNICs()
	if err != nil {
		return nil, invalid("GOCCL_SOCKET_IFNAME is set, but the interfaces cannot be listed: %v", err)
	}
	return matchNICs(list, nics)
}

// matchNICs applies NCCL's grammar: comma-separated prefixes, which a leading ^ turns into exclusions and a leading
// = (after the ^, if both) into exact names. The interfaces come in the order of the list.
func matchNICs(list string, nics []nic) ([]nic, error) {
	rest, exclude := strings.CutPrefix(list, "^")
	rest, exact := strings.CutPrefix(rest, "=")
	patterns := strings.FieldsFunc(rest, func(r rune) bool { return r == ',' || r == ' ' })
	if len(patterns) == 0 || strings.ContainsAny(rest, "^=") {
		return nil, invalid("GOCCL_SOCKET_IFNAME is %q; it takes a list such as eth,ib or =eth0 or ^docker,lo, with ^ and = only at the start", list)
	}
	position := func(n nic) int {
		return slices.IndexFunc(patterns, func(p string) bool { return n.name == p || !exact && strings.HasPrefix(n.name, p) })
	}
	var matched []nic
	var seen []string
	for _, n := range slices.SortedStableFunc(slices.Values(nics), func(a, b nic) int { return position(a) - position(b) }) {
		if len(n.addrs) > 0 {
			seen = append(seen, fmt.Sprintf("%s (%s)", n.name, n.addrs[0]))
		}
		if (position(n) >= 0) != exclude && len(n.addrs) > 0 {
			matched = append(matched, n)
		}
	}
	if matched == nil {
		return nil, invalid("GOCCL_SOCKET_IFNAME is %q, which matches no interface that is up and has an address; this host has %s",
			list, strings.Join(seen, ", "))
	}
	return matched, nil
}

// chooseAddr picks the address to listen on: routed, the one that leads to rank 0, unless there is a list of allowed
// ones. Of those it takes the first of the best sort, so that hosts with the same list end up on the same network.
func chooseAddr(allowed []nic, routed netip.Addr) netip.Addr {
	if allowed == nil {
		return routed
	}
	return bestAddr(addrsOf(allowed), routed)
}

func addrsOf(nics []nic) (addrs []netip.Addr) {
	for _, n := range nics {
		addrs = append(addrs, n.addrs...)
	}
	return addrs
}

func bestAddr(addrs []netip.Addr, routed netip.Addr) netip.Addr {
	count := map[bool]int{true: 1}
	cost := func(a netip.Addr) int {
		return 4*count[a.IsLoopback()] + 2*count[a.IsLinkLocalUnicast()] + count[a.Is4() != routed.Is4()]
	}
	return slices.MinFunc(addrs, func(a, b netip.Addr) int { return cost(a) - cost(b) })
}

// otherAddrs returns an address of first's family on each other allowed interface. Loopback and link-local ones do not count.
func otherAddrs(allowed []nic, first netip.Addr) (others []netip.Addr) {
	for _, n := range allowed {
		addr := bestAddr(n.addrs, first)
		if !slices.Contains(n.addrs, first) && addr.Is4() == first.Is4() && addr.IsGlobalUnicast() && len(others) < maxAddrs-1 {
			others = append(others, addr)
		}
	}
	return others
}
