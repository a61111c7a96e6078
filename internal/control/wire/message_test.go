package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var sample = Message{
	Kind: 1, Code: 2, Rank: 300, ID: 1 << 63, Ranks: []int{0, MaxRanks - 1},
	Text: "text", Data: []byte{9}, Parts: [][]byte{nil, []byte("part")},
}

func TestTheFormatIsFixed(t *testing.T) {
	m := Message{Kind: 1, Code: 2, Rank: 300, ID: 4, Ranks: []int{5}, Text: "t", Data: []byte("d"), Parts: [][]byte{[]byte("p")}}
	assert.Equal(t, "\x0e\x00\x00\x00\x01\x02\xac\x02\x04\x01\x05\x01t\x01d\x01\x01p", string(m.Encode()))
}

func TestReadTakesOneMessageAndNoMore(t *testing.T) {
	for _, want := range []Message{{}, sample, {Data: bytes.Repeat([]byte("long"), 100_000)}} {
		r := bytes.NewBuffer(append(want.Encode(), "rest"...))
		got, err := Read(r, MaxFrame)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Equal(t, "rest", r.String())
	}
}

func TestAFrameCutAnywhereIsAnError(t *testing.T) {
	frame := sample.Encode()
	for n := 1; n < len(frame); n++ {
		_, err := Read(bytes.NewReader(frame[:n]), MaxFrame)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		if n >= headerSize {
			_, err = decode(frame[headerSize:n])
			require.ErrorIs(t, err, ErrMalformed)
		}
	}
}

func TestLimits(t *testing.T) {
	frame := sample.Encode()
	_, err := Read(bytes.NewReader(frame), len(frame)-headerSize)
	require.NoError(t, err)
	_, err = Read(bytes.NewReader(frame[:headerSize]), len(frame)-headerSize-1)
	require.ErrorIs(t, err, ErrMalformed, "refused on its header alone")

	for _, m := range []Message{
		{Rank: MaxRanks}, {Rank: -1}, {Ranks: []int{MaxRanks}}, {Ranks: make([]int, MaxRanks+1)}, {Parts: make([][]byte, MaxParts+1)},
	} {
		_, err := Read(bytes.NewReader(m.Encode()), MaxFrame)
		require.ErrorIs(t, err, ErrMalformed)
	}
	m, err := Read(bytes.NewReader(Message{Text: strings.Repeat("x", 2*MaxText)}.Encode()), MaxFrame)
	require.NoError(t, err)
	assert.Len(t, m.Text, MaxText)
}

func TestAnAnnouncedLengthTakesNoMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := Read(bytes.NewReader(binary.LittleEndian.AppendUint32(nil, MaxFrame)), MaxFrame)
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}

func FuzzRead(f *testing.F) {
	f.Add(sample.Encode())
	f.Add(Message{}.Encode())
	f.Add([]byte("\x0c\x00\x00\x00\x01\x02\xff\xff\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		m, err := Read(bytes.NewReader(stream), 1<<16)
		if err != nil {
			return
		}
		again, err := Read(bytes.NewReader(m.Encode()), 1<<16)
		require.NoError(t, err)
		require.Equal(t, m, again)
	})
}
