package wire

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
)

// The handshake takes two round trips, and one more with TLS:
//
//	client: greeting (magic, version, flags, nonce)
//	server: greeting
//	        TLS 1.3, if the client's flags ask for it
//	client: request, proof
//	server: reply, proof
//
// A proof is an HMAC-SHA-256, keyed by the token, of the sender's role, both greetings, keying material exported
// from the TLS session, and the request and reply so far. The client goes first, so anyone else who connects gets
// nothing to guess the token from. A client that has no token yet may prove the user's own secret instead, under TLS.
const (
	magic        = "GOCCL\x00"
	version      = 1
	versionAt    = len(magic)
	flagsAt      = versionAt + 1
	nonceAt      = flagsAt + 1
	greetingSize = nonceAt + 32

	flagToken   = 1 << 0
	flagEncrypt = 1 << 1
	flagUser    = 1 << 2 // the client proves the user's secret; the server accepts that

	// MaxRequest is the limit on the frames of the handshake's request and reply.
	MaxRequest = 512
)

// The ways in which a handshake fails other than by I/O or ErrMalformed.
var (
	ErrNotCCL  = errors.New("the other end is not a ccl rank")
	ErrVersion = errors.New("the other end runs another version of ccl")
	ErrToken   = errors.New("GOCCL_TOKEN differs")
	// ErrUserSecret is the ErrToken of two ends that were given no token.
	ErrUserSecret = fmt.Errorf("%w: neither end has one, and they do not share a user and a home folder", ErrToken)
)

// RefusedUser is a server's ErrUserSecret.
type RefusedUser struct {
	Request []byte // which anyone may have sent
}

func (*RefusedUser) Error() string { return ErrUserSecret.Error() }
func (*RefusedUser) Unwrap() error { return ErrUserSecret }

type greeting [greetingSize]byte

func newGreeting(token string, encrypt bool) *greeting {
	g := new(greeting)
	copy(g[:], magic)
	g[versionAt] = version
	if token != "" {
		g[flagsAt] |= flagToken
	}
	if encrypt {
		g[flagsAt] |= flagEncrypt
	}
	_, _ = rand.Read(g[nonceAt:]) // documented never to fail
	return g
}

func (g *greeting) has(flag byte) bool { return g[flagsAt]&flag != 0 }

func readGreeting(r io.Reader) (*greeting, error) {
	g := new(greeting)
	if _, err := io.ReadFull(r, g[:versionAt]); err != nil {
		return nil, err
	}
	if string(g[:versionAt]) != magic {
		return nil, ErrNotCCL
	}
	_, err := io.ReadFull(r, g[versionAt:])
	return g, err
}

func (g *greeting) checkVersion() error {
	if g[versionAt] != version {
		return fmt.Errorf("%w: its handshake is version %d and ours is %d", ErrVersion, g[versionAt], version)
	}
	return nil
}

func tokenError(ours, theirs *greeting) error {
	given := func(g *greeting) bool { return g.has(flagToken) && !g.has(flagUser) }
	switch {
	case ours.has(flagUser) && theirs.has(flagUser):
		return ErrUserSecret
	case !given(ours) && !given(theirs):
		return fmt.Errorf("%w: GOCCL_INSECURE is on at only one end", ErrToken)
	case !given(ours):
		return fmt.Errorf("%w: it is set at the other end and not here", ErrToken)
	case !given(theirs):
		return fmt.Errorf("%w: it is set here and not at the other end", ErrToken)
	}
	return fmt.Errorf("%w: the two ends have different values", ErrToken)
}

// transcript is what a proof vouches for.
type transcript struct {
	key  [sha256.Size]byte
	said []byte
}

func newTranscript(token string, client, server *greeting, binding []byte) *transcript {
	t := &transcript{key: sha256.Sum256([]byte(token))}
	t.said = append(append(append(t.said, client[:]...), server[:]...), binding...)
	return t
}

const (
	roleClient = "client"
	roleServer = "server"
)

// prove adds frame to the transcript and returns role's proof of it all.
func (t *transcript) prove(role string, frame []byte) []byte {
	t.said = append(t.said, frame...)
	mac := hmac.New(sha256.New, t.key[:])
	mac.Write([]byte(role))
	mac.Write(t.said)
	return mac.Sum(nil)
}

func (t *transcript) send(w io.Writer, role string, frame []byte) error {
	_, err := w.Write(slices.Concat(frame, t.prove(role, frame)))
	return err
}

func (t *transcript) receive(r io.Reader, role string) (frame []byte, proven bool, err error) {
	if frame, err = ReadFrame(r, MaxRequest); err != nil {
		return nil, false, err
	}
	proof := make([]byte, sha256.Size)
	if _, err := io.ReadFull(r, proof); err != nil {
		return nil, false, err
	}
	return frame, hmac.Equal(proof, t.prove(role, frame)), nil
}

// Connect runs the client's side of the handshake. The request and the reply are frames. It returns the connection
// to use from then on, which is conn itself unless encrypt is set. The caller sets deadlines, and closes conn after an error.
func Connect(conn net.Conn, token string, encrypt bool, request []byte) (net.Conn, []byte, error) {
	return connect(conn, newGreeting(token, encrypt), token, request)
}

// ConnectAsUser is Connect with the user's own secret in place of a token. It always encrypts.
func ConnectAsUser(conn net.Conn, secret string, request []byte) (net.Conn, []byte, error) {
	ours := newGreeting(secret, true)
	ours[flagsAt] |= flagUser
	return connect(conn, ours, secret, request)
}

// Greet returns once the server has begun to answer. conn is of no further use.
func Greet(conn net.Conn) error {
	_, err := greet(conn, newGreeting("", false))
	return err
}

func greet(conn net.Conn, ours *greeting) (theirs *greeting, err error) {
	if _, err := conn.Write(ours[:]); err != nil {
		return nil, err
	}
	if theirs, err = readGreeting(conn); err != nil {
		return nil, err
	}
	return theirs, theirs.checkVersion()
}

func connect(conn net.Conn, ours *greeting, token string, request []byte) (net.Conn, []byte, error) {
	theirs, err := greet(conn, ours)
	var binding []byte
	if err == nil && ours.has(flagEncrypt) {
		conn, binding, err = secureClient(conn)
	}
	if err != nil {
		return nil, nil, err
	}
	t := newTranscript(token, ours, theirs, binding)
	if err := t.send(conn, roleClient, request); err != nil {
		return nil, nil, err
	}
	reply, proven, err := t.receive(conn, roleServer)
	if err != nil {
		return nil, nil, err
	}
	if !proven {
		return nil, nil, tokenError(ours, theirs)
	}
	return conn, reply, nil
}

// Caller is a client that has proved the token and waits for Reply.
type Caller struct {
	Conn      net.Conn // to be used after Reply
	Request   []byte
	Encrypted bool
	AsUser    bool // it proved the user's secret, and does not know the token

	transcript *transcript
}

// Answer runs the server's side of the handshake up to the reply. The caller sets deadlines, and closes conn after
// an error.
func Answer(conn net.Conn, token string) (*Caller, error) { return AnswerUsers(conn, token, nil) }

// AnswerUsers is Answer that also accepts ConnectAsUser, and only then calls userSecret.
func AnswerUsers(conn net.Conn, token string, userSecret func() (string, error)) (*Caller, error) {
	theirs, err := readGreeting(conn)
	if err != nil {
		return nil, err
	}
	encrypt := theirs.has(flagEncrypt)
	ours := newGreeting(token, encrypt)
	if userSecret != nil {
		ours[flagsAt] |= flagUser
	}
	if _, err = conn.Write(ours[:]); err == nil {
		err = theirs.checkVersion()
	}
	var binding []byte
	if err == nil && encrypt {
		conn, binding, err = secureServer(conn)
	}
	if err != nil {
		return nil, err
	}
	asUser := encrypt && ours.has(flagUser) && theirs.has(flagUser)
	if asUser {
		if token, err = userSecret(); err != nil {
			token = rand.Text() // which nobody can prove
		}
	}
	t := newTranscript(token, theirs, ours, binding)
	request, proven, err := t.receive(conn, roleClient)
	if err != nil {
		return nil, err
	}
	if !proven {
		// Its own request with a blank proof tells a misconfigured rank why it is dropped, and says nothing about the token.
		_, _ = conn.Write(append(request, make([]byte, sha256.Size)...))
		if asUser {
			return nil, &RefusedUser{request}
		}
		return nil, tokenError(ours, theirs)
	}
	return &Caller{Conn: conn, Request: request, Encrypted: encrypt, AsUser: asUser, transcript: t}, nil
}

// Reply ends the handshake.
func (c *Caller) Reply(frame []byte) error { return c.transcript.send(c.Conn, roleServer, frame) }
