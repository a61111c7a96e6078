package control

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func TestInterfaceLists(t *testing.T) {
	with := func(name string, addrs ...string) nic {
		n := nic{name: name}
		for _, a := range addrs {
			n.addrs = append(n.addrs, netip.MustParseAddr(a))
		}
		return n
	}
	nics := []nic{
		with("lo", "127.0.0.1"), with("docker0", "192.0.2.9"), with("eth10", "192.0.2.10"),
		with("eth1", "fe80::1%eth1", "2001:db8::1", "192.0.2.1"), with("ib0", "192.0.2.20"), with("bare"),
	}
	for list, want := range map[string]string{
		"eth":          "192.0.2.10",
		"=eth1":        "192.0.2.1",
		"ib,eth":       "192.0.2.20",
		"none,ib":      "192.0.2.20",
		"^docker":      "192.0.2.10",
		"^docker,eth1": "192.0.2.20",
		"^=docker,lo":  "192.0.2.9",
		"lo":           "127.0.0.1",
	} {
		allowed, err := matchNICs(list, nics)
		require.NoError(t, err, list)
		assert.Equal(t, want, chooseAddr(allowed, loopback).String(), list)
	}
	allowed, err := matchNICs("=eth1", nics)
	require.NoError(t, err)
	assert.Equal(t, "2001:db8::1", chooseAddr(allowed, netip.IPv6Loopback()).String(), "the family that leads to rank 0")

	for list, want := range map[string]string{"eth": "[192.0.2.1]", "ib,eth,lo": "[192.0.2.10 192.0.2.1]", "=eth1": "[]", "ib,lo": "[]"} {
		allowed, err := matchNICs(list, nics)
		require.NoError(t, err, list)
		assert.Equal(t, want, fmt.Sprint(otherAddrs(allowed, chooseAddr(allowed, loopback))), list)
	}

	for _, list := range []string{"=eth", "bare", "^", ",", "eth,^ib", "=^eth"} {
		_, err := matchNICs(list, nics)
		require.ErrorIs(t, err, hal.ErrInvalid, list)
		require.ErrorContains(t, err, "GOCCL_SOCKET_IFNAME")
	}
}
