package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/shm"
	"github.com/ccl/ccl/internal/engine/transport"
)

// line is the spacing that keeps two words from sharing a cache line, or a pair that is fetched together.
const line = 128

// geometry places things in the segment that the n ranks of a host share. In order:
// a header, each rank's state, each rank's two slots, and a ring for each ordered pair of ranks.
// Pages that are never used cost nothing.
type geometry struct{ n, slotSize, ringSize int }

type header struct {
	revoked atomic.Uint32 // 1 + a rank that has taken its buffers back after a failure
	_       [line - 4]byte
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
	g := geometry{n: n, slotSize: max(128<<10, min(n<<12, 1<<20), n*line), ringSize: 1 << 20}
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
func (g geometry) ringAt(i int) int  { return g.slotAt(2*g.n) + i*(transport.RingHeader+g.ringSize) }
func (g geometry) size() int         { return g.ringAt(g.n * g.n) }

// segment is the memory that the ranks of a host share, and where its parts are. A rank's place is its index among them.
type segment struct {
	geometry
	ranks     []int
	memory    []byte
	header    *header
	states    []rankState
	notifiers []notifier
	slots     [4][]slot // by the last bits of a lockstep's step, then place
	inputs    [][]byte  // scratch memory of the last rank to reach the central barrier
}

func newSegment(g geometry, ranks []int, memory []byte) segment {
	s := segment{
		geometry: g, ranks: ranks, memory: memory, header: (*header)(unsafe.Pointer(&memory[0])),
		states: unsafe.Slice((*rankState)(unsafe.Pointer(&memory[g.stateAt(0)])), g.n), inputs: make([][]byte, g.n),
	}
	for place := range g.n {
		s.notifiers = append(s.notifiers, notifier{awaits: &s.states[place].awaits})
	}
	for phase := range s.slots {
		for place := range g.n {
			i := 2*place + phase&1
			b := memory[g.slotAt(i):g.slotAt(i+1)]
			s.slots[phase] = append(s.slots[phase], slot{(*slotHeader)(unsafe.Pointer(&b[0])), b[:inlineLimit], b[line:]})
		}
		// A pair of ranks trade their slots' data every other time, so that each writes to the lines that it has
		// just read. Those are in its own cache, which halves the traffic between the cores.
		if pair := s.slots[phase]; g.n == 2 && phase >= 2 {
			pair[0].data, pair[1].data = pair[1].data, pair[0].data
		}
	}
	return s
}

// process is what goroutine ranks share in place of a mapping.
type process struct {
	segment   segment    // its memory ends before the rings
	published [][][]byte // by place: the buffers that others may read; a Ref's Block is the index

	mu    sync.Mutex
	rings map[int][]byte
}

func newProcess(g geometry, ranks []int) *process {
	p := &process{segment: newSegment(g, ranks, aligned(g.ringAt(0))), published: make([][][]byte, g.n), rings: map[int][]byte{}}
	for place := range g.n {
		p.segment.notifiers[place].signal = make(chan struct{}, 1)
	}
	return p
}

func (p *process) host() *host { return &host{segment: p.segment, process: p} }

// host is this rank's view of the ranks that it shares memory with.
type host struct {
	segment
	me int // place

	process *process // set between goroutines; between processes, the rest is
	heap    *shm.Heap
	mapping *shm.Segment
	views   shm.Views
}

// mapHost returns the host of processes whose segment is at offset.
func mapHost(g geometry, ranks []int, heap *shm.Heap, offset int64) (*host, error) {
	mapping, err := heap.Attach(offset, g.size())
	if err != nil {
		return nil, fmt.Errorf("%w: mapping %d bytes of shared memory: %w", hal.ErrUnavailable, g.size(), err)
	}
	return &host{segment: newSegment(g, ranks, mapping.Data), heap: heap, mapping: mapping, views: heap.Views()}, nil
}

// rings returns the connection to the rank at place.
func (h *host) rings(place int) transport.Conn {
	peer, me := &h.notifiers[place], h.me
	low, high := min(me, place), max(me, place)
	return transport.Rings([2][]byte{h.ring(low, high), h.ring(high, low)}, me == low, func() { peer.notify(me) })
}

func (h *host) ring(from, to int) []byte {
	i := from*h.n + to
	if h.process == nil {
		return h.memory[h.ringAt(i):h.ringAt(i+1)]
	}
	h.process.mu.Lock()
	defer h.process.mu.Unlock()
	if h.process.rings[i] == nil {
		h.process.rings[i] = aligned(transport.RingHeader + h.ringSize)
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
	return h.views.Get(h.ranks[place], ref)
}

// unpublish ends an operation in which buffers were published or viewed. Nobody is reading this rank's any more.
func (h *host) unpublish() {
	if h.process == nil {
		h.views.Release()
	} else if mine := &h.process.published[h.me]; len(*mine) > 0 {
		clear(*mine)
		*mine = (*mine)[:0]
	}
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
	if rank, gone := h.views.Gone(); gone {
		h.states[h.me].reading.Store(0)
		return hal.Lost(ctx, rank, errExited)
	}
	return nil
}

// revoke takes this rank's buffers back after a failure. Goroutines are waited for, since Go memory
// must not be touched once the call has returned. A process reads through a mapping of its own, which is
// harmless, and learns that what it read is void before it returns.
func (h *host) revoke() {
	h.states[h.me].reading.Store(0)
	h.header.revoked.CompareAndSwap(0, uint32(h.ranks[h.me])+1)
	for place := 0; h.process != nil && place < len(h.states); place++ {
		for h.states[place].reading.Load() != 0 {
			time.Sleep(20 * time.Microsecond)
		}
	}
	h.unpublish()
}

func (h *host) close() error {
	if h.process != nil {
		return nil
	}
	return h.mapping.Detach()
}

var (
	errRevoked = errors.New("it gave up the call")
	errExited  = errors.New("its process has ended")
)
