//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if os.Getenv("SERVE_TEST_RANK") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// start runs this program as three processes, and returns them with rank 0's URL.
func start(t *testing.T, args ...string) (ranks []*exec.Cmd, url string) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	_, port, _ := net.SplitHostPort(free.Addr().String())
	require.NoError(t, free.Close())
	var output io.Reader
	for rank := range 3 {
		cmd := exec.CommandContext(t.Context(), os.Args[0], append(args, "-listen", "127.0.0.1:0")...)
		cmd.Env = append(os.Environ(), "SERVE_TEST_RANK=1", fmt.Sprint("RANK=", rank), "WORLD_SIZE=3", "MASTER_ADDR=127.0.0.1", "MASTER_PORT="+port)
		if rank == 0 {
			output, err = cmd.StderrPipe()
			require.NoError(t, err)
		} else {
			cmd.Stderr = os.Stderr
		}
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		ranks = append(ranks, cmd)
	}
	for lines := bufio.NewScanner(output); lines.Scan(); t.Log(lines.Text()) {
		if _, err := fmt.Sscanf(lines.Text(), "serving %s", &url); err == nil {
			return ranks, url
		}
	}
	require.FailNow(t, "rank 0 ended without serving")
	return nil, ""
}

// post returns once the reply has begun.
func post(t *testing.T, url string, length int) (status int, body io.ReadCloser) {
	reply, err := http.Post(fmt.Sprint(url, "/generate?length=", length), "text/plain", strings.NewReader("A request")) //nolint:bodyclose // by Cleanup
	require.NoError(t, err)
	t.Cleanup(func() { reply.Body.Close() })
	return reply.StatusCode, reply.Body
}

func ready(url string) int {
	reply, err := http.Get(url + "/ready")
	if err != nil {
		return 0
	}
	defer reply.Body.Close()
	return reply.StatusCode
}

func TestAFullServerAHangUpAndAShutdown(t *testing.T) {
	ranks, url := start(t, "-batch", "1", "-queue", "0")
	_, endless := post(t, url, 65535)
	status, _ := post(t, url, 1)
	assert.Equal(t, http.StatusServiceUnavailable, status)
	require.NoError(t, endless.Close())

	const want = " joins between two steps, and leaves when its reply is complete"
	var body io.Reader
	for giveUp := time.Now().Add(time.Minute); status != http.StatusOK; time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(giveUp), "the client that hung up still has its place")
		status, body = post(t, url, len(want))
	}
	for _, rank := range ranks {
		require.NoError(t, rank.Process.Signal(syscall.SIGTERM))
	}
	got, err := io.ReadAll(body)
	assert.NoError(t, err)
	assert.Equal(t, want, string(got))
	for _, rank := range ranks {
		assert.NoError(t, rank.Wait())
	}
}

func TestTheProbeSeesAnIdleFollowerDie(t *testing.T) {
	ranks, url := start(t)
	require.Equal(t, http.StatusOK, ready(url))
	require.NoError(t, ranks[2].Process.Kill())
	assert.Eventually(t, func() bool { return ready(url) == http.StatusServiceUnavailable }, time.Minute, 10*time.Millisecond)
	status, _ := post(t, url, 1)
	assert.Equal(t, http.StatusServiceUnavailable, status)
	assert.Error(t, ranks[1].Wait())
}
