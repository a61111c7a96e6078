//go:build unix

package launch

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyAnInheritedSocketIsTaken(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	require.NoError(t, err)
	ours, inherited := pair[0], pair[1]
	defer unix.Close(ours)
	unix.CloseOnExec(ours)

	pipe := make([]int, 2)
	require.NoError(t, unix.Pipe(pipe))
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])

	for _, fd := range []int{ours, pipe[0], 1 << 20} {
		_, err = inheritedSocket(fd)
		assert.ErrorContains(t, err, "not an inherited socket")
	}

	conn, err := inheritedSocket(inherited)
	require.NoError(t, err)
	defer conn.Close()
	_, err = unix.Write(ours, []byte("x"))
	require.NoError(t, err, "a refused descriptor stays open")
	got := make([]byte, 1)
	_, err = conn.Read(got)
	require.NoError(t, err)
	assert.Equal(t, "x", string(got))
}
