package engine

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
)

// onRanks runs f on n goroutine ranks, and closes their engines once all have returned.
func onRanks(t *testing.T, n int, cfg Config, f func(ctx context.Context, e *Engine)) {
	onHosts(t, slices.Repeat([]string{"a"}, n), cfg, f)
}

// onHosts is onRanks for ranks that pose as being on these hosts.
func onHosts(t *testing.T, hosts []string, cfg Config, f func(ctx context.Context, e *Engine)) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cfgs := make([]control.Config, len(hosts))
	for rank, host := range hosts {
		cfgs[rank].Host = host
	}
	groups, err := control.Local(cfgs)
	require.NoError(t, err)
	cfg.Logger = slog.New(slog.DiscardHandler)
	var ranks sync.WaitGroup
	for _, group := range groups {
		defer group.Leave(nil)
		ranks.Go(func() {
			e, err := New(ctx, group, cfg)
			if assert.NoError(t, err) {
				t.Cleanup(func() { assert.NoError(t, e.Close()) })
				f(ctx, e)
			}
		})
	}
	ranks.Wait()
}

func send(peer int, data []byte) hal.Op {
	return hal.Op{Kind: hal.Send, DType: hal.Uint8, Peer: peer, Count: len(data), Src: hal.HostMem(data)}
}

func recv(peer int, data []byte) hal.Op {
	return hal.Op{Kind: hal.Recv, DType: hal.Uint8, Peer: peer, Count: len(data), Dst: hal.HostMem(data)}
}

func submit(ctx context.Context, e *Engine, ops ...hal.Op) error {
	_, err := e.Submit(ctx, 0, ops)
	return err
}

func announce(ctx context.Context, e *Engine, ops ...hal.Op) error {
	_, err := e.Announce(ctx, ops, false)
	return err
}
