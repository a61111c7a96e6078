package transport

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestRingKeepsItsBytesWhileItsCountsWrap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := ringAt(make([]byte, RingHeader+256))
		start := uint32(math.MaxUint32 - rapid.IntRange(0, 300).Draw(t, "before the wrap"))
		r.written.Store(start)
		r.read.Store(start)
		p := rings{in: r, out: r, wakePeer: func() {}}

		want := rapid.SliceOfN(rapid.Byte(), 350, 2000).Draw(t, "bytes")
		var got []byte
		for rest := want; len(got) < len(want); {
			for range rapid.IntRange(1, 6).Draw(t, "writes") {
				cut := rapid.IntRange(0, len(rest)).Draw(t, "cut")
				n, err := p.Write([][]byte{rest[:cut], rest[cut:]})
				require.NoError(t, err)
				rest = rest[n:]
			}
			b := make([]byte, rapid.IntRange(1, 100).Draw(t, "read"))
			n, err := p.Read(b)
			require.NoError(t, err)
			require.Positive(t, n)
			got = append(got, b[:n]...)
		}
		require.Equal(t, want, got)
		require.Less(t, r.read.Load(), start)
	})
}
