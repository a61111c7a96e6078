package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
)

const (
	// rendezvousTimeout bounds one attempt on the rendezvous, whose address may be stale and held by something silent.
	rendezvousTimeout = 20 * time.Second
	// slowJoin is how often a rank logs what it is still waiting for.
	slowJoin = 30 * time.Second
)

// Join makes the group of a job's size ranks, which may start in any order. It closes rendezvous, which may be nil if size
// is 1. Rank 0 frees the rendezvous before any rank returns, so the next Join can use it at once.
//
// Failures that other ranks had a part in are a *hal.PeerError: hal.ErrMismatch if they do not belong together,
// hal.ErrPeer if one died or gave up, and ctx's error with the missing ranks.
func Join(ctx context.Context, rendezvous Rendezvous, rank, size int, cfg Config) (*Group, error) {
	cfg, err := cfg.complete()
	closeRendezvous := sync.OnceFunc(func() {
		if rendezvous == nil {
			return
		}
		if err := rendezvous.Close(); err != nil {
			cfg.Logger.Debug("ccl: closing the rendezvous", "error", err)
		}
	})
	defer closeRendezvous()
	switch {
	case err != nil:
		return nil, err
	case size < 1 || size > MaxSize:
		return nil, invalid("the number of ranks is %d; it must be from 1 to %d", size, MaxSize)
	case rank < 0 || rank >= size:
		return nil, invalid("rank %d is not in a job of %d ranks", rank, size)
	case cfg.Encrypt && cfg.Token == "" && cfg.Default == nil:
		return nil, invalid("GOCCL_ENCRYPT needs a secret, by which the ends of an encrypted connection know each other")
	case rendezvous == nil && size > 1:
		return nil, invalid("a job of %d ranks needs an address for rank 0", size)
	}
	allowed, err := allowedNICs(cfg.Ifname)
	if err != nil {
		return nil, err
	}
	ctx = context.WithValue(ctx, portsKey{}, cfg.Ports)
	j := &joinParams{rendezvous: rendezvous, closeRendezvous: closeRendezvous, rank: rank, size: size, cfg: cfg, allowed: allowed}
	switch {
	case size == 1:
		g, err := newGroup(newNode(cfg, loopback, 1), newID(), 0, place([]Member{cfg.member(0)}), make([]endpoint, 1))
		if err == nil {
			g.form(nil, nil)
		}
		return g, err
	case rank == 0:
		return j.bootstrap(ctx)
	}
	return j.join(ctx)
}

type joinParams struct {
	rendezvous      Rendezvous
	closeRendezvous func()
	rank, size      int
	cfg             Config
	allowed         []nic
}

func (j *joinParams) hello() *helloMsg {
	return &helloMsg{Protocol: protocol, Rank: j.rank, Size: uint64(j.size), Job: j.cfg.Job, Settings: j.cfg.settings()}
}

// join is Join on a rank other than 0.
func (j *joinParams) join(ctx context.Context) (*Group, error) {
	var last error
	logAt := time.Now().Add(slowJoin)
	for retry := (backoff{}); ; {
		conn, err := j.connect(ctx, retry.slept)
		if err == nil {
			g, err := j.register(ctx, conn)
			if err != nil {
				wire.Drop(conn)
			}
			return g, err
		}
		if ctx.Err() == nil && isAny(err, hal.ErrInvalid, hal.ErrMismatch, hal.ErrUnavailable, hal.ErrUnsupported, hal.ErrPeer, hal.ErrBackend) {
			return nil, err
		}
		// Sockets notice the deadline before ctx does.
		if deadline, ok := ctx.Deadline(); last == nil || ctx.Err() == nil && (!ok || time.Now().Before(deadline)) {
			last = err
		}
		if !retry.sleep(ctx) {
			return nil, blame(ctx.Err(), []int{0},
				"rank 0 is missing: it has not started, has given up, is at another address (with MASTER_ADDR=localhost it takes only its own host), is behind a firewall, or took another process as this rank (%v)", last)
		}
		if time.Now().After(logAt) {
			logAt = time.Now().Add(slowJoin)
			j.cfg.Logger.Warn("ccl: still waiting for rank 0", "rank", j.rank, "error", last)
		}
	}
}

// connect makes one attempt at an authenticated connection to rank 0. Early attempts are short, since the next may be
// at a better address; later ones, after pauses that add up to waited, leave room for a slow name server.
func (j *joinParams) connect(ctx context.Context, waited time.Duration) (net.Conn, error) {
	address, err := j.rendezvous.Resolve(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, rendezvousTimeout)
	defer cancel()
	dialing, stop := context.WithTimeout(ctx, 2*time.Second+50*waited)
	defer stop()
	conn, err := dialSocket(dialing, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn, err = j.authenticate(ctx, conn)
	switch {
	case errors.Is(err, hal.ErrMismatch):
		return nil, err
	case errors.Is(err, wire.ErrToken):
		return nil, blame(hal.ErrMismatch, []int{0}, "rank 0 at %s and this rank do not accept each other: %v; or another job is using that port", address, err)
	case errors.Is(err, wire.ErrVersion):
		return nil, blame(hal.ErrMismatch, []int{0}, "rank 0 at %s: %v", address, err)
	case errors.Is(err, errAbsent):
		return nil, fmt.Errorf("%s is a rank's port, not a rendezvous", address)
	case errors.Is(err, wire.ErrNotCCL):
		return nil, fmt.Errorf("another program has taken %s: %w", address, err)
	case err != nil:
		return nil, fmt.Errorf("%s accepted the connection but did not answer as rank 0, so another program may have taken the port: %w", address, err)
	}
	return conn, nil
}

// register runs the rest of the join on a connection to rank 0.
func (j *joinParams) register(ctx context.Context, conn net.Conn) (g *Group, err error) {
	// A rank whose time is up says so, and rank 0 answers with the ranks that are missing.
	stop := context.AfterFunc(ctx, func() {
		timedOut := errors.Is(ctx.Err(), context.DeadlineExceeded)
		sendLast(conn, codec.Encode(&giveUpMsg{timedOut, ctx.Err().Error()}))
	})
	defer stop()
	bind, err := roundTrip[bindMsg](ctx, conn, j.hello(), maxFrame)
	if err != nil {
		return nil, err
	}
	j.cfg.Token = cmp.Or(bind.Token, j.cfg.Token)
	// A rank on rank 0's host must be as reachable as rank 0 is.
	routed := ipOf(conn.LocalAddr())
	if first, err := netip.ParseAddr(bind.Addr); err == nil && withinHost(conn) {
		routed = first
	}
	n := newNode(j.cfg, chooseAddr(j.allowed, routed), j.size)
	defer func() {
		if err != nil {
			n.close()
		}
	}()
	me, err := n.bindAll(ctx, j.allowed)
	if err != nil {
		sendLast(conn, codec.Encode(&giveUpMsg{Why: err.Error()}))
		return nil, err
	}
	welcome, err := roundTrip[welcomeMsg](ctx, conn, me, coordinatorFrameLimit(j.size))
	if err != nil {
		return nil, err
	}
	if !stop() {
		return nil, ctx.Err()
	}
	return j.begin(n, welcome, map[int]net.Conn{0: conn}, nil)
}

// roundTrip sends m to rank 0 and reads its reply.
func roundTrip[Reply bindMsg | welcomeMsg](ctx context.Context, conn net.Conn, m wire.Message, limit int) (*Reply, error) {
	_, _ = conn.Write(codec.Encode(m)) // if this fails, what rank 0 said before it closed explains more
	m, err := readMessage(conn, limit, MaxSize)
	reply, _ := m.(*Reply)
	switch refused, _ := m.(*refusalMsg); {
	case refused != nil:
		err := refused.err()
		if ctx.Err() != nil && errors.Is(err, context.DeadlineExceeded) {
			err.Err = ctx.Err()
		}
		return nil, err
	case ctx.Err() != nil:
		return nil, blame(ctx.Err(), []int{0}, "rank 0 did not complete the join")
	case err != nil:
		return nil, blame(hal.ErrPeer, []int{0}, "rank 0 was lost while the job was joining: %s", describeBreak(err))
	case reply == nil:
		return nil, blame(hal.ErrPeer, []int{0}, "rank 0 sent a %T in place of a %T", m, reply)
	}
	return reply, nil
}

// begin makes the group that a welcome describes.
func (j *joinParams) begin(n *node, welcome *welcomeMsg, conns map[int]net.Conn, first []byte) (*Group, error) {
	members, endpoints := make([]Member, len(welcome.Members)), make([]endpoint, len(welcome.Members))
	valid := len(members) == j.size && len(welcome.Group) == idLength
	for rank, m := range welcome.Members {
		members[rank] = Member{Host: m.Host, Name: m.Name, Device: int(m.Device) - 1, Process: m.Process, Info: m.Info, WorldRank: rank}
		endpoints[rank] = endpoint{tcp: m.addr(), local: m.Local}
		valid = valid && endpoints[rank].tcp.IsValid()
		for _, other := range m.Others {
			addr, err := netip.ParseAddrPort(other)
			endpoints[rank].others, valid = append(endpoints[rank].others, addr), valid && err == nil
		}
	}
	if !valid {
		return nil, blame(hal.ErrPeer, []int{0}, "rank 0's list of ranks: %v", wire.ErrMalformed)
	}
	dropShared(members, endpoints)
	g, err := newGroup(n, welcome.Group, j.rank, place(members), endpoints)
	if err != nil {
		return nil, err
	}
	g.form(conns, first)
	n.open()
	if j.cfg.Token == "" && !n.addr.IsLoopback() && !warnedOpen.Swap(true) {
		j.cfg.Logger.Warn("ccl: GOCCL_INSECURE is on, so anyone who can reach this address may pose as a rank", "address", n.addr)
	}
	return g, nil
}

var warnedOpen atomic.Bool

// idLength is the length of a group's id.
const idLength = 26

// addr returns the member's TCP address, or the zero one if m is malformed in any way.
func (m *memberMsg) addr() (addr netip.AddrPort) {
	if max(len(m.Host), len(m.Name), len(m.Process), len(m.TCP), len(m.Local)) <= maxName && len(m.Info) <= MaxInfo && len(m.Others) < maxAddrs {
		addr, _ = netip.ParseAddrPort(m.TCP)
	}
	return addr
}

func newID() string { return rand.Text()[:idLength] }
