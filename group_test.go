package ccl_test

import (
	"context"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
)

// opener is a backend that does something with its group, and then leaves the calls to ccl's engine.
type opener func(context.Context, hal.Group) error

func (opener) Name() string                         { return "opener" }
func (opener) Probe(hal.Settings) (hal.Info, error) { return hal.Info{}, nil }

func (o opener) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	if err := o(ctx, cfg.Group); err != nil {
		return nil, err
	}
	return cfg.Group.Host(ctx)
}

func (o opener) run(p path, n int, options ...ccl.Option) error {
	options = append(options, func(s *config.Settings) { s.Instance = o })
	return p.run(n, func(ctx context.Context, c *ccl.Comm) error { return c.Barrier(ctx) }, options...)
}

// greet checks that the other end of each link is the rank that it should be, in the same round, and closes them.
func greet(t *testing.T, links []net.Conn, rank, round int) {
	assert.Nil(t, links[rank])
	for peer, link := range links {
		if peer != rank {
			_, err := link.Write([]byte{byte(round), byte(rank), byte(peer)})
			assert.NoError(t, err)
		}
	}
	for peer, link := range links {
		if peer != rank {
			got := make([]byte, 3)
			_, err := io.ReadFull(link, got)
			assert.NoError(t, err)
			assert.Equal(t, []byte{byte(round), byte(peer), byte(rank)}, got)
			assert.NoError(t, link.Close())
		}
	}
}

func TestGroupConnectLinksEveryPair(t *testing.T) {
	onEach(t, paths, func(t *testing.T, p path) {
		for _, n := range []int{1, 2, 5} {
			require.NoError(t, opener(func(ctx context.Context, g hal.Group) error {
				var rounds [2][]net.Conn
				for round := range rounds {
					var err error
					if rounds[round], err = g.Connect(ctx); err != nil {
						return err
					}
					assert.Len(t, rounds[round], n)
				}
				greet(t, rounds[1], g.Rank(), 1)
				greet(t, rounds[0], g.Rank(), 0)
				return nil
			}).run(p, n))
		}
	})
}

func TestGroupConnectWithMorePeersThanItCallsAtOnce(t *testing.T) {
	require.NoError(t, opener(func(ctx context.Context, g hal.Group) error {
		links, err := g.Connect(ctx)
		if err == nil {
			greet(t, links, g.Rank(), 0)
		}
		return err
	}).run(goroutines, 35))
}

func TestGroupConnectEncryptsBetweenHosts(t *testing.T) {
	require.NoError(t, opener(func(ctx context.Context, g hal.Group) error {
		links, err := g.Connect(ctx)
		if err != nil {
			return err
		}
		for peer, link := range links {
			_, plain := link.(*net.TCPConn)
			assert.Equal(t, peer != g.Rank() && g.Hosts()[peer] == g.Hosts()[g.Rank()], plain, "rank %d to %d", g.Rank(), peer)
		}
		greet(t, links, g.Rank(), 0)
		return nil
	}).run(twoHosts, 5, ccl.WithToken("secret"), ccl.WithEncrypt(true)))
}

func TestGroupConnectNamesARankThatDoesNotCall(t *testing.T) {
	require.NoError(t, opener(func(ctx context.Context, g hal.Group) error {
		if g.Rank() == 1 {
			brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			links, err := g.Connect(brief)
			assert.Nil(t, links)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorContains(t, err, "rank 0 has not connected")
		}
		if _, err := g.Exchange(ctx, nil); err != nil || g.Rank() == 1 {
			return err
		}
		links, err := g.Connect(ctx) // late, but in step again
		if err == nil {
			err = links[1].Close()
		}
		return err
	}).run(goroutines, 2))
}
