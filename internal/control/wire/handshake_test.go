package wire

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const token = "correct horse battery staple"

var (
	request = codec.Encode(&note{"a request"})
	reply   = codec.Encode(&note{"a reply"})
)

// tap records what is written to a connection.
type tap struct {
	net.Conn
	sent bytes.Buffer
}

func (t *tap) Write(p []byte) (int, error) {
	t.sent.Write(p)
	return t.Conn.Write(p)
}

// tape is a connection that plays back a recording.
type tape struct {
	net.Conn
	r io.Reader
}

func play(stream []byte) net.Conn         { return tape{r: bytes.NewReader(stream)} }
func (t tape) Read(p []byte) (int, error) { return t.r.Read(p) }
func (tape) Write(p []byte) (int, error)  { return len(p), nil }

// serve answers one handshake and then echoes, in the background.
func serve(conn net.Conn, token string) <-chan error {
	done := make(chan error, 1)
	go func() {
		defer Drop(conn)
		caller, err := Answer(conn, token)
		if err == nil && bytes.Equal(caller.Request, request) && caller.Reply(reply) == nil {
			_, _ = io.Copy(caller.Conn, caller.Conn)
		}
		done <- err
	}()
	return done
}

// roundTrip runs a handshake and one echo, and returns what each side sent.
func roundTrip(t testing.TB, encrypt bool) (client, server []byte) {
	a, b := net.Pipe()
	near, far := &tap{Conn: a}, &tap{Conn: b}
	done := serve(far, token)
	conn, got, err := Connect(near, token, encrypt, request)
	require.NoError(t, err)
	assert.Equal(t, reply, got)
	payload := codec.Encode(&note{"payload"})
	_, err = conn.Write(payload)
	require.NoError(t, err)
	echo, err := ReadFrame(conn, MaxRequest)
	require.NoError(t, err)
	assert.Equal(t, payload, echo)
	Drop(conn)
	require.NoError(t, <-done)
	return near.sent.Bytes(), far.sent.Bytes()
}

func TestWhatCrossesTheWire(t *testing.T) {
	for _, encrypt := range []bool{false, true} {
		client, server := roundTrip(t, encrypt)
		for _, sent := range []string{string(client), string(server)} {
			assert.NotContains(t, sent, token)
			assert.Equal(t, !encrypt, strings.Contains(sent, "payload"))
		}
	}
}

func TestBothEndsNoticeAnotherToken(t *testing.T) {
	for _, encrypt := range []bool{false, true} {
		for _, tokens := range [][2]string{{"a", "b"}, {"", "b"}, {"a", ""}, {"a", "a\x00"}} {
			near, far := net.Pipe()
			done := serve(far, tokens[1])
			_, _, err := Connect(near, tokens[0], encrypt, request)
			require.ErrorIs(t, err, ErrToken)
			require.ErrorIs(t, <-done, ErrToken)
		}
	}
}

func TestARecordingProvesNothing(t *testing.T) {
	client, server := roundTrip(t, false)
	_, err := Answer(play(client), token)
	require.ErrorIs(t, err, ErrToken)
	_, _, err = Connect(play(server), token, false, request)
	require.ErrorIs(t, err, ErrToken)
}

// A relay that ends TLS on both sides passes the proofs on intact, and must still be found out.
func TestAProofHoldsOnlyForItsOwnTLSSession(t *testing.T) {
	client, toClient := net.Pipe()
	toServer, server := net.Pipe()
	done := serve(server, token)
	go func() {
		defer Drop(toClient)
		_, err := io.CopyN(toServer, toClient, int64(greetingSize))
		assert.NoError(t, err)
		_, err = io.CopyN(toClient, toServer, int64(greetingSize))
		assert.NoError(t, err)
		front, _, frontErr := secureServer(toClient)
		back, _, backErr := secureClient(toServer)
		if assert.NoError(t, frontErr) && assert.NoError(t, backErr) {
			go func() { _, _ = io.Copy(back, front) }()
			_, _ = io.Copy(front, back)
		}
	}()
	_, _, err := Connect(client, token, true, request)
	require.ErrorIs(t, err, ErrToken)
	require.ErrorIs(t, <-done, ErrToken)
}

func TestOtherProgramsAndVersions(t *testing.T) {
	newer := newGreeting("", false)
	newer[versionAt]++
	for want, stream := range map[error][]byte{ErrNotCCL: []byte("SSH-2.0-server\r\n"), ErrVersion: newer[:]} {
		_, err := Answer(play(stream), token)
		require.ErrorIs(t, err, want)
		_, _, err = Connect(play(stream), token, false, request)
		require.ErrorIs(t, err, want)
	}
}

// FuzzHandshake checks that no fixed stream passes for either end.
func FuzzHandshake(f *testing.F) {
	for _, encrypt := range []bool{false, true} {
		client, server := roundTrip(f, encrypt)
		f.Add(client)
		f.Add(server)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		_, err := Answer(play(stream), token)
		require.Error(t, err)
		_, _, err = Connect(play(stream), token, false, request)
		require.Error(t, err)
	})
}
