package lower

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// idle is rank 0 of two, with a library and a device that do nothing. Its peer has the same description, after edit.
type idle struct {
	hal.Group
	hal.Device
	product  string
	hosts    []int
	separate bool
	edit     func(*description)
}

func (*idle) Rank() int      { return 0 }
func (*idle) Size() int      { return 2 }
func (i *idle) Hosts() []int { return i.hosts }

func (i *idle) Exchange(_ context.Context, mine []byte) ([][]byte, error) {
	var t description
	if err := json.Unmarshal(mine, &t); err != nil {
		return nil, err
	}
	if i.edit != nil {
		i.edit(&t)
	}
	theirs, err := json.Marshal(t)
	return [][]byte{mine, theirs}, err
}

func (i *idle) Features() hal.Features {
	return hal.Features{Product: i.product, Streams: true, SeparateBuffers: i.separate}
}

func (*idle) Has(hal.Kind, hal.DType, hal.ReduceOp) bool                       { return true }
func (*idle) Submit(context.Context, hal.Stream, []hal.Op) (hal.Ticket, error) { return 0, nil }
func (*idle) Wait(context.Context, hal.Ticket) error                           { return nil }
func (*idle) Close() error                                                     { return nil }
func (*idle) Alloc(int) (uintptr, error)                                       { return 1 << 30, nil }
func (*idle) Free(uintptr) error                                               { return nil }
func (*idle) AllocPinned(size int) ([]byte, error)                             { return make([]byte, size), nil }
func (*idle) FreePinned([]byte) error                                          { return nil }
func (*idle) NewStream() (hal.Stream, error)                                   { return 1, nil }
func (*idle) Copy(hal.Stream, hal.Mem, hal.Mem) error                          { return nil }
func (*idle) Sync(context.Context, hal.Stream) error                           { return nil }

func (i *idle) open(s hal.Settings, policy string) (*Runner, error) {
	if s.Logger == nil {
		s.Logger = slog.New(slog.DiscardHandler)
	}
	return New(context.Background(), Config{Conn: i, Device: i, Group: i, Settings: s, Policy: policy})
}

func deviceMem(n, size int) hal.Mem { return hal.Mem{Addr: uintptr(n) << 20, Size: size} }

func allReduce(t hal.DType, r hal.ReduceOp) []hal.Op {
	return []hal.Op{{Kind: hal.AllReduce, DType: t, Reduce: r, Count: 8, Dst: deviceMem(1, 8*t.Size()), Src: deviceMem(2, 8*t.Size())}}
}

func TestWarmCallsAllocateNothing(t *testing.T) {
	host := func(size int) hal.Mem { return hal.HostMem(make([]byte, size)) }
	for _, product := range []string{"nvidia", "atlas-300i-duo", "atlas-a2"} {
		r, err := (&idle{product: product}).open(hal.Settings{}, "portable")
		require.NoError(t, err)
		for _, ops := range [][]hal.Op{
			allReduce(hal.Float32, hal.Sum), allReduce(hal.Float16, hal.Avg), allReduce(hal.Uint16, hal.Max),
			{{Kind: hal.AllReduce, DType: hal.Float32, Reduce: hal.Avg, Count: 8, Dst: host(32), Src: host(32)}},
			{{Kind: hal.Gather, DType: hal.Int16, Count: 8, Dst: host(32), Src: deviceMem(1, 16)}},
			{{Kind: hal.AllToAllV, DType: hal.Int32, Dst: host(8), Src: host(8), DstCounts: []int{1, 1}, SrcCounts: []int{1, 1}}},
			{{Kind: hal.Barrier}},
		} {
			allocs := testing.AllocsPerRun(10, func() {
				if _, err = r.Check(ops, Use{}); err == nil {
					err = r.Do(context.Background(), ops, Use{})
				}
			})
			require.NoError(t, err)
			assert.Zero(t, allocs, "%s on %s", describe(&ops[0]), product)
		}
		ops := allReduce(hal.Float32, hal.Sum)
		assert.Zero(t, testing.AllocsPerRun(10, func() { _, err = r.Enqueue(context.Background(), 7, ops, Use{Enqueue: true}) }))
		require.NoError(t, err)
	}
}

func BenchmarkCheckAndEnqueue(b *testing.B) {
	r, err := (&idle{product: "nvidia"}).open(hal.Settings{}, "")
	require.NoError(b, err)
	ops, use := allReduce(hal.Float32, hal.Sum), Use{Enqueue: true}
	b.ReportAllocs()
	for b.Loop() && err == nil {
		if _, err = r.Check(ops, use); err == nil {
			_, err = r.Enqueue(context.Background(), 0, ops, use)
		}
	}
	require.NoError(b, err)
}

// traced notes the calls that put work on a stream.
type traced struct {
	idle
	calls []string
	waits int
}

func (t *traced) Wait(context.Context, hal.Ticket) error {
	t.waits++
	return nil
}

func (t *traced) Submit(_ context.Context, s hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	t.calls = append(t.calls, fmt.Sprintf("%d ops on %d", len(ops), s))
	return 0, nil
}

func (t *traced) Copy(s hal.Stream, _, _ hal.Mem) error {
	t.calls = append(t.calls, fmt.Sprint("copy on ", s))
	return nil
}

func TestCallsOnTwoStreamsTakeTurnsWithTheScratch(t *testing.T) {
	d := &traced{idle: idle{separate: true}}
	r, err := New(t.Context(), Config{Conn: d, Device: d, Group: d})
	require.NoError(t, err)
	all, counts := deviceMem(1, 2), []int{1, 1}
	for i, op := range []hal.Op{
		{Kind: hal.ReduceScatterV, DType: hal.Int8, Reduce: hal.Sum, Count: 2, Dst: all.Slice(0, 1), Src: all, SrcCounts: counts},
		{Kind: hal.AllGatherV, DType: hal.Int8, Count: 2, Dst: all, Src: all.Slice(0, 1), DstCounts: counts},
	} {
		_, err := r.Enqueue(t.Context(), hal.Stream(7+i), []hal.Op{op}, Use{Enqueue: true})
		require.NoError(t, err)
	}
	// The empty batches put the copy out of the scratch before the copy into it.
	assert.Equal(t, []string{"1 ops on 7", "copy on 7", "0 ops on 7", "0 ops on 8", "copy on 8", "1 ops on 8"}, d.calls)
}

// grudging fails to release pinned memory, and counts its other releases.
type grudging struct {
	idle
	released int
}

func (*grudging) FreePinned([]byte) error       { return hal.ErrBackend }
func (g *grudging) Free(uintptr) error          { g.released++; return nil }
func (g *grudging) FreeStream(hal.Stream) error { g.released++; return nil }

func TestCloseCarriesOnAfterAFailedRelease(t *testing.T) {
	d := &grudging{}
	r, err := New(t.Context(), Config{Conn: d, Device: d, Group: d})
	require.NoError(t, err)
	ops := allReduce(hal.Float32, hal.Sum)
	ops[0].Src = hal.HostMem(make([]byte, 32))
	require.NoError(t, r.Do(t.Context(), ops, Use{}))
	require.ErrorIs(t, r.Close(), hal.ErrBackend)
	assert.Equal(t, 3, d.released, "the scratch, and the streams of Do and of the copy")
	require.NoError(t, r.Close())
	assert.Equal(t, 3, d.released)
}

func TestEnqueueRefusesWhatNeedsTheHost(t *testing.T) {
	r, err := (&idle{product: "atlas-a2"}).open(hal.Settings{}, "portable")
	require.NoError(t, err)
	for _, ops := range [][]hal.Op{allReduce(hal.Float32, hal.Avg), allReduce(hal.Float64, hal.Sum)} {
		_, err = r.Check(ops, Use{Enqueue: true})
		require.ErrorIs(t, err, hal.ErrUnsupported)
		assert.ErrorContains(t, err, "use Do or Start")
	}
}

func TestTrainingIsJudgedApart(t *testing.T) {
	r, err := (&idle{product: "atlas-a2"}).open(hal.Settings{Mode: "AIV"}, "strict")
	require.NoError(t, err)
	ops := allReduce(hal.Float32, hal.Sum)
	for range 2 {
		verdict, err := r.Check(ops, Use{})
		require.NoError(t, err)
		assert.Equal(t, caps.Native, verdict)
		verdict, err = r.Check(ops, Use{Training: true})
		require.ErrorIs(t, err, hal.ErrUnsupported)
		assert.Equal(t, caps.Fallback, verdict)
	}
}

func TestEachSurpriseIsLoggedOnce(t *testing.T) {
	var log bytes.Buffer
	r, err := (&idle{product: "atlas-a2"}).open(hal.Settings{Mode: "AIV", Logger: slog.New(slog.NewTextHandler(&log, nil))}, "portable")
	require.NoError(t, err)
	for range 3 {
		for _, ops := range [][]hal.Op{allReduce(hal.Float32, hal.Sum), allReduce(hal.Float32, hal.Prod), allReduce(hal.Float64, hal.Sum)} {
			require.NoError(t, r.Do(t.Context(), ops, Use{}))
		}
	}
	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	require.Len(t, lines, 2)
	assert.Contains(t, lines[0], `outside the chosen mode" call="allreduce of float32 with prod"`)
	assert.Contains(t, lines[1], `computed on the host" call="allreduce of float64 with sum"`)
}

func TestADamagedDescriptionIsAMismatch(t *testing.T) {
	for _, edit := range []func(*description){func(d *description) { d.Values = nil }, func(d *description) { d.Offers = nil }} {
		_, err := (&idle{edit: edit}).open(hal.Settings{}, "")
		require.ErrorIs(t, err, hal.ErrMismatch)
		assert.ErrorContains(t, err, "rank 1 did not describe its library")
	}
}

func TestALongCallInDeviceMemoryIsOneCallOfTheLibrary(t *testing.T) {
	const size = 1 << 30
	for _, k := range []hal.Kind{hal.AllReduce, hal.Reduce, hal.Broadcast} {
		d := &traced{}
		r, err := New(t.Context(), Config{Conn: d, Device: d, Group: d})
		require.NoError(t, err)
		op := hal.Op{Kind: k, DType: hal.Float32, Count: size / 4, Dst: deviceMem(1, size), Src: deviceMem(1, size)}
		if k.Reduces() {
			op.Reduce, op.Src = hal.Sum, deviceMem(1025, size)
		}
		require.NoError(t, r.Do(t.Context(), []hal.Op{op}, Use{}))
		assert.Equal(t, []string{"1 ops on 1"}, d.calls, k)
	}
}

func TestStagedCollectivesShareOneSubmitAndOneWait(t *testing.T) {
	d := &traced{}
	r, err := New(t.Context(), Config{Conn: d, Device: d, Group: d})
	require.NoError(t, err)
	var ops []hal.Op
	for range 8 {
		x := hal.HostMem(make([]byte, 4096))
		ops = append(ops, hal.Op{Kind: hal.AllReduce, DType: hal.Float32, Reduce: hal.Sum, Count: 1024, Dst: x, Src: x})
	}
	require.NoError(t, r.Do(t.Context(), ops, Use{AllStaged: true}))
	copies := slices.Repeat([]string{"copy on 1"}, 8)
	assert.Equal(t, slices.Concat(copies, []string{"8 ops on 1"}, copies), d.calls)
	assert.Equal(t, 1, d.waits)
}

func TestACallerMayAskForTheHostUnderAnyPolicy(t *testing.T) {
	var log bytes.Buffer
	r, err := (&idle{product: "atlas-a2"}).open(hal.Settings{Logger: slog.New(slog.NewTextHandler(&log, nil))}, "strict")
	require.NoError(t, err)
	ops := allReduce(hal.Float64, hal.Sum)
	_, err = r.Check(ops, Use{})
	require.ErrorIs(t, err, hal.ErrUnsupported)
	verdict, err := r.Check(ops, Use{OnHost: true})
	require.NoError(t, err)
	assert.Equal(t, caps.Unsupported, verdict)
	require.NoError(t, r.Do(t.Context(), ops, Use{OnHost: true}))
	assert.Empty(t, log.String())
}

func TestOnlyALibraryThatAsksGetsSeparateBuffers(t *testing.T) {
	all := deviceMem(1, 2)
	ops := []hal.Op{{Kind: hal.AllGatherV, DType: hal.Int8, Count: 2, Dst: all, Src: all.Slice(0, 1), DstCounts: []int{1, 1}}}
	for separate, want := range map[bool][]string{false: {"1 ops on 1"}, true: {"copy on 1", "1 ops on 1"}} {
		d := &traced{idle: idle{separate: separate}}
		r, err := New(t.Context(), Config{Conn: d, Device: d, Group: d})
		require.NoError(t, err)
		require.NoError(t, r.Do(t.Context(), ops, Use{}))
		assert.Equal(t, want, d.calls)
	}
}

func TestACallThatOneRankLacksIsComposedOnAll(t *testing.T) {
	i := callIndex(hal.AllReduce, hal.Float32, hal.Avg)
	r, err := (&idle{edit: func(t *description) { t.Offers[i/8] &^= 1 << (i % 8) }}).open(hal.Settings{}, "")
	require.NoError(t, err)
	verdict, err := r.Check(allReduce(hal.Float32, hal.Avg), Use{})
	require.NoError(t, err)
	assert.Equal(t, caps.Composed, verdict)
}

func TestScopeIsDetectedUnlessSet(t *testing.T) {
	scope := func(set string, hosts ...int) string {
		return matrix.TargetOf("atlas-a3", "", hal.Settings{Scope: set}, &idle{hosts: hosts}).Scope
	}
	assert.Equal(t, "server", scope("", 0, 0))
	assert.Equal(t, "cluster", scope("", 0, 1))
	assert.Equal(t, "supernode", scope("supernode", 0, 1))
}
