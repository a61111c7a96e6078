package engine

import (
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/shm"
)

// passed returns another descriptor of file, as a second process would get it.
func passed(t *testing.T, file *shm.File) *shm.File {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	require.NoError(t, err)
	var ends [2]*net.UnixConn
	for i, fd := range fds {
		f := os.NewFile(uintptr(fd), "socket")
		defer f.Close()
		conn, err := net.FileConn(f)
		require.NoError(t, err)
		defer conn.Close()
		ends[i] = conn.(*net.UnixConn)
	}
	require.NoError(t, shm.Send(ends[0], file))
	file, err = shm.Receive(ends[1])
	require.NoError(t, err)
	return file
}

// The owner may have taken its last step before it ended, and then nothing else stops a sum of zeros.
func TestReadingFailsOnceTheOwnersMemoryIsReturned(t *testing.T) {
	t.Parallel()
	file, err := shm.Create()
	require.NoError(t, err)
	var reader, owner shm.Heap
	require.NoError(t, owner.Share(passed(t, file), 1, 2))
	require.NoError(t, reader.Share(file, 0, 2))
	defer reader.Close()
	g := geometryOf(2, false)
	offset, _ := reader.Reserve(g.size())
	h, err := mapHost(g, []int{3, 8}, &reader, offset)
	require.NoError(t, err)
	defer h.close() //nolint:errcheck // not what is tested
	defer h.unpublish()

	b, err := owner.Alloc(refFrom)
	require.NoError(t, err)
	b[0] = 1
	ref, _ := owner.Locate(b)
	require.NoError(t, h.beginRead(t.Context()))
	seen, err := h.view(1, ref)
	require.NoError(t, err)
	require.Equal(t, byte(1), seen[0])

	require.NoError(t, owner.Close())
	require.Eventually(t, func() bool { return seen[0] == 0 }, time.Minute, 10*time.Millisecond)
	var blamed *hal.PeerError
	require.ErrorAs(t, h.endRead(t.Context()), &blamed)
	assert.Equal(t, []int{8}, blamed.Peers)
}
