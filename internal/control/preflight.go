package control

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ccl/ccl/hal"
)

// ErrUnresolved is what Preflight's error wraps when rank 0's name has no address yet. Join would wait for one.
var ErrUnresolved = errors.New("rank 0's name does not resolve")

// Preflight takes the steps of Join that need no other rank: it chooses an interface, and binds and frees this rank's ports.
// It connects to nothing, and leaves alone a rendezvous that works through the launcher.
func Preflight(ctx context.Context, rendezvous Rendezvous, rank, size int, cfg Config) error {
	cfg, err := cfg.complete()
	if err != nil {
		return err
	}
	allowed, err := allowedNICs(cfg.Ifname)
	if err != nil || size == 1 {
		return err
	}
	ctx = context.WithValue(ctx, portsKey{}, cfg.Ports)
	own := chooseAddr(allowed, loopback)
	if f, ok := rendezvous.(fixed); ok {
		if err := f.checkRoute(ctx, own.IsLoopback() && allowed != nil && rank > 0); err != nil {
			return err
		}
		if rank == 0 {
			l, err := f.Listen(ctx)
			if err != nil {
				return err
			}
			defer l.Close()
		}
	}
	n := newNode(cfg, own, size)
	defer n.close()
	_, err = n.bindAll(ctx, allowed)
	return err
}

// OnAnotherHost reports whether rank 0 is known to be on another host than this. It connects to no rank.
func OnAnotherHost(ctx context.Context, rendezvous Rendezvous) bool {
	f, ok := rendezvous.(fixed)
	if !ok {
		return false
	}
	host, _ := f.otherHost(ctx) // Preflight reports a failure
	return host != ""
}

// checkRoute looks rank 0 up. A rank that may listen only on loopback needs it on this host.
func (f fixed) checkRoute(ctx context.Context, onLoopback bool) error {
	host, err := f.otherHost(ctx)
	if onLoopback && host != "" {
		return fmt.Errorf("%w: rank 0 is on another host, %s, but GOCCL_SOCKET_IFNAME puts this rank on loopback", hal.ErrInvalid, host)
	}
	return err
}

// otherHost returns the name of rank 0's host, or "" if that may be this one.
func (f fixed) otherHost(ctx context.Context) (string, error) {
	host, _, err := f.split(ctx)
	if err != nil || host == "" {
		return "", err
	}
	addrs, err := f.lookup(ctx, "ip", host)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrUnresolved, err)
	}
	nics, err := systemNICs()
	here := func(addr netip.Addr) bool {
		addr = addr.Unmap()
		return addr.IsLoopback() || addr.IsUnspecified() || slices.ContainsFunc(nics, func(n nic) bool { return slices.Contains(n.addrs, addr) })
	}
	if err == nil && !slices.ContainsFunc(addrs, here) {
		return host, nil
	}
	return "", nil
}
