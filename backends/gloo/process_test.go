//go:build gloo && cgo

package gloo_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal/haltest"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/launch/port"
)

// roleVariable makes the test program one rank of a job.
const roleVariable = "GLOO_TEST_ROLE"

var roles = map[string]func(context.Context, *ccl.Comm) error{"suite": haltest.CheckComm, "survive": survive}

func rankMain(role string) int {
	ctx := context.Background()
	c, err := ccl.Init(ctx, ccl.WithTimeout(patience), func(s *config.Settings) {
		if os.Getenv("GOCCL_ENCRYPT") == "on" { // which is only between hosts
			s.Host = func(rank int) string { return fmt.Sprint("host", rank/2) }
		}
	})
	if err == nil {
		err = errors.Join(roles[role](ctx, c), c.Close())
	}
	if err != nil {
		fmt.Println(err)
		return 1
	}
	fmt.Println("passed on", c.Backend())
	return 0
}

// job runs a process on each backend, and returns what each printed and how it ended.
func job(t *testing.T, role string, backends []string, env ...string) []string {
	master, err := port.Reserve()
	require.NoError(t, err)
	defer master.Release()

	cmds, outputs := make([]*exec.Cmd, len(backends)), make([]bytes.Buffer, len(backends))
	for rank, backend := range backends {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Env = slices.Concat(os.Environ(), env, []string{
			roleVariable + "=" + role, "GOCCL_BACKEND=" + backend, "GOCCL_LAUNCHER=env", "MASTER_ADDR=127.0.0.1",
			fmt.Sprint("MASTER_PORT=", master.Number), fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", len(backends)),
		})
		cmd.Stdout, cmd.Stderr = &outputs[rank], &outputs[rank]
		require.NoError(t, cmd.Start())
		cmds[rank] = cmd
	}
	var results []string
	for rank, cmd := range cmds {
		if err := cmd.Wait(); err != nil {
			fmt.Fprint(&outputs[rank], err)
		}
		results = append(results, strings.TrimSpace(outputs[rank].String()))
	}
	return results
}

func TestSuiteInProcesses(t *testing.T) {
	for _, backends := range [][]string{{"gloo", "gloo", "gloo"}, {"fake", "gloo", "fake", "gloo", "gloo"}} {
		t.Run(strings.Join(backends, ","), func(t *testing.T) {
			for rank, result := range job(t, "suite", backends) {
				assert.Equal(t, "passed on "+backends[rank], result)
			}
		})
	}
}

func TestSuiteEncrypted(t *testing.T) {
	for _, result := range job(t, "suite", []string{"gloo", "gloo", "gloo"}, "GOCCL_TOKEN=secret", "GOCCL_ENCRYPT=on") {
		assert.Equal(t, "passed on gloo", result)
	}
}

// survive reduces until the last rank is killed in the middle of a call, and carries on among the rest.
func survive(ctx context.Context, c *ccl.Comm) error {
	victim := c.Size() - 1
	buf := ccl.Slice(make([]float32, 4<<20))
	err := c.Barrier(ctx)
	if c.Rank() == victim {
		time.AfterFunc(100*time.Millisecond, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
	}
	for err == nil {
		err = c.AllReduce(ctx, buf, buf, ccl.Sum)
	}
	if e, ok := errors.AsType[*ccl.Error](err); !ok || !errors.Is(err, ccl.ErrPeer) || !slices.Equal(e.Peers, []int{victim}) {
		return fmt.Errorf("want ErrPeer for rank %d, got %w", victim, err)
	}
	next, _, err := c.Shrink(ctx)
	if err != nil {
		return err
	}
	count := []int{1}
	err = errors.Join(next.AllReduce(ctx, ccl.Slice(count), ccl.Slice(count), ccl.Sum), next.Close())
	if err == nil && count[0] != victim {
		return fmt.Errorf("%d ranks survived, want %d", count[0], victim)
	}
	return err
}

func TestKilledPeer(t *testing.T) {
	for _, tc := range []struct{ first, check, encrypt string }{
		{"gloo", "on", "off"}, {"gloo", "off", "off"}, {"gloo", "off", "on"}, {"fake", "off", "off"},
	} {
		t.Run(tc.first+",check="+tc.check+",encrypt="+tc.encrypt, func(t *testing.T) {
			assert.Equal(t, []string{"passed on " + tc.first, "passed on gloo", "passed on gloo", "signal: killed"},
				job(t, "survive", []string{tc.first, "gloo", "gloo", "gloo"},
					"GOCCL_CHECK="+tc.check, "GOCCL_TOKEN=secret", "GOCCL_ENCRYPT="+tc.encrypt))
		})
	}
}
