package control

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/ccl/ccl/hal"
)

// OwnAddr returns the address at which other hosts are likeliest to reach this one, for a process that has no rank 0 to
// find a route to. It is on an interface of the list, if there is one.
func OwnAddr(ctx context.Context, ifname string) (netip.Addr, error) {
	if allowed, err := allowedNICs(ifname); err != nil || allowed != nil {
		return chooseAddr(allowed, loopback), err
	}
	nics, err := systemNICs()
	if err != nil {
		return netip.Addr{}, fmt.Errorf("%w: listing the network interfaces: %w", hal.ErrUnavailable, err)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	name, _ := os.Hostname()
	named, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name) // without them, the interfaces' order decides
	return likeliestAddr(nics, named), nil
}

// likeliestAddr prefers an address that the host's name stands for, and then any but those of bridges for containers.
func likeliestAddr(nics []nic, named []netip.Addr) netip.Addr {
	var own []netip.Addr
	for _, n := range nics {
		for _, addr := range n.addrs {
			if addr.IsGlobalUnicast() && slices.ContainsFunc(named, func(a netip.Addr) bool { return a.Unmap() == addr }) {
				own = append(own, addr)
			}
		}
	}
	if own == nil {
		likely, _ := matchNICs("^docker,br-,virbr,cni", nics)
		own = slices.DeleteFunc(addrsOf(likely), func(a netip.Addr) bool { return !a.IsGlobalUnicast() })
	}
	return bestAddr(append(own, loopback), loopback)
}

// Listen listens on addr, at any port that cfg allows.
func Listen(ctx context.Context, cfg Config, addr netip.Addr) (net.Listener, error) {
	l, err := cfg.Ports.listen(ctx, addr.String())
	if err != nil {
		return nil, fmt.Errorf("%w: cannot listen for other processes: %w", hal.ErrUnavailable, err)
	}
	return l, nil
}

// Held returns the rendezvous of a rank 0 that is already listening.
func Held(l net.Listener) Rendezvous { return heldListener{Fixed(l.Addr().String()), l} }

type heldListener struct {
	Rendezvous
	listener net.Listener
}

func (h heldListener) Listen(context.Context) (net.Listener, error) { return h.listener, nil }
