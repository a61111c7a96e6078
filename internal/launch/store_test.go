package launch

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/internal/control"
)

// fakeStore is a TCPStore. ci/launchers runs the same client against the real one.
type fakeStore struct {
	sync.Mutex
	keys map[string]string
}

func (f *fakeStore) get(key string) (string, bool) {
	f.Lock()
	defer f.Unlock()
	value, ok := f.keys[key]
	return value, ok
}

func (f *fakeStore) handle(ctx context.Context, conn net.Conn) {
	var hello [5]byte
	if _, err := io.ReadFull(conn, hello[:]); err != nil || hello != [5]byte{0, 0xCE, 0xF7, 0x85, 0x3C} {
		return
	}
	read := func(n int64) []byte {
		data := make([]byte, n)
		_, _ = io.ReadFull(conn, data) // at the end of the stream, opcode 0 ends the loop
		return data
	}
	number := func() int64 { return int64(binary.LittleEndian.Uint64(read(8))) }
	text := func() string { return string(read(number())) }
	reply := func(n int64, rest string) {
		_, _ = conn.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(n)), rest...))
	}
	for {
		switch read(1)[0] {
		case 1:
			key, value := text(), text()
			f.Lock()
			f.keys[key] = value
			f.Unlock()
		case 3:
			value, _ := f.get(text())
			reply(int64(len(value)), value)
		case 4:
			key, delta := text(), number()
			f.Lock()
			sum, _ := strconv.ParseInt(f.keys[key], 10, 64)
			f.keys[key] = strconv.FormatInt(sum+delta, 10)
			f.Unlock()
			reply(sum+delta, "")
		case 6:
			number()
			for key := text(); ctx.Err() == nil; time.Sleep(time.Millisecond) {
				if _, ok := f.get(key); ok {
					break
				}
			}
			_, _ = conn.Write([]byte{0})
		case 8:
			key := text()
			f.Lock()
			delete(f.keys, key)
			f.Unlock()
			reply(1, "")
		default:
			return
		}
	}
}

func startStore(t *testing.T, keys map[string]string) (newAgent func() *agent) {
	f := &fakeStore{keys: keys}
	address := serve(t, func(conn net.Conn) { f.handle(t.Context(), conn) })
	return func() *agent { return &agent{host: loopback, address: address, prefix: "/"} }
}

func TestJoinThroughTheStore(t *testing.T) {
	newAgent := startStore(t, map[string]string{})
	joinTwice(t, 4, func(int) control.Rendezvous { return newAgent() })
}

func TestRestartNeverYieldsAnOldAddress(t *testing.T) {
	// The last attempt was killed with one answer unread and one ticket unanswered.
	newAgent := startStore(t, map[string]string{"/drawn": "2", "/answered": "1", "/1": "127.0.0.1:1"})
	for range 2 {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		_, err := newAgent().Resolve(ctx)
		cancel()
		require.Error(t, err, "there is no rank 0")

		zero := newAgent()
		listener, err := zero.Listen(patient(t))
		require.NoError(t, err)
		address, err := newAgent().Resolve(patient(t))
		assert.NoError(t, err)
		assert.Equal(t, listener.Addr().String(), address)
		listener.Close()
		require.NoError(t, zero.Close())
	}
}

func TestStoreFaults(t *testing.T) {
	_, err := startStore(t, map[string]string{"/1": string(make([]byte, maxStoreValue+1))})().Resolve(patient(t))
	assert.ErrorContains(t, err, "over the limit")

	address, err := startStore(t, map[string]string{"/1": "[::]:77"})().Resolve(patient(t))
	require.NoError(t, err)
	assert.Equal(t, "127.0.0.1:77", address, "a rank 0 on every interface is reached at MASTER_ADDR")

	hangsUp := &agent{host: loopback, address: serve(t, func(net.Conn) {})}
	_, err = hangsUp.Listen(patient(t))
	assert.ErrorContains(t, err, "PyTorch 2.2")

	silent := &agent{host: loopback, address: serve(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = silent.Listen(ctx)
	assert.ErrorContains(t, err, "torchrun's store")
}
