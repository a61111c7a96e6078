package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ccl/ccl/hal"
)

// Rendezvous is how the ranks of a job find rank 0.
type Rendezvous interface {
	// Listen is called by rank 0. It listens, and publishes the address where the launcher has a way.
	// Join closes the listener.
	Listen(ctx context.Context) (net.Listener, error)
	// Resolve is called by the other ranks before each attempt. It returns the host:port to try.
	// An error that wraps one of hal's ends the join; any other is retried.
	Resolve(ctx context.Context) (string, error)
	// Close is called by Join on every rank, whatever the outcome.
	Close() error
}

// Fixed returns the rendezvous at an address that every rank was told. An IPv6 host may be written with or without
// brackets. Rank 0 listens on that address alone if it is an IP address or localhost. Other hosts may know any other name by
// another address, so for one of those it listens on every interface until all ranks have joined. Port 0 lets Listen pick
// one of Config.Ports.
func Fixed(hostport string) Rendezvous {
	return fixed{hostport: hostport, lookup: net.DefaultResolver.LookupNetIP}
}

// Default is Fixed for a port that neither the user nor the launcher chose. Config.Ports moves it into its range.
func Default(hostport string) Rendezvous {
	return fixed{hostport: hostport, lookup: net.DefaultResolver.LookupNetIP, movable: true}
}

type fixed struct {
	hostport string
	lookup   func(ctx context.Context, network, host string) ([]netip.Addr, error)
	movable  bool
}

func (f fixed) split(ctx context.Context) (host, port string, err error) {
	host, port, err = net.SplitHostPort(f.hostport)
	if i := strings.LastIndexByte(f.hostport, ':'); err != nil && i > 0 {
		host, port = f.hostport[:i], f.hostport[i+1:]
		_, err = netip.ParseAddr(host)
	}
	var number uint64
	if err == nil {
		number, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", "", fmt.Errorf("%w: the address %q is not host:port with a port up to 65535", hal.ErrInvalid, f.hostport)
	}
	if f.movable {
		return host, strconv.Itoa(portsOf(ctx).confine(int(number))), nil
	}
	return host, port, nil
}

func (f fixed) Resolve(ctx context.Context) (string, error) {
	host, port, err := f.split(ctx)
	if err != nil {
		return "", err
	}
	return net.JoinHostPort(host, port), nil
}

func (f fixed) Close() error { return nil }

func (f fixed) Listen(ctx context.Context) (net.Listener, error) {
	host, port, err := f.split(ctx)
	if err != nil {
		return nil, err
	}
	hosts, err := f.candidates(ctx, host)
	if err != nil {
		return nil, err
	}
	// The port may be held for a moment as the source of some outgoing connection.
	for retry := (backoff{}); ; {
		var l net.Listener
		for _, h := range hosts {
			if port == "0" {
				l, err = portsOf(ctx).listen(ctx, h)
			} else {
				l, err = listenTCP(ctx, net.JoinHostPort(h, port))
			}
			if err == nil {
				return l, nil
			}
			if errors.Is(err, errNoPort) {
				return nil, fmt.Errorf("%w: %w", hal.ErrUnavailable, err)
			}
			if isAddrInUse(err) {
				break
			}
		}
		if !isAddrInUse(err) {
			return nil, fmt.Errorf("%w: rank 0 cannot listen on %s, which must be an address of its own host: %w",
				hal.ErrInvalid, f.hostport, err)
		}
		if retry.slept > 300*time.Millisecond || !retry.sleep(ctx) {
			return nil, fmt.Errorf("%w: port %s is taken, by another job, another rank 0 or another program; choose a free one: %w",
				hal.ErrInvalid, port, err)
		}
	}
}

// candidates returns the hosts to listen on, best first. The empty one is every interface.
func (f fixed) candidates(ctx context.Context, host string) ([]string, error) {
	if _, err := netip.ParseAddr(host); err == nil || host == "" {
		return []string{host}, nil
	}
	addrs, err := f.lookup(ctx, "ip", host)
	for retry := (backoff{}); err != nil; {
		if !retry.sleep(ctx) {
			return nil, fmt.Errorf("%w: rank 0's own name %q did not resolve: %s", ctx.Err(), host, err.Error())
		}
		last := err
		if addrs, err = f.lookup(ctx, "ip", host); err != nil && ctx.Err() != nil {
			err = last
		}
	}
	name := strings.TrimSuffix(strings.ToLower(host), ".")
	local := name == "localhost" || name == "ip6-localhost" || name == "localhost.localdomain" || strings.HasSuffix(name, ".localhost")
	if !local || len(addrs) == 0 {
		return []string{""}, nil
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.Unmap().BitLen() - b.Unmap().BitLen() })
	var hosts []string
	for _, addr := range addrs {
		hosts = append(hosts, addr.Unmap().String())
	}
	return hosts, nil
}
