package engine

import (
	"math"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/shm"
)

func TestRingKeepsItsBytesWhileItsCountsWrap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := ringAt(aligned(ringHeader + 256))
		start := uint32(math.MaxUint32 - rapid.IntRange(0, 300).Draw(t, "before the wrap"))
		r.written.Store(start)
		r.read.Store(start)
		p := ringPipe{in: r, out: r, peer: &notifier{awaits: new(atomic.Uint32)}}

		var out queue
		var want, got []byte
		for _, b := range rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 50, 400), 7, 10).Draw(t, "buffers") {
			out.push(b)
			want = append(want, b...)
		}
		for len(got) < len(want) {
			for range rapid.IntRange(1, 6).Draw(t, "writes") {
				n, err := p.write(out.buffers[out.head:])
				require.NoError(t, err)
				out.consume(n)
			}
			b := make([]byte, rapid.IntRange(1, 100).Draw(t, "read"))
			n, err := p.read(b)
			require.NoError(t, err)
			require.Positive(t, n)
			got = append(got, b[:n]...)
		}
		require.Equal(t, want, got)
		require.Less(t, r.read.Load(), start)
	})
}

func FuzzFrame(f *testing.F) {
	sample := frame{frameEnter, true, signature{1<<32 - 1, hal.Send, hal.Int8, 0, viewRef, -1, 7, 1 << 40}, shm.Ref{Block: 1 << 61, Size: 3}}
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
