package doctor

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/secret"
)

func TestMain(m *testing.M) {
	home, err := os.MkdirTemp("", "doctor")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(home)
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		_ = os.Setenv(name, home) // fails only for a bad name
	}
	m.Run()
}

// problems gives the severity and subject of each.
func problems(r *Report) string {
	var lines []string
	for _, p := range r.Problems {
		lines = append(lines, string(p.Severity)+" "+p.Subject)
	}
	return strings.Join(lines, "; ")
}

// heldPort returns a listener on loopback and its port.
func heldPort(t *testing.T) (net.Listener, string) {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	_, port, _ := net.SplitHostPort(l.Addr().String())
	return l, port
}

func TestWhatWouldMakeInitFail(t *testing.T) {
	_, taken := heldPort(t)
	job := "WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=" + taken
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("file", []byte("NCCL_BUFFSIZE=8M"), 0o600))
	for environ, want := range map[string]string{
		"GOCCL_SOCKET_IFNAME=nosuch0": "error GOCCL_SOCKET_IFNAME",
		"GOCCL_TRACE_DIR=file":        "error GOCCL_TRACE_DIR",
		"GOCCL_TRACE_DIR=file/below":  "error GOCCL_TRACE_DIR",
		"GOCCL_TRACE_DIR=new/below":   "",
		"GOCCL_TOKEN_FILE=lost":       "error GOCCL_TOKEN_FILE",
		"NCCL_CONF_FILE=file":         "error NCCL_BUFFSIZE",
		job + " RANK=0":               "error network",
		job + " RANK=1":               "",

		"GOCCL_SOCKET_IFNAME=nosuch0 GOCCL_ALGO=best GOCCL_TRACE_DIR=file": "error GOCCL_ALGO; error GOCCL_TRACE_DIR; error GOCCL_SOCKET_IFNAME",
	} {
		assert.Equal(t, want, problems(examine(environ, fake)), environ)
	}
	assert.Contains(t, textOf(t, examine("NCCL_CONF_FILE=file", fake)), "NCCL_BUFFSIZE: file:1: ")
	left, err := filepath.Glob("*")
	require.NoError(t, err)
	assert.Equal(t, []string{"file"}, left)
}

func TestTheLimitOnOpenFiles(t *testing.T) {
	environ := strings.Fields("RANK=1 WORLD_SIZE=16 MASTER_ADDR=127.0.0.1 MASTER_PORT=2000")
	for limit, want := range map[uint64]string{16: "error open files", 32: "warning open files", 1024: ""} {
		assert.Equal(t, want, problems(Examine(System{Backends: []hal.Backend{fake}, Environ: environ, OpenFiles: limit, ProbeTimeout: time.Hour})))
	}
}

func TestAnUnusableSecretInTheHomeFolder(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a file's mode says nothing")
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	const job = "RANK=1 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=2000"
	path, err := secret.UserPath()
	require.NoError(t, err)
	require.Empty(t, problems(examine(job, fake)))
	require.NoFileExists(t, path)

	_, err = secret.User()
	require.NoError(t, err)
	require.NoError(t, os.Chmod(path, 0o644))
	assert.Equal(t, "warning secret", problems(examine(job, fake)))
	assert.Empty(t, problems(examine(job+" GOCCL_TOKEN=x", fake)))
}

type unopenable struct{ hal.Backend }

func (unopenable) Open(context.Context, hal.Config) (hal.Conn, error) {
	return nil, errors.New("no socket interface found")
}

func TestALibraryThatLoadsButDoesNotOpen(t *testing.T) {
	r := examine("", unopenable{fake})
	require.Equal(t, "error fake", problems(r))
	assert.Contains(t, r.Problems[0].Text, "no socket interface")
	assert.Empty(t, problems(examine("NCCL_COMM_ID=127.0.0.1:2000", unopenable{fake})), "opening it would call rank 0")
}

func TestNoSecretForRank0OnAnotherHost(t *testing.T) {
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		t.Setenv(name, "")
	}
	const job = "RANK=1 WORLD_SIZE=2 MASTER_PORT=2000 MASTER_ADDR="
	assert.Equal(t, "error secret", problems(examine(job+"198.51.100.1", fake)))
	assert.Equal(t, "note secret", problems(examine(job+"127.0.0.1", fake)))
	assert.Empty(t, problems(examine(job+"198.51.100.1 GOCCL_TOKEN=x", fake)))
}
