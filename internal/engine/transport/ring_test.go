package transport

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Either end writes at any time. Each must be able to go on once the other has read what it wrote.
func TestRingsKeepTheirBytesAndNeverStarve(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := RingHeader + rapid.SampledFrom([]int{1 << 10, 4 << 10, 64 << 10}).Draw(t, "size")
		memory := [2][]byte{make([]byte, size), make([]byte, size)}
		ends := [2]Conn{Rings(memory, true, func() {}), Rings(memory, false, func() {})}
		var unread [2][]byte // by writer
		random := rand.NewChaCha8([32]byte{})
		read := func(from, limit int) {
			got := make([]byte, limit)
			n, err := ends[1-from].Read(got)
			require.NoError(t, err)
			require.Equal(t, len(unread[from]) > 0, n > 0)
			require.True(t, bytes.Equal(unread[from][:n], got[:n]))
			unread[from] = unread[from][n:]
		}
		for range 30 {
			from, length := rapid.IntRange(0, 1).Draw(t, "writer"), rapid.SampledFrom([]int{1, 124, 125, 5000}).Draw(t, "length")
			drains := rapid.Bool().Draw(t, "drains")
			for range rapid.IntRange(1, 40).Draw(t, "writes") {
				data := make([]byte, length)
				_, _ = random.Read(data)
				n, err := ends[from].Write([][]byte{data[:length/3], data[length/3:]})
				require.NoError(t, err)
				require.True(t, n > 0 || len(unread[from]) > 0, "a writer has no room although all its bytes have been read")
				if unread[from] = append(unread[from], data[:n]...); drains {
					read(from, 3000)
				}
			}
			for writer := range unread {
				for drains && len(unread[writer]) > 0 {
					read(writer, 3000)
				}
			}
		}
	})
}
