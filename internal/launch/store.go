package launch

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
)

// The part of the protocol of PyTorch's TCPStore that we use. A request is an opcode and its fields, with no frame.
// Integers are in the host's order, and a string is its length in 64 bits and then its bytes.
const (
	opValidate = 0
	opSet      = 1
	opGet      = 3
	opAdd      = 4
	opWait     = 6
	opDelete   = 8

	storeMagic = 0x3C85F7CE

	// maxStoreValue is the longest value that we read.
	maxStoreValue = 1024
)

// store is a connection to a TCPStore. Requests that have no reply go out with the next one that has.
type store struct {
	conn    net.Conn
	pending []byte
}

func dialStore(ctx context.Context, address string) (*store, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	s := &store{conn: conn, pending: binary.NativeEndian.AppendUint32([]byte{opValidate}, storeMagic)}
	// A first round trip shows that this is a store, and one that speaks this version of the protocol.
	defer closeWhenDone(ctx, conn)()
	if _, err := s.add("/goccl/probe", 0); err != nil {
		s.close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return s, nil
}

func (s *store) close() { s.conn.Close() }

func (s *store) op(code byte) *store {
	s.pending = append(s.pending, code)
	return s
}

func (s *store) number(n int64) *store {
	s.pending = binary.NativeEndian.AppendUint64(s.pending, uint64(n))
	return s
}

func (s *store) text(text string) *store {
	s.number(int64(len(text)))
	s.pending = append(s.pending, text...)
	return s
}

// reply sends what is pending, and reads n bytes.
func (s *store) reply(n int) ([]byte, error) {
	if len(s.pending) > 0 {
		if _, err := s.conn.Write(s.pending); err != nil {
			return nil, err
		}
		s.pending = s.pending[:0]
	}
	data := make([]byte, n)
	_, err := io.ReadFull(s.conn, data)
	return data, err
}

func (s *store) replyNumber() (int64, error) {
	data, err := s.reply(8)
	if err != nil {
		return 0, err
	}
	return int64(binary.NativeEndian.Uint64(data)), nil
}

func (s *store) set(key, value string) { s.op(opSet).text(key).text(value) }

// add adds delta to a counter that starts at 0, and returns the sum.
func (s *store) add(key string, delta int64) (int64, error) {
	sum, err := s.op(opAdd).text(key).number(delta).replyNumber()
	if sum < 0 {
		return 0, fmt.Errorf("the counter %s is negative", key)
	}
	return sum, err
}

// take waits for a key, reads it and deletes it.
func (s *store) take(key string) (string, error) {
	if _, err := s.op(opWait).number(1).text(key).reply(1); err != nil {
		return "", err
	}
	length, err := s.op(opGet).text(key).replyNumber()
	if err != nil {
		return "", err
	}
	if length < 0 || length > maxStoreValue {
		return "", fmt.Errorf("a value of %d bytes is over the limit of %d", uint64(length), maxStoreValue)
	}
	value, err := s.reply(int(length))
	if err != nil {
		return "", err
	}
	_, err = s.op(opDelete).text(key).replyNumber()
	return string(value), err
}
