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

type (
	note  struct{ Text string }
	every struct {
		Flag  bool
		Code  uint8
		Rank  int
		ID    uint64
		_     [2]byte
		Ranks []int
		Notes []note
		Parts [][]byte
	}
)

var (
	codec  = Codec{1: &every{}, &note{}}
	sample = &every{Flag: true, Code: 2, Rank: 300, ID: 4, Ranks: []int{5}, Notes: []note{{"\xff"}}, Parts: [][]byte{nil, []byte("p")}}
)

func read(r io.Reader, limit int) (Message, error) {
	frame, err := ReadFrame(r, limit)
	if err != nil {
		return nil, err
	}
	return codec.Decode(frame, MaxRanks)
}

func TestTheFormatIsFixed(t *testing.T) {
	assert.Equal(t, "\x11\x00\x00\x00\x01\x01\x02\xac\x02\x04\x00\x00\x01\x05\x01\x01\xff\x02\x00\x01p", string(codec.Encode(sample)))
}

func TestReadTakesOneMessageAndNoMore(t *testing.T) {
	largest := &every{Code: 255, Rank: MaxRanks - 1, ID: 1<<64 - 1, Ranks: make([]int, MaxRanks), Parts: [][]byte{make([]byte, MaxBytes)}}
	for _, want := range []Message{&every{}, &note{"text"}, sample, largest} {
		r := bytes.NewBuffer(append(codec.Encode(want), "rest"...))
		got, err := read(r, MaxFrame)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Equal(t, "rest", r.String())
	}
}

func TestAFrameCutAnywhereIsAnError(t *testing.T) {
	frame := codec.Encode(sample)
	for n := 1; n < len(frame); n++ {
		_, err := read(bytes.NewReader(frame[:n]), MaxFrame)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		if n >= headerSize {
			_, err = codec.Decode(frame[:n], MaxRanks)
			require.ErrorIs(t, err, ErrMalformed)
		}
	}
}

func TestLimits(t *testing.T) {
	frame := codec.Encode(sample)
	_, err := read(bytes.NewReader(frame), len(frame)-headerSize)
	require.NoError(t, err)
	_, err = read(bytes.NewReader(frame[:headerSize]), len(frame)-headerSize-1)
	require.ErrorIs(t, err, ErrMalformed, "refused on its header alone")

	_, err = codec.Decode(frame, sample.Rank)
	require.ErrorIs(t, err, ErrMalformed, "a rank outside the group")
	_, err = codec.Decode(append(frame, 0), MaxRanks)
	require.ErrorIs(t, err, ErrMalformed, "bytes left over")

	for _, m := range []Message{
		&every{Rank: -1}, &every{Ranks: []int{MaxRanks}}, &every{Ranks: make([]int, MaxRanks+1)},
		&every{Parts: [][]byte{make([]byte, MaxBytes+1)}}, &struct{}{},
	} {
		_, err := read(bytes.NewReader(codec.Encode(m)), MaxFrame)
		require.ErrorIs(t, err, ErrMalformed)
	}
	m, err := read(bytes.NewReader(codec.Encode(&note{strings.Repeat("x", 2*MaxText)})), MaxFrame)
	require.NoError(t, err)
	assert.Equal(t, &note{strings.Repeat("x", MaxText)}, m)
}

func TestAnAnnouncedLengthTakesNoMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := read(bytes.NewReader(binary.LittleEndian.AppendUint32(nil, MaxFrame)), MaxFrame)
	_, listErr := codec.Decode([]byte("....\x01\x00\x00\x00\x00\x00\x00\x00\x00\x80\x80\x04"), 1) // 65,536 parts
	runtime.ReadMemStats(&after)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.ErrorIs(t, listErr, ErrMalformed)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}

func FuzzRead(f *testing.F) {
	f.Add(codec.Encode(sample))
	f.Add(codec.Encode(&note{}))
	f.Add([]byte("\x0c\x00\x00\x00\x01\x02\xff\xff\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		m, err := read(bytes.NewReader(stream), 1<<16)
		if err != nil {
			return
		}
		again, err := read(bytes.NewReader(codec.Encode(m)), 1<<16)
		require.NoError(t, err)
		require.Equal(t, m, again)
	})
}
