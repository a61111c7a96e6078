package elastic_test

import (
	"bytes"
	"context"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/elastic"
	"github.com/ccl/ccl/internal/config"
)

func TestOnlyOneCreateTakesEffect(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "not yet", "made")
	store := elastic.Dir(path)
	_, err := store.Get(ctx, "1/group")
	require.ErrorIs(t, err, fs.ErrNotExist)
	names, err := store.List(ctx, "1")
	require.NoError(t, err)
	require.Empty(t, names)

	seen := make([][]byte, 8)
	var writers sync.WaitGroup
	for i := range seen {
		writers.Go(func() {
			assert.NoError(t, store.Create(ctx, "1/group", bytes.Repeat([]byte{byte(i)}, 1000)))
			value, err := store.Get(ctx, "1/group")
			assert.NoError(t, err)
			seen[i] = value
		})
	}
	writers.Wait()
	for _, value := range seen {
		assert.Equal(t, bytes.Repeat(seen[0][:1], 1000), value)
	}
	assert.Len(t, files(t, path), 1, "no draft is left")

	require.NoError(t, os.WriteFile(filepath.Join(path, "1", ".DS_Store"), nil, 0o600))
	names, err = store.List(ctx, "1")
	require.NoError(t, err)
	assert.Equal(t, []string{"group"}, names)
	assert.ErrorIs(t, store.Create(ctx, "../outside", nil), ccl.ErrInvalid)
}

// files returns the contents of all files below dir, by path.
func files(t *testing.T, dir string) map[string][]byte {
	all := map[string][]byte{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			all[path], err = os.ReadFile(path)
		}
		return err
	}))
	return all
}

func TestAFileIsNoStore(t *testing.T) {
	tm := newTeam(t, 1, 1)
	tm.dir = filepath.Join(tm.dir, "file")
	require.NoError(t, os.WriteFile(tm.dir, nil, 0o600))
	assert.ErrorContains(t, tm.start().result(), "the store must be a folder")
}

func TestWithoutTheSecretNobodyJoins(t *testing.T) {
	tm := newTeam(t, 2, 3)
	all := tm.startAll(2)
	before := files(t, tm.dir)
	for _, other := range []func(*mate){
		with(ccl.WithToken("a guess")),
		with(ccl.WithToken(""), func(s *config.Settings) { s.Override("GOCCL_INSECURE", "on") }),
	} {
		stranger := tm.start(other)
		assert.ErrorIs(t, stranger.result(), ccl.ErrInvalid)
		assert.ErrorContains(t, stranger.err, "another secret")
		assert.Zero(t, stranger.loads.Load())
	}
	assert.Equal(t, before, files(t, tm.dir))
	tm.finish(all...)
	for path, value := range files(t, tm.dir) {
		assert.NotContains(t, path+string(value), secret)
	}
}

// errorCounter counts the errors that are logged.
type errorCounter struct {
	slog.Handler
	errors *atomic.Int64
}

func (errorCounter) Enabled(_ context.Context, level slog.Level) bool {
	return level == slog.LevelError
}

func (c errorCounter) Handle(context.Context, slog.Record) error {
	c.errors.Add(1)
	return nil
}

// The requests are those of a live process, which waits in a job of its own.
func TestForeignRequestsAreLoggedAndAdmitNobody(t *testing.T) {
	tm := newTeam(t, 2, 4)
	var logged atomic.Int64
	all := tm.startAll(2, with(ccl.WithLogger(slog.New(errorCounter{slog.DiscardHandler, &logged}))))
	var spares []*mate
	for _, token := range []string{secret, "another secret"} {
		other := &team{t: t, dir: t.TempDir(), min: 1, max: 1}
		other.startAll(1, with(ccl.WithToken(token)))
		spare := other.start(with(ccl.WithToken(token)))
		var names []string
		spare.await(func() bool { names, _ = spare.job.Store.List(t.Context(), "2"); return len(names) > 0 })
		request, err := spare.job.Store.Get(t.Context(), "2/"+names[0])
		require.NoError(t, err)
		require.NoError(t, all[0].job.Store.Create(t.Context(), "2/"+names[0], request))
		spares = append(spares, spare)
	}
	all[0].await(func() bool { return logged.Load() == 2 })

	newcomer := tm.start()
	newcomer.awaitSteps(3)
	tm.finish(append(all, newcomer)...)
	assert.Zero(t, spares[0].loads.Load()+spares[1].loads.Load())
}

func TestADamagedOrForeignRosterIsAClearError(t *testing.T) {
	finished := func(tm *team) (first, second []byte) {
		tm.stop.Store(true)
		tm.finish(tm.start())
		all := files(t, tm.dir)
		return all[filepath.Join(tm.dir, "1", "group")], all[filepath.Join(tm.dir, "2", "group")]
	}
	first, end := finished(newTeam(t, 1, 1))
	for name, c := range map[string]struct{ value, want string }{
		"empty":             {"", "does not write such text"},
		"cut short":         {string(end[:len(end)-9]), "was changed"},
		"changed":           {strings.Replace(string(end), `"Step":0`, `"Step":9`, 1), "was changed"},
		"for another key":   {string(first), "was changed"},
		"from another job":  {string(end), "another job"},
		"from another tool": {`{"name": "x"}`, "does not write such text"},
	} {
		t.Run(name, func(t *testing.T) {
			tm := newTeam(t, 1, 1)
			m := tm.startAll(1)[0]
			require.NoError(t, m.job.Store.Create(t.Context(), "2/group", []byte(c.value)))
			tm.stop.Store(true)
			assert.ErrorIs(t, m.result(), ccl.ErrInvalid)
			assert.ErrorContains(t, m.err, `the store's entry "2/group" is damaged or foreign`)
			assert.ErrorContains(t, m.err, c.want)
		})
	}
}

func TestAJobDoesNotBeginInAStoreWithForeignEntries(t *testing.T) {
	tm := newTeam(t, 1, 1)
	require.NoError(t, os.MkdirAll(filepath.Join(tm.dir, "1", "photos"), 0o700))
	assert.ErrorContains(t, tm.start().result(), `"1/photos" is damaged or foreign`)
}
