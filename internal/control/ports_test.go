package control

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func TestParsePorts(t *testing.T) {
	for text, want := range map[string]Ports{"40000-40050": {40000, 40050}, "1-65535\r": {1, 65535}, "7": {7, 7}} {
		got, ok := ParsePorts(text)
		assert.True(t, ok, text)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", "-", "0-5", "9-8", "5-", "-5", "1-65536", "1-2-3", "1,2", "1:2", "auto"} {
		_, ok := ParsePorts(text)
		assert.False(t, ok, text)
	}
}

func TestOnlyADefaultPortMovesIntoTheRange(t *testing.T) {
	resolve := func(r Rendezvous, p Ports) string {
		address, err := r.Resolve(context.WithValue(t.Context(), portsKey{}, p))
		require.NoError(t, err)
		return address
	}
	assert.Equal(t, "head:29500", resolve(Fixed("head:29500"), Ports{100, 139}))
	assert.Equal(t, "head:29500", resolve(Default("head:29500"), Ports{}))
	assert.Equal(t, "head:139", resolve(Default("head:29500"), Ports{100, 139}))
	assert.Equal(t, "head:130", resolve(Default("head:29509"), Ports{100, 139}))
	assert.Equal(t, "head:100", resolve(Default("head:29509"), Ports{100, 100}))
}

func TestARendezvousOnAnyPortKeepsToTheRange(t *testing.T) {
	port := hold(t).l.Addr().(*net.TCPAddr).Port
	_, err := Join(within(t, testTimeout), Fixed("127.0.0.1:0"), 0, 2, Config{Ports: Ports{port, port}, Logger: quiet})
	require.ErrorIs(t, err, hal.ErrUnavailable)
	assert.ErrorContains(t, err, "no port is free in GOCCL_PORTS")
}
