package bond

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ccl/ccl/internal/control/wire"
	"github.com/ccl/ccl/internal/test/conntest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

// A link is the near end of a loopback connection that can fail after so many more bytes.
type link struct {
	net.Conn
	left    atomic.Int64
	carried atomic.Int64
	breaks  bool // it then closes; otherwise it swallows what is written
	delay   time.Duration
}

func (l *link) Write(b []byte) (int, error) {
	time.Sleep(l.delay)
	l.carried.Add(int64(len(b)))
	passing := min(len(b), int(max(l.left.Add(-int64(len(b)))+int64(len(b)), 0)))
	if _, err := l.Conn.Write(b[:passing]); err != nil {
		return 0, err
	}
	if passing < len(b) && l.breaks {
		_ = l.Conn.(*net.TCPConn).SetLinger(0)
		_ = l.Close()
	}
	return len(b), nil
}

type pair struct {
	t         *testing.T
	near, far *Conn
	failures  atomic.Int32
}

func sockets(t *testing.T) (near *link, far net.Conn) {
	l, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	near = new(link)
	near.left.Store(1 << 60)
	near.Conn, err = new(net.Dialer).DialContext(context.Background(), "tcp", l.Addr().String())
	require.NoError(t, err)
	far, err = l.Accept()
	require.NoError(t, err)
	return near, far
}

// newPair makes two Conns with two paths, which prepare may alter first.
func newPair(t *testing.T, tick time.Duration, prepare func(order int, l *link)) (p *pair, links [2]*link) {
	p = &pair{t: t}
	cfg := Config{Tick: tick, Report: func(_ net.Addr, err error) {
		if err != nil {
			p.failures.Add(1)
		}
	}}
	for order := range links {
		near, far := sockets(t)
		if links[order] = near; order == 0 {
			p.near, p.far = New(cfg, near, true), New(cfg, far, true)
		}
		prepare(order, near)
		p.near.Add(near, order, nil)
		p.far.Add(far, order, nil)
	}
	for _, c := range []*Conn{p.near, p.far} {
		require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
		t.Cleanup(func() {
			c.Shutdown()
			require.NoError(t, c.Close())
			c.Wait()
		})
	}
	return p, links
}

func sound(int, *link) {}

// transfer sends size bytes in writes of every size, and checks what arrives.
func (p *pair) transfer(from, to *Conn, size int) {
	want, got := make([]byte, size), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(want)
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for rest := want; len(rest) > 0; {
			n, err := from.Write(rest[:min(len(rest), 1+rand.IntN(1<<rand.IntN(22)))])
			if rest = rest[n:]; !assert.NoError(p.t, err) {
				return
			}
		}
	})
	_, err := io.ReadFull(to, got)
	assert.NoError(p.t, err)
	assert.True(p.t, bytes.Equal(want, got), "the bytes differ")
}

func TestNothingIsLostWhenAPathFailsAtAnyByte(t *testing.T) {
	for trial := range 8 {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			after := rand.Int64N(1 << rand.IntN(18))
			t.Log("after", after)
			p, links := newPair(t, 200*time.Millisecond, func(_ int, l *link) { l.breaks = trial/2%2 == 0 })
			require.Eventually(t, func() bool { // a path that never worked is not reported
				p.near.mu.Lock()
				defer p.near.mu.Unlock()
				return p.near.paths[0].opened && p.near.paths[1].opened
			}, patience, time.Millisecond)
			links[trial%2].left.Store(after)
			for began := time.Now(); p.failures.Load() == 0 && !t.Failed(); time.Sleep(200 * time.Millisecond) {
				var back sync.WaitGroup
				back.Go(func() { p.transfer(p.far, p.near, 1<<20) })
				p.transfer(p.near, p.far, 2<<20)
				back.Wait()
				require.Less(t, time.Since(began), patience, "no failure was reported")
			}
		})
	}
}

func TestAFailedPathIsMadeAgain(t *testing.T) {
	p, links := newPair(t, 200*time.Millisecond, sound)
	p.near.Keep(links[0].RemoteAddr(), 2, nil, func(context.Context) (net.Conn, error) {
		near, far := sockets(t)
		near.breaks = true
		near.left.Store(1 << 20)
		p.far.Add(far, 2, nil)
		return near, nil
	})
	for _, l := range links {
		l.left.Store(0)
	}
	require.Eventually(t, func() bool { return p.failures.Load() >= 4 }, patience, time.Millisecond)
	p.transfer(p.near, p.far, 3<<20) // more than one of those paths carries
}

func TestAResetIsNotTakenForThePeersEnd(t *testing.T) {
	near, far := sockets(t)
	defer far.Close()
	c := New(Config{Tick: time.Hour}, near, true)
	defer c.Shutdown()
	c.mu.Lock()
	c.single = true
	ended := c.add(conntest.ResetInWrite(near), 0, nil)
	c.mu.Unlock()
	<-ended
	assert.False(t, c.Ended(), "another link may come back")
	assert.ErrorIs(t, c.lastErr, syscall.ECONNRESET)
}

func TestASlowLinkTakesLittle(t *testing.T) {
	p, links := newPair(t, time.Hour, func(order int, l *link) { l.delay = time.Duration(order) * 200 * time.Millisecond })
	for range 40 {
		_, err := p.near.Write(make([]byte, 4*maxChunk))
		require.NoError(t, err)
		_, err = io.CopyN(io.Discard, p.far, 4*maxChunk)
		require.NoError(t, err)
	}
	assert.Less(t, links[1].carried.Load(), int64(10*maxChunk))
}

func TestAWriterWaitsForItsReader(t *testing.T) {
	p, _ := newPair(t, time.Hour, sound)
	queue, written := [][]byte{make([]byte, 2*window)}, 0
	for written <= window-maxChunk {
		n, err := p.near.Write(queue[0][:maxChunk])
		require.NoError(t, err)
		written += n
	}
	require.NoError(t, p.near.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
	n, err := p.near.Write(queue[0])
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.Zero(t, n)

	require.NoError(t, p.near.SetWriteDeadline(time.Time{}))
	_, err = io.CopyN(io.Discard, p.far, int64(written))
	require.NoError(t, err)
	p.transfer(p.near, p.far, window+1)
}

func TestCloseDeliversWhatAFailedPathHolds(t *testing.T) {
	p, _ := newPair(t, 200*time.Millisecond, func(order int, l *link) { l.left.Store(int64(order) << 60) })
	_, err := p.near.Write([]byte("last words"))
	require.NoError(t, err)
	require.NoError(t, p.near.Close())
	p.near.Wait()
	got, err := io.ReadAll(p.far)
	require.NoError(t, err)
	require.Equal(t, "last words", string(got))
}

func TestCloseGivesUpOnASilentPeer(t *testing.T) {
	near, far := sockets(t)
	defer far.Close()
	c := New(Config{Tick: time.Millisecond}, near, false) // an opened one would give up if Add came late
	c.Add(near, 0, nil)
	_, err := c.Write([]byte("unheard"))
	require.NoError(t, err)
	require.NoError(t, c.Close())
	c.Wait()
	require.True(t, c.Ended())
}

func TestHeadersOutOfRangeEndThePath(t *testing.T) {
	for name, h := range map[string]header{
		"too long": {size: maxChunk + 1}, "beyond the window": {size: 1, offset: window}, "offset that wraps": {size: 1, offset: 1<<64 - 1},
		"acknowledges too much": {received: 1}, "has read too much": {consumed: 1},
	} {
		near, far := sockets(t)
		c := New(Config{Tick: time.Hour}, near, true)
		c.Add(near, 0, nil)
		frame := make([]byte, headerSize+1)
		h.put(frame)
		_, err := far.Write(frame)
		require.NoError(t, err)
		_, err = c.Read(frame)
		require.ErrorIs(t, err, wire.ErrMalformed, name)
		require.NoError(t, far.Close())
	}
}

func TestAPathAsksOneQuestionAtATime(t *testing.T) {
	const chunks = 4
	near, far := sockets(t)
	defer far.Close()
	require.NoError(t, far.SetDeadline(time.Now().Add(patience)))
	c := New(Config{Tick: time.Hour}, near, true)
	defer c.Shutdown()
	c.Add(near, 0, nil)
	_, err := c.TryWrite([][]byte{make([]byte, chunks*maxChunk)})
	require.NoError(t, err)

	b := make([]byte, headerSize)
	next := func() header {
		_, err := io.ReadFull(far, b)
		require.NoError(t, err)
		h := headerOf(b)
		_, err = io.CopyN(io.Discard, far, int64(h.size))
		require.NoError(t, err)
		return h
	}
	questions := 0
	for read := 0; read < chunks*maxChunk; {
		h := next()
		read, questions = read+h.size, questions+int(h.flags&flagAnswer)
	}
	assert.Equal(t, 1, questions)

	header{received: 1}.put(b)
	_, err = far.Write(b)
	require.NoError(t, err)
	assert.Equal(t, header{flags: flagAnswer}, next(), "it asks for the rest")
}
