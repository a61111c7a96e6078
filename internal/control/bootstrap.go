package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
)

// After a join has failed, rank 0 waits this long for the ranks that have not come, so that they too learn why.
const (
	lingerAfterMismatch = 3 * time.Second
	lingerAfterLoss     = time.Second
)

// A bootstrap is rank 0's side of a join. First every rank says hello. Only then is it known whether the job spans
// hosts, so only then do the ranks bind their listeners and report them. Last, each gets the list of all.
type bootstrap struct {
	*joinParams
	acceptor *acceptor
	events   chan joinEvent
	failing  chan error // rank 0 cannot accept
	over     chan struct{}

	joiners map[int]*joiner
	gaveUp  map[int]bool // ranks that came, and whose own time ran out
	arrived int          // hellos, with rank 0's
	largest int          // of the sizes that they claimed
	node    *node        // made once all are here
	bound   int          // joiners that have reported their listeners
	failure *hal.PeerError
}

type joiner struct {
	conn  net.Conn
	hello wire.Message
	bound [][]byte
}

// A joinEvent is a joiner's hello, its one further message, or the error in place of that.
type joinEvent struct {
	joiner *joiner
	first  bool
	m      wire.Message
	err    error
}

// bootstrap joins as rank 0.
func (j *joinParams) bootstrap(ctx context.Context) (g *Group, err error) {
	l, err := j.rendezvous.Listen(ctx)
	if err != nil {
		return nil, err
	}
	b := &bootstrap{
		joinParams: j, events: make(chan joinEvent), failing: make(chan error, 1), over: make(chan struct{}),
		joiners: map[int]*joiner{}, gaveUp: map[int]bool{}, arrived: 1, largest: j.size,
	}
	b.acceptor = newAcceptor(l, j.cfg, j.size, b.serve, func(err error) {
		select {
		case b.failing <- err:
		default:
		}
	})
	b.acceptor.open()
	defer func() {
		close(b.over)
		b.acceptor.close()
		if err != nil {
			for _, joiner := range b.joiners {
				wire.Drop(joiner.conn)
			}
			if b.node != nil {
				b.node.close()
			}
		}
		b.acceptor.wg.Wait()
	}()
	return b.run(ctx)
}

func (b *bootstrap) serve(c *wire.Caller, admit func() bool) (kept bool) {
	if c.Request.Kind != kindMeet {
		_ = c.Reply(wire.Message{Kind: kindRefusal})
		return false
	}
	if c.Reply(wire.Message{Kind: kindOK}) != nil {
		return false
	}
	hello, err := wire.Read(c.Conn, maxFrame)
	if err != nil || hello.Kind != kindHello || hello.Code == protocol && !wellFormed(hello) {
		return false
	}
	if hello.Code == protocol && hello.Text != b.cfg.Job {
		b.acceptor.noteRejection(c.Conn, fmt.Errorf("rank %d of another job, %q, is using the same port", hello.Rank, hello.Text))
		sendLast(c.Conn, refusal(blame(hal.ErrMismatch, nil, "two jobs are using one port: rank 0 at %s belongs to job %q, and this rank to job %q",
			c.Conn.LocalAddr(), b.cfg.Job, hello.Text)).Encode())
		return false
	}
	g := &joiner{conn: c.Conn, hello: hello}
	if !admit() || !b.post(joinEvent{joiner: g, first: true}) {
		return false
	}
	next, err := wire.Read(c.Conn, maxFrame)
	b.post(joinEvent{joiner: g, m: next, err: err})
	return true
}

func wellFormed(hello wire.Message) bool {
	n := len(hello.Parts)
	return n >= 3 && n%2 == 1 && n <= 3+2*(maxSettings+2) && shortParts(hello.Parts) && len(hello.Text) <= maxName &&
		hello.Rank > 0 && uint64(hello.Rank) < hello.ID && hello.ID <= MaxSize
}

func (b *bootstrap) post(n joinEvent) bool {
	select {
	case b.events <- n:
		return true
	case <-b.over:
		return false
	}
}

func (b *bootstrap) run(ctx context.Context) (*Group, error) {
	slow := time.NewTicker(slowJoin)
	defer slow.Stop()
	var own [][]byte
	for b.failure == nil && b.bound < b.size-1 {
		select {
		case n := <-b.events:
			b.take(n)
		case err := <-b.failing:
			b.fail(blame(hal.ErrPeer, []int{0}, "rank 0 gave up joining: %v", err))
			return nil, err
		case <-slow.C:
			b.cfg.Logger.Warn("ccl: still waiting for ranks to join", "missing", nameRanks(b.missing()))
		case <-ctx.Done():
			late := b.lateError(ctx.Err())
			if errors.Is(late, context.DeadlineExceeded) {
				b.fail(late)
			} else {
				b.fail(blame(hal.ErrPeer, []int{0}, "rank 0 gave up joining: %v", late))
			}
			return nil, late
		}
		if b.failure == nil && b.node == nil && len(b.joiners)+len(b.gaveUp) == b.size-1 {
			var err error
			if own, err = b.askToBind(ctx); err != nil {
				b.fail(blame(hal.ErrPeer, []int{0}, "rank 0 gave up joining: %v", err))
				return nil, err
			}
		}
	}
	if b.failure == nil {
		b.checkReach(own)
	}
	if b.failure != nil {
		b.rejectLatecomers(ctx)
		return nil, b.failure
	}

	// Before any rank can return and join again:
	b.acceptor.close()
	b.closeRendezvous()
	welcome := wire.Message{Kind: kindWelcome, Text: newID(), Parts: append(b.hello().Parts[:3], own...)}
	conns := map[int]net.Conn{}
	for rank := 1; rank < b.size; rank++ {
		g := b.joiners[rank]
		welcome.Parts = append(append(welcome.Parts, g.hello.Parts[:3]...), g.bound...)
		conns[rank] = g.conn
	}
	return b.begin(b.node, welcome, conns, welcome.Encode())
}

func (b *bootstrap) take(n joinEvent) {
	g, rank := n.joiner, n.joiner.hello.Rank
	switch {
	case n.first:
		b.addJoiner(g)
	case b.joiners[rank] != g: // already rejected
	case n.err != nil:
		b.fail(blame(hal.ErrPeer, []int{rank}, "rank %d was lost while the job was joining: %s", rank, describeBreak(n.err)))
	case n.m.Kind == kindGiveUp:
		// After a timeout the others wait on: they have their own limits, and the same missing ranks to report.
		reject(g, b.lateError(context.DeadlineExceeded))
		delete(b.joiners, rank)
		b.gaveUp[rank] = true
		if n.m.Code != 1 || b.node != nil {
			b.fail(blame(hal.ErrPeer, []int{rank}, "rank %d gave up joining: %s", rank, n.m.Text))
		}
	case n.m.Kind == kindBound && b.node != nil && len(n.m.Parts) == 2 && shortParts(n.m.Parts) && boundIP(n.m.Parts).IsValid():
		g.bound = n.m.Parts
		b.bound++
	default:
		b.fail(blame(hal.ErrPeer, []int{rank}, "rank %d sent a malformed message while the job was joining", rank))
	}
}

func boundIP(bound [][]byte) netip.Addr {
	addr, _ := netip.ParseAddrPort(string(bound[0])) // the zero address stands for the error
	return addr.Addr()
}

func (b *bootstrap) addJoiner(g *joiner) {
	b.arrived++
	b.largest = max(b.largest, int(min(g.hello.ID, MaxSize)))
	if b.failure == nil {
		if err := b.check(g); err != nil {
			b.fail(err)
		}
	}
	if b.failure != nil {
		reject(g, b.failure)
		return
	}
	b.joiners[g.hello.Rank] = g
	delete(b.gaveUp, g.hello.Rank)
}

// check returns what keeps a joiner from belonging to this job.
func (b *bootstrap) check(g *joiner) *hal.PeerError {
	h := g.hello
	peers := []int{h.Rank}
	switch {
	case h.Code != protocol:
		return blame(hal.ErrMismatch, peers, "the ranks run different versions of ccl: the protocol is %d on rank 0 and %d on rank %d", protocol, h.Code, h.Rank)
	case h.ID != uint64(b.size):
		return blame(hal.ErrMismatch, peers, "the world size is %d on rank 0 and %d on rank %d", b.size, h.ID, h.Rank)
	case b.joiners[h.Rank] != nil:
		return blame(hal.ErrMismatch, peers, "duplicate rank: the processes at %s and %s both claim to be rank %d; check their ranks, and that no other job uses this port",
			b.joiners[h.Rank].conn.RemoteAddr(), g.conn.RemoteAddr(), h.Rank)
	}
	var settings []Setting
	for i := 3; i < len(h.Parts); i += 2 {
		settings = append(settings, Setting{string(h.Parts[i]), string(h.Parts[i+1])})
	}
	return disagreement(b.cfg.settings(), settings, h.Rank)
}

// askToBind starts the second phase, and returns rank 0's own listeners.
func (b *bootstrap) askToBind(ctx context.Context) ([][]byte, error) {
	if len(b.gaveUp) > 0 {
		early := ranksWhere(b.size, func(rank int) bool { return b.gaveUp[rank] })
		b.fail(blame(hal.ErrPeer, early, "%s timed out before the last rank came", nameRanks(early)))
		return nil, nil
	}
	routed := loopback
	for rank := 1; rank < b.size && routed.IsLoopback(); rank++ {
		if ip := ipOf(b.joiners[rank].conn.LocalAddr()); ip.IsValid() && (!ip.IsLoopback() || ip.Is6()) {
			routed = ip
		}
	}
	b.node = newNode(b.cfg, chooseAddr(b.allowed, routed), b.size)
	own, err := b.node.bindAll(ctx)
	if err != nil {
		return nil, err
	}
	frame := wire.Message{Kind: kindBind, Text: routed.String()}.Encode()
	for _, g := range b.joiners {
		_, _ = g.conn.Write(frame) // its reader reports a broken connection
	}
	return own, nil
}

// checkReach fails a job that spans hosts while some rank listens on loopback.
func (b *bootstrap) checkReach(own [][]byte) {
	spans := false
	for _, g := range b.joiners {
		from := ipOf(g.conn.RemoteAddr())
		spans = spans || from.IsValid() && !from.IsLoopback() && from != ipOf(g.conn.LocalAddr()) && string(g.hello.Parts[0]) != b.cfg.Host
	}
	hidden := ranksWhere(b.size, func(rank int) bool {
		return rank == 0 && boundIP(own).IsLoopback() || rank > 0 && boundIP(b.joiners[rank].bound).IsLoopback()
	})
	if spans && hidden != nil {
		b.fail(blame(hal.ErrMismatch, hidden, "the job spans hosts, but GOCCL_SOCKET_IFNAME puts %s on loopback", nameRanks(hidden)))
	}
}

func (b *bootstrap) missing() []int {
	return ranksWhere(b.size, func(rank int) bool {
		g := b.joiners[rank]
		return rank > 0 && !b.gaveUp[rank] && (g == nil || b.node != nil && g.bound == nil)
	})
}

func (b *bootstrap) lateError(kind error) *hal.PeerError {
	missing := b.missing()
	err := blame(kind, missing, "missing %s: %d of %d ranks joined", nameRanks(missing), b.size-len(missing), b.size)
	if rejection := b.acceptor.lastRejection(); rejection != nil {
		err.Text += fmt.Sprintf("; rank 0 turned a connection away: %v", rejection)
	}
	return err
}

// fail tells every joiner, and addJoiner will tell those to come.
func (b *bootstrap) fail(err *hal.PeerError) {
	b.failure = err
	for rank, g := range b.joiners {
		reject(g, err)
		delete(b.joiners, rank)
	}
}

func reject(g *joiner, err *hal.PeerError) {
	sendLast(g.conn, refusal(err).Encode())
	wire.Drop(g.conn)
}

func (b *bootstrap) rejectLatecomers(ctx context.Context) {
	limit := lingerAfterLoss
	if errors.Is(b.failure, hal.ErrMismatch) {
		limit = lingerAfterMismatch
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for b.arrived < b.largest {
		select {
		case n := <-b.events:
			b.take(n)
		case <-ctx.Done():
			return
		}
	}
}
