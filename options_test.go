package ccl_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/config"
)

func TestNetworkOptionsWinOverTheirVariables(t *testing.T) {
	env := map[string]string{"GOCCL_HEARTBEAT": "1s", "GOCCL_SOCKET_IFNAME": "eth", "GOCCL_TOKEN": "old", "GOCCL_ENCRYPT": "off"}
	s, err := config.Load(func(name string) string { return env[name] },
		ccl.WithHeartbeat(time.Minute), ccl.WithSocketIfname("=ib0"), ccl.WithToken("new"), ccl.WithEncrypt(true))
	require.NoError(t, err)
	assert.Equal(t, time.Minute, s.Heartbeat)
	assert.Equal(t, "=ib0", s.SocketIfname)
	assert.Equal(t, "new", s.Token)
	assert.True(t, s.Encrypt)
}
