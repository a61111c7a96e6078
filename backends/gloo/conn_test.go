//go:build gloo && cgo

package gloo_test

// These tests use the backend without ccl above it, so that nothing else notices a failure first.

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ccl/ccl/hal"
)

func assertBlames(t *testing.T, err error, peer int) {
	t.Helper()
	assert.ErrorIs(t, err, hal.ErrPeer)
	if blame, ok := errors.AsType[*hal.PeerError](err); assert.True(t, ok, "%v", err) {
		assert.Equal(t, []int{peer}, blame.Peers)
	}
}

// Under plain Gloo the first two end the process, from its I/O thread.
func TestFaultyPeer(t *testing.T) {
	var unasked []byte // the header of a message that no receive is waiting for
	for _, field := range []uint64{49, 1, 12345, 0, 1, 0} {
		unasked = binary.NativeEndian.AppendUint64(unasked, field)
	}
	for name, misbehave := range map[string]func(*net.TCPConn) error{
		"unasked message": func(c *net.TCPConn) error { _, err := c.Write(unasked); return err },
		"reset":           func(c *net.TCPConn) error { return errors.Join(c.SetLinger(0), c.Close()) },
		"half a header": func(c *net.TCPConn) error {
			_, err := c.Write(unasked[:20])
			return errors.Join(err, c.CloseWrite())
		},
	} {
		onEachLink(t, name, func(t *testing.T, kind linkKind) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			near, far := socketPair(t)
			require.NoError(t, misbehave(far))
			conn := mustOpen(t, 0, []net.Conn{nil, kind(near)})
			_, err := conn.Submit(ctx, 0, []hal.Op{{Kind: hal.Barrier}})
			assertBlames(t, err, 1)
		})
	}
}

func message(k hal.Kind, peer int, b []byte) hal.Op {
	if k == hal.Send {
		return hal.Op{Kind: k, DType: hal.Uint8, Peer: peer, Count: len(b), Src: hal.HostMem(b)}
	}
	return hal.Op{Kind: k, DType: hal.Uint8, Peer: peer, Count: len(b), Dst: hal.HostMem(b)}
}

func TestClosedPeerIsBlamed(t *testing.T) {
	onEachLink(t, "closed", func(t *testing.T, kind linkKind) {
		conns := connect(t, 3, kind)
		require.NoError(t, conns[2].Close())
		// Rank 1 never sends, so the call must not wait for its receives in turn.
		_, err := conns[0].Submit(t.Context(), 0, []hal.Op{message(hal.Recv, 1, make([]byte, 1)), message(hal.Recv, 2, make([]byte, 1))})
		assertBlames(t, err, 2)
	})
}

// One rank is cancelled while a long message is under way. The other, whose context never ends, has to notice by itself.
func TestCancelInMidMessage(t *testing.T) {
	const size = 1 << 30
	for quitter, name := range []string{"sender", "receiver"} {
		onEachLink(t, name, func(t *testing.T, kind linkKind) {
			conns := connect(t, 2, kind)
			cancelled, cancel := context.WithCancel(t.Context())
			defer cancel()
			var bufs [2][]byte
			for rank := range bufs {
				var err error
				bufs[rank], err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
				require.NoError(t, err)
				defer func() { assert.NoError(t, unix.Munmap(bufs[rank])) }()
			}
			bufs[0][0], bufs[0][size-1] = 1, 1
			var ranks sync.WaitGroup
			for rank, k := range []hal.Kind{hal.Send, hal.Recv} {
				ranks.Go(func() {
					ctx := t.Context()
					if rank == quitter {
						ctx = cancelled
					}
					_, err := conns[rank].Submit(ctx, 0, []hal.Op{message(k, 1-rank, bufs[rank])})
					if rank == quitter {
						assert.ErrorIs(t, err, context.Canceled)
					} else {
						assertBlames(t, err, quitter)
					}
				})
			}
			for bufs[1][0] == 0 {
				time.Sleep(100 * time.Microsecond)
			}
			cancel()
			ranks.Wait()
			assert.Zero(t, bufs[1][size-1])
		})
	}
}

func TestNothingIsWrittenAfterCancel(t *testing.T) {
	conns := connect(t, 2, plain)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	dst := make([]byte, 1000)
	_, err := conns[1].Submit(ctx, 0, []hal.Op{message(hal.Recv, 0, dst)})
	require.ErrorIs(t, err, context.DeadlineExceeded)

	// The first send may complete, for its receive was announced. The second ends when rank 1 has seen the first.
	late := message(hal.Send, 1, slices.Repeat([]byte{1}, len(dst)))
	_, err = conns[0].Submit(t.Context(), 0, []hal.Op{late, late})
	assertBlames(t, err, 1)
	assert.NotContains(t, dst, byte(1))
}

func TestContextOfAnEarlierCallIsIgnored(t *testing.T) {
	conns := connect(t, 2, plain)
	var ranks sync.WaitGroup
	for _, conn := range conns {
		ranks.Go(func() {
			for range 200 {
				ctx, cancel := context.WithCancel(t.Context())
				_, err := conn.Submit(ctx, 0, []hal.Op{{Kind: hal.Barrier}})
				cancel()
				if !assert.NoError(t, err) {
					conn.Close()
					return
				}
			}
		})
	}
	ranks.Wait()
}

// gated is a link that takes no more than one write until its gate opens. Once closed it takes none.
type gated struct {
	net.Conn
	passed       bool
	gate, closed <-chan struct{}
	close        func()
}

func (g *gated) Write(b []byte) (int, error) {
	if g.passed {
		select {
		case <-g.gate:
		case <-g.closed:
		}
	}
	g.passed = true
	return g.Conn.Write(b)
}

func (g *gated) Close() error {
	defer g.close()
	return g.Conn.Close()
}

// Gloo is done with a short message as soon as the relay could take it, but the sender may close when Submit returns.
func TestSendCompletesOnlyWhenItsLinkHasIt(t *testing.T) {
	for name, opens := range map[string]bool{"slow link": true, "stuck link": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far := socketPair(t)
			gate, openGate := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer openGate()
			closed, closeLink := context.WithCancel(t.Context())
			link := &gated{Conn: near, closed: closed.Done(), close: closeLink}
			ctx := gate
			if opens {
				ctx, link.gate = t.Context(), gate.Done()
			}
			sender, receiver := mustOpen(t, 0, []net.Conn{nil, link}), mustOpen(t, 1, []net.Conn{far, nil})
			sent, got := slices.Repeat([]byte{7}, 100<<10), make([]byte, 100<<10) // more than one write
			var ranks sync.WaitGroup
			var sendErr error
			ranks.Go(func() {
				_, sendErr = sender.Submit(ctx, 0, []hal.Op{message(hal.Send, 1, sent)})
				assert.NoError(t, sender.Close())
			})
			_, err := receiver.Submit(t.Context(), 0, []hal.Op{message(hal.Recv, 0, got)})
			ranks.Wait()
			if opens {
				require.NoError(t, errors.Join(sendErr, err))
				assert.Equal(t, sent, got)
			} else {
				assert.ErrorIs(t, sendErr, context.DeadlineExceeded)
				assertBlames(t, err, 0)
			}
		})
	}
}

// A write to a dead peer raises SIGPIPE on the thread that made it. Go's threads ignore that; Gloo's must too.
func TestSigpipeOnAnyThread(t *testing.T) {
	conns := connect(t, 2, plain)
	threads, err := os.ReadDir("/proc/self/task")
	require.NoError(t, err)
	for _, thread := range threads {
		id, err := strconv.Atoi(thread.Name())
		require.NoError(t, err)
		if err := unix.Tgkill(os.Getpid(), id, unix.SIGPIPE); !errors.Is(err, unix.ESRCH) {
			require.NoError(t, err)
		}
	}
	var ranks sync.WaitGroup
	for _, conn := range conns {
		ranks.Go(func() {
			_, err := conn.Submit(t.Context(), 0, []hal.Op{{Kind: hal.Barrier}})
			assert.NoError(t, err)
		})
	}
	ranks.Wait()
}
