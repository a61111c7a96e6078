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

// After a join has failed, rank 0 stays this long for the ranks that have not come, so that they too learn why.
const (
	stayAfterMismatch = 3 * time.Second
	stayAfterLoss     = time.Second
)

// A meeting is rank 0's side of a join. First every rank says hello. Only then is it known whether the job spans
// hosts, so only then do the ranks bind their listeners and report them. Last, each gets the list of all.
type meeting struct {
	*joiner
	door  *door
	news  chan news
	stuck chan error // rank 0 cannot accept
	over  chan struct{}

	guests  map[int]*guest
	gaveUp  map[int]bool // ranks that came, and whose own time ran out
	arrived int          // hellos, with rank 0's
	largest int          // of the sizes that they claimed
	node    *node        // made once all are here
	bound   int          // guests that have reported their listeners
	failure *hal.PeerError
}

type guest struct {
	conn  net.Conn
	hello wire.Message
	bound [][]byte
}

// news is a guest's hello, its one further message, or the error in place of that.
type news struct {
	guest *guest
	first bool
	m     wire.Message
	err   error
}

// host joins as rank 0.
func (j *joiner) host(ctx context.Context) (g *Group, err error) {
	l, err := j.meet.Listen(ctx)
	if err != nil {
		return nil, err
	}
	m := &meeting{
		joiner: j, news: make(chan news), stuck: make(chan error, 1), over: make(chan struct{}),
		guests: map[int]*guest{}, gaveUp: map[int]bool{}, arrived: 1, largest: j.size,
	}
	m.door = newDoor(l, j.cfg, j.size, m.serve, func(err error) {
		select {
		case m.stuck <- err:
		default:
		}
	})
	m.door.open()
	defer func() {
		close(m.over)
		m.door.shut()
		if err != nil {
			for _, guest := range m.guests {
				wire.Drop(guest.conn)
			}
			if m.node != nil {
				m.node.shut()
			}
		}
		m.door.wg.Wait()
	}()
	return m.run(ctx)
}

func (m *meeting) serve(c *wire.Caller, admit func() bool) (kept bool) {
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
	if hello.Code == protocol && hello.Text != m.cfg.Job {
		m.door.noteMisfit(c.Conn, fmt.Errorf("rank %d of another job, %q, is using the same port", hello.Rank, hello.Text))
		sendLast(c.Conn, refusal(blame(hal.ErrMismatch, nil, "two jobs are using one port: rank 0 at %s belongs to job %q, and this rank to job %q",
			c.Conn.LocalAddr(), m.cfg.Job, hello.Text)).Encode())
		return false
	}
	g := &guest{conn: c.Conn, hello: hello}
	if !admit() || !m.tell(news{guest: g, first: true}) {
		return false
	}
	next, err := wire.Read(c.Conn, maxFrame)
	m.tell(news{guest: g, m: next, err: err})
	return true
}

func wellFormed(hello wire.Message) bool {
	n := len(hello.Parts)
	return n >= 3 && n%2 == 1 && n <= 3+2*(maxSettings+2) && shortParts(hello.Parts) && len(hello.Text) <= maxName &&
		hello.Rank > 0 && uint64(hello.Rank) < hello.ID && hello.ID <= MaxSize
}

func (m *meeting) tell(n news) bool {
	select {
	case m.news <- n:
		return true
	case <-m.over:
		return false
	}
}

func (m *meeting) run(ctx context.Context) (*Group, error) {
	slow := time.NewTicker(slowJoin)
	defer slow.Stop()
	var own [][]byte
	for m.failure == nil && m.bound < m.size-1 {
		select {
		case n := <-m.news:
			m.take(n)
		case err := <-m.stuck:
			m.fail(blame(hal.ErrPeer, []int{0}, "rank 0 gave up joining: %v", err))
			return nil, err
		case <-slow.C:
			m.cfg.Logger.Warn("ccl: still waiting for ranks to join", "missing", nameRanks(m.missing()))
		case <-ctx.Done():
			late := m.lateError(ctx.Err())
			if errors.Is(late, context.DeadlineExceeded) {
				m.fail(late)
			} else {
				m.fail(blame(hal.ErrPeer, []int{0}, "rank 0 gave up joining: %v", late))
			}
			return nil, late
		}
		if m.failure == nil && m.node == nil && len(m.guests)+len(m.gaveUp) == m.size-1 {
			var err error
			if own, err = m.askToBind(ctx); err != nil {
				m.fail(blame(hal.ErrPeer, []int{0}, "rank 0 gave up joining: %v", err))
				return nil, err
			}
		}
	}
	if m.failure == nil {
		m.checkReach(own)
	}
	if m.failure != nil {
		m.stay(ctx)
		return nil, m.failure
	}

	// Before any rank can return and join again:
	m.door.shut()
	m.closeMeet()
	welcome := wire.Message{Kind: kindWelcome, Text: newID(), Parts: append(m.hello().Parts[:3], own...)}
	conns := map[int]net.Conn{}
	for rank := 1; rank < m.size; rank++ {
		g := m.guests[rank]
		welcome.Parts = append(append(welcome.Parts, g.hello.Parts[:3]...), g.bound...)
		conns[rank] = g.conn
	}
	return m.begin(m.node, welcome, conns, welcome.Encode())
}

func (m *meeting) take(n news) {
	g, rank := n.guest, n.guest.hello.Rank
	switch {
	case n.first:
		m.greet(g)
	case m.guests[rank] != g: // already sent away
	case n.err != nil:
		m.fail(blame(hal.ErrPeer, []int{rank}, "rank %d was lost while the job was joining: %s", rank, describeBreak(n.err)))
	case n.m.Kind == kindGiveUp:
		// After a timeout the others wait on: they have their own limits, and the same missing ranks to report.
		dismiss(g, m.lateError(context.DeadlineExceeded))
		delete(m.guests, rank)
		m.gaveUp[rank] = true
		if n.m.Code != 1 || m.node != nil {
			m.fail(blame(hal.ErrPeer, []int{rank}, "rank %d gave up joining: %s", rank, n.m.Text))
		}
	case n.m.Kind == kindBound && m.node != nil && len(n.m.Parts) == 2 && shortParts(n.m.Parts) && boundIP(n.m.Parts).IsValid():
		g.bound = n.m.Parts
		m.bound++
	default:
		m.fail(blame(hal.ErrPeer, []int{rank}, "rank %d sent a malformed message while the job was joining", rank))
	}
}

func boundIP(bound [][]byte) netip.Addr {
	addr, _ := netip.ParseAddrPort(string(bound[0])) // the zero address stands for the error
	return addr.Addr()
}

func (m *meeting) greet(g *guest) {
	m.arrived++
	m.largest = max(m.largest, int(min(g.hello.ID, MaxSize)))
	if m.failure == nil {
		if err := m.check(g); err != nil {
			m.fail(err)
		}
	}
	if m.failure != nil {
		dismiss(g, m.failure)
		return
	}
	m.guests[g.hello.Rank] = g
	delete(m.gaveUp, g.hello.Rank)
}

// check returns what keeps a guest from belonging to this job.
func (m *meeting) check(g *guest) *hal.PeerError {
	h := g.hello
	peers := []int{h.Rank}
	switch {
	case h.Code != protocol:
		return blame(hal.ErrMismatch, peers, "the ranks run different versions of ccl: the protocol is %d on rank 0 and %d on rank %d", protocol, h.Code, h.Rank)
	case h.ID != uint64(m.size):
		return blame(hal.ErrMismatch, peers, "the world size is %d on rank 0 and %d on rank %d", m.size, h.ID, h.Rank)
	case m.guests[h.Rank] != nil:
		return blame(hal.ErrMismatch, peers, "duplicate rank: the processes at %s and %s both claim to be rank %d; check their ranks, and that no other job uses this port",
			m.guests[h.Rank].conn.RemoteAddr(), g.conn.RemoteAddr(), h.Rank)
	}
	var settings []Setting
	for i := 3; i < len(h.Parts); i += 2 {
		settings = append(settings, Setting{string(h.Parts[i]), string(h.Parts[i+1])})
	}
	return disagreement(m.cfg.settings(), settings, h.Rank)
}

// askToBind starts the second phase, and returns rank 0's own listeners.
func (m *meeting) askToBind(ctx context.Context) ([][]byte, error) {
	if len(m.gaveUp) > 0 {
		early := ranksWhere(m.size, func(rank int) bool { return m.gaveUp[rank] })
		m.fail(blame(hal.ErrPeer, early, "%s timed out before the last rank came", nameRanks(early)))
		return nil, nil
	}
	routed := loopback
	for rank := 1; rank < m.size && routed.IsLoopback(); rank++ {
		if ip := ipOf(m.guests[rank].conn.LocalAddr()); ip.IsValid() && (!ip.IsLoopback() || ip.Is6()) {
			routed = ip
		}
	}
	m.node = newNode(m.cfg, chooseAddr(m.allowed, routed), m.size)
	own, err := m.node.bindAll(ctx)
	if err != nil {
		return nil, err
	}
	frame := wire.Message{Kind: kindBind, Text: routed.String()}.Encode()
	for _, g := range m.guests {
		_, _ = g.conn.Write(frame) // its reader reports a broken connection
	}
	return own, nil
}

// checkReach fails a job that spans hosts while some rank listens on loopback.
func (m *meeting) checkReach(own [][]byte) {
	spans := false
	for _, g := range m.guests {
		from := ipOf(g.conn.RemoteAddr())
		spans = spans || from.IsValid() && !from.IsLoopback() && from != ipOf(g.conn.LocalAddr()) && string(g.hello.Parts[0]) != m.cfg.Host
	}
	hidden := ranksWhere(m.size, func(rank int) bool {
		return rank == 0 && boundIP(own).IsLoopback() || rank > 0 && boundIP(m.guests[rank].bound).IsLoopback()
	})
	if spans && hidden != nil {
		m.fail(blame(hal.ErrMismatch, hidden, "the job spans hosts, but GOCCL_SOCKET_IFNAME puts %s on loopback", nameRanks(hidden)))
	}
}

func (m *meeting) missing() []int {
	return ranksWhere(m.size, func(rank int) bool {
		g := m.guests[rank]
		return rank > 0 && !m.gaveUp[rank] && (g == nil || m.node != nil && g.bound == nil)
	})
}

func (m *meeting) lateError(kind error) *hal.PeerError {
	missing := m.missing()
	err := blame(kind, missing, "missing %s: %d of %d ranks joined", nameRanks(missing), m.size-len(missing), m.size)
	if misfit := m.door.lastMisfit(); misfit != nil {
		err.Text += fmt.Sprintf("; rank 0 turned a connection away: %v", misfit)
	}
	return err
}

// fail tells every guest, and greet will tell those to come.
func (m *meeting) fail(err *hal.PeerError) {
	m.failure = err
	for rank, g := range m.guests {
		dismiss(g, err)
		delete(m.guests, rank)
	}
}

func dismiss(g *guest, err *hal.PeerError) {
	sendLast(g.conn, refusal(err).Encode())
	wire.Drop(g.conn)
}

func (m *meeting) stay(ctx context.Context) {
	limit := stayAfterLoss
	if errors.Is(m.failure, hal.ErrMismatch) {
		limit = stayAfterMismatch
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for m.arrived < m.largest {
		select {
		case n := <-m.news:
			m.take(n)
		case <-ctx.Done():
			return
		}
	}
}
