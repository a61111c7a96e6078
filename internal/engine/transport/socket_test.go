package transport

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/control/wire"
)

// sleeper is a rank that never polls, so that a lost wake-up is a hang.
type sleeper chan struct{}

func (s sleeper) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (sleeper) RelyOnGoroutines() {}

// opaque hides that a connection is TCP, as if this were another system.
type opaque struct{ net.Conn }

// connected returns the ends of a connection whose buffers are too small for one write.
func connected(t *testing.T, encrypt, hide bool) (ends [2]net.Conn) {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	ends[0], err = new(net.Dialer).DialContext(t.Context(), "tcp", l.Addr().String())
	require.NoError(t, err)
	ends[1], err = l.Accept()
	require.NoError(t, err)
	for i, end := range ends {
		require.NoError(t, end.(*net.TCPConn).SetWriteBuffer(48<<10))
		if hide {
			ends[i] = opaque{end}
		}
	}
	type empty struct{}
	frame := wire.Codec{1: &empty{}}.Encode(&empty{})
	var answering sync.WaitGroup
	answering.Go(func() {
		if caller, err := wire.Answer(ends[1], "token"); assert.NoError(t, err) {
			ends[1] = caller.Conn
			assert.NoError(t, caller.Reply(frame))
		}
	})
	ends[0], _, err = wire.Connect(ends[0], "token", encrypt, frame)
	answering.Wait()
	require.NoError(t, err)
	return ends
}

// rank is one end, driven as the engine drives it.
type rank struct {
	*Endpoint
	conn Conn
}

func newRank(t *testing.T, conn net.Conn) rank {
	e := NewEndpoint(make(sleeper, 1), func(context.Context, int) (net.Conn, error) { return conn, nil })
	t.Cleanup(e.Close)
	return rank{e, TCP(e, 0)}
}

// exchange sends out and fills in, in pieces of every size.
func (r rank) exchange(out, in []byte) error {
	cut := func(b []byte) (pieces [][]byte) {
		for len(b) > 0 {
			n := min(len(b), 1+rand.IntN(1<<rand.IntN(21)))
			pieces, b = append(pieces, b[:n]), b[n:]
		}
		return pieces
	}
	consume := func(pieces [][]byte, n int) (rest [][]byte, front []byte) {
		for len(pieces) > 0 && n >= len(pieces[0]) {
			pieces, n = pieces[1:], n-len(pieces[0])
		}
		if len(pieces) == 0 {
			return nil, nil
		}
		pieces[0] = pieces[0][n:]
		return pieces, pieces[0]
	}
	for outs, ins := cut(out), cut(in); len(outs)+len(ins) > 0; {
		var written, read int
		var err error
		if len(outs) > 0 {
			written, err = r.conn.Write(outs)
		}
		if len(ins) > 0 && err == nil {
			read, err = r.conn.Read(ins[0])
		}
		if err != nil {
			return err
		}
		outs, out = consume(outs, written)
		if ins, in = consume(ins, read); written+read == 0 {
			r.conn.Arm(in, out)
			select {
			case <-r.Waiter.(sleeper):
			case <-time.After(time.Minute):
				return context.DeadlineExceeded
			}
		}
	}
	return nil
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(b)
	return b
}

func TestSocketsCarryEveryByteAndThenTheEnd(t *testing.T) {
	for name, way := range map[string]struct{ encrypt, hide bool }{
		"plain": {}, "encrypted": {encrypt: true}, "blocking": {hide: true}, "blocking and encrypted": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			ends := connected(t, way.encrypt, way.hide)
			near, far := newRank(t, ends[0]), newRank(t, ends[1])
			there, back := noise(3<<20+1), noise(2<<20+2)
			arrived, returned := make([]byte, len(there)), make([]byte, len(back))
			var both sync.WaitGroup
			both.Go(func() {
				assert.NoError(t, near.exchange(there, returned))
				near.Close()
			})
			require.NoError(t, far.exchange(back, arrived))
			both.Wait()
			require.Equal(t, there, arrived)
			require.Equal(t, back, returned)
			require.ErrorIs(t, far.exchange(nil, make([]byte, 1)), io.EOF)
		})
	}
}

func TestARecordThatWasNotSealedIsAnError(t *testing.T) {
	ends := connected(t, true, false)
	defer wire.Drop(ends[0])
	_, err := ends[0].Write([]byte("sound"))
	require.NoError(t, err)
	_, err = wire.Socket(ends[0]).Write(append([]byte{23, 3, 3, 0, 32}, make([]byte, 32)...))
	require.NoError(t, err)
	far, got := newRank(t, ends[1]), make([]byte, 5)
	require.NoError(t, far.exchange(nil, got))
	require.Equal(t, "sound", string(got))
	require.ErrorContains(t, far.exchange(nil, got), "bad record MAC")
}
