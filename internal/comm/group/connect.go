package group

import (
	"context"
	"crypto/tls"
	"net"

	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl/internal/control/wire"
)

// connecting is how many connections a rank makes or awaits at once.
const connecting = 32

// Connect implements hal.Group. A rank calls the higher ranks before it waits for the lower, and a call needs no
// waiting rank, so the limit cannot make ranks wait for each other.
func (g *Group) Connect(ctx context.Context) ([]net.Conn, error) {
	g.serial++
	channel, links := g.serial, make([]net.Conn, g.Size())
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(connecting)
	for step := 1; step < g.Size(); step++ {
		peer, connect := (g.Rank()+step)%g.Size(), g.Dial
		if peer < g.Rank() {
			connect = g.Accept
		}
		all.Go(func() error {
			link, err := connect(ctx, peer, channel)
			if secured, ok := link.(*tls.Conn); ok {
				link = abrupt{secured}
			}
			links[peer] = link
			return err
		})
	}
	if err := all.Wait(); err != nil {
		for _, link := range links {
			if link != nil {
				_ = link.Close()
			}
		}
		return nil, err
	}
	return links, nil
}

// abrupt is an encrypted connection that closes as a plain one does, without waiting for its peer to read.
type abrupt struct{ net.Conn }

func (a abrupt) Close() error {
	wire.Drop(a.Conn)
	return nil
}
