package engine

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine/shm"
	"github.com/ccl/ccl/internal/engine/transport"
)

// script is a peer that says its part whatever it hears.
type script struct {
	input  []byte
	repeat int   // how many more times input is read
	end    error // what follows the input; nil for silence
	at     int
	writes [][]byte
}

func (s *script) Read(b []byte) (int, error) {
	if s.at == len(s.input) {
		if s.repeat == 0 {
			return 0, s.end
		}
		s.at, s.repeat = 0, s.repeat-1
	}
	n := copy(b, s.input[s.at:])
	s.at += n
	return n, nil
}

func (s *script) Write(queue [][]byte) (int, error) {
	var all []byte
	for _, b := range queue {
		all = append(all, b...)
	}
	s.writes = append(s.writes, all)
	return len(all), nil
}

func (*script) Arm(_, _ []byte) {}
func (*script) Interrupt()      {}

// against submits ops on rank 0, whose other ranks are the scripts. Waiting takes no real time.
func against(t *testing.T, strict bool, peers []*script, ops ...hal.Op) error {
	return againstInTurn(t, strict, peers, ops)
}

func againstInTurn(t *testing.T, strict bool, peers []*script, calls ...[]hal.Op) (err error) {
	synctest.Test(t, func(t *testing.T) {
		groups, failed := control.Local(make([]control.Config, 1+len(peers)))
		require.NoError(t, failed)
		var ranks sync.WaitGroup
		for rank, group := range groups {
			defer group.Leave(nil)
			ranks.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
				defer cancel()
				e, failed := New(ctx, group, Config{
					TCPOnly: true, StrictBatches: strict, Logger: slog.New(slog.DiscardHandler),
					Dial: func(_ *transport.Endpoint, peer int) transport.Conn { return peers[peer-1] },
				})
				if !assert.NoError(t, failed) {
					return
				}
				defer e.Close()
				for i := 0; i < len(calls) && rank == 0 && err == nil; i++ {
					err = submit(ctx, e, calls[i]...)
				}
			})
		}
		ranks.Wait()
	})
	return err
}

// entering returns the announcement of op.
func entering(op hal.Op, more bool) frame {
	return frame{purpose: frameEnter, more: more, sig: signatureOf(&op)}
}

func encode(frames ...frame) (b []byte) {
	for _, f := range frames {
		b = f.appendTo(b)
	}
	return b
}

var (
	payload      = bytes.Repeat([]byte("too long to be sent early"), earlyLimit/16)
	dataFrame    = append(encode(frame{purpose: frameData}), payload...)
	matchedFrame = encode(frame{purpose: frameMatched})
)

func TestStrictnessAddsNoWriteBetweenTwoRanks(t *testing.T) {
	for _, strict := range []bool{false, true} {
		got := make([]byte, len(payload))
		out, in := send(1, payload), recv(1, got)

		peer := &script{input: encode(entering(in, false))}
		require.NoError(t, against(t, strict, []*script{peer}, out))
		assert.Equal(t, [][]byte{encode(entering(out, false)), dataFrame}, peer.writes, "a Send")

		peer = &script{input: append(encode(entering(out, false)), dataFrame...)}
		require.NoError(t, against(t, strict, []*script{peer}, in))
		assert.Equal(t, [][]byte{encode(entering(in, false))}, peer.writes, "a Recv")
		assert.Equal(t, payload, got)

		both := encode(entering(out, strict), entering(in, false))
		peer = &script{input: append(both, dataFrame...)}
		require.NoError(t, against(t, strict, []*script{peer}, out, in))
		assert.Equal(t, [][]byte{both, dataFrame}, peer.writes, "an exchange")
	}
}

// early returns the announcement of a Send that brings its data.
func early(data []byte) []byte {
	f := entering(send(1, data), false)
	if f.sig.view = viewFollows; len(data) > inlineLimit {
		return append(encode(f), data...)
	}
	f.sig.view = viewInline
	copy(f.inline(), data)
	return encode(f)
}

func TestShortDataComesWithItsAnnouncement(t *testing.T) {
	for _, size := range []int{1, inlineLimit, inlineLimit + 1, earlyLimit} {
		data, got := payload[:size], make([]byte, size)
		out, in := send(1, data), recv(1, got)
		silent := &script{}
		require.ErrorIs(t, against(t, true, []*script{silent}, out), context.DeadlineExceeded, "a Send still waits for its Recv")
		assert.Equal(t, [][]byte{early(data)}, silent.writes)
		require.NoError(t, against(t, true, []*script{{input: early(data)}}, in))
		assert.Equal(t, data, got)
	}
}

func TestEarlyDataIsKeptForALateRecv(t *testing.T) {
	first, second, got := payload[1:101], payload[2:202], make([]byte, 300)
	peer := &script{input: slices.Concat(early(first), early(second), encode(entering(recv(0, got[:1]), false)))}
	require.NoError(t, againstInTurn(t, false, []*script{peer}, []hal.Op{send(1, got[:1])}, []hal.Op{recv(1, got[:100])}, []hal.Op{recv(1, got[100:])}))
	assert.Equal(t, slices.Concat(first, second), got)

	greedy := &script{input: early(first), repeat: earlyLimit / len(first), end: io.EOF}
	assert.ErrorContains(t, against(t, false, []*script{greedy}, send(1, first)), errProtocol.Error())
}

// So the frames that end a strict batch cross the data, and take no trip of their own.
func TestStrictBatchSendsEverythingOnceThePeersHaveEntered(t *testing.T) {
	out, in := send(1, payload), recv(2, make([]byte, len(payload)))
	next, previous := &script{input: encode(entering(in, true))}, &script{input: encode(entering(out, true))}
	require.ErrorIs(t, against(t, true, []*script{next, previous}, out, in), context.DeadlineExceeded)
	assert.Equal(t, [][]byte{encode(entering(out, true)), append(dataFrame, matchedFrame...)}, next.writes)
	assert.Equal(t, [][]byte{encode(entering(in, true)), matchedFrame}, previous.writes)
}

func TestPeerThatBreaksTheProtocolIsNamed(t *testing.T) {
	in := recv(1, make([]byte, len(payload)))
	byReference := entering(send(0, payload), false)
	byReference.sig.view, byReference.ref = viewRef, shm.Ref{Size: int64(len(payload))}
	offered := byReference
	offered.sig.view = viewRemote
	for name, c := range map[string]struct {
		op   hal.Op
		peer script
		want error
	}{
		"no such frame":           {in, script{input: encode(frame{purpose: 99})}, errProtocol},
		"data before a match":     {in, script{input: dataFrame}, errProtocol},
		"nothing was lent":        {in, script{input: encode(frame{purpose: frameTaken})}, errProtocol},
		"no batch was held":       {in, script{input: matchedFrame}, errProtocol},
		"a reference from afar":   {in, script{input: encode(byReference)}, errProtocol},
		"an address from afar":    {in, script{input: encode(offered)}, errProtocol},
		"nothing was offered":     {in, script{input: encode(frame{purpose: frameDeclined})}, errProtocol},
		"nothing was declined":    {in, script{input: encode(frame{purpose: frameResent})}, errProtocol},
		"data in a collective":    {hal.Op{Kind: hal.Barrier}, script{input: dataFrame}, errProtocol},
		"it hangs up":             {in, script{end: io.EOF}, io.EOF},
		"too far ahead":           {in, script{input: encode(entering(in, false)), repeat: call.MaxMessages + 1, end: io.EOF}, errAhead},
		"as far ahead as allowed": {in, script{input: encode(entering(in, false)), repeat: call.MaxMessages - 1, end: io.EOF}, io.EOF},
	} {
		if c.peer.repeat > 0 && testing.Short() {
			continue
		}
		var blamed *hal.PeerError
		require.ErrorAs(t, against(t, false, []*script{&c.peer}, c.op), &blamed, name)
		assert.Equal(t, []int{1}, blamed.Peers, name)
		assert.ErrorContains(t, blamed, c.want.Error(), name)
	}
}

func TestRankOutOfDescriptorsBlamesNoPeer(t *testing.T) {
	own := fmt.Errorf("%w: %w", hal.ErrUnavailable, syscall.EMFILE)
	assert.Equal(t, own, against(t, false, []*script{{end: own}}, hal.Op{Kind: hal.Barrier}))
}

func decodeFrame(b *[frameSize]byte) (f frame) {
	f.decode(b)
	return f
}

func FuzzFrame(f *testing.F) {
	sig := signature{1<<32 - 1, hal.Send, hal.Int8, 0, viewRef, -1, 7, 1 << 40}
	sample := frame{frameEnter, true, sig, shm.Ref{Block: 1 << 61, Size: 3}}
	f.Add(sample.appendTo(nil))
	require.Equal(f, sample, decodeFrame((*[frameSize]byte)(sample.appendTo(nil))))
	f.Fuzz(func(t *testing.T, data []byte) {
		var b [frameSize]byte
		copy(b[:], data)
		decoded := decodeFrame(&b)
		require.Equal(t, decoded, decodeFrame((*[frameSize]byte)(decoded.appendTo(nil))))
		require.NotEmpty(t, mismatch(0, &sample.sig, &decoded.sig).Error())
	})
}
