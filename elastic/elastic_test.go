package elastic_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/elastic"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
)

var errOwn = errors.New("this member's own failure")

func stateless() elastic.Job {
	return elastic.Job{Save: func(io.Writer) error { return nil }, Load: func(io.Reader) error { return nil }}
}

func nothing() error { return nil }

func TestWithoutAStoreTheJobIsOneRank(t *testing.T) {
	job := stateless()
	job.Step = 7
	var kept *elastic.Group
	require.NoError(t, elastic.Run(t.Context(), job, func(ctx context.Context, g *elastic.Group) error {
		kept = g
		assert.Equal(t, 1, g.Comm().Size())
		assert.ErrorIs(t, g.Commit(ctx, nil), ccl.ErrInvalid)
		assert.NoError(t, g.Commit(ctx, nothing))
		assert.Equal(t, 8, g.Step())
		assert.Zero(t, testing.AllocsPerRun(100, func() { _ = g.Commit(ctx, nothing) }))
		return nil
	}, ccl.WithBackend("fake")))
	assert.ErrorIs(t, kept.Commit(t.Context(), nothing), ccl.ErrInvalid)
	assert.ErrorIs(t, kept.Comm().Err(), ccl.ErrAborted)
}

func TestBadJobsAreRefused(t *testing.T) {
	refusal := func(change func(*elastic.Job)) error {
		job := stateless()
		change(&job)
		err := elastic.Run(t.Context(), job, func(context.Context, *elastic.Group) error { return errOwn })
		assert.ErrorIs(t, err, ccl.ErrInvalid)
		return err
	}
	assert.ErrorContains(t, refusal(func(j *elastic.Job) { j.Min, j.Max = 3, 2 }), "Min is 3 and Max is 2")
	assert.ErrorContains(t, refusal(func(j *elastic.Job) { j.Min = -1 }), "Min is -1")
	assert.ErrorContains(t, refusal(func(j *elastic.Job) { j.Max = 4097 }), "from 1 to 4096")
	assert.ErrorContains(t, refusal(func(j *elastic.Job) { j.Step = -1 }), "Step is -1")
	assert.ErrorContains(t, refusal(func(j *elastic.Job) { j.Load = nil }), "Save and Load")
	assert.ErrorContains(t, refusal(func(j *elastic.Job) { j.Min = 2 }), "no store")
}

func TestOneOfSeveralProcessesNeedsAStore(t *testing.T) {
	for vars, launcher := range map[string]string{
		"WORLD_SIZE=4": "env",
		"HOROVOD_RANK=1 HOROVOD_SIZE=2 HOROVOD_LOCAL_SIZE=2": "horovod",
		"PMIX_RANK=1":            "pmix",
		"JOB_COMPLETION_INDEX=1": "indexed-job",
		"ALPS_APP_PE=1":          "aprun",
	} {
		t.Run(launcher, func(t *testing.T) {
			for _, word := range strings.Fields(vars) {
				name, value, _ := strings.Cut(word, "=")
				t.Setenv(name, value)
			}
			train := func(context.Context, *elastic.Group) error { return errOwn }
			err := elastic.Run(t.Context(), stateless(), train, ccl.WithBackend("fake"))
			assert.ErrorIs(t, err, ccl.ErrInvalid)
			assert.ErrorContains(t, err, "each process would train alone")
			assert.ErrorContains(t, err, launcher)
			t.Setenv("GOCCL_LAUNCHER", "none")
			assert.ErrorIs(t, elastic.Run(t.Context(), stateless(), train, ccl.WithBackend("fake")), errOwn)
		})
	}
}

func TestMembersOnOneHostNeedNoHomeFolder(t *testing.T) {
	tm := &team{t: t, dir: t.TempDir(), min: 2}
	t.Setenv("TMPDIR", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("HOME", "")
	members := tm.startAll(2, with(ccl.WithToken("")))
	t.Setenv("TMPDIR", t.TempDir()) // as on another host
	assert.ErrorContains(t, tm.start(with(ccl.WithToken(""))).result(), "GOCCL_TOKEN")
	tm.finish(members...)
}

func TestTheFirstGroupTakesTheHighestStep(t *testing.T) {
	tm := newTeam(t, 3, 3)
	tm.stop.Store(true)
	at := func(step int) func(*mate) { return func(m *mate) { m.job.Step, m.steps = step, count(step) } }
	a, b, c := tm.start(at(2)), tm.start(at(5)), tm.start()
	tm.finish(b, a, c)
	assert.Len(t, a.steps, 5)
	assert.Equal(t, []int64{1, 0, 1}, []int64{a.loads.Load(), b.loads.Load(), c.loads.Load()})
}

func TestAStateFromAheadOfTheJobIsNotOverwritten(t *testing.T) {
	tm := newTeam(t, 1, 2)
	first := tm.startAll(1)[0]
	late := tm.start(func(m *mate) { m.job.Step = 1e9 })
	assert.ErrorContains(t, late.result(), "starts with step 1000000000")
	assert.Zero(t, late.loads.Load())
	first.awaitSteps(1)
	tm.finish(first)
}

func TestAnyRankMayLeaveAndNewcomersGetTheState(t *testing.T) {
	tm := newTeam(t, 2, 3)
	old := tm.startAll(3)
	spare := tm.start()
	old[0].awaitSteps(3)
	assert.Zero(t, spare.loads.Load())

	loads := old[1].loads.Load() + old[2].loads.Load()
	old[0].leave()
	assert.ErrorIs(t, old[0].result(), context.Canceled)
	spare.awaitSteps(3)
	assert.Equal(t, []int64{0, 1, 2}, []int64{old[1].rank.Load(), old[2].rank.Load(), spare.rank.Load()})
	assert.Equal(t, loads, old[1].loads.Load()+old[2].loads.Load())

	unused := tm.start()
	tm.finish(old[1], old[2], spare)
	assert.ErrorIs(t, unused.result(), elastic.ErrFinished)
	assert.ErrorIs(t, tm.start().result(), elastic.ErrFinished)
}

func TestAllRanksLearnOfNewcomersFromOneCommit(t *testing.T) {
	tm := newTeam(t, 3, 4)
	ends := make(chan string, 3)
	old := tm.startAll(3, func(m *mate) {
		m.train = func(ctx context.Context, g *elastic.Group) error {
			err := m.stepUntilStopped(ctx, g)
			if g.Comm().Size() == 3 {
				ends <- fmt.Sprint(err, " at ", g.Step(), " of ", len(m.steps))
			}
			return err
		}
	})
	newcomer := tm.start()
	newcomer.awaitSteps(4)
	tm.finish(append(old, newcomer)...)
	first := <-ends
	assert.Contains(t, first, elastic.ErrChanged.Error()+" at ")
	assert.Equal(t, []string{first, first}, []string{<-ends, <-ends})
}

// inGroupOf gives a member a training function for its first group of that size. In all others it steps until stopped.
func inGroupOf(size int, train func(context.Context, *elastic.Group, *mate) error) func(*mate) {
	return func(m *mate) {
		used := false
		m.train = func(ctx context.Context, g *elastic.Group) error {
			if used || g.Comm().Size() != size {
				return m.stepUntilStopped(ctx, g)
			}
			used = true
			defer m.stop.Store(true)
			return train(ctx, g, m)
		}
	}
}

// survivors returns the members for which Run returns nil, and checks that the one other has failed with errOwn.
func survivors(t *testing.T, all ...*mate) (rest []*mate) {
	t.Helper()
	for _, m := range all {
		if err := m.result(); err == nil {
			rest = append(rest, m)
		} else {
			require.ErrorIs(t, err, errOwn)
		}
	}
	require.Len(t, rest, len(all)-1)
	return rest
}

// Rank 0 leaves in place of entering a Commit. The step counts only if both survivors had entered it.
func TestAFailedCommitUpdatesAllSurvivorsOrNone(t *testing.T) {
	for entering, gain := range map[int]int{1: 0, 2: 1} {
		t.Run(fmt.Sprint(entering, " entered"), func(t *testing.T) {
			tm := newTeam(t, 2, 3)
			entered := make(chan struct{}, entering)
			var before atomic.Int64
			script := func(m *mate) {
				var armed atomic.Bool
				m.options = append(m.options, func(s *config.Settings) {
					s.Intercept = func(context.Context, int, []hal.Op) error {
						if armed.Swap(false) {
							entered <- struct{}{}
						}
						return nil
					}
				})
				inGroupOf(3, func(ctx context.Context, g *elastic.Group, m *mate) error {
					switch c := g.Comm(); {
					case c.Rank() == 0:
						before.Store(int64(g.Step()))
						for range entering {
							<-entered
						}
						return errOwn
					case c.Rank() > entering:
						<-c.Broken()
						return m.commit(ctx, g) // after a failure, it enters nothing
					}
					armed.Store(true)
					err := m.commit(ctx, g)
					assert.ErrorIs(t, err, elastic.ErrChanged)
					assert.ErrorContains(t, err, errOwn.Error())
					assert.Len(t, m.steps, g.Step())
					return err
				})(m)
			}
			rest := survivors(t, tm.start(script), tm.start(script), tm.start(script))
			tm.finish(rest...)
			assert.Len(t, rest[0].steps, int(before.Load())+gain)
		})
	}
}

func TestAMemberWhoseUpdateFailsLeavesWhateverItReturns(t *testing.T) {
	for name, result := range map[string]error{"nil": nil, "ErrChanged": elastic.ErrChanged} {
		t.Run(name, func(t *testing.T) {
			tm := newTeam(t, 1, 2)
			script := inGroupOf(2, func(ctx context.Context, g *elastic.Group, m *mate) error {
				if g.Comm().Rank() == 1 {
					return m.commit(ctx, g)
				}
				assert.ErrorIs(t, g.Commit(ctx, func() error { return errors.Join(errOwn, ccl.ErrPeer) }), errOwn)
				assert.ErrorIs(t, m.commit(ctx, g), errOwn)
				return result
			})
			rest := survivors(t, tm.start(script), tm.start(script))
			tm.finish(rest...)
			assert.NotEmpty(t, rest[0].steps)
		})
	}
}

func TestAnotherRankSavesTheResultIfRankZeroCannot(t *testing.T) {
	tm := newTeam(t, 1, 2)
	var failed, saved atomic.Bool
	script := func(m *mate) {
		m.train = func(ctx context.Context, g *elastic.Group) error {
			switch c := g.Comm(); {
			case c.Size() == 1 && !failed.Load():
				return m.stepUntilStopped(ctx, g)
			case c.Rank() > 0:
			case failed.Swap(true):
				saved.Store(true)
			default:
				assert.NoError(t, c.Barrier(ctx))
				return errOwn
			}
			return g.Comm().Barrier(ctx)
		}
	}
	survivors(t, tm.start(script), tm.start(script))
	assert.True(t, saved.Load())
}

func TestACommitPairsWithNoOtherCall(t *testing.T) {
	for name, other := range map[string]func(context.Context, *ccl.Comm) error{
		"Barrier": func(ctx context.Context, c *ccl.Comm) error { return c.OnHost().Barrier(ctx) },
		"return":  func(context.Context, *ccl.Comm) error { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			tm := newTeam(t, 2, 2)
			script := inGroupOf(2, func(ctx context.Context, g *elastic.Group, m *mate) error {
				if g.Comm().Rank() == 0 {
					return other(ctx, g.Comm())
				}
				return m.commit(ctx, g)
			})
			for _, m := range []*mate{tm.start(script), tm.start(script)} {
				assert.ErrorIs(t, m.result(), ccl.ErrMismatch)
				assert.Empty(t, m.steps)
			}
		})
	}
}

func TestARankThatHangsIsLeftOutAndComesBack(t *testing.T) {
	tm := newTeam(t, 1, 2)
	var hang atomic.Bool
	wake := make(chan struct{})
	all := tm.startAll(2, with(ccl.WithHeartbeat(10*time.Second)), func(m *mate) {
		m.train = func(ctx context.Context, g *elastic.Group) error {
			for ; ; time.Sleep(5 * time.Millisecond) {
				if g.Comm().Rank() == 0 && hang.Swap(false) {
					select {
					case <-wake:
					case <-ctx.Done():
					}
				}
				if err := m.commit(ccl.LimitCalls(ctx, 2*time.Second), g); err != nil {
					return err
				}
			}
		}
	})
	hang.Store(true)
	all[1].awaitSteps(1)
	close(wake)
	all[1].awaitSteps(2)
	all[0].awaitSteps(2)
	assert.EqualValues(t, 1, all[0].rank.Load())
	for _, m := range all {
		m.leave()
		assert.ErrorIs(t, m.result(), context.Canceled)
		assert.Equal(t, count(len(m.steps)), m.steps)
	}
}

func TestDeviceAndMemoryLastFromGroupToGroup(t *testing.T) {
	tm := newTeam(t, 2, 3)
	var devices atomic.Int64
	all := tm.startAll(3, func(m *mate) {
		device := int(devices.Add(1))
		m.options = append(m.options, ccl.WithDevice(device))
		var ones ccl.Buffer
		var child *ccl.Comm
		m.train = func(ctx context.Context, g *elastic.Group) (err error) {
			c, sum := g.Comm(), make([]int32, 1<<16)
			assert.Equal(t, device, c.Device())
			if ones.Len() == 0 {
				ones, err = c.Alloc(len(sum), ccl.Int32)
				assert.NoError(t, errors.Join(err, c.Copy(ctx, ones, ccl.Slice(slices.Repeat([]int32{1}, len(sum))))))
			} else {
				assert.Error(t, child.Err(), "the last group's communicators are closed")
			}
			if child, err = c.Split(ctx, 0, 0); err != nil {
				return err
			}
			if err := child.AllReduce(ctx, ccl.Slice(sum), ones, ccl.Sum); err != nil {
				return err
			}
			assert.Equal(t, slices.Repeat([]int32{int32(c.Size())}, len(sum)), sum)
			return m.stepUntilStopped(ctx, g)
		}
	})
	all[0].leave()
	all[1].awaitSteps(2)
	tm.finish(all[1:]...)
}

func TestEveryProductCanCommitAndHandOver(t *testing.T) {
	tm := newTeam(t, 2, 2)
	script := func(m *mate) {
		m.options = append(m.options, ccl.WithProduct("atlas-a2"), ccl.WithMode("AIV"), ccl.WithPolicy("strict"), ccl.WithWorkload("training"))
		m.train = m.commit
	}
	all := []*mate{tm.start(script), tm.start(script)}
	tm.finish(all...)
	assert.Len(t, all[1].steps, 1)
}

func TestALongStateArrivesWhole(t *testing.T) {
	tm := newTeam(t, 3, 3)
	tm.stop.Store(true)
	state := make([]byte, 9<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(state) // it cannot fail
	source := tm.start(func(m *mate) {
		m.job.Step = 1
		m.job.Save = func(w io.Writer) error {
			_, first := w.Write(state[:3])
			_, rest := w.Write(state[3:])
			return errors.Join(first, rest)
		}
	})
	var got []byte
	reader := tm.start(func(m *mate) { m.job.Load = func(r io.Reader) (err error) { got, err = io.ReadAll(r); return err } })
	skimmer := tm.start(func(m *mate) { m.job.Load = func(io.Reader) error { return nil } })
	tm.finish(source, reader, skimmer)
	assert.True(t, bytes.Equal(state, got))
}

func TestLosingTheSenderHarmsNobody(t *testing.T) {
	tm := newTeam(t, 2, 3)
	old := tm.startAll(2, func(m *mate) {
		save := m.job.Save
		m.job.Save = func(w io.Writer) error {
			if m.rank.Load() > 0 || len(m.steps) == 0 {
				return save(w)
			}
			_, err := w.Write(make([]byte, 5<<20))
			return errors.Join(err, errOwn)
		}
	})
	newcomer := tm.start(func(m *mate) {
		load := m.job.Load
		m.job.Load = func(r io.Reader) error {
			if all, err := io.ReadAll(r); err == nil {
				return load(bytes.NewReader(all))
			}
			return nil // dropping the error does not make the state whole
		}
	})
	assert.ErrorIs(t, old[0].result(), errOwn)
	newcomer.awaitSteps(2)
	tm.finish(old[1], newcomer)
}

func TestAJobBeginsAnewIfItsFirstSenderIsLost(t *testing.T) {
	tm := newTeam(t, 2, 2)
	source := tm.start(func(m *mate) { m.job.Save = func(io.Writer) error { return errOwn } })
	source.await(func() bool { names, _ := source.job.Store.List(t.Context(), "1"); return len(names) > 0 })
	second := tm.start()
	assert.ErrorIs(t, source.result(), errOwn)
	third := tm.start()
	third.awaitSteps(2)
	tm.finish(second, third)
}

func TestANewcomerThatCannotJoinLeavesAlone(t *testing.T) {
	tm := newTeam(t, 2, 3)
	old := tm.startAll(2)
	assert.ErrorContains(t, tm.start(with(ccl.WithAlgo("ring"))).result(), "GOCCL_ALGO")
	assert.ErrorContains(t, tm.start(func(m *mate) { m.job.Max = 4 }).result(), "has Min 2 and Max 3")
	assert.ErrorIs(t, tm.start(func(m *mate) { m.job.Load = func(io.Reader) error { return errOwn } }).result(), errOwn)
	old[0].awaitSteps(2)
	tm.finish(old...)
}

func TestWithNoHolderLeftTheJobIsLost(t *testing.T) {
	tm := newTeam(t, 1, 1)
	only := tm.startAll(1)[0]
	spare := tm.start()
	only.leave()
	assert.ErrorIs(t, spare.result(), elastic.ErrLost)
	assert.ErrorIs(t, tm.start().result(), elastic.ErrLost)
}

func TestWaitsEndAtTheTimeout(t *testing.T) {
	tm := newTeam(t, 2, 2)
	brief := with(ccl.WithTimeout(2 * time.Second))
	alone := tm.start(brief)
	cutOff := tm.start(brief, func(m *mate) { m.job.Store = &flakyStore{Store: m.job.Store, down: func() bool { return true }} })
	assert.ErrorIs(t, alone.result(), context.DeadlineExceeded)
	assert.ErrorContains(t, alone.err, "of the 2 members that Min asks for")
	assert.ErrorIs(t, cutOff.result(), errDown)
}

func TestGroupsThatNeverCommitEndAtTheTimeout(t *testing.T) {
	m := newTeam(t, 1, 1).start(with(ccl.WithTimeout(2*time.Second)), func(m *mate) {
		m.train = func(context.Context, *elastic.Group) error { return fmt.Errorf("%w: for ever", ccl.ErrPeer) }
	})
	assert.ErrorIs(t, m.result(), context.DeadlineExceeded)
	assert.ErrorContains(t, m.err, "for ever")
}

func TestStepsGoOnWhileTheStoreIsDown(t *testing.T) {
	tm := newTeam(t, 2, 4)
	var down atomic.Bool
	all := tm.startAll(3, func(m *mate) { m.job.Store = &flakyStore{Store: m.job.Store, down: down.Load} })
	down.Store(true)
	for range 10 {
		all[0].awaitSteps(3)
	}
	all[2].leave()
	assert.ErrorIs(t, all[2].result(), context.Canceled)
	time.Sleep(100 * time.Millisecond)
	assert.EqualValues(t, 3, all[0].size.Load())
	down.Store(false)
	all[0].awaitSteps(2)
	tm.finish(all[:2]...)
}

func TestListenersKeepToThePorts(t *testing.T) {
	tm := newTeam(t, 2, 2)
	all := tm.startAll(2, with(ccl.WithPorts("23400-23499")))
	tm.finish(all...)
	var addresses []string
	for _, value := range files(t, tm.dir) {
		addresses = append(addresses, regexp.MustCompile(`"(PingAddr|Addr)":"[^"]+"`).FindAllString(string(value), -1)...)
	}
	require.NotEmpty(t, addresses)
	for _, address := range addresses {
		assert.Regexp(t, `:234\d\d"$`, address)
	}
}
