package launch

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
)

// fakePMI answers as Hydra does. ci/launchers runs the same client against Hydra and Slurm.
type fakePMI struct {
	name               string
	size               int32
	value              atomic.Pointer[string]
	entered, finalized atomic.Int32
	released           chan struct{}
}

func (f *fakePMI) handle(conn net.Conn) {
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		command, fields, _ := strings.Cut(lines.Text(), " ")
		switch command {
		case "cmd=init":
			fmt.Fprintln(conn, "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=2")
		case "cmd=get_my_kvsname":
			fmt.Fprintln(conn, "cmd=my_kvsname rc=0 kvsname="+f.name)
		case "cmd=put":
			_, value, _ := strings.Cut(fields, "value=")
			value, _, _ = strings.Cut(value, " ")
			f.value.Store(&value)
			fmt.Fprintln(conn, "cmd=put_result rc=0")
		case "cmd=barrier_in":
			if f.entered.Add(1) == f.size {
				close(f.released)
			}
			<-f.released
			fmt.Fprintln(conn, "cmd=barrier_out tag=0")
		case "cmd=get":
			fmt.Fprintln(conn, "cmd=get_result rc=0 value="+*f.value.Load())
		case "cmd=finalize":
			f.finalized.Add(1)
			fmt.Fprintln(conn, "cmd=finalize_ack rc=0")
		}
	}
}

func sessionWith(t *testing.T, handle func(net.Conn)) *pmiSession {
	address := serve(t, handle)
	return &pmiSession{dial: sync.OnceValues(func() (net.Conn, error) { return net.Dial("tcp", address) })}
}

func TestJoinThroughPMI(t *testing.T) {
	for _, oneHost := range []bool{true, false} {
		f := &fakePMI{name: rand.Text(), size: 3, released: make(chan struct{})}
		sessions := []*pmiSession{sessionWith(t, f.handle), sessionWith(t, f.handle), sessionWith(t, f.handle)}
		joinTwice(t, 3, func(rank int) control.Rendezvous {
			return &pmiMeeting{session: sessions[rank], oneHost: oneHost, host: loopback}
		})
		assert.Equal(t, int32(3), f.finalized.Load())
		assert.Equal(t, oneHost, f.entered.Load() == 0, "only several hosts need the barrier")
		assert.Equal(t, oneHost, sessions[0].secret == "", "and a secret from PMI")
		assert.Equal(t, sessions[0].secret, sessions[2].secret)
	}
}

func TestPMIFaults(t *testing.T) {
	for reply, want := range map[string]string{
		"":                                 "no reply to init",
		"cmd=response_to_init rc=-1\n":     `init was answered with "cmd=response_to_init rc=-1"`,
		"HTTP/1.1 400\n":                   `init was answered with "HTTP/1.1 400"`,
		strings.Repeat("x", maxPMILine+10): "over the limit",
	} {
		m := &pmiMeeting{session: sessionWith(t, func(conn net.Conn) {
			bufio.NewScanner(conn).Scan()
			fmt.Fprint(conn, reply)
		})}
		for range 2 {
			_, err := m.Resolve(patient(t))
			assert.ErrorIs(t, err, hal.ErrInvalid)
			assert.ErrorContains(t, err, want)
			assert.ErrorContains(t, err, "MASTER_ADDR")
		}
	}
}

func TestPMIBarrierHonoursTheContext(t *testing.T) {
	f := &fakePMI{size: 2, released: make(chan struct{})}
	defer close(f.released)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for f.entered.Load() == 0 {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}()
	_, err := (&pmiMeeting{session: sessionWith(t, f.handle), host: loopback}).Listen(ctx)
	assert.ErrorIs(t, err, context.Canceled)
}
