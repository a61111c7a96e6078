// Package wire is what ranks say on a socket: an authenticating handshake, and framed messages with stated limits.
// It never reads past the end of what it was asked for, so a connection can be handed on after any message.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
)

// Limits on every message, whatever limit its reader puts on the frame.
const (
	MaxRanks = 1 << 16  // entries in a list
	MaxBytes = 64 << 10 // bytes in a []byte
	MaxText  = 8 << 10  // bytes in a string; Encode cuts a longer one
	MaxFrame = 1 << 30  // bytes in a frame

	headerSize = 4
)

// ErrMalformed is wrapped by every error about bytes that break the format or a limit.
var ErrMalformed = errors.New("malformed message")

// A Message is a pointer to a struct. Its frame is a little-endian uint32 length, its kind, and its fields in order:
// numbers and bools as unsigned varints, and strings and slices after their length. An int is a rank; an array is padding.
type Message any

// A Codec lists one message of each kind. Its index is the kind's number.
type Codec []Message

// Encode returns m's frame.
func (c Codec) Encode(m Message) []byte {
	kind := slices.IndexFunc(c, func(k Message) bool { return reflect.TypeOf(k) == reflect.TypeOf(m) })
	frame := appendValue(append(make([]byte, headerSize, 64), byte(kind)), reflect.ValueOf(m).Elem())
	binary.LittleEndian.PutUint32(frame, uint32(len(frame)-headerSize))
	return frame
}

func appendValue(b []byte, v reflect.Value) []byte {
	switch v.Kind() {
	case reflect.Bool:
		if v.Bool() {
			return append(b, 1)
		}
		return append(b, 0)
	case reflect.Int:
		return binary.AppendUvarint(b, uint64(v.Int()))
	case reflect.String:
		n := min(v.Len(), MaxText)
		return append(binary.AppendUvarint(b, uint64(n)), v.String()[:n]...)
	case reflect.Array:
		return append(b, make([]byte, v.Len())...)
	case reflect.Struct:
		for i := range v.NumField() {
			b = appendValue(b, v.Field(i))
		}
		return b
	case reflect.Slice:
		if b = binary.AppendUvarint(b, uint64(v.Len())); v.Type() == reflect.TypeFor[[]byte]() {
			return append(b, v.Bytes()...)
		}
		for i := range v.Len() {
			b = appendValue(b, v.Index(i))
		}
		return b
	}
	return binary.AppendUvarint(b, v.Uint())
}

// Decode returns the message in a frame from ReadFrame, whose memory it shares. Every rank in it is below size.
func (c Codec) Decode(frame []byte, size int) (Message, error) {
	d := decoder{frame: frame, at: headerSize, maxRank: uint64(size - 1)}
	kind := d.number(uint64(len(c) - 1))
	if d.bad || c[kind] == nil {
		return nil, fmt.Errorf("%w: its kind is unknown", ErrMalformed)
	}
	m := reflect.New(reflect.TypeOf(c[kind]).Elem())
	if d.value(m.Elem()); d.bad || d.at < len(frame) {
		return nil, fmt.Errorf("%w: a field of a %T is cut short or over its limit", ErrMalformed, c[kind])
	}
	return m.Interface(), nil
}

// decoder yields zero values once anything was wrong.
type decoder struct {
	frame   []byte
	at      int
	maxRank uint64
	bad     bool
}

func (d *decoder) value(v reflect.Value) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(d.number(1) == 1)
	case reflect.Int:
		v.SetInt(int64(d.number(d.maxRank)))
	case reflect.String:
		v.SetString(string(d.bytes(MaxText)))
	case reflect.Array:
		for range v.Len() {
			d.number(0)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			d.value(v.Field(i))
		}
	case reflect.Slice:
		if v.Type() == reflect.TypeFor[[]byte]() {
			v.SetBytes(d.bytes(MaxBytes))
			return
		}
		n := d.length(MaxRanks)
		v.Grow(n)
		v.SetLen(n)
		parts, _ := reflect.TypeAssert[[][]byte](v) // without reflection, since every rank reads a part of every rank
		for i := range parts {
			parts[i] = d.bytes(MaxBytes)
		}
		for i := len(parts); i < n; i++ {
			d.value(v.Index(i))
		}
	default:
		v.SetUint(d.number(math.MaxUint64 >> (64 - v.Type().Bits())))
	}
}

func (d *decoder) number(limit uint64) uint64 {
	v, n := binary.Uvarint(d.frame[d.at:])
	if n <= 0 || v > limit {
		d.at, d.bad = len(d.frame), true
		return 0
	}
	d.at += n
	return v
}

// length reads the count of things that take at least a byte each.
func (d *decoder) length(limit int) int {
	n := int(d.number(uint64(limit)))
	if n > len(d.frame)-d.at {
		n, d.at, d.bad = 0, len(d.frame), true
	}
	return n
}

func (d *decoder) bytes(limit int) (b []byte) {
	if n := d.length(limit); n > 0 {
		b, d.at = d.frame[d.at:][:n:n], d.at+n
	}
	return b
}

// ReadFrame reads one frame of at most limit bytes, and returns it with its header. Memory is taken as bytes arrive,
// not as the sender announces them. It returns io.EOF only between frames.
func ReadFrame(r io.Reader, limit int) ([]byte, error) {
	frame := make([]byte, headerSize)
	if _, err := io.ReadFull(r, frame); err != nil {
		return nil, err
	}
	announced := binary.LittleEndian.Uint32(frame)
	if limit = min(limit, MaxFrame); int64(announced) > int64(limit) {
		return nil, fmt.Errorf("%w: %d bytes long, and the limit is %d", ErrMalformed, announced, limit)
	}
	for size := headerSize + int(announced); len(frame) < size; {
		have := len(frame)
		more := min(size-have, max(have, 64<<10))
		frame = slices.Grow(frame, more)[:have+more]
		if _, err := io.ReadFull(r, frame[have:]); errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
	}
	return frame, nil
}
