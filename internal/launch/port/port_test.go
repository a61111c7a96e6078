package port

import (
	"net"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func reserve(t *testing.T) Reservation {
	r, err := Reserve()
	require.NoError(t, err)
	t.Cleanup(r.Release)
	return r
}

func TestAReservedPortServesOneListenerAfterAnother(t *testing.T) {
	r := reserve(t)
	for range 3 {
		_, err := net.Dial("tcp", r.Addr())
		require.Error(t, err, "nobody listens yet")

		l, err := net.Listen("tcp", r.Addr())
		require.NoError(t, err)
		conn, err := net.Dial("tcp", r.Addr())
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		require.NoError(t, l.Close())
	}
}

// Linux draws from some 7,000 ports by default, so ports that were merely free would come up about 70 times.
func TestAReservedPortIsGivenToNobodyElse(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux holds the port")
	}
	reserved := map[int]bool{}
	for range 100 {
		r := reserve(t)
		require.NotContains(t, reserved, r.Number)
		reserved[r.Number] = true
	}
	for range 5000 {
		number, err := try(0)
		require.NoError(t, err)
		require.False(t, reserved[number], "port %d", number)
	}
}
