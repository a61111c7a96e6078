package control

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control/wire"
)

// A node holds one rank's listeners, shared by all its related groups. It lives until the last of them has gone.
type node struct {
	cfg       Config
	addr      netip.Addr
	others    []netip.Addr // on the further interfaces that it listens on
	worldSize int
	inProcess bool
	bonds     bonds

	mu           sync.Mutex
	listeners    map[string]net.Listener // by network, and those of others by address
	acceptors    []*acceptor
	groups       map[string]*Group
	closedGroups []closedGroup // the latest groups left, oldest first
	closed       bool
}

// A closedGroup answers those who look for a group after this rank has left it.
type closedGroup struct {
	id     string
	frames []byte // the fault, if any, and the final message
}

const maxClosedGroups = 64

// An endpoint is how a rank is reached: by its addresses, or within Local through its node.
type endpoint struct {
	tcp    netip.AddrPort
	others []netip.AddrPort // on its further interfaces
	local  string           // empty where there is no abstract socket
	node   *node
}

func newNode(cfg Config, addr netip.Addr, worldSize int) *node {
	return &node{
		cfg: cfg, addr: addr, worldSize: worldSize, listeners: map[string]net.Listener{}, groups: map[string]*Group{},
		bonds: bonds{logger: cfg.Logger, byName: map[string]*namedBond{}, down: map[netip.Addr]bool{}},
	}
}

// bind makes the listener for a network, if there is none yet. The caller holds n.mu or is n's only user.
func (n *node) bind(ctx context.Context, network string) (l net.Listener, err error) {
	if l = n.listeners[network]; l != nil {
		return l, nil
	}
	if network == "tcp" {
		l, err = n.cfg.Ports.listen(ctx, n.addr.String())
	} else {
		l, err = listenLocal(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: cannot listen for other ranks: %w", hal.ErrUnavailable, err)
	}
	n.listeners[network] = l
	return l, nil
}

// bindAll makes the listeners of a rank that joins, and describes that rank. Callers wait in the kernel's queue until open.
func (n *node) bindAll(ctx context.Context, allowed []nic) (*memberMsg, error) {
	tcp, err := n.bind(ctx, "tcp")
	if err != nil {
		return nil, err
	}
	me := n.cfg.member(0)
	m := &memberMsg{Host: me.Host, Name: me.Name, Device: uint64(max(me.Device, -1) + 1), Process: me.Process, Info: me.Info, TCP: tcp.Addr().String()}
	for _, addr := range otherAddrs(allowed, n.addr) {
		l, err := n.cfg.Ports.listen(ctx, addr.String())
		if err != nil {
			n.cfg.Logger.Warn("ccl: cannot listen on a further interface; going on without it", "address", addr, "error", err)
			continue
		}
		n.listeners[addr.String()], n.others, m.Others = l, append(n.others, addr), append(m.Others, l.Addr().String())
	}
	if local, err := n.bind(ctx, "unix"); err == nil {
		m.Local = local.Addr().String()
	}
	return m, nil
}

func (n *node) open() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range n.listeners {
		n.acceptors = append(n.acceptors, newAcceptor(l, n.cfg, n.worldSize, n.serve, n.cannotAccept).open())
	}
}

// listenOnDemand returns the address of an in-process rank, which listens from the first time that it is asked.
func (n *node) listenOnDemand(ctx context.Context, network string) (string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return "", errAbsent
	}
	fresh := n.listeners[network] == nil
	l, err := n.bind(ctx, network)
	if err != nil {
		return "", err
	}
	if fresh {
		n.acceptors = append(n.acceptors, newAcceptor(l, n.cfg, n.worldSize, n.serve, n.cannotAccept).open())
	}
	return l.Addr().String(), nil
}

func (n *node) serve(c *wire.Caller, request *requestMsg, admit func() bool) (kept bool) {
	reply := func(frame []byte) bool { return admit() && c.Reply(frame) == nil }
	if strings.Contains(request.Group, nameSeparator) {
		return n.servePath(c, request, reply)
	}
	return n.route(request, c.Conn, c.Encrypted, reply)
}

// cannotAccept fails the calls that are waiting for a connection.
func (n *node) cannotAccept(err error) {
	for _, g := range n.allGroups() {
		g.mu.Lock()
		g.acceptErr = err
		g.wake()
		g.mu.Unlock()
	}
}

func (n *node) allGroups() []*Group {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.groups))
}

// route gives a connection to the group that it asks for. The caller closes one that is not kept.
func (n *node) route(request *requestMsg, conn net.Conn, encrypted bool, reply func(frame []byte) bool) (kept bool) {
	n.mu.Lock()
	g, open := n.groups[request.Group], !n.closed
	var last []byte
	if i := slices.IndexFunc(n.closedGroups, func(c closedGroup) bool { return c.id == request.Group }); i >= 0 {
		last = n.closedGroups[i].frames
	}
	n.mu.Unlock()
	if open && g != nil && last == nil {
		return g.receiveConn(request, conn, encrypted, reply)
	}
	if last != nil && request.Purpose == forDirect {
		if reply(okFrame) {
			sendFinal(conn, last)
		}
		return false
	}
	reply(refusalFrame)
	return false
}

func (n *node) add(g *Group) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return errClosed
	}
	if n.groups[g.id] != nil {
		return invalid("a child group's id was used twice")
	}
	n.groups[g.id] = g
	return nil
}

func (n *node) noteClosed(id string, frames []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.closedGroups) == maxClosedGroups {
		n.closedGroups = slices.Delete(n.closedGroups, 0, 1)
	}
	n.closedGroups = append(n.closedGroups, closedGroup{id, frames})
}

// remove forgets g, and with the last group ends the node and waits for its goroutines.
func (n *node) remove(g *Group) {
	n.mu.Lock()
	delete(n.groups, g.id)
	last := len(n.groups) == 0
	if last {
		n.close()
	}
	n.mu.Unlock()
	if last {
		for _, a := range n.acceptors {
			a.wg.Wait()
		}
		n.bonds.drain() // those that the acceptors were turning away
	}
}

// close closes the listeners. The caller holds n.mu or is n's only user.
func (n *node) close() {
	n.closed, n.closedGroups = true, nil
	for _, a := range n.acceptors {
		a.close()
	}
	for _, l := range n.listeners {
		_ = l.Close()
	}
}

// Kill drops every link and listener of this rank's groups without a final message, as the death of its process would.
// Connections that Dial and Accept have returned are the caller's. Leave must still be called.
func (g *Group) Kill() {
	n := g.node
	n.mu.Lock()
	n.close()
	n.mu.Unlock()
	for _, related := range n.allGroups() {
		related.drop()
	}
}
