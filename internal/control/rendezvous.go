package control

import (
	"context"
	"fmt"
	"net"
)

// Rendezvous is how the ranks of a job find rank 0.
type Rendezvous interface {
	// Listen is called by rank 0. It listens, and publishes the address where the launcher has a way.
	Listen(ctx context.Context) (net.Listener, error)
	// Resolve is called by the other ranks before each attempt. It returns the host:port to try.
	Resolve(ctx context.Context) (string, error)
	// Close is called by every rank after joining, whatever the outcome.
	Close() error
}

// Fixed returns the rendezvous at an address that every rank was told.
func Fixed(hostport string) Rendezvous { return fixed(hostport) }

type fixed string

func (f fixed) Listen(ctx context.Context) (net.Listener, error) {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", string(f))
	if err != nil {
		return nil, fmt.Errorf("listening on %s: %w", string(f), err)
	}
	return l, nil
}

func (f fixed) Resolve(context.Context) (string, error) { return string(f), nil }
func (f fixed) Close() error                            { return nil }
