package control

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPreflightLooksRankZeroUp(t *testing.T) {
	interfaces, err := net.Interfaces()
	require.NoError(t, err)
	lo := interfaces[slices.IndexFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagLoopback != 0 })].Name
	preflight := func(ifname string, addrs ...netip.Addr) error {
		return Preflight(t.Context(), fixed{hostport: "head:2000", lookup: func(context.Context, string, string) ([]netip.Addr, error) {
			if addrs == nil {
				return nil, errors.New("no such host")
			}
			return addrs, nil
		}}, 1, 2, Config{Ifname: ifname})
	}
	elsewhere := netip.MustParseAddr("203.0.113.9")
	require.ErrorIs(t, preflight(""), ErrUnresolved)
	require.NoError(t, preflight("", elsewhere))
	require.NoError(t, preflight("="+lo, loopback))
	assert.ErrorContains(t, preflight("="+lo, elsewhere), "puts this rank on loopback")
}
