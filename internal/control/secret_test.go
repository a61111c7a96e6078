package control

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

// withHome is the default Config of a rank whose user has this secret. The empty one stands for no home folder.
func withHome(secret string) Config {
	return Config{Logger: quiet, Encrypt: true, Default: &DefaultSecret{Advice: "do this", User: func() (string, error) {
		if secret == "" {
			return "", errors.New("no home")
		}
		return secret, nil
	}}}
}

// afar is a rendezvous that hands its secret to nobody, and whose callers seem to be on another host.
type afar struct{ held }

func (a afar) Listen(context.Context) (net.Listener, error) { return farListener{a.l}, nil }

var farAddr = &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} // only a label

type farListener struct{ net.Listener }

func (l farListener) Addr() net.Addr {
	return &net.TCPAddr{IP: farAddr.IP, Port: l.Listener.Addr().(*net.TCPAddr).Port}
}

func (l farListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return farConn{conn}, err
}

type farConn struct{ net.Conn }

func (farConn) RemoteAddr() net.Addr { return farAddr }

func requireOneToken(t *testing.T, groups []*Group) string {
	token := groups[0].node.cfg.Token
	require.GreaterOrEqual(t, len(token), 26)
	for _, g := range groups {
		require.Equal(t, token, g.node.cfg.Token)
	}
	return token
}

func TestAJobOnOneHostDrawsItsSecretAndNeedsNoHome(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	defer func() { handOverBySocket = hasLocalSockets }()
	cfg, tokens := withHome(""), map[string]bool{}
	cfg.Default.User = func() (string, error) {
		t.Error("it looked in the home folder")
		return "", nil
	}
	for _, handOverBySocket = range []bool{hasLocalSockets, false} {
		rendezvous := hold(t)
		groups := joinAt(t, rendezvous, []Config{cfg, cfg, cfg})
		tokens[requireOneToken(t, groups)] = true
		assert.False(t, groups[1].Encrypted())
		left, err := findHandover(t.Context(), rendezvous.l.Addr())
		require.NoError(t, err)
		assert.Empty(t, left, "after the join")
	}
	assert.Len(t, tokens, 2)
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, files)
}

func TestARankThatComesBeforeTheHandoverWaitsForIt(t *testing.T) {
	t.Parallel()
	rendezvous, ctx := hold(t), within(t, testTimeout)
	requireOneToken(t, leaveLater(t, all(t, 2, func(rank int) (*Group, error) {
		time.Sleep(time.Duration(1-rank) * 100 * time.Millisecond)
		return Join(ctx, rendezvous, rank, 2, withHome(""))
	})))
}

func TestOtherHostsProveTheUsersSecret(t *testing.T) {
	t.Parallel()
	for _, encrypt := range []bool{true, false} {
		cfgs := []Config{withHome("ours"), withHome("ours")}
		for rank := range cfgs {
			cfgs[rank].Encrypt, cfgs[rank].EncryptLocal = encrypt, encrypt
		}
		groups := joinAt(t, afar{hold(t)}, cfgs)
		requireOneToken(t, groups)
		conn, err := groups[1].Dial(t.Context(), 0, 1)
		require.NoError(t, err)
		_, isTLS := conn.(*tls.Conn)
		assert.Equal(t, encrypt, isTLS)
		assert.Equal(t, encrypt, groups[0].Encrypted())
		conn.Close()
	}
}

func TestWithoutASharedSecretEveryRankFailsEarly(t *testing.T) {
	t.Parallel()
	for name, homes := range map[string][2]string{"separate homes": {"a", "b"}, "no homes": {"", ""}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rendezvous, ctx := afar{hold(t)}, within(t, testTimeout)
			_, errs := each(2, func(rank int) (*Group, error) { return Join(ctx, rendezvous, rank, 2, withHome(homes[rank])) })
			for rank, err := range errs {
				requireBlames(t, err, hal.ErrMismatch, []int{1 - rank}, "share no secret", "do this")
			}
		})
	}
}

func TestAJobWithADefaultSecretOutlastsOutsiders(t *testing.T) {
	t.Parallel()
	rendezvous, ctx := afar{hold(t)}, within(t, testTimeout)
	in := func(allocation, secret string) Config {
		cfg := withHome(secret)
		cfg.Default.Allocation = allocation
		return cfg
	}
	leaveLater(t, all(t, 3, func(rank int) (*Group, error) {
		switch rank {
		case 1:
			for want, outsider := range map[string]Config{
				"share no secret":                      in("41", "guess"),
				"two jobs are using one port":          in("42", "ours"),
				"set here and not at the other end":    {Token: "ours"},
				"GOCCL_INSECURE is on at only one end": {},
			} {
				_, err := Join(ctx, rendezvous, 1, 3, outsider)
				assert.ErrorIs(t, err, hal.ErrMismatch)
				assert.ErrorContains(t, err, want)
			}
			return Join(ctx, rendezvous, 1, 3, in("", "ours")) // as if started by ssh
		case 2:
			_, err := Join(ctx, rendezvous, 2, 4, in("41", "guess"))
			assert.ErrorIs(t, err, hal.ErrMismatch)
			time.Sleep(lingerAfterMismatch + time.Second)
		}
		return Join(ctx, rendezvous, rank, 3, in("41", "ours"))
	}))
}

func TestATokenJoinsRanksOfSeveralAllocations(t *testing.T) {
	t.Parallel()
	cfgs := []Config{withHome(""), withHome("")}
	for rank, allocation := range []string{"41", "42"} {
		cfgs[rank].Token, cfgs[rank].Default.Allocation = "given", allocation
	}
	assert.Equal(t, "given", joinAt(t, hold(t), cfgs)[1].node.cfg.Token)
}
