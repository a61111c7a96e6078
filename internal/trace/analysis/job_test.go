package analysis_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/trace"
	"github.com/ccl/ccl/internal/trace/analysis"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// record runs fn on ranks that pose as being on a host each, and loads their files. No rank closes before all have returned.
func record(t *testing.T, ranks int, when string, fn func(context.Context, *ccl.Comm) error) []analysis.Communicator {
	t.Helper()
	dir := t.TempDir()
	var returned sync.WaitGroup
	returned.Add(ranks)
	require.NoError(t, ccl.Run(t.Context(), ranks, func(ctx context.Context, c *ccl.Comm) error {
		defer returned.Wait()
		defer returned.Done()
		return fn(ctx, c)
	}, ccl.WithBackend("fake"), ccl.WithTraceDir(dir), ccl.WithTraceWhen(when), ccl.WithLogger(slog.New(slog.DiscardHandler)),
		func(s *config.Settings) { s.Host = func(rank int) string { return fmt.Sprint("node", rank) } }))
	found, skipped := analysis.Load([]string{dir})
	require.Empty(t, skipped)
	return found
}

func who(ranks ...int) (all []analysis.Who) {
	for _, rank := range ranks {
		all = append(all, analysis.Who{WorldRank: rank, Host: fmt.Sprint("node", rank)})
	}
	return all
}

// grid splits four ranks into rows {0 1} and {2 3}, and columns {0 2} and {1 3}.
func grid(ctx context.Context, c *ccl.Comm) (row, column *ccl.Comm, err error) {
	if row, err = c.Split(ctx, c.Rank()/2, 0); err == nil {
		column, err = c.Split(ctx, c.Rank()%2, 0)
	}
	return row, column, err
}

// forward passes a message down the ranks, each of which works on it.
func forward(ctx context.Context, c *ccl.Comm, work func()) (err error) {
	if c.Rank() > 0 {
		err = c.Recv(ctx, floats(1), c.Rank()-1)
	}
	if work(); err == nil && c.Rank() < c.Size()-1 {
		err = c.Send(ctx, floats(1), c.Rank()+1)
	}
	return err
}

func TestOneVerdictNamesTheSlowRank(t *testing.T) {
	const steps, pause = 4, 200 * time.Millisecond
	for name, test := range map[string]struct {
		slow int
		fn   func(ctx context.Context, c *ccl.Comm, work func()) error
	}{
		"pipeline": {2, func(ctx context.Context, c *ccl.Comm, work func()) (err error) {
			for range steps {
				err = errors.Join(err, forward(ctx, c, work))
			}
			return err
		}},
		"grid": {3, func(ctx context.Context, c *ccl.Comm, work func()) error {
			row, column, err := grid(ctx, c)
			for i := 0; i < steps && err == nil; i++ {
				err = errors.Join(forward(ctx, column, work), row.Barrier(ctx))
			}
			return err
		}},
		"before the kept entries": {1, func(ctx context.Context, c *ccl.Comm, work func()) error {
			pair, err := c.Split(ctx, c.Rank()/2, 0)
			for i := 0; i < 2*steps+recorder.Capacity && err == nil; i++ {
				if i < 2*steps {
					work()
				}
				err = pair.Barrier(ctx)
			}
			return err
		}},
		"root waits for requests": {2, func(ctx context.Context, c *ccl.Comm, work func()) (err error) {
			for range steps {
				if c.Rank() == 0 {
					time.Sleep(2 * pause)
				}
				err = errors.Join(err, c.Await(ctx, 0))
				work()
				err = errors.Join(err, c.Barrier(ctx))
			}
			return err
		}},
		"others are idle or done": {3, func(ctx context.Context, c *ccl.Comm, work func()) (err error) {
			for i := 0; i < steps && c.Rank() >= 2; i++ {
				work()
				err = errors.Join(err, []func(context.Context, ccl.Buffer, int) error{c.Recv, c.Send}[c.Rank()-2](ctx, floats(1), 5-c.Rank()))
			}
			return errors.Join(err, c.Await(ctx, 2))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			found := record(t, 4, "close", func(ctx context.Context, c *ccl.Comm) error {
				return test.fn(ctx, c, func() {
					if c.Rank() == test.slow {
						time.Sleep(pause)
					}
				})
			})
			var named []analysis.Who
			for d := range analysis.Diagnose(found) {
				assert.Equal(t, analysis.None, d.Finding, d.Summary)
				assert.Empty(t, d.Missing)
				if named = append(named, d.Who...); len(d.Who) > 0 {
					assert.Equal(t, []int{test.slow}, d.Ranks)
					assert.Contains(t, d.Summary, fmt.Sprintf("The slowest of the job is world rank %d on node%[1]d", test.slow))
				}
			}
			assert.Equal(t, who(test.slow), named)
		})
	}
}

// The middle of three stages has twice the messages, so its entries cover half the time.
func TestFilesWithoutTotalsAreScaledToTheWholeJob(t *testing.T) {
	stage := func(rank int, dropped uint64, waited time.Duration) *trace.File {
		return &trace.File{Rank: rank, WorldRank: rank, Size: 3, Host: fmt.Sprint("node", rank), Dropped: dropped,
			Entries: []trace.Entry{{Op: "send", Seq: 1, State: trace.Done, End: int64(waited)}}}
	}
	d := slices.Collect(analysis.Diagnose([]analysis.Communicator{{stage(0, 0, 4*time.Second), stage(1, 1, 2*time.Second), stage(2, 0, 3*time.Second)}}))
	assert.Equal(t, who(2), d[0].Who)
}

func TestCyclesAreDeadlocks(t *testing.T) {
	for name, test := range map[string]struct {
		ranks, communicators int
		summary              string
		fn                   func(context.Context, *ccl.Comm) error
	}{
		"ring": {3, 1, "3 ranks were each waiting for the next: world rank 0 on node0 was in Send(1 float32, to rank 1); world rank 1",
			func(ctx context.Context, c *ccl.Comm) error { return c.Send(ctx, floats(1), (c.Rank()+1)%3) }},
		"batch": {2, 1, "2 ranks were each", func(ctx context.Context, c *ccl.Comm) error {
			if c.Rank() == 1 {
				return c.Send(ctx, floats(1), 0)
			}
			var b ccl.Batch
			b.Send(floats(1), 1)
			b.Recv(floats(1), 1)
			return c.Do(ctx, &b)
		}},
		"grid": {4, 4, "4 ranks were each waiting for the next: world rank 0 on node0 was in Barrier on communicator",
			func(ctx context.Context, c *ccl.Comm) error {
				row, column, err := grid(ctx, c)
				if err != nil {
					return err
				}
				defer func() { _, _ = <-row.Broken(), <-column.Broken() }()
				return []*ccl.Comm{column, row, row, column}[c.Rank()].Barrier(ctx)
			}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all := slices.Collect(analysis.Diagnose(record(t, test.ranks, "", func(ctx context.Context, c *ccl.Comm) error {
				assert.Error(t, test.fn(ctx, c))
				return nil
			})))
			require.Len(t, all, test.communicators)
			for _, d := range all {
				assert.Equal(t, analysis.Deadlock, d.Finding)
				assert.Equal(t, who(0, 1, 2, 3)[:test.ranks], d.Who)
				assert.Contains(t, d.Summary, test.summary)
				assert.Equal(t, all[0].Summary, d.Summary)
			}
		})
	}
}

// Rank 0 waits in its row for rank 1, which waits in its column for rank 3, which makes no call.
func TestARankThatWaitsElsewhereIsNotBlamed(t *testing.T) {
	for _, columnBreaks := range []bool{true, false} {
		t.Run(fmt.Sprint("column breaks: ", columnBreaks), func(t *testing.T) {
			t.Parallel()
			var rowSaved sync.WaitGroup
			rowSaved.Add(1)
			found := record(t, 4, "", func(ctx context.Context, c *ccl.Comm) error {
				row, column, err := grid(ctx, c)
				if err != nil {
					return err
				}
				switch c.Rank() {
				case 0:
					assert.Error(t, row.Barrier(ccl.LimitCalls(ctx, 3*time.Second)))
				case 1:
					ctx, cancel := context.WithCancel(ctx)
					defer cancel()
					go func() {
						if <-row.Broken(); columnBreaks {
							cancel()
						}
						rowSaved.Done()
					}()
					assert.Equal(t, columnBreaks, column.Barrier(ctx) != nil)
				case 3:
					if rowSaved.Wait(); !columnBreaks {
						return column.Barrier(ctx)
					}
					<-column.Broken()
				}
				return nil
			})
			all := slices.Collect(analysis.Diagnose(found))
			require.NotEmpty(t, all)
			assert.Equal(t, analysis.Straggler, all[0].Finding)
			assert.Empty(t, all[0].Ranks)
			assert.Contains(t, all[0].Summary, "1 on node1 was in Barrier")
			for _, d := range all {
				if columnBreaks {
					assert.Equal(t, who(3), d.Who)
				} else {
					assert.Equal(t, []analysis.Who{{WorldRank: 3}}, d.Who)
				}
			}
		})
	}
}

func TestRanksInAwaitAreIdle(t *testing.T) {
	waiting := []trace.Entry{{Op: "barrier", Await: true, Seq: 1, State: trace.Running}}
	c := analysis.Communicator{{Size: 2}, {Size: 2, Rank: 1, WorldRank: 1, Entries: waiting}}
	assert.Equal(t, analysis.None, slices.Collect(analysis.Diagnose([]analysis.Communicator{c}))[0].Finding)
	c[0].Entries, c[1].Entries = waiting, nil
	assert.Equal(t, analysis.Straggler, slices.Collect(analysis.Diagnose([]analysis.Communicator{c}))[0].Finding)
}
