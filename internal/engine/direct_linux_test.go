package engine

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/shm"
)

// watchedReader counts reads, and lets a test refuse one after it has spoilt its destination.
type watchedReader struct {
	shm.Reader
	reads  int
	allows func(read int) bool
}

func (w *watchedReader) Read(dst []byte, src shm.Remote, offset int) bool {
	if w.reads++; w.allows != nil && !w.allows(w.reads) {
		clear(dst)
		return false
	}
	return w.Reader.Read(dst, src, offset)
}

// onTwoProcesses runs f on two ranks that share memory as processes do, and so cannot reach each other's Go slices.
func onTwoProcesses(t *testing.T, f func(ctx context.Context, e *Engine, r *watchedReader)) {
	file, err := shm.Create()
	require.NoError(t, err)
	var heaps [2]shm.Heap
	for rank, file := range []*shm.File{file, passed(t, file)} {
		require.NoError(t, heaps[rank].Share(file, rank, 2))
		t.Cleanup(func() { assert.NoError(t, heaps[rank].Close()) })
	}
	g := geometryOf(2, false)
	offset, _ := heaps[0].Reserve(g.size())
	onRanks(t, 2, Config{StrictBatches: true}, func(ctx context.Context, e *Engine) {
		h, err := mapHost(g, []int{0, 1}, &heaps[e.rank], offset)
		if !assert.NoError(t, err) {
			return
		}
		e.host, h.me, e.waiter.notifier = h, e.rank, &h.notifiers[e.rank]
		e.lockstep = newLockstep(e)
		r := new(watchedReader)
		e.lockstep.peer.reader, e.link(1-e.rank).p2p.direct.reader = r, r
		f(ctx, e, r)
	})
}

// directPart takes two reads, of which the second is short.
const directPart = readChunk + 1001

var directNoise = func() []byte {
	b := make([]byte, 2*directPart+100)
	for i := range b {
		b[i] = byte(i * i >> 7)
	}
	return b
}()

// directCase returns rank me's operations in a round, its destination, and what that must then hold.
func directCase(kind hal.Kind, inPlace bool, me, round int) (ops []hal.Op, dst, want []byte) {
	const n, root = directPart, 1
	part := func(rank, i int) []byte { return directNoise[3*round+rank+i*n:][:n] }
	sum := func(i int) []byte {
		s := slices.Clone(part(0, i))
		for at, b := range part(1, i) {
			s[at] += b
		}
		return s
	}
	op, src := hal.Op{Kind: kind, DType: hal.Uint8, Count: n}, slices.Concat(part(me, 0), part(me, 1))
	switch kind {
	case hal.AllReduce, hal.Reduce:
		src, want = src[:n], sum(0)
	case hal.ReduceScatter:
		want = sum(me)
	case hal.AllGather, hal.Gather:
		src, want = src[:n], slices.Concat(part(0, 0), part(1, 0))
	case hal.AllToAll:
		want = slices.Concat(part(0, me), part(1, me))
	case hal.Broadcast:
		src, want, inPlace = src[:n], part(root, 0), true
	case hal.Scatter:
		if want = part(root, me); me != root {
			src = nil
		}
	default: // messages that are offered, too long for that, early and offered, in one batch
		if round == trialCalls/2 { // the offers are then declined, and their data follows the long one's
			src = slices.Concat(src, make([]byte, streamFrom))
		}
		dst, want = make([]byte, len(src)), slices.Concat(part(1-me, 0), part(1-me, 1), src[2*n:])
		for _, cut := range [][2]int{{0, n}, {2*n - 7, len(src)}, {n, n + 99}, {n + 99, 2*n - 7}} {
			ops = append(ops, send(1-me, src[cut[0]:cut[1]]), recv(1-me, dst[cut[0]:cut[1]]))
		}
		return ops, dst, want
	}
	if kind == hal.Reduce || kind == hal.Gather || kind == hal.Broadcast || kind == hal.Scatter {
		op.Peer = root
	}
	if kind.Reduces() {
		op.Reduce = hal.Sum
	}
	if me != root && (kind == hal.Reduce || kind == hal.Gather) {
		want = nil
	}
	if dst = make([]byte, len(want)); inPlace {
		dst = src[len(src)-len(want):] // only the last rank is in place, but for a broadcast
	}
	op.Dst, op.Src = hal.HostMem(dst), hal.HostMem(src)
	return []hal.Op{op}, dst, want
}

func TestResultsDoNotDependOnTheWayOrOnARefusal(t *testing.T) {
	t.Parallel()
	for _, kind := range []hal.Kind{
		hal.AllReduce, hal.Reduce, hal.ReduceScatter, hal.AllGather, hal.Gather, hal.AllToAll, hal.Broadcast, hal.Scatter, hal.Send,
	} {
		for _, refused := range []int{0, 1, 4} {
			name := fmt.Sprintf("%v with read %d refused", kind, refused)
			reader := 0
			if kind == hal.Reduce || kind == hal.Gather {
				reader = 1
			}
			onTwoProcesses(t, func(ctx context.Context, e *Engine, r *watchedReader) {
				if e.rank == reader {
					r.allows = func(read int) bool { return read != refused }
				}
				for round := range 2*trialCalls + 2 {
					ops, dst, want := directCase(kind, kind.Reduces() && e.rank == 1 && round == 2, e.rank, round)
					assert.NoError(t, submit(ctx, e, ops...), name)
					assert.True(t, bytes.Equal(want, dst), "%s: rank %d has a wrong result in round %d", name, e.rank, round)
				}
				if e.rank == reader && refused > 0 {
					assert.Equal(t, refused, r.reads, "%s: it is not tried again", name)
				} else if e.rank == reader {
					assert.GreaterOrEqual(t, r.reads, 2*(trialCalls-1), name)
				}
			})
		}
	}
}

func TestOffersPauseOnceTheyAreDeclined(t *testing.T) {
	onTwoProcesses(t, func(ctx context.Context, e *Engine, r *watchedReader) {
		r.allows = func(int) bool { return false }
		op := [](func(int, []byte) hal.Op){send, recv}[e.rank](1-e.rank, make([]byte, directFrom))
		for range 2*trialCalls + 2 {
			assert.NoError(t, submit(ctx, e, op))
		}
		if e.rank == 0 {
			assert.EqualValues(t, firstPeriod-2*trialCalls-2, e.links[1].p2p.unwanted[classOf(hal.Send, directFrom)])
		}
	})
}

// The caller may change its buffer as soon as its call has failed.
func TestWhatIsReadOfARankThatGivesUpIsVoid(t *testing.T) {
	t.Parallel()
	for _, kind := range []hal.Kind{hal.Broadcast, hal.Send} {
		reading, gaveUp := make(chan struct{}), make(chan struct{})
		onTwoProcesses(t, func(ctx context.Context, e *Engine, r *watchedReader) {
			data := make([]byte, directFrom)
			op := [](func(int, []byte) hal.Op){send, recv}[e.rank](1-e.rank, data)
			if kind == hal.Broadcast {
				op = hal.Op{Kind: kind, DType: hal.Uint8, Count: len(data), Dst: hal.HostMem(data), Src: hal.HostMem(data)}
			}
			if e.rank == 0 {
				defer close(gaveUp)
				ctx, cancel := context.WithCancel(ctx)
				go func() { <-reading; cancel() }()
				assert.ErrorIs(t, submit(ctx, e, op), context.Canceled, kind)
				return
			}
			r.allows = func(int) bool { close(reading); <-gaveUp; return true }
			assert.ErrorContains(t, submit(ctx, e, op), errRevoked.Error(), kind)
		})
	}
}
