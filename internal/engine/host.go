package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/shm"
)

// line is the spacing that keeps two words from sharing a cache line, or a pair that is fetched together.
const line = 128

// geometry places things in the segment that the n ranks of a host share. In order:
// a header, each rank's state, each rank's two slots, and a ring for each ordered pair of ranks.
// Pages that are never used cost nothing.
type geometry struct{ n, slotSize, ringSize int }

type header struct {
	users   atomic.Int32  // ranks that have the segment mapped
	revoked atomic.Uint32 // 1 + a rank that has taken its buffers back after a failure
	_       [line - 8]byte
	barrier centralBarrier
}

type rankState struct {
	awaits  atomic.Uint32
	_       [line - 4]byte
	reading atomic.Uint32 // it may be reading another rank's buffer
	_       [line - 4]byte
}

const headerSize, stateSize = int(unsafe.Sizeof(header{})), int(unsafe.Sizeof(rankState{}))

func geometryOf(n int, inProcess bool) geometry {
	g := geometry{n: n, slotSize: max(128<<10, min(n<<12, 1<<20), n*line), ringSize: 256 << 10}
	for g.ringSize > 4<<10 && n*g.ringSize > 4<<20 {
		g.ringSize /= 2
	}
	if inProcess { // nothing is staged
		g.slotSize = max(copyLimit, 128<<10/n&^(line-1))
	}
	return g
}

func (g geometry) stateAt(i int) int { return headerSize + i*stateSize }
func (g geometry) slotAt(i int) int  { return g.stateAt(g.n) + i*(line+g.slotSize) }
func (g geometry) ringAt(i int) int  { return g.slotAt(2*g.n) + i*(ringHeader+g.ringSize) }
func (g geometry) size() int         { return g.ringAt(g.n * g.n) }

// process is what goroutine ranks share in place of a mapped segment.
type process struct {
	segment   []byte // up to the rings
	signals   []chan struct{}
	published [][][]byte // by place: the buffers that others may read; a Ref's Block is the index

	mu    sync.Mutex
	rings map[int][]byte
}

func newProcess(g geometry) *process {
	p := &process{segment: aligned(g.ringAt(0)), published: make([][][]byte, g.n), rings: map[int][]byte{}}
	for range g.n {
		p.signals = append(p.signals, make(chan struct{}, 1))
	}
	return p
}

// host is this rank's view of the ranks that it shares memory with. A rank's place is its index among them.
type host struct {
	geometry
	ranks     []int
	me        int // place
	segment   []byte
	header    *header
	states    []*rankState
	notifiers []notifier

	process *process // set between goroutines; between processes, the rest is
	heap    *shm.Heap
	offset  int64
	views   *shm.Views
}

// attach finishes a host whose geometry, ranks and memory are set.
func (h *host) attach() {
	h.header = (*header)(unsafe.Pointer(&h.segment[0]))
	h.header.users.Add(1)
	for i := range h.n {
		state := (*rankState)(unsafe.Pointer(&h.segment[h.stateAt(i)]))
		b := notifier{awaits: &state.awaits}
		if h.process != nil {
			b.signal = h.process.signals[i]
		}
		h.states, h.notifiers = append(h.states, state), append(h.notifiers, b)
	}
}

func (h *host) slot(place, parity int) []byte {
	return h.segment[h.slotAt(2*place+parity):h.slotAt(2*place+parity+1)]
}

func (h *host) ring(from, to int) []byte {
	i := from*h.n + to
	if h.process == nil {
		return h.segment[h.ringAt(i):h.ringAt(i+1)]
	}
	h.process.mu.Lock()
	defer h.process.mu.Unlock()
	if h.process.rings[i] == nil {
		h.process.rings[i] = aligned(ringHeader + h.ringSize)
	}
	return h.process.rings[i]
}

// publish lets the host's other ranks use m until unpublish, if they can reach it.
func (h *host) publish(m hal.Mem) (shm.Ref, bool) {
	if h.process != nil {
		mine := &h.process.published[h.me]
		*mine = append(*mine, m.Bytes())
		return shm.Ref{Block: int64(len(*mine) - 1)}, true
	}
	if m.Addr == 0 {
		return shm.Ref{}, false
	}
	return h.heap.Locate(m.Bytes())
}

// view returns what the rank at place published. It is called between beginRead and endRead.
func (h *host) view(place int, ref shm.Ref) ([]byte, error) {
	if h.process != nil {
		return h.process.published[place][ref.Block], nil
	}
	return h.views.Get(ref)
}

// unpublish ends an operation in which buffers were published or viewed. Nobody is reading this rank's any more.
func (h *host) unpublish() error {
	if h.process == nil {
		return h.views.Trim()
	}
	if mine := &h.process.published[h.me]; len(*mine) > 0 {
		clear(*mine)
		*mine = (*mine)[:0]
	}
	return nil
}

// beginRead starts a short stretch of reading other ranks' buffers, unless one has revoked them.
func (h *host) beginRead(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	h.states[h.me].reading.Store(1)
	return h.intact(ctx)
}

// endRead ends that stretch. If it fails, the owner may have been changing what was read.
func (h *host) endRead(ctx context.Context) error {
	h.states[h.me].reading.Store(0)
	return h.intact(ctx)
}

func (h *host) intact(ctx context.Context) error {
	if rank := h.header.revoked.Load(); rank != 0 {
		h.states[h.me].reading.Store(0)
		return hal.Lost(ctx, int(rank-1), errRevoked)
	}
	return nil
}

// revoke takes this rank's buffers back after a failure. Goroutines are waited for, since Go memory
// must not be touched once the call has returned. A process reads through a mapping of its own, which is
// harmless, and learns that what it read is void before it returns.
func (h *host) revoke() {
	h.states[h.me].reading.Store(0)
	h.header.revoked.CompareAndSwap(0, uint32(h.ranks[h.me])+1)
	if h.process == nil {
		return
	}
	for _, state := range h.states {
		for state.reading.Load() != 0 {
			time.Sleep(20 * time.Microsecond)
		}
	}
	_ = h.unpublish() // cannot fail between goroutines
}

func (h *host) close() error {
	if h.process != nil {
		return nil
	}
	last := h.header.users.Add(-1) == 0
	err := errors.Join(h.views.Close(), shm.Unmap(h.segment))
	if last {
		err = errors.Join(err, h.heap.File().Discard(h.offset, h.size()))
	}
	return err
}
