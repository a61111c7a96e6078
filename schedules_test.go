package ccl_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/fake"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/engine/schedule/msccl"
	"github.com/ccl/ccl/internal/launch/port"
	"github.com/ccl/ccl/internal/tool/verify"
)

var otherSchedules = flag.String("schedules", "", "a folder of further files in MSCCL's XML to run")

func handMade(name string) string {
	return filepath.Join("internal", "engine", "schedule", "msccl", "testdata", name+".xml")
}

func saved(t testing.TB, data []byte) string {
	path := filepath.Join(t.TempDir(), "schedule.xml")
	require.NoError(t, os.WriteFile(path, data, 0o666))
	return path
}

// exported writes x for so many ranks to a file.
func exported(t testing.TB, ranks int, x msccl.Export) string {
	x.Layout, x.Dialect = schedule.NewLayout(make([]int, ranks)), msccl.RCCL
	data, err := x.XML()
	require.NoError(t, err)
	return saved(t, data)
}

func ringAllReduce() msccl.Export {
	return msccl.Export{Kind: hal.AllReduce, Choice: schedule.Choice{Algo: schedule.Ring}}
}

// runCase checks the values of one call, and returns whether the file ran it.
func runCase(ctx context.Context, t *testing.T, c *ccl.Comm, cs verify.Case, file string) (ran bool, err error) {
	w := verify.NewWorkspace(c)
	defer func() { assert.NoError(t, w.Close()) }()
	trials, err := w.Load(ctx, cs)
	if err != nil {
		return false, err
	}
	before := c.ScheduleCalls()[file]
	if err := trials[0].Do(ctx); err != nil {
		return false, err
	}
	wrong, err := trials[0].Inspect(ctx)
	assert.Zero(t, wrong, "%s: %v", file, cs)
	return c.ScheduleCalls()[file] == before+1, err
}

func TestSchedulesGiveRightResults(t *testing.T) {
	files := []string{handMade("ring"), handMade("pairs"), handMade("relay"), handMade("gather"), handMade("scatter")}
	for i, kind := range schedule.Kinds() {
		x := msccl.Export{Kind: kind, Choice: schedule.Choice{Algo: schedule.Algos()[i]}}
		if kind.Rooted() {
			x.Root = 3
		}
		files = append(files, exported(t, 5, x))
	}
	if *otherSchedules != "" {
		more, err := msccl.Expand(*otherSchedules)
		require.NoError(t, err)
		files = append(files, more...)
	}
	for i, name := range files {
		file, err := msccl.Open(name)
		if *otherSchedules != "" && (err != nil || file.Disorder != nil) {
			t.Log("left out:", name)
			continue
		}
		require.NoError(t, err)
		ranks := len(file.Plans)
		unit, parts := file.Plans[0].Blocks, schedule.Parts(file.Kind, ranks)
		for _, p := range []path{goroutines, paths[1+i%(len(paths)-1)]} {
			require.NoError(t, p.run(ranks, func(ctx context.Context, c *ccl.Comm) error {
				var cases []verify.Case
				add := func(dtype hal.DType, op hal.ReduceOp, bytes int64) {
					width := int64(unit * dtype.Size())
					length := min(file.MaxBytes/width, (max(bytes, file.MinBytes)+width-1)/width)
					cases = append(cases, verify.Case{Kind: file.Kind, DType: dtype, Op: op, Count: int(length) * unit / parts, Root: file.Root})
				}
				for _, dtype := range hal.DTypes() {
					for _, op := range hal.ReduceOps() {
						if op == hal.Sum || file.Kind.Reduces() && file.MinBytes < 1<<16 {
							add(dtype, op, 200)
						}
					}
				}
				if i < 5 && p.name == goroutines.name { // several slabs, of which the last is short
					add(hal.Int16, hal.Avg, schedule.SlabBytes*int64(1+i%2)*3/5)
				}
				for j, cs := range cases {
					cs.InPlace, cs.Seed = (j+c.Rank()*(j/2))%2 == 0, j // the ranks need not agree on the placement
					ran, err := runCase(ctx, t, c, cs, name)
					if err != nil {
						return err
					}
					assert.True(t, ran, "%s did not run %v", name, cs)
				}
				return nil
			}, ccl.WithSchedules(name)), "%s on %v", name, p)
		}
	}
}

// The bits of floats show the order of folding, which the file must keep, and whether narrow ones were rounded on the way.
func TestAnExportedAlgorithmGivesTheBitsOfTheBuiltInOne(t *testing.T) {
	const ranks = 5
	type result struct {
		wide   []float32
		narrow []byte
	}
	sums := func(options ...ccl.Option) (results [ranks]result) {
		require.NoError(t, tcp.run(ranks, func(ctx context.Context, c *ccl.Comm) error {
			random, data := rand.New(rand.NewPCG(uint64(c.Rank()), 0)), make([]float32, 8000)
			for i := range data {
				data[i] = float32(random.NormFloat64())
			}
			narrow := make([]byte, 2*len(data))
			for i, x := range data {
				binary.NativeEndian.PutUint16(narrow[2*i:], uint16(math.Float32bits(x)>>16))
			}
			results[c.Rank()] = result{data, narrow}
			if err := c.AllReduce(ctx, ccl.SliceAs(narrow, hal.BFloat16), ccl.SliceAs(narrow, hal.BFloat16), ccl.Sum); err != nil {
				return err
			}
			return c.AllReduce(ctx, ccl.Slice(data), ccl.Slice(data), ccl.Avg)
		}, options...))
		return results
	}
	ordered := sums()
	for _, algo := range []schedule.Algo{schedule.Ordered, schedule.Ring, schedule.HalvingDoubling} {
		want := sums(ccl.WithAlgo(algo.String()))
		file := exported(t, ranks, msccl.Export{Kind: hal.AllReduce, Choice: schedule.Choice{Algo: algo}})
		assert.True(t, assert.ObjectsAreEqual(want, sums(ccl.WithAlgo("tree"), ccl.WithSchedules(file))), algo)
		assert.Equal(t, algo == schedule.Ordered, assert.ObjectsAreEqual(ordered, want), algo)
	}
}

func TestTheLogSaysWhyAScheduleIsPassedOver(t *testing.T) {
	sized := ringAllReduce()
	sized.MinBytes, sized.MaxBytes = 24, 48
	rooted := msccl.Export{Kind: hal.Broadcast, Choice: sized.Choice, Root: 1}
	files := []string{handMade("disorder"), exported(t, 2, ringAllReduce()), exported(t, 3, sized), exported(t, 3, rooted)}
	var log bytes.Buffer
	require.NoError(t, goroutines.run(3, func(ctx context.Context, c *ccl.Comm) error {
		for range 2 {
			for _, count := range []int{3, 6, 7, 12, 15} {
				ran, err := runCase(ctx, t, c, verify.Case{Kind: hal.AllReduce, DType: hal.Float32, Op: hal.Sum, Count: count}, files[2])
				if err != nil {
					return err
				}
				assert.Equal(t, count == 6 || count == 12, ran, count)
			}
		}
		if _, err := runCase(ctx, t, c, verify.Case{Kind: hal.Broadcast, DType: hal.Int8, Count: 9}, files[3]); err != nil {
			return err
		}
		assert.Equal(t, map[string]int64{files[0]: 0, files[1]: 0, files[2]: 4, files[3]: 0}, c.ScheduleCalls())

		pair, err := c.Split(ctx, c.Rank()/2, 0) // a file serves the communicators of its size
		if err != nil {
			return err
		}
		defer pair.Close()
		if pair.Size() == 2 {
			ran, err := runCase(ctx, t, pair, verify.Case{Kind: hal.AllReduce, DType: hal.Float32, Op: hal.Sum, Count: 2}, files[1])
			assert.True(t, ran)
			return err
		}
		return nil
	}, ccl.WithSchedules(strings.Join(files, string(filepath.ListSeparator))), ccl.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
	for _, reason := range []string{
		"ranks would fold in different orders", "it is for 2 ranks, and the call has 3", "at least 24 bytes, and the call has 12",
		"at most 48 bytes, and the call has 60", "its 3 chunks do not divide the call's 7 elements", "its root is rank 1, and the call's is rank 0",
	} {
		assert.Equal(t, 1, strings.Count(log.String(), reason), "%s in\n%s", reason, &log)
	}
}

func TestRanksThatDisagreeOnACallGetAMismatchWhicheverHasAFile(t *testing.T) {
	for _, p := range paths {
		for _, ranks := range []int{2, 6} {
			err := p.run(ranks, func(ctx context.Context, c *ccl.Comm) error {
				data := floats(6000 + c.Rank()%2)
				return c.AllReduce(ctx, data, data, ccl.Sum)
			}, ccl.WithSchedules(exported(t, ranks, ringAllReduce())))
			assert.ErrorIs(t, err, ccl.ErrMismatch, p)
		}
	}
}

// On one host, links otherwise carry only messages.
func TestSchedulesShareTheLinksWithMessages(t *testing.T) {
	for _, p := range paths {
		require.NoError(t, p.run(3, func(ctx context.Context, c *ccl.Comm) error {
			for i := range 60 {
				cases := []verify.Case{{Kind: hal.Send, Root: 1}, {Kind: hal.AllReduce, Op: hal.Sum}, {Kind: hal.Recv, Root: i % 3}}
				for _, cs := range cases {
					cs.DType, cs.Count, cs.Seed = hal.Int32, 3<<(i%12), i
					ran, err := runCase(ctx, t, c, cs, handMade("ring"))
					if err != nil {
						return err
					}
					assert.Equal(t, cs.Kind == hal.AllReduce, ran)
				}
			}
			return nil
		}, ccl.WithSchedules(handMade("ring"))), p)
	}
}

func TestJoiningRefusesABadFileAndFilesThatDiffer(t *testing.T) {
	ring, err := os.ReadFile(handMade("ring"))
	require.NoError(t, err)
	bad := saved(t, bytes.Replace(ring, []byte(`"rrcs"`), []byte(`"rcs"`), 1))
	err = goroutines.run(3, func(context.Context, *ccl.Comm) error { return nil }, ccl.WithSchedules(bad))
	require.ErrorIs(t, err, ccl.ErrInvalid)
	require.ErrorContains(t, err, "GOCCL_SCHEDULES: "+bad+": rank 0, thread block 0, step 2")

	for other, want := range map[string]error{saved(t, ring): nil, handMade("pairs"): ccl.ErrMismatch, "": ccl.ErrMismatch} {
		master, err := port.Reserve()
		require.NoError(t, err)
		var ranks sync.WaitGroup
		for rank, list := range []string{handMade("ring"), other} {
			ranks.Go(func() {
				c, err := ccl.Join(t.Context(), master.Addr(), rank, 2, quiet, ccl.WithTimeout(time.Minute), ccl.WithSchedules(list))
				if assert.ErrorIs(t, err, want); want != nil {
					assert.ErrorContains(t, err, "GOCCL_SCHEDULES")
				}
				assert.NoError(t, c.Close())
			})
		}
		ranks.Wait()
		master.Release()
	}
}

type otherLibrary struct{ hal.Backend }

func (otherLibrary) Name() string { return "other" }

func TestALibraryThatIgnoresTheSchedulesIsPointedOut(t *testing.T) {
	for backend, want := range map[hal.Backend]bool{fake.New(): false, otherLibrary{fake.New()}: true} {
		var log bytes.Buffer
		require.NoError(t, goroutines.run(3, func(context.Context, *ccl.Comm) error { return nil }, ccl.WithSchedules(handMade("ring")),
			ccl.WithLogger(slog.New(slog.NewTextHandler(&log, nil))), func(s *config.Settings) { s.Instance = backend }))
		assert.Equal(t, want, strings.Contains(log.String(), "ignores GOCCL_SCHEDULES"), log.String())
	}
}

func TestAMixedJobOfFakesSaysThatItIgnoresTheSchedules(t *testing.T) {
	for _, product := range []string{"atlas-a2", "metax"} {
		var log bytes.Buffer
		file, metax := ccl.WithSchedules(handMade("ring")), ccl.WithProduct("metax")
		ranks := [][]ccl.Option{{file, ccl.WithProduct(product), ccl.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))}, {file, metax}, {file, metax}}
		var ran int64
		joinAs(t, ranks, func(c *ccl.Comm, err error) {
			x := ccl.Slice(make([]float32, 30))
			if assert.NoError(t, err) && assert.NoError(t, c.AllReduce(t.Context(), x, x, ccl.Sum)) && c.Rank() == 0 {
				ran = c.ScheduleCalls()[handMade("ring")]
			}
		})
		assert.Equal(t, product == "metax", ran == 1)
		assert.Equal(t, ran == 0, strings.Contains(log.String(), "ignores GOCCL_SCHEDULES"), log.String())
	}
}

func TestWarmCallsBySchedulesDoNotAllocate(t *testing.T) {
	const trials, runs = 4, 8 // heartbeats allocate too, so the quietest trial counts
	for _, p := range []path{goroutines, shared} {
		require.NoError(t, p.run(3, func(ctx context.Context, c *ccl.Comm) error {
			fitting, odd := floats(30_000), floats(7)
			calls := func() {
				for _, data := range [...]ccl.Buffer{fitting, odd} {
					if err := c.AllReduce(ctx, data, data, ccl.Max); err != nil {
						t.Error(err)
					}
				}
			}
			calls()
			allocations := math.Inf(1)
			for range trials {
				if c.Rank() == 0 {
					allocations = min(allocations, testing.AllocsPerRun(runs, calls))
					continue
				}
				for range runs + 1 {
					calls()
				}
			}
			if c.Rank() == 0 && !raceDetector { // it makes sync.Pool forget
				assert.Zero(t, allocations, p)
			}
			assert.EqualValues(t, 1+trials*(runs+1), c.ScheduleCalls()[handMade("pairs")])
			return nil
		}, ccl.WithSchedules(handMade("pairs"))))
	}
}

// BenchmarkExportedRing gives the time of our ring, exported and loaded again, over that of the built-in one.
// They take turns, so that both meet the same load: the built-in one gets a call that is a few bytes too short for the file.
func BenchmarkExportedRing(b *testing.B) {
	for _, p := range []path{shared, tcp} {
		for _, ranks := range []int{2, 4} {
			for _, bytes := range []int{1 << 20, 8 << 20, 64 << 20} {
				b.Run(fmt.Sprintf("%v/ranks=%d/bytes=%d", p, ranks, bytes), func(b *testing.B) {
					x := ringAllReduce()
					x.MinBytes = int64(bytes)
					file := exported(b, ranks, x)
					require.NoError(b, p.run(ranks, func(ctx context.Context, c *ccl.Comm) error {
						dst, src := make([]float32, bytes/4), make([]float32, bytes/4)
						var spent [2]time.Duration
						for i := -2; i < 2*b.N; i++ {
							builtIn := i & 1
							count, start := bytes/4-builtIn*16*ranks, time.Now()
							if err := c.AllReduce(ctx, ccl.Slice(dst[:count]), ccl.Slice(src[:count]), ccl.Sum); err != nil {
								return err
							}
							if i >= 0 {
								spent[builtIn] += time.Since(start)
							}
						}
						if c.Rank() == 0 {
							assert.EqualValues(b, b.N+1, c.ScheduleCalls()[file])
							b.ReportMetric(float64(spent[0])/float64(b.N), "ns/op")
							b.ReportMetric(float64(spent[0])/float64(spent[1]), "file/built-in")
						}
						return nil
					}, ccl.WithAlgo("ring"), ccl.WithSchedules(file)))
				})
			}
		}
	}
}
