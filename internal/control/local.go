package control

import (
	"bytes"
	"crypto/rand"
	"net"

	"github.com/ccl/ccl/internal/control/wire"
)

// Local makes a group of ranks in this process, one for each Config. Their links are in memory and need no
// heartbeat. A rank listens, on loopback and under a random token, only once a peer dials it.
func Local(cfgs []Config) ([]*Group, error) {
	size := len(cfgs)
	if size < 1 || size > MaxSize {
		return nil, invalid("the number of ranks is %d; it must be from 1 to %d", size, MaxSize)
	}
	id, token := newID(), rand.Text()
	members, endpoints := make([]Member, size), make([]endpoint, size)
	var agreed []string
	for rank, cfg := range cfgs {
		cfg, err := cfg.complete()
		if err != nil {
			return nil, err
		}
		if rank == 0 {
			agreed = cfg.settings()
		} else if err := disagreement(agreed, cfg.settings(), rank); err != nil {
			return nil, err
		}
		cfg.Token = token
		n := newNode(cfg, loopback, size)
		n.inProcess = true
		members[rank], endpoints[rank] = cfg.member(rank), endpoint{node: n}
	}

	place(members)
	groups := make([]*Group, size)
	for rank := range groups {
		var err error
		if groups[rank], err = newGroup(endpoints[rank].node, id, rank, members, endpoints); err != nil {
			return nil, err
		}
	}
	conns := map[int]net.Conn{}
	for rank := 1; rank < size; rank++ {
		near, far := net.Pipe()
		conns[rank] = far
		groups[rank].form(map[int]net.Conn{groups[rank].coordinator: near}, nil)
	}
	groups[0].form(conns, nil)
	return groups, nil
}

// connectInProcess is connectOnce with a pipe for a socket.
func (g *Group) connectInProcess(to *node, request *requestMsg) (net.Conn, error) {
	near, far := net.Pipe()
	accepted := make(chan bool, 1)
	g.mu.Lock()
	if g.closed {
		g.mu.Unlock()
		return nil, errClosed
	}
	g.wg.Go(func() {
		defer close(accepted)
		reply := func(frame []byte) bool {
			accepted <- bytes.Equal(frame, okFrame)
			return true
		}
		if !to.route(request, far, true, reply) {
			wire.Drop(far)
		}
	})
	g.mu.Unlock()
	if !<-accepted {
		wire.Drop(near)
		return nil, errAbsent
	}
	return near, nil
}
