package etcdstore_test

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/elastic"
	"github.com/ccl/ccl/elastic/etcdstore"
)

const patience = 2 * time.Minute

// server is a real etcd on loopback.
type server struct {
	*clientv3.Client
	t    *testing.T
	args []string
	cmd  *exec.Cmd
}

func freeURL(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	return "http://" + l.Addr().String()
}

func startServer(t *testing.T) *server {
	if _, err := exec.LookPath("etcd"); err != nil {
		t.Skip("etcd is not on PATH; ci/elastic installs it")
	}
	clients, peers := freeURL(t), freeURL(t)
	s := &server{t: t, args: []string{
		"--data-dir", t.TempDir(), "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default=" + peers,
	}}
	s.start()
	t.Cleanup(s.kill)
	var err error
	s.Client, err = clientv3.New(clientv3.Config{Endpoints: []string{clients}, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err = s.Get(ctx, "ready")
	require.NoError(t, err)
	return s
}

func (s *server) start() {
	s.cmd = exec.Command("etcd", s.args...)
	s.cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	require.NoError(s.t, s.cmd.Start())
}

func (s *server) kill() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

func TestOnlyOneCreateTakesEffect(t *testing.T) {
	ctx, s := t.Context(), startServer(t)
	store := etcdstore.New(s, "job")
	_, err := store.Get(ctx, "1/group")
	require.ErrorIs(t, err, fs.ErrNotExist)

	seen := make([][]byte, 16)
	var writers sync.WaitGroup
	for i := range seen {
		writers.Go(func() {
			assert.NoError(t, store.Create(ctx, "1/group", []byte{byte(i), 0, 255}))
			value, err := store.Get(ctx, "1/group")
			assert.NoError(t, err)
			seen[i] = value
		})
	}
	writers.Wait()
	for _, value := range seen {
		assert.Equal(t, []byte{seen[0][0], 0, 255}, value)
	}

	require.NoError(t, store.Create(ctx, "1/a", nil))
	require.NoError(t, store.Create(ctx, "10/b", nil))
	require.NoError(t, etcdstore.New(s, "job/1").Create(ctx, "1/c", nil))
	require.NoError(t, etcdstore.New(s, "job2").Create(ctx, "1/d", nil))
	names, err := etcdstore.New(s, "job/").List(ctx, "1")
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"a", "group"}, names)
	names, err = store.List(ctx, "2")
	require.NoError(t, err)
	assert.Empty(t, names)
}

const secret = "the secret of this test's job"

// member is a goroutine whose state is the steps that it has seen.
type member struct {
	steps      []int
	step, size atomic.Int64
	leave      context.CancelFunc
	result     chan error
}

func startMember(t *testing.T, store elastic.Store, token string, stop *atomic.Bool) *member {
	m := &member{result: make(chan error, 1)}
	var ctx context.Context
	ctx, m.leave = context.WithCancel(t.Context())
	job := elastic.Job{
		Store: store, Min: 2,
		Save: func(w io.Writer) error { return gob.NewEncoder(w).Encode(m.steps) },
		Load: func(r io.Reader) error { return gob.NewDecoder(r).Decode(&m.steps) },
	}
	train := func(ctx context.Context, g *elastic.Group) error {
		for flag := []byte{0}; ; time.Sleep(5 * time.Millisecond) {
			if stop.Load() {
				flag[0] = 1
			}
			if err := g.Comm().Broadcast(ctx, ccl.Slice(flag), 0); err != nil || flag[0] == 1 {
				return err
			}
			if err := g.Commit(ctx, func() error { m.steps = append(m.steps, g.Step()); return nil }); err != nil {
				return err
			}
			m.step.Store(int64(g.Step()))
			m.size.Store(int64(g.Comm().Size()))
		}
	}
	go func() {
		m.result <- elastic.Run(ctx, job, train, ccl.WithToken(token), ccl.WithSocketIfname("lo"),
			ccl.WithTimeout(patience), ccl.WithLogger(slog.New(slog.DiscardHandler)))
	}()
	return m
}

// awaitSteps returns once m has made some more steps in a group of this size.
func (m *member) awaitSteps(t *testing.T, size int) {
	t.Helper()
	require.Eventually(t, func() bool { return m.size.Load() == int64(size) }, patience, 5*time.Millisecond)
	from := m.step.Load()
	require.Eventually(t, func() bool { return m.step.Load() > from+10 }, patience, 5*time.Millisecond)
}

func TestAJobOutlastsItsMembersAndTheServer(t *testing.T) {
	s := startServer(t)
	store := etcdstore.New(s, "job")
	var stop atomic.Bool
	first, second := startMember(t, store, secret, &stop), startMember(t, store, secret, &stop)
	first.awaitSteps(t, 2)
	third := startMember(t, store, secret, &stop)
	third.awaitSteps(t, 3)
	assert.ErrorContains(t, <-startMember(t, store, "a guess", &stop).result, "another secret")

	s.kill()
	third.awaitSteps(t, 3)
	first.leave()
	assert.ErrorIs(t, <-first.result, context.Canceled)
	s.start()
	third.awaitSteps(t, 2)

	stop.Store(true)
	require.NoError(t, errors.Join(<-second.result, <-third.result))
	assert.Equal(t, second.steps, third.steps)
	assert.Len(t, third.steps, int(third.step.Load()))
	for i, step := range third.steps {
		require.Equal(t, i, step)
	}
	assert.ErrorIs(t, <-startMember(t, store, secret, &stop).result, elastic.ErrFinished)

	all, err := s.Get(t.Context(), "", clientv3.WithPrefix())
	require.NoError(t, err)
	require.NotEmpty(t, all.Kvs)
	for _, kv := range all.Kvs {
		assert.NotContains(t, fmt.Sprintf("%s %s", kv.Key, kv.Value), secret)
	}
}

func TestRefusalsEndRunAtOnce(t *testing.T) {
	ctx, s := t.Context(), startServer(t)
	_, err := s.Put(ctx, "used/1/group", "something else")
	require.NoError(t, err)
	assert.ErrorContains(t, <-startMember(t, etcdstore.New(s, "used"), secret, nil).result, `"1/group" is damaged or foreign`)

	_, err = s.UserAdd(ctx, "root", "for this test")
	require.NoError(t, err)
	_, err = s.UserGrantRole(ctx, "root", "root")
	require.NoError(t, err)
	_, err = s.AuthEnable(ctx)
	require.NoError(t, err)
	assert.ErrorIs(t, <-startMember(t, etcdstore.New(s, "job"), secret, nil).result, ccl.ErrInvalid)
}
