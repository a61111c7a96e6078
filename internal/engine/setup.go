package engine

import (
	"context"
	"fmt"
	"math/bits"
	"runtime"
	"slices"
	"sync"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/cgroup"
	"github.com/ccl/ccl/internal/engine/shm"
)

// processes passes each *process from the rank that made it to the other goroutines, during joinHost.
var processes sync.Map

// hostInfo is what a rank tells the others when an engine is set up.
type hostInfo struct {
	shares         bool   // it can use shared memory
	oversubscribed bool   // it has to take turns for a core
	offset         int64  // where the host's segment is, if this rank turns out to be the first that can
	cgroup         uint64 // the one that limits its processor time, if any
	cores          []byte // the cores that it may run on
}

const hostInfoFixed = 18

func (i hostInfo) encode() []byte {
	b := le.AppendUint64([]byte{flag(i.shares), flag(i.oversubscribed)}, uint64(i.offset))
	return append(le.AppendUint64(b, i.cgroup), i.cores...)
}

// exchangeInfo returns every rank's hostInfo.
func (e *Engine) exchangeInfo(ctx context.Context, mine hostInfo) ([]hostInfo, error) {
	parts, err := e.group.Exchange(ctx, mine.encode())
	if err != nil {
		return nil, err
	}
	infos := make([]hostInfo, len(parts))
	for rank, b := range parts {
		if len(b) < hostInfoFixed || b[0] > 1 || b[1] > 1 {
			return nil, &hal.PeerError{Err: hal.ErrPeer, Peers: []int{rank},
				Text: fmt.Sprintf("rank %d broke the protocol: its description of its host is unreadable", rank)}
		}
		infos[rank] = hostInfo{b[0] == 1, b[1] == 1, int64(le.Uint64(b[2:])), le.Uint64(b[10:]), b[hostInfoFixed:]}
	}
	return infos, nil
}

// joinHost sets up e.host and e.waiter.
// A rank that cannot use shared memory counts as a host of its own, and so is reached by TCP.
func (e *Engine) joinHost(ctx context.Context) error {
	neighbours := e.group.Neighbours()
	key := fmt.Sprint(e.group.ID(), "/", e.cfg.Channel, "/", neighbours[0])
	g := geometryOf(len(neighbours), e.group.InProcess())

	quota := cgroup.Current().Millicores
	mine := hostInfo{cgroup: quota.Group, cores: shm.Cores()}
	switch {
	case e.cfg.TCPOnly:
	case len(neighbours) == 1:
		mine.shares = true
	case e.group.InProcess():
		mine.shares = true
		if e.rank == neighbours[0] {
			processes.Store(key, newProcess(g, neighbours))
			defer processes.Delete(key)
		}
	case e.cfg.Heap.Shared():
		if mine.offset, mine.shares = e.cfg.Heap.Reserve(g.size()); !mine.shares {
			e.cfg.Logger.Warn("ccl: the limit on file size (ulimit -f) leaves no more shared memory; using TCP", "rank", e.rank)
		}
	}
	infos, err := e.exchangeInfo(ctx, mine)
	if err != nil {
		return err
	}
	e.waiter = e.newWaiter(neighbours, infos)
	e.waiter.throttled = exceeds(quota, neighbours, infos)
	for rank, info := range infos {
		if !info.shares && !e.cfg.TCPOnly {
			e.unshared = append(e.unshared, rank)
		}
	}

	sharing := slices.DeleteFunc(neighbours, func(r int) bool { return !infos[r].shares })
	switch {
	case !mine.shares || len(sharing) == 1:
		e.host = newProcess(geometryOf(1, true), []int{e.rank}).host()
	case e.group.InProcess():
		found, ok := processes.Load(key)
		if !ok {
			return hal.Lost(ctx, sharing[0], errRevoked)
		}
		e.host = found.(*process).host()
	default:
		if e.host, err = mapHost(g, sharing, e.cfg.Heap, infos[sharing[0]].offset); err != nil {
			return err
		}
	}
	h := e.host
	h.me = slices.Index(h.ranks, e.rank)
	e.waiter.notifier = &h.notifiers[h.me]

	// This second exchange also keeps the segment's maker from leaving before the others have found it.
	if infos, err = e.exchangeInfo(ctx, hostInfo{oversubscribed: e.waiter.oversubscribed}); err != nil {
		_ = h.close() // err is the one to report
		return err
	}
	// The size of a chunk and the use of the central barrier depend on this, so the host's ranks must agree on it.
	e.waiter.oversubscribed = slices.ContainsFunc(h.ranks, func(r int) bool { return infos[r].oversubscribed })
	return nil
}

// hosts returns, for each rank, the first rank that it shares memory with.
func (e *Engine) hosts() []int {
	hosts, first := make([]int, e.size), map[string]int{}
	for rank, m := range e.group.Members() {
		hosts[rank] = rank
		if _, alone := slices.BinarySearch(e.unshared, rank); alone || e.cfg.TCPOnly {
			continue
		}
		if _, known := first[m.Host]; !known {
			first[m.Host] = rank
		}
		hosts[rank] = first[m.Host]
	}
	return hosts
}

// Transport words what carries the ranks' data: "shared memory", "TCP", or "shared memory and TCP".
// All ranks give the same answer, and any goroutine may ask.
func (e *Engine) Transport() string {
	if len(e.host.ranks) == e.size {
		return "shared memory"
	}
	for rank, first := range e.hosts() {
		if first != rank {
			return "shared memory and TCP"
		}
	}
	return "TCP"
}

// exceeds reports whether the ranks under a cgroup's quota would use more than it, if all were busy.
func exceeds(quota cgroup.Limit, neighbours []int, infos []hostInfo) bool {
	var wanted int64
	for _, r := range neighbours {
		if infos[r].cgroup == quota.Group {
			wanted += 1000
		}
	}
	return quota.Amount > 0 && wanted > quota.Amount
}

// newWaiter chooses how to wait, given the ranks that run on this machine.
func (e *Engine) newWaiter(neighbours []int, infos []hostInfo) waiter {
	members := e.group.Members()
	goroutines := 0
	for _, m := range members {
		if m.Process == members[e.rank].Process {
			goroutines++
		}
	}
	// A launcher may pin each rank to a core of its own, so it is the union that counts.
	var union []byte
	for _, r := range neighbours {
		for i, mask := range infos[r].cores {
			if i == len(union) {
				union = append(union, 0)
			}
			union[i] |= mask
		}
	}
	cores := 0
	for _, mask := range union {
		cores += bits.OnesCount8(mask)
	}
	if cores == 0 {
		cores = runtime.NumCPU()
	}
	return waiter{
		oversubscribed: len(neighbours) > cores || goroutines > min(runtime.GOMAXPROCS(0), runtime.NumCPU()),
		perCore:        (len(neighbours) + cores - 1) / cores,
		migrator:       newCoreMigrator(e.rank),
		gosched:        goroutines > 1,
		threads:        goroutines < e.size,
	}
}
