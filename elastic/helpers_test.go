package elastic_test

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/elastic"
)

const (
	patience = 2 * time.Minute
	secret   = "the secret of this test's job"
)

func TestMain(m *testing.M) {
	if role := os.Getenv(workerVariable); role != "" {
		os.Exit(work(role))
	}
	goleak.VerifyTestMain(m)
}

// A team is a job whose members are goroutines. Their state is a list of the steps that they have made.
type team struct {
	t        *testing.T
	dir      string
	min, max int
	stop     atomic.Bool
}

func newTeam(t *testing.T, least, most int) *team {
	t.Parallel()
	return &team{t: t, dir: t.TempDir(), min: least, max: most}
}

type mate struct {
	*team
	job     elastic.Job
	options []ccl.Option
	train   func(context.Context, *elastic.Group) error

	steps          []int
	rank, size     atomic.Int64 // as of the latest commit
	commits, loads atomic.Int64
	leave          context.CancelFunc
	done           chan struct{}
	err            error
}

// start runs a member, after any changes to it.
func (tm *team) start(changes ...func(*mate)) *mate {
	m := &mate{team: tm, done: make(chan struct{})}
	m.train = m.stepUntilStopped
	m.job = elastic.Job{
		Store: elastic.Dir(tm.dir), Min: tm.min, Max: tm.max,
		Save: func(w io.Writer) error { return gob.NewEncoder(w).Encode(m.steps) },
		Load: func(r io.Reader) error {
			m.loads.Add(1)
			m.steps = nil
			return gob.NewDecoder(r).Decode(&m.steps)
		},
	}
	m.options = []ccl.Option{
		ccl.WithBackend("fake"), ccl.WithToken(secret), ccl.WithSocketIfname("lo"), ccl.WithTimeout(patience),
		ccl.WithLogger(slog.New(slog.DiscardHandler)),
	}
	for _, change := range changes {
		change(m)
	}
	var ctx context.Context
	ctx, m.leave = context.WithCancel(tm.t.Context())
	go func() {
		defer close(m.done)
		m.err = elastic.Run(ctx, m.job, m.train, m.options...)
	}()
	tm.t.Cleanup(func() { <-m.done })
	return m
}

// startAll starts n members, and returns them by rank once they are stepping together.
func (tm *team) startAll(n int, changes ...func(*mate)) (all []*mate) {
	tm.t.Helper()
	for range n {
		all = append(all, tm.start(changes...))
	}
	for _, m := range all {
		m.awaitSteps(n)
	}
	slices.SortFunc(all, func(a, b *mate) int { return int(a.rank.Load() - b.rank.Load()) })
	return all
}

func with(options ...ccl.Option) func(*mate) {
	return func(m *mate) { m.options = append(m.options, options...) }
}

func (m *mate) commit(ctx context.Context, g *elastic.Group) error {
	return g.Commit(ctx, func() error {
		m.steps = append(m.steps, g.Step())
		m.rank.Store(int64(g.Comm().Rank()))
		m.size.Store(int64(g.Comm().Size()))
		m.commits.Add(1)
		return nil
	})
}

func (m *mate) stepUntilStopped(ctx context.Context, g *elastic.Group) error {
	for stop := []int32{0}; ; time.Sleep(5 * time.Millisecond) {
		if m.stop.Load() {
			stop[0] = 1
		}
		if err := g.Comm().Broadcast(ctx, ccl.Slice(stop), 0); err != nil || stop[0] == 1 {
			return err
		}
		if err := m.commit(ctx, g); err != nil {
			return err
		}
	}
}

func (m *mate) await(condition func() bool) {
	m.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(2 * time.Millisecond) {
		require.True(m.t, time.Now().Before(deadline), "the condition never held")
		select {
		case <-m.done:
			require.FailNow(m.t, "the member has ended", "%v", m.err)
		default:
		}
	}
}

// awaitSteps returns once m has made a few more steps in a group of this size.
func (m *mate) awaitSteps(size int) {
	m.t.Helper()
	from := m.commits.Load()
	m.await(func() bool {
		if m.size.Load() != int64(size) {
			from = m.commits.Load()
		}
		return m.commits.Load() > from+2
	})
}

func (m *mate) result() error {
	m.t.Helper()
	select {
	case <-m.done:
	case <-time.After(patience):
		require.FailNow(m.t, "Run did not return")
	}
	return m.err
}

// finish ends the job, and checks that the members have made the same steps, each once.
func (tm *team) finish(members ...*mate) {
	tm.t.Helper()
	tm.stop.Store(true)
	for _, m := range members {
		require.NoError(tm.t, m.result())
		require.Equal(tm.t, count(len(members[0].steps)), m.steps)
	}
}

func count(n int) (steps []int) {
	for i := range n {
		steps = append(steps, i)
	}
	return steps
}

// flakyStore fails while down says so. A Create fails only after it has taken effect, the first time.
type flakyStore struct {
	elastic.Store
	down   func() bool
	failed atomic.Bool
}

var errDown = errors.New("the store is down")

func (s *flakyStore) Create(ctx context.Context, key string, value []byte) error {
	if !s.down() {
		s.failed.Store(false)
		return s.Store.Create(ctx, key, value)
	}
	if !s.failed.Swap(true) {
		return errors.Join(errDown, s.Store.Create(ctx, key, value))
	}
	return errDown
}

func (s *flakyStore) Get(ctx context.Context, key string) ([]byte, error) {
	if s.down() {
		return nil, errDown
	}
	return s.Store.Get(ctx, key)
}

func (s *flakyStore) List(ctx context.Context, folder string) ([]string, error) {
	if s.down() {
		return nil, errDown
	}
	return s.Store.List(ctx, folder)
}
