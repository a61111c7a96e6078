package transport

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestRingKeepsItsBytesWhileItsCountsWrap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		memory := make([]byte, RingHeader+rapid.SampledFrom([]int{1 << 10, 64 << 10}).Draw(t, "size"))
		p, _ := Rings(memory, memory, func() {}).(*rings)
		start := -p.in.count // so that the counts wrap at the end of the first lap
		for p.out.at = start - p.in.count; p.out.at != start; p.out.at++ {
			_, word, number := p.out.next()
			word.Store(number)
		}
		p.in.at, p.out.at = start, start
		p.in.freed.Store(start)

		want := rapid.SliceOfN(rapid.Byte(), 350, 5000).Draw(t, "bytes")
		var got []byte
		for rest := want; len(got) < len(want); {
			for range rapid.IntRange(1, 6).Draw(t, "writes") {
				offered := rest[:min(len(rest), rapid.IntRange(1, 300).Draw(t, "write"))]
				if len(offered) == 0 {
					break
				}
				cut := rapid.IntRange(0, len(offered)).Draw(t, "cut")
				n, err := p.Write([][]byte{offered[:cut], offered[cut:]})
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
	})
}
