package control

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
)

// Group is one rank's view of a set of ranks. Its methods may be called from any goroutine, but only one Exchange
// and one Shrink may run at a time.
type Group struct {
	node        *node
	world       *Group // the one that Join or Local made; nil in that one
	id          string
	rank        int
	coordinator int // the rank at the centre of the star
	members     []Member
	endpoints   []endpoint

	formed  chan struct{}   // closed once the links to and from the coordinator are in place
	ctx     context.Context // ends when the group closes
	cancel  context.CancelFunc
	wg      sync.WaitGroup
	leaving sync.Once

	mu        sync.Mutex
	closed    bool
	changed   chan struct{} // closed by wake; nil while nobody waits
	links     map[*link]struct{}
	writers   int           // links that are writing
	routes    map[int]*link // by rank: the star's links, any direct ones, and one with no connection for this rank
	gone      map[int]exitReason
	givenUp   bool // the others go on without this rank, as a route of its is cut
	failed    map[int]*faultMsg
	faultKeys map[string]bool // on the coordinator: those that it has passed on
	fault     []byte          // the frames that say why this rank gave up: its own fault, or what it passes on
	// lastFrames is the fault and the final message, once this rank has left.
	lastFrames []byte

	handler     Handler
	events      []func(Handler)
	dispatching bool

	inbox       inbox
	acceptErr   error // the latest lasting failure to accept a connection; each is a new value
	attempts    map[int]*linkAttempt
	watches     map[*watch]struct{}
	serial      uint64 // numbers requests and polls
	requests    map[uint64]*request
	polls       map[uint64]*poll
	sharedPolls map[string]*poll // those of all ranks, by question
	exchange    exchangeState
	shrink      shrinkState
}

// An exitReason is how a rank went.
type exitReason struct {
	lost bool
	Loss
}

// newGroup makes a group that has no links yet, and enters it in its node.
func newGroup(n *node, id string, rank int, members []Member, endpoints []endpoint) (*Group, error) {
	g := &Group{
		node: n, id: id, rank: rank, members: members, endpoints: endpoints,
		formed: make(chan struct{}), exchange: exchangeState{parts: map[int][][]byte{}},
		inbox: inbox{map[slot][]net.Conn{}, map[slot]int{}, map[int]int{}, map[subKey][]byte{}},
		links: map[*link]struct{}{}, routes: map[int]*link{}, gone: map[int]exitReason{},
		failed: map[int]*faultMsg{}, faultKeys: map[string]bool{}, watches: map[*watch]struct{}{},
		attempts: map[int]*linkAttempt{}, requests: map[uint64]*request{}, polls: map[uint64]*poll{}, sharedPolls: map[string]*poll{},
	}
	g.routes[rank] = &link{group: g, peer: rank}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	if err := n.add(g); err != nil {
		g.cancel()
		return nil, err
	}
	return g, nil
}

// Rank returns this rank's place in the group.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks.
func (g *Group) Size() int { return len(g.members) }

// WorldSize returns the number of ranks in the group that Join or Local made.
func (g *Group) WorldSize() int { return g.node.worldSize }

// Members describes each rank. The caller must not change the result.
func (g *Group) Members() []Member { return g.members }

// Neighbours returns the ranks on this one's host, itself included, in order.
func (g *Group) Neighbours() []int {
	return ranksWhere(g.Size(), func(rank int) bool { return g.members[rank].Host == g.members[g.rank].Host })
}

// ID returns a random name that all ranks of this group share, made of letters and digits.
func (g *Group) ID() string { return g.id }

// InProcess reports whether the group descends from Local.
func (g *Group) InProcess() bool { return g.node.inProcess }

// Addr returns this rank's address on the interface in use.
func (g *Group) Addr() netip.Addr { return g.node.addr }

// Start begins to deliver events to h, first those that came before.
func (g *Group) Start(h Handler) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.handler = h
	g.startDispatch()
}

// emit queues a call of the handler. Like every unexported method that does not lock g.mu itself, it needs it held.
func (g *Group) emit(event func(Handler)) {
	g.events = append(g.events, event)
	g.startDispatch()
}

func (g *Group) startDispatch() {
	if g.handler != nil && !g.dispatching && !g.closed && len(g.events) > 0 {
		g.dispatching = true
		g.wg.Go(g.dispatch)
	}
}

func (g *Group) dispatch() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(g.events) > 0 && !g.closed {
		event, h := g.events[0], g.handler
		g.events = g.events[1:]
		g.mu.Unlock()
		event(h)
		g.mu.Lock()
	}
	g.events, g.dispatching = nil, false
}

// wake makes every await look again.
func (g *Group) wake() {
	if g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

// await releases g.mu until done reports true, the group closes or ctx ends.
func (g *Group) await(ctx context.Context, done func() bool) error {
	for {
		switch {
		case g.closed:
			return errClosed
		case done():
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		}
		if g.changed == nil {
			g.changed = make(chan struct{})
		}
		changed := g.changed
		g.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		g.mu.Lock()
	}
}

func (g *Group) isGone(rank int) bool {
	_, gone := g.gone[rank]
	return gone
}

// goneError names a rank that is gone as the cause of a failure.
func (g *Group) goneError(rank int) *hal.PeerError {
	if f := g.gone[rank]; len(f.Cut) > 0 {
		return blame(hal.ErrPeer, []int{rank}, "%s", f.Why)
	} else if f.lost {
		return blame(hal.ErrPeer, []int{rank}, "rank %d was lost: %s", rank, f.Why)
	}
	return blame(hal.ErrPeer, []int{rank}, "rank %d has closed the communicator", rank)
}

func (g *Group) isPeer(rank int) bool { return rank >= 0 && rank < g.Size() && rank != g.rank }

func (g *Group) coordinates() bool { return g.rank == g.coordinator }

// Fail tells every other rank why this one gave up. Only the first call counts. It waits for no peer.
// Once the coordinator has gone, the fault reaches the ranks with a direct link to this one, now or later.
func (g *Group) Fail(f Fault) {
	defer g.flushFailure()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.coordinates() && g.fault == nil {
		g.faultKeys[f.Key] = true
	}
	g.giveUp(codec.Encode(&faultMsg{g.rank, f}))
}

// PassOn is Fail for a rank that gives up because of what it heard of another: it repeats that rank's fault or loss.
// So that comes before this rank's final message everywhere, and reaches its direct links when there is no coordinator.
// It reports whether this group knows of such a fault or loss.
func (g *Group) PassOn(rank int) (known bool) {
	defer g.flushFailure()
	g.mu.Lock()
	defer g.mu.Unlock()
	var frames []byte
	m, failed := g.failed[rank]
	if failed {
		frames = codec.Encode(m)
	}
	f := g.gone[rank]
	if f.lost && rank != g.coordinator { // each rank judges the coordinator by its own link
		frames = append(frames, codec.Encode(&lostMsg{rank, Loss{Why: f.Why, Cut: f.Cut}})...)
	}
	if !g.coordinates() { // the coordinator repeats everything as it hears it
		g.giveUp(frames)
	}
	return failed || f.lost
}

func (g *Group) giveUp(frames []byte) {
	if g.closed || g.fault != nil || frames == nil {
		return
	}
	g.fault = frames
	for l := range g.links {
		l.sendFrame(frames)
	}
}

// Leave closes the group and tells the others, after whatever this rank had already said or passed on. A final message
// is cut to MaxPayload bytes. Leave waits for peers to take the message, but only briefly for one that does not.
// When it returns the handler is no longer called and the group holds nothing. Later calls do nothing.
func (g *Group) Leave(final []byte) {
	g.leaving.Do(func() {
		frame := codec.Encode(&leftMsg{g.rank, final[:min(len(final), MaxPayload)]})
		g.mu.Lock()
		if !g.closed {
			g.lastFrames = slices.Concat(g.fault, frame)
			g.node.noteClosed(g.id, g.lastFrames)
			for l := range g.links {
				l.finish(frame)
			}
			g.close()
		}
		g.mu.Unlock()
		g.wg.Wait()
		g.node.bonds.drain()
		g.node.remove(g)
	})
}

// drop closes the group without a further message.
func (g *Group) drop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.flush(lingerTimeout)
	for l := range g.links {
		wire.Drop(l.conn)
	}
	g.close()
}

// discard undoes newGroup.
func (g *Group) discard() {
	g.drop()
	g.Leave(nil)
}

func (g *Group) close() {
	g.closed = true
	g.cancel()
	g.inbox.clear()
	g.wake()
}
