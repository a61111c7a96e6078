package launch

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
)

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// joinTwice has each rank join two times without waiting for the others in between, like a program that calls Init twice.
func joinTwice(t *testing.T, size int, meet func(rank int) control.Rendezvous) {
	ctx := patient(t)
	groups := make([][2]*control.Group, size)
	var ranks sync.WaitGroup
	for rank := size - 1; rank >= 0; rank-- {
		ranks.Go(func() {
			for i := range 2 {
				var err error
				groups[rank][i], err = control.Join(ctx, meet(rank), rank, size, control.Config{Logger: slog.New(slog.DiscardHandler)})
				assert.NoError(t, err, "rank %d, join %d", rank, i)
			}
		})
	}
	ranks.Wait()
	for _, joined := range groups {
		for i, g := range joined {
			if g != nil {
				assert.Equal(t, groups[0][i].ID(), g.ID())
				g.Leave(nil)
			}
		}
	}
}

// serve runs handle on each connection to a new loopback port, until the test ends.
func serve(t *testing.T, handle func(net.Conn)) (address string) {
	listener, err := net.Listen("tcp", loopback+":0")
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer conn.Close()
				defer closeWhenDone(t.Context(), conn)()
				handle(conn)
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return listener.Addr().String()
}

func TestJobsOnOneHostKeepApart(t *testing.T) {
	var jobs sync.WaitGroup
	for size := 2; size <= 4; size++ {
		name := rand.Text()
		jobs.Go(func() { joinTwice(t, size, func(int) control.Rendezvous { return &local{job: name} }) })
	}
	jobs.Wait()
}

func TestSecondRankZeroOnOneHost(t *testing.T) {
	ctx, name := patient(t), rand.Text()
	first := &local{job: name}
	listener, err := first.Listen(ctx)
	require.NoError(t, err)
	defer listener.Close()

	second := &local{job: name}
	_, err = second.Listen(ctx)
	assert.ErrorIs(t, err, hal.ErrInvalid)
	assert.ErrorContains(t, err, "already rank 0")
	require.NoError(t, second.Close())

	address, err := second.Resolve(ctx)
	require.NoError(t, err)
	assert.Equal(t, listener.Addr().String(), address)

	require.NoError(t, errors.Join(first.Close(), first.Close()))
	_, err = second.Resolve(ctx)
	assert.ErrorContains(t, err, "has not appeared")
}
