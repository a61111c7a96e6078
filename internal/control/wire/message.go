// Package wire is what ranks say on a socket: an authenticating handshake, and framed messages with stated limits.
// It never reads past the end of what it was asked for, so a connection can be handed on after any message.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Limits on every message, whatever limit its reader puts on the frame.
const (
	MaxRanks = 1 << 16      // entries in Ranks; every rank is below it
	MaxParts = 8 * MaxRanks // entries in Parts
	MaxText  = 8 << 10      // bytes in Text; Encode cuts a longer one
	MaxFrame = 1 << 30      // bytes in a frame
)

// ErrMalformed is wrapped by every error about bytes that break the format or a limit.
var ErrMalformed = errors.New("malformed message")

// Message is the one shape that all messages share. Kind says which fields have a meaning.
//
// A frame is a little-endian uint32 length and then the fields in this order: Kind and Code as bytes, numbers as
// unsigned varints, and each list or string after its length.
type Message struct {
	Kind  uint8
	Code  uint8
	Rank  int
	ID    uint64
	Ranks []int
	Text  string
	Data  []byte
	Parts [][]byte
}

const headerSize = 4

// Encode returns m's frame.
func (m Message) Encode() []byte {
	text := m.Text[:min(len(m.Text), MaxText)]
	size := 32 + 3*len(m.Ranks) + len(text) + len(m.Data)
	for _, part := range m.Parts {
		size += 3 + len(part)
	}
	b := append(make([]byte, headerSize, size), m.Kind, m.Code)
	b = appendInt(b, m.Rank)
	b = binary.AppendUvarint(b, m.ID)
	b = appendInt(b, len(m.Ranks))
	for _, rank := range m.Ranks {
		b = appendInt(b, rank)
	}
	b = append(appendInt(b, len(text)), text...)
	b = append(appendInt(b, len(m.Data)), m.Data...)
	b = appendInt(b, len(m.Parts))
	for _, part := range m.Parts {
		b = append(appendInt(b, len(part)), part...)
	}
	binary.LittleEndian.PutUint32(b, uint32(len(b)-headerSize))
	return b
}

func appendInt(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

// Write sends m in one call to w.
func Write(w io.Writer, m Message) error {
	_, err := w.Write(m.Encode())
	return err
}

// Read reads one message whose frame is at most limit bytes long. Memory is taken as bytes arrive, not as the
// sender announces them. It returns io.EOF only between messages.
func Read(r io.Reader, limit int) (Message, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return Message{}, err
	}
	announced := binary.LittleEndian.Uint32(header[:])
	if limit = min(limit, MaxFrame); int64(announced) > int64(limit) {
		return Message{}, fmt.Errorf("%w: %d bytes long, and the limit is %d", ErrMalformed, announced, limit)
	}
	var body []byte
	for size := int(announced); len(body) < size; {
		have := len(body)
		more := min(size-have, max(have, 64<<10))
		body = slices.Grow(body, more)[:have+more]
		if _, err := io.ReadFull(r, body[have:]); err != nil {
			if errors.Is(err, io.EOF) {
				err = io.ErrUnexpectedEOF
			}
			return Message{}, err
		}
	}
	return decode(body)
}

func decode(body []byte) (Message, error) {
	if len(body) < 2 {
		return Message{}, fmt.Errorf("%w: too short", ErrMalformed)
	}
	m := Message{Kind: body[0], Code: body[1]}
	d := decoder{rest: body[2:]}
	m.Rank = d.upTo(MaxRanks - 1)
	m.ID = d.number()
	for range d.length(MaxRanks) {
		m.Ranks = append(m.Ranks, d.upTo(MaxRanks-1))
	}
	m.Text = string(d.bytes(MaxText))
	m.Data = d.bytes(MaxFrame)
	for range d.length(MaxParts) {
		m.Parts = append(m.Parts, d.bytes(MaxFrame))
	}
	if d.bad || len(d.rest) > 0 {
		return Message{}, fmt.Errorf("%w: a field of kind %d is cut short or over its limit", ErrMalformed, m.Kind)
	}
	return m, nil
}

// decoder yields zero values once anything was wrong.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) fail() { d.rest, d.bad = nil, true }

func (d *decoder) number() uint64 {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) upTo(limit int) int {
	v := d.number()
	if v > uint64(limit) {
		d.fail()
		return 0
	}
	return int(v)
}

// length reads the count of things that take at least a byte each.
func (d *decoder) length(limit int) int {
	n := d.upTo(limit)
	if n > len(d.rest) {
		d.fail()
		return 0
	}
	return n
}

func (d *decoder) bytes(limit int) []byte {
	n := d.length(limit)
	if n == 0 {
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}
