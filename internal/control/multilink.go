package control

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/bond"
	"github.com/ccl/ccl/internal/control/wire"
)

// Between two hosts that each listen on several interfaces, every connection is a bond.Conn with a path to each of the
// called rank's addresses. A path is an ordinary connection, whose request has the bond's name after the group's id.
// The first to arrive makes the bond. Others with that purpose, or with forPath, join it.

const (
	nameSeparator = "/"
	// maxAddrs is the most addresses that a rank listens on.
	maxAddrs = 16
	// maxStagger is the longest that one address is tried alone.
	maxStagger = 250 * time.Millisecond
)

// bonds are those of one node.
type bonds struct {
	logger *slog.Logger

	mu     sync.Mutex
	byName map[string]*namedBond
	kept   int                 // how many were left by the last pruning
	down   map[netip.Addr]bool // the other hosts' addresses that are known not to work
}

type namedBond struct {
	conn      *bond.Conn
	made      time.Time
	encrypted bool
	decided   chan struct{} // closed when accepted is set
	accepted  bool
}

// enter returns the bond of that name. If there is none it keeps the one that create gives, unless that is nil.
func (b *bonds) enter(name string, encrypted bool, create func() *bond.Conn) (_ *namedBond, isNew bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if known := b.byName[name]; known != nil || create == nil {
		return known, false
	}
	if len(b.byName) > 2*b.kept { // a name outlasts its first paths' handshakes, which would otherwise make the bond again
		maps.DeleteFunc(b.byName, func(_ string, n *namedBond) bool { return n.conn.Ended() && time.Since(n.made) > 2*handshakeTimeout })
		b.kept = len(b.byName)
	}
	b.byName[name] = &namedBond{conn: create(), made: time.Now(), encrypted: encrypted, decided: make(chan struct{})}
	return b.byName[name], true
}

func (n *namedBond) decide(accepted bool) {
	n.accepted = accepted
	close(n.decided)
}

// drain waits until the bonds that are closed have delivered their last bytes.
func (b *bonds) drain() {
	b.mu.Lock()
	all := slices.Collect(maps.Values(b.byName))
	b.mu.Unlock()
	for _, n := range all {
		n.conn.Wait()
	}
}

// report logs each change of a link once, however many connections use it.
func (b *bonds) report(far net.Addr, err error) {
	addr := ipOf(far)
	b.mu.Lock()
	changed := b.down[addr] != (err != nil)
	b.down[addr] = err != nil
	b.mu.Unlock()
	if changed && err != nil {
		b.logger.Warn("ccl: a link is down; going on over the others", "to", addr, "error", err)
	} else if changed {
		b.logger.Info("ccl: a link is up again", "to", addr)
	}
}

// inOrder returns the places in addrs, those last that are known not to work.
func (b *bonds) inOrder(addrs []netip.AddrPort) []int {
	b.mu.Lock()
	defer b.mu.Unlock()
	down := func(i int) bool { return b.down[addrs[i].Addr()] }
	return append(ranksWhere(len(addrs), func(i int) bool { return !down(i) }), ranksWhere(len(addrs), down)...)
}

// newBond tests its paths twice in a tick, so that it has given up a link well before the heartbeats are missed.
func (n *node) newBond(like net.Conn, opened bool) *bond.Conn {
	tick := min(max(n.cfg.Heartbeat/ticksPerHeartbeat/2, time.Millisecond), time.Second)
	return bond.New(bond.Config{Tick: tick, Report: n.bonds.report}, like, opened)
}

// openBond returns a bond that both ends know of.
func (g *Group) openBond(name string, peer int, like net.Conn) *bond.Conn {
	n, _ := g.node.bonds.enter(name, g.encrypts(peer, forPath), func() *bond.Conn { return g.node.newBond(like, true) })
	n.decide(true)
	return n.conn
}

// bonded reports whether the connections with peer are bonds. Both ranks give the same answer.
func (g *Group) bonded(peer int) bool {
	return len(g.endpoints[peer].others) > 0 && len(g.endpoints[g.rank].others) > 0 && g.members[peer].Host != g.members[g.rank].Host
}

func (e endpoint) addrs() []netip.AddrPort { return append([]netip.AddrPort{e.tcp}, e.others...) }

// dropShared leaves out the further addresses that several hosts have, such as that of a bridge for containers.
func dropShared(members []Member, endpoints []endpoint) {
	hosts, shared := map[netip.Addr]string{}, map[netip.Addr]bool{}
	for rank, e := range endpoints {
		for _, addr := range e.addrs() {
			if host, seen := hosts[addr.Addr()]; seen && host != members[rank].Host {
				shared[addr.Addr()] = true
			}
			hosts[addr.Addr()] = members[rank].Host
		}
	}
	for rank, e := range endpoints {
		endpoints[rank].others = slices.DeleteFunc(e.others, func(addr netip.AddrPort) bool { return shared[addr.Addr()] })
	}
}

// connectBond is connectOnce to a bonded peer. A probe needs no bond, only an answer at any address.
func (g *Group) connectBond(ctx context.Context, peer int, request *requestMsg, name string) (net.Conn, error) {
	if request.Purpose != forProbe && request.Purpose != forReset {
		request.Group += nameSeparator + name
	}
	first, place, err := g.connectAnywhere(ctx, peer, request)
	if err != nil || request.Group == g.id {
		return first, err
	}
	conn := g.openBond(name, peer, first)
	g.keepPaths(conn, name, peer, request.Purpose, first, place)
	return conn, nil
}

// keepPaths has conn keep a path to each of peer's addresses. first is the one for that place.
func (g *Group) keepPaths(conn *bond.Conn, name string, peer int, why purpose, first net.Conn, place int) {
	request, addrs := &requestMsg{Purpose: forPath, Rank: g.rank, Group: g.id + nameSeparator + name}, g.endpoints[peer].addrs()
	keep := func(i int, first net.Conn) {
		conn.Keep(net.TCPAddrFromAddrPort(addrs[i]), i, first, func(ctx context.Context) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, connectTimeout)
			defer cancel()
			return g.connectAt(ctx, peer, endpoint{tcp: addrs[i]}, why, request)
		})
	}
	if place >= 0 {
		keep(place, first)
	} else {
		conn.Add(first, len(addrs), nil)
	}
	for i := range addrs {
		if i != place {
			keep(i, nil)
		}
	}
}

// connectAnywhere returns the first connection to be made, and its address's place. It begins on each address when those
// before have failed or are slow. The peer counts as absent only if it is so at all of them.
func (g *Group) connectAnywhere(ctx context.Context, peer int, request *requestMsg) (conn net.Conn, place int, err error) {
	type result struct {
		conn  net.Conn
		place int
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	addrs, results := g.endpoints[peer].addrs(), make(chan result)
	untried := g.node.bonds.inOrder(addrs)
	for running := 0; running > 0 || len(untried) > 0; {
		var slow <-chan time.Time
		if len(untried) > 0 {
			go func(i int) {
				conn, err := g.connectAt(ctx, peer, endpoint{tcp: addrs[i]}, request.Purpose, request)
				results <- result{conn, i, err}
			}(untried[0])
			untried, running, slow = untried[1:], running+1, time.After(min(g.tick()/2, maxStagger))
		}
		select {
		case <-slow:
		case r := <-results:
			switch running--; {
			case r.err == nil && conn != nil:
				wire.Drop(r.conn)
			case r.err == nil:
				conn, place, untried = r.conn, r.place, nil
				cancel()
			case err == nil || isAbsence(err) || errors.Is(r.err, hal.ErrUnavailable):
				err = r.err
			}
		}
	}
	if conn != nil {
		return conn, place, nil
	}
	return nil, 0, err
}

// bondRendezvous makes a bond of the connection on which a rank has joined. Rank 0 first writes its welcome on that.
func (g *Group) bondRendezvous(peer int, conn net.Conn, welcome []byte) net.Conn {
	name := fmt.Sprint(g.id, max(peer, g.rank))
	bonded := g.openBond(name, peer, conn)
	if g.coordinates() {
		bonded.Add(conn, g.node.placeOf(conn), welcome)
	} else {
		far := func(addr netip.AddrPort) bool { return addr.Addr() == ipOf(conn.RemoteAddr()) }
		g.keepPaths(bonded, name, peer, forJoin, conn, slices.IndexFunc(g.endpoints[peer].addrs(), far))
	}
	return bonded
}

// placeOf returns which of this rank's addresses was called. One that is none of them comes last.
func (n *node) placeOf(conn net.Conn) int {
	own := slices.Concat([]netip.Addr{n.addr}, n.others, []netip.Addr{ipOf(conn.LocalAddr())})
	return slices.Index(own, own[len(own)-1])
}

// servePath is serve for a request that names a bond.
func (n *node) servePath(c *wire.Caller, request *requestMsg, reply func(frame []byte) bool) (kept bool) {
	var name string
	request.Group, name, _ = strings.Cut(request.Group, nameSeparator)
	create := func() *bond.Conn { return n.newBond(c.Conn, false) }
	if request.Purpose == forPath {
		create = nil
	}
	named, isNew := n.bonds.enter(name, c.Encrypted, create)
	join := func() {
		if kept = reply(okFrame); kept {
			named.conn.Add(c.Conn, n.placeOf(c.Conn), nil)
		}
	}
	if named != nil && !isNew {
		if <-named.decided; !named.accepted {
			return false // the caller tries again
		}
	}
	switch {
	case named == nil, named.conn.Ended(), named.encrypted && !c.Encrypted:
		reply(refusalFrame)
		return false
	case !isNew:
		join()
		return kept
	}
	taken := n.route(request, named.conn, c.Encrypted, func(frame []byte) bool {
		if !bytes.Equal(frame, okFrame) {
			return reply(frame)
		}
		named.decide(true)
		join()
		return true // if this path has failed, the caller brings another
	})
	if !taken {
		_ = named.conn.Close() // never fails
	}
	if !named.accepted {
		n.bonds.mu.Lock()
		delete(n.bonds.byName, name)
		n.bonds.mu.Unlock()
		named.decide(false)
	}
	return kept
}
