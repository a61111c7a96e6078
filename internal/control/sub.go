package control

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/control/wire"
)

// Sub makes a group of the listed ranks, numbered in that order. Those ranks alone call it, with the same list and an
// id that no other Sub of g has used. The child has its own coordinator, and needs neither g nor g's.
// If a listed rank is lost or has left, or ctx ends first, the error is a *hal.PeerError with ranks of g.
func (g *Group) Sub(ctx context.Context, id uint64, ranks []int) (*Group, error) {
	sorted := slices.Sorted(slices.Values(ranks))
	if !slices.Contains(ranks, g.rank) || sorted[0] < 0 || sorted[len(sorted)-1] >= g.Size() || !ascending(sorted) {
		return nil, invalid("a child group must list rank %d, and distinct ranks below %d", g.rank, g.Size())
	}
	return g.sub(ctx, subKey{forSub, id}, ranks)
}

func (g *Group) sub(ctx context.Context, key subKey, ranks []int) (*Group, error) {
	if g.ctx.Err() != nil {
		return nil, errClosed
	}
	members, endpoints := make([]Member, len(ranks)), make([]endpoint, len(ranks))
	for i, rank := range ranks {
		members[i], endpoints[i] = g.members[rank], g.endpoints[rank]
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d/%d", g.id, key.purpose, key.channel))
	id := base32.StdEncoding.EncodeToString(sum[:])[:len(g.id)]
	child, err := newGroup(g.node, id, slices.Index(ranks, g.rank), place(members), endpoints)
	if err != nil {
		return nil, err
	}
	if child.world = cmp.Or(g.world, g); child.coordinates() {
		err = g.gatherChild(ctx, child, key, ranks)
	} else {
		err = g.enterChild(ctx, child, key, ranks[child.coordinator])
	}
	if err != nil {
		child.discard()
		return nil, err
	}
	return child, nil
}

// gatherChild waits for the links of all the child's ranks. If that fails it tells them why, latecomers too.
func (g *Group) gatherChild(ctx context.Context, child *Group, key subKey, ranks []int) error {
	conns := map[int]net.Conn{}
	missing := ranksWhere(len(ranks), func(i int) bool { return i != child.rank })
	var failure *hal.PeerError
	g.mu.Lock()
	err := g.awaitConns(ctx, func() bool {
		missing = slices.DeleteFunc(missing, func(i int) bool {
			s := slot{key, ranks[i]}
			if conn := g.inbox.take(s); conn != nil {
				conns[i] = conn
				return true
			}
			if g.neverComing(s) && failure == nil {
				failure = g.goneError(s.peer)
			}
			return false
		})
		return len(missing) == 0 || failure != nil
	})
	if err == nil && failure == nil {
		g.mu.Unlock()
		child.form(conns, okFrame)
		return nil
	}

	told := failure
	if err == nil {
		err = failure
	} else if told = blame(hal.ErrPeer, []int{g.rank}, "rank %d gave up making the group", g.rank); errors.Is(err, ctx.Err()) {
		for i := range missing {
			missing[i] = ranks[missing[i]]
		}
		slices.Sort(missing)
		late := blame(err, missing, "%s did not enter the new group", call.Ranks(missing))
		if err = late; errors.Is(late, context.DeadlineExceeded) {
			told = late
		}
	}
	frame := refusal(told)
	g.inbox.refused[key] = frame
	for i, rank := range ranks {
		if conn := g.inbox.take(slot{key, rank}); conn != nil {
			conns[i] = conn
		}
	}
	g.mu.Unlock()
	for _, conn := range conns {
		sendLast(conn, frame)
		wire.Drop(conn)
	}
	return err
}

// enterChild links to the child's coordinator and waits to hear that all have.
func (g *Group) enterChild(ctx context.Context, child *Group, key subKey, coordinator int) error {
	waiting, release := g.untilGone(ctx, coordinator)
	defer release()
	conn, err := g.dial(ctx, coordinator, key.purpose, key.channel)
	if err != nil {
		return err
	}
	slow := time.AfterFunc(ticksToProbe*g.tick(), func() { g.LinkDirectly(coordinator) })
	defer slow.Stop()
	m, err := g.readOne(waiting, conn)
	if _, ok := m.(*okMsg); ok && err == nil {
		child.form(map[int]net.Conn{child.coordinator: conn}, nil)
		return nil
	}
	wire.Drop(conn)
	g.mu.Lock()
	defer g.mu.Unlock()
	switch refused, _ := m.(*refusalMsg); {
	case refused != nil && err == nil:
		return refused.err()
	case g.closed:
		return errClosed
	case g.isGone(coordinator):
		return g.goneError(coordinator)
	case ctx.Err() != nil:
		return blame(ctx.Err(), nil, "rank %d has not completed the new group", coordinator)
	}
	return blame(hal.ErrPeer, []int{coordinator}, "rank %d went away while making the new group", coordinator)
}
