package control

import (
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
	// partsPerMember is how many of kindWelcome's parts describe one rank.
	partsPerMember = 5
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
	case cfg.Encrypt && cfg.Token == "":
		return nil, invalid("GOCCL_ENCRYPT needs GOCCL_TOKEN, by which the ends of an encrypted connection know each other")
	case rendezvous == nil && size > 1:
		return nil, invalid("a job of %d ranks needs an address for rank 0", size)
	}
	allowed, err := allowedAddrs(cfg.Ifname)
	if err != nil {
		return nil, err
	}
	j := &joinParams{rendezvous: rendezvous, closeRendezvous: closeRendezvous, rank: rank, size: size, cfg: cfg, allowed: allowed}
	switch {
	case size == 1:
		g, err := newGroup(newNode(cfg, loopback, 1), newID(), 0, []Member{cfg.member(0)}, make([]endpoint, 1))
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
	allowed         []netip.Addr
}

func (j *joinParams) hello() wire.Message {
	me := j.cfg.member(j.rank)
	m := wire.Message{Kind: kindHello, Code: protocol, Rank: j.rank, ID: uint64(j.size), Text: j.cfg.Job}
	m.Parts = [][]byte{[]byte(me.Host), []byte(me.Process), me.Info}
	for _, s := range j.cfg.settings() {
		m.Parts = append(m.Parts, []byte(s.Name), []byte(s.Value))
	}
	return m
}

// join joins as a rank other than 0.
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
		if ctx.Err() == nil && isFinal(err) {
			return nil, err
		}
		if last == nil || !expired(ctx) {
			last = err
		}
		if !retry.sleep(ctx) {
			return nil, blame(ctx.Err(), []int{0},
				"rank 0 is missing: it has not started, has given up, is at another address, or took another process as this rank (%v)", last)
		}
		if time.Now().After(logAt) {
			logAt = time.Now().Add(slowJoin)
			j.cfg.Logger.Warn("ccl: still waiting for rank 0", "rank", j.rank, "error", last)
		}
	}
}

// expired is true from the moment of ctx's deadline, which sockets notice before ctx does.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

func isFinal(err error) bool {
	for _, kind := range []error{hal.ErrInvalid, hal.ErrMismatch, hal.ErrUnavailable, hal.ErrUnsupported, hal.ErrPeer, hal.ErrBackend} {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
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
	conn, reply, err := handshake(ctx, conn, j.cfg.Token, j.cfg.Encrypt, wire.Message{Kind: kindMeet})
	switch {
	case errors.Is(err, wire.ErrToken):
		return nil, blame(hal.ErrMismatch, []int{0}, "rank 0 at %s and this rank do not accept each other: %v; or another job is using that port", address, err)
	case errors.Is(err, wire.ErrVersion):
		return nil, blame(hal.ErrMismatch, []int{0}, "rank 0 at %s: %v", address, err)
	case errors.Is(err, wire.ErrNotCCL):
		return nil, fmt.Errorf("another program has taken %s: %w", address, err)
	case err != nil:
		return nil, fmt.Errorf("%s accepted the connection but did not answer as rank 0, so another program may have taken the port: %w", address, err)
	case reply.Kind != kindOK:
		wire.Drop(conn)
		return nil, fmt.Errorf("%s is a rank's port, not a rendezvous", address)
	}
	return conn, nil
}

// register runs the rest of the join on a connection to rank 0.
func (j *joinParams) register(ctx context.Context, conn net.Conn) (g *Group, err error) {
	// A rank whose time is up says so, and rank 0 answers with the ranks that are missing.
	stop := context.AfterFunc(ctx, func() {
		timedOut := errors.Is(ctx.Err(), context.DeadlineExceeded)
		sendLast(conn, wire.Message{Kind: kindGiveUp, Code: code(timedOut), Text: ctx.Err().Error()}.Encode())
	})
	defer stop()
	roundTrip := func(say wire.Message, want uint8, limit int) (wire.Message, error) {
		_ = wire.Write(conn, say) // if this fails, what rank 0 said before it closed explains more
		m, err := wire.Read(conn, limit)
		switch {
		case err == nil && m.Kind == kindRefusal:
			refused := refusalError(m)
			if ctx.Err() != nil && errors.Is(refused, context.DeadlineExceeded) {
				refused.Err = ctx.Err()
			}
			return m, refused
		case ctx.Err() != nil:
			return m, blame(ctx.Err(), []int{0}, "rank 0 did not complete the join")
		case err != nil:
			return m, blame(hal.ErrPeer, []int{0}, "rank 0 was lost while the job was joining: %s", describeBreak(err))
		case m.Kind != want:
			return m, blame(hal.ErrPeer, []int{0}, "rank 0 sent a message of kind %d in place of %d", m.Kind, want)
		}
		return m, nil
	}

	bind, err := roundTrip(j.hello(), kindBind, maxFrame)
	if err != nil {
		return nil, err
	}
	// A rank that reached rank 0 over loopback is on its host, and must be as reachable as rank 0 is.
	routed := ipOf(conn.LocalAddr())
	if first, err := netip.ParseAddr(bind.Text); err == nil && (!routed.IsValid() || routed.IsLoopback()) {
		routed = first
	}
	n := newNode(j.cfg, chooseAddr(j.allowed, routed), j.size)
	defer func() {
		if err != nil {
			n.close()
		}
	}()
	bound, err := n.bindAll(ctx)
	if err != nil {
		sendLast(conn, wire.Message{Kind: kindGiveUp, Text: err.Error()}.Encode())
		return nil, err
	}
	welcome, err := roundTrip(wire.Message{Kind: kindBound, Parts: bound}, kindWelcome, coordinatorFrameLimit(j.size))
	if err != nil {
		return nil, err
	}
	if !stop() {
		return nil, ctx.Err()
	}
	return j.begin(n, welcome, map[int]net.Conn{0: conn}, nil)
}

// begin makes the group that a kindWelcome describes.
func (j *joinParams) begin(n *node, welcome wire.Message, conns map[int]net.Conn, first []byte) (*Group, error) {
	members, endpoints, err := parseWelcome(welcome, j.size)
	if err != nil {
		return nil, blame(hal.ErrPeer, []int{0}, "rank 0's list of ranks: %v", err)
	}
	g, err := newGroup(n, welcome.Text, j.rank, members, endpoints)
	if err != nil {
		return nil, err
	}
	g.form(conns, first)
	n.open()
	if j.cfg.Token == "" && !n.addr.IsLoopback() && !warnedOpen.Swap(true) {
		j.cfg.Logger.Warn("ccl: GOCCL_TOKEN is not set, so anyone who can reach this address may pose as a rank", "address", n.addr)
	}
	return g, nil
}

var warnedOpen atomic.Bool

// idLength is the length of a group's id.
const idLength = 26

func parseWelcome(m wire.Message, size int) ([]Member, []endpoint, error) {
	if len(m.Parts) != partsPerMember*size || len(m.Text) != idLength {
		return nil, nil, wire.ErrMalformed
	}
	members, endpoints := make([]Member, size), make([]endpoint, size)
	for rank := range size {
		p := m.Parts[partsPerMember*rank:][:partsPerMember]
		tcp, err := netip.ParseAddrPort(string(p[3]))
		if err != nil || !shortParts(p) {
			return nil, nil, wire.ErrMalformed
		}
		members[rank] = Member{Host: string(p[0]), Process: string(p[1]), Info: p[2], WorldRank: rank}
		endpoints[rank] = endpoint{tcp: tcp, local: string(p[4])}
	}
	return members, endpoints, nil
}

func shortParts(parts [][]byte) bool {
	for _, part := range parts {
		if len(part) > max(maxName, MaxInfo) {
			return false
		}
	}
	return true
}

func newID() string { return rand.Text()[:idLength] }
