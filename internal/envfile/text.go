package envfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"
)

// MaxSize is the size in bytes of the largest file that Check reads.
const MaxSize = 1 << 20

// readText returns a file as valid UTF-8, with plain line ends and no byte order mark.
func readText(r io.Reader) (string, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return "", err
	}
	if len(raw) > MaxSize {
		return "", fmt.Errorf("larger than the limit of %d MiB", MaxSize>>20)
	}
	var text string
	switch {
	case bytes.HasPrefix(raw, []byte{0xff, 0xfe}):
		text = fromUTF16(raw, binary.LittleEndian)
	case bytes.HasPrefix(raw, []byte{0xfe, 0xff}):
		text = fromUTF16(raw, binary.BigEndian)
	default:
		// Names and valid values are ASCII, so a comment in GBK or Latin-1 can be lost without harm.
		text = strings.ToValidUTF8(string(raw), "\u00bf")
	}
	if strings.Contains(text, "\x00") {
		return "", errors.New("not a text file: it has NUL bytes")
	}
	return strings.NewReplacer("\ufeff", "", "\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\x1a", "").Replace(text), nil
}

func fromUTF16(raw []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(raw)/2)
	for i := range units {
		units[i] = order.Uint16(raw[2*i:])
	}
	return string(utf16.Decode(units))
}
