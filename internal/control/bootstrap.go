package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control/wire"
)

// After a join has failed, rank 0 waits this long for the ranks that have not come, so that they too learn why.
const (
	lingerAfterMismatch = 3 * time.Second
	lingerAfterLoss     = time.Second
)

// slowLocalJoin is when a rank 0 that other hosts cannot reach first says so.
const slowLocalJoin = 5 * time.Second

// A bootstrap is rank 0's side of a join. First every rank says hello. Only then is it known whether the job spans
// hosts, so only then do the ranks bind their listeners and report them. Last, each gets the list of all.
type bootstrap struct {
	*joinParams
	acceptor *acceptor
	events   chan joinEvent

	joiners map[int]*joiner
	gaveUp  map[int]bool // ranks that came, and whose own time ran out
	arrived int          // hellos, with rank 0's
	largest int          // of the sizes that they claimed
	node    *node        // made once all are here
	bound   int          // joiners that have reported their listeners
	failure *hal.PeerError

	// These serve a job that was given no token.
	userSecret  func() (string, error)
	endHandover func()
	lockouts    lockouts
}

type joiner struct {
	conn   net.Conn
	hello  *helloMsg
	asUser bool       // it has yet to learn the token
	member *memberMsg // once it has bound its listeners
}

// A joinEvent is a joiner's one message after its hello, or the error in place of that. With neither it is the joiner's
// arrival, and with no joiner it says that a rank was locked out, or that rank 0 cannot accept connections.
type joinEvent struct {
	joiner *joiner
	m      wire.Message
	err    error

	lockedOut int
}

// bootstrap joins as rank 0.
func (j *joinParams) bootstrap(ctx context.Context) (g *Group, err error) {
	l, err := j.rendezvous.Listen(ctx)
	if err != nil {
		return nil, err
	}
	b := &bootstrap{
		joinParams: j, events: make(chan joinEvent),
		joiners: map[int]*joiner{}, gaveUp: map[int]bool{}, arrived: 1, largest: j.size,
	}
	b.endHandover = b.drawSecret(ctx, l.Addr())
	b.acceptor = newAcceptor(l, j.cfg, j.size, b.serve, func(err error) { b.post(joinEvent{err: err}) })
	b.acceptor.answer = b.answer
	b.acceptor.open()
	defer func() {
		b.acceptor.close()
		b.endHandover()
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

func (b *bootstrap) serve(c *wire.Caller, request *requestMsg, admit func() bool) (kept bool) {
	if request.Purpose != forJoin {
		_ = c.Reply(refusalFrame)
		return false
	}
	_ = c.Reply(okFrame) // if this fails, so does the read
	m, _ := readMessage(c.Conn, maxFrame, MaxSize)
	hello, ok := m.(*helloMsg)
	if !ok || hello.Protocol == protocol && !hello.wellFormed() {
		return false
	}
	if hello.Protocol == protocol && hello.Job != b.cfg.Job {
		b.acceptor.noteRejection(c.Conn, fmt.Errorf("rank %d of another job, %q, is using the same port", hello.Rank, hello.Job))
		sendLast(c.Conn, refusal(blame(hal.ErrMismatch, nil, "two jobs are using one port: rank 0 at %s belongs to job %q, and this rank to job %q",
			c.Conn.LocalAddr(), b.cfg.Job, hello.Job)))
		return false
	}
	if b.otherAllocation(request) {
		b.acceptor.noteRejection(c.Conn, fmt.Errorf("rank %d of another job, %q, is using the same port", hello.Rank, request.Group))
		sendLast(c.Conn, refusal(blame(hal.ErrMismatch, nil,
			"two jobs are using one port: rank 0 at %s has %q, and this rank %q; give each job its own port, or if they are one job, set GOCCL_TOKEN",
			c.Conn.LocalAddr(), b.cfg.Default.Allocation, request.Group)))
		return false
	}
	j := &joiner{conn: c.Conn, hello: hello, asUser: c.AsUser}
	if !admit() || !b.post(joinEvent{joiner: j}) {
		return false
	}
	next, err := readMessage(c.Conn, maxFrame, MaxSize)
	b.post(joinEvent{joiner: j, m: next, err: err})
	return true
}

func (m *helloMsg) wellFormed() bool {
	long := func(s string) bool { return len(s) > maxName }
	return len(m.Settings)%2 == 0 && len(m.Settings) <= 2*(maxSettings+2) && !slices.ContainsFunc(m.Settings, long) && !long(m.Job) &&
		m.Rank > 0 && uint64(m.Rank) < m.Size && m.Size <= MaxSize
}

func (b *bootstrap) post(e joinEvent) bool {
	select {
	case b.events <- e:
		return true
	case <-b.acceptor.ctx.Done():
		return false
	}
}

func (b *bootstrap) run(ctx context.Context) (*Group, error) {
	slow := time.NewTicker(slowJoin)
	defer slow.Stop()
	if b.onlyOwnHost() {
		slow.Reset(slowLocalJoin)
	}
	var own *memberMsg
	for b.failure == nil && b.bound < b.size-1 {
		select {
		case e := <-b.events:
			switch {
			case e.joiner != nil:
				b.take(e)
			case e.err != nil:
				return nil, b.giveUp(e.err)
			default:
				b.lockouts.add(e.lockedOut)
			}
		case <-b.lockouts.due:
			b.checkLockouts()
		case <-slow.C:
			slow.Reset(slowJoin)
			b.cfg.Logger.Warn("ccl: still waiting for ranks to join", "missing", call.Ranks(b.missing()), "listening", b.listening())
		case <-ctx.Done():
			late := b.lateError(ctx.Err())
			if !errors.Is(late, context.DeadlineExceeded) {
				return nil, b.giveUp(late)
			}
			b.fail(late)
			return nil, late
		}
		if b.failure == nil && b.node == nil && len(b.joiners)+len(b.gaveUp) == b.size-1 {
			var err error
			if own, err = b.askToBind(ctx); err != nil {
				return nil, b.giveUp(err)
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
	b.endHandover()
	b.closeRendezvous()
	welcome := &welcomeMsg{newID(), []memberMsg{*own}}
	conns := map[int]net.Conn{}
	for rank := 1; rank < b.size; rank++ {
		welcome.Members = append(welcome.Members, *b.joiners[rank].member)
		conns[rank] = b.joiners[rank].conn
	}
	return b.begin(b.node, welcome, conns, codec.Encode(welcome))
}

func (b *bootstrap) take(e joinEvent) {
	j, rank := e.joiner, e.joiner.hello.Rank
	giveUp, _ := e.m.(*giveUpMsg)
	member, _ := e.m.(*memberMsg)
	switch {
	case e.m == nil && e.err == nil:
		b.addJoiner(j)
	case b.joiners[rank] != j: // already rejected
	case e.err != nil:
		b.fail(blame(hal.ErrPeer, []int{rank}, "rank %d was lost while the job was joining: %s", rank, describeBreak(e.err)))
	case giveUp != nil:
		// After a timeout the others wait on: they have their own limits, and the same missing ranks to report.
		reject(j, b.lateError(context.DeadlineExceeded))
		delete(b.joiners, rank)
		b.gaveUp[rank] = true
		if !giveUp.TimedOut || b.node != nil {
			b.fail(blame(hal.ErrPeer, []int{rank}, "rank %d gave up joining: %s", rank, giveUp.Why))
		}
	case member != nil && b.node != nil && member.addr().IsValid():
		j.member = member
		b.bound++
	default:
		b.fail(blame(hal.ErrPeer, []int{rank}, "rank %d sent a malformed message while the job was joining", rank))
	}
}

func (b *bootstrap) addJoiner(j *joiner) {
	b.arrived++
	b.largest = max(b.largest, int(min(j.hello.Size, MaxSize)))
	if b.failure == nil {
		if err := b.check(j); err != nil {
			b.fail(err)
		}
	}
	if b.failure != nil {
		reject(j, b.failure)
		return
	}
	b.joiners[j.hello.Rank] = j
	delete(b.gaveUp, j.hello.Rank)
}

// check returns what keeps a joiner from belonging to this job.
func (b *bootstrap) check(j *joiner) *hal.PeerError {
	h := j.hello
	peers := []int{h.Rank}
	switch {
	case h.Protocol != protocol:
		return blame(hal.ErrMismatch, peers, "the ranks run different versions of ccl: the protocol is %d on rank 0 and %d on rank %d", protocol, h.Protocol, h.Rank)
	case h.Size != uint64(b.size):
		return blame(hal.ErrMismatch, peers, "the world size is %d on rank 0 and %d on rank %d", b.size, h.Size, h.Rank)
	case b.joiners[h.Rank] != nil:
		return blame(hal.ErrMismatch, peers, "duplicate rank: the processes at %s and %s both claim to be rank %d; check their ranks, and that no other job uses this port",
			b.joiners[h.Rank].conn.RemoteAddr(), j.conn.RemoteAddr(), h.Rank)
	}
	return disagreement(b.cfg.settings(), h.Settings, h.Rank)
}

// askToBind starts the second phase, and describes rank 0.
func (b *bootstrap) askToBind(ctx context.Context) (*memberMsg, error) {
	if len(b.gaveUp) > 0 {
		early := ranksWhere(b.size, func(rank int) bool { return b.gaveUp[rank] })
		b.fail(blame(hal.ErrPeer, early, "%s timed out before the last rank came", call.Ranks(early)))
		return nil, nil
	}
	// The address that another host used is the best, as this host may know rank 0's name by one that others cannot reach.
	routed := loopback
	for rank := 1; rank < b.size; rank++ {
		conn := b.joiners[rank].conn
		ip := ipOf(conn.LocalAddr())
		if !withinHost(conn) {
			routed = ip
			break
		}
		if routed.IsLoopback() && ip.IsValid() && (!ip.IsLoopback() || ip.Is6()) {
			routed = ip
		}
	}
	b.node = newNode(b.cfg, chooseAddr(b.allowed, routed), b.size)
	own, err := b.node.bindAll(ctx, b.allowed)
	if err != nil {
		return nil, err
	}
	for _, j := range b.joiners {
		bind := &bindMsg{Addr: routed.String()}
		if j.asUser {
			bind.Token = b.cfg.Token
		}
		_, _ = j.conn.Write(codec.Encode(bind)) // its reader reports a broken connection
	}
	return own, nil
}

// checkReach fails a job that spans hosts while some rank listens on loopback.
func (b *bootstrap) checkReach(own *memberMsg) {
	spans := false
	for _, j := range b.joiners {
		spans = spans || !withinHost(j.conn) && j.member.Host != b.cfg.Host
	}
	hidden := ranksWhere(b.size, func(rank int) bool {
		return rank == 0 && own.addr().Addr().IsLoopback() || rank > 0 && b.joiners[rank].member.addr().Addr().IsLoopback()
	})
	if spans && hidden != nil {
		b.fail(blame(hal.ErrMismatch, hidden, "the job spans hosts, but GOCCL_SOCKET_IFNAME puts %s on loopback", call.Ranks(hidden)))
	}
}

func (b *bootstrap) missing() []int {
	return ranksWhere(b.size, func(rank int) bool {
		j := b.joiners[rank]
		return rank > 0 && !b.gaveUp[rank] && (j == nil || b.node != nil && j.member == nil)
	})
}

// onlyOwnHost reports whether rank 0 was told to listen on loopback, by someone who may expect ranks from other hosts.
func (b *bootstrap) onlyOwnHost() bool {
	_, told := b.rendezvous.(fixed)
	return told && ipOf(b.acceptor.listener.Addr()).IsLoopback()
}

func (b *bootstrap) listening() string {
	where := b.acceptor.listener.Addr().String()
	if b.onlyOwnHost() {
		return where + ", which only its own host can reach: if there are others, give rank 0 the MASTER_ADDR that they have"
	}
	return where
}

func (b *bootstrap) lateError(kind error) *hal.PeerError {
	missing := b.missing()
	err := blame(kind, missing, "missing %s: %d of %d ranks joined", call.Ranks(missing), b.size-len(missing), b.size)
	err.Text += "; rank 0 listens on " + b.listening()
	if rejection := b.acceptor.lastRejection.Load(); rejection != nil {
		err.Text += fmt.Sprintf("; rank 0 turned a connection away: %v", *rejection)
	}
	return err
}

// fail tells every joiner, and addJoiner will tell those to come.
func (b *bootstrap) fail(err *hal.PeerError) {
	b.failure = err
	for rank, j := range b.joiners {
		reject(j, err)
		delete(b.joiners, rank)
	}
}

// giveUp is fail for an error of rank 0's own, which it returns.
func (b *bootstrap) giveUp(err error) error {
	b.fail(blame(hal.ErrPeer, []int{0}, "rank 0 gave up joining: %v", err))
	return err
}

func reject(j *joiner, err *hal.PeerError) {
	sendLast(j.conn, refusal(err))
	wire.Drop(j.conn)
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
		case e := <-b.events:
			if e.joiner != nil {
				b.take(e)
			}
		case <-ctx.Done():
			return
		}
	}
}
