package control

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheLikeliestAddressIsTheNamedOneAndNoBridge(t *testing.T) {
	addrs := func(texts ...string) (list []netip.Addr) {
		for _, text := range texts {
			list = append(list, netip.MustParseAddr(text))
		}
		return list
	}
	nics := []nic{
		{"lo", addrs("127.0.0.1")}, {"docker0", addrs("172.17.0.1")},
		{"eth0", addrs("fe80::1%eth0", "fd00::2", "10.0.0.2")}, {"ib0", addrs("10.1.0.2")},
	}
	assert.Equal(t, "10.1.0.2", likeliestAddr(nics, addrs("::ffff:10.1.0.2")).String())
	assert.Equal(t, "10.0.0.2", likeliestAddr(nics, addrs("127.0.0.1", "127.0.1.1", "192.0.2.1")).String())
	assert.Equal(t, "127.0.0.1", likeliestAddr(nics[:2], nil).String())
}
