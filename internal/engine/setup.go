package engine

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/bits"
	"runtime"
	"slices"
	"sync"

	"github.com/ccl/ccl/internal/engine/shm"
)

// processes passes each *process from the rank that made it to the other goroutines, during joinHost.
var processes sync.Map

// hostInfo is what a rank tells the others when an engine is set up.
type hostInfo struct {
	shares         bool   // it can use shared memory
	oversubscribed bool   // it has to take turns for a core
	offset         int64  // where the host's segment is, if this rank turns out to be the first that can
	cores          []byte // the cores that it may run on
}

const hostInfoFixed = 10

func (g hostInfo) encode() []byte {
	b := make([]byte, hostInfoFixed)
	if g.shares {
		b[0] = 1
	}
	if g.oversubscribed {
		b[1] = 1
	}
	binary.LittleEndian.PutUint64(b[2:], uint64(g.offset))
	return append(b, g.cores...)
}

func decodeHostInfo(b []byte) hostInfo {
	if len(b) < hostInfoFixed {
		return hostInfo{}
	}
	return hostInfo{b[0] == 1, b[1] == 1, int64(binary.LittleEndian.Uint64(b[2:])), b[hostInfoFixed:]}
}

// joinHost sets up e.host and e.waiter. It returns a number for each rank, equal for those that share memory.
// A rank that cannot use shared memory counts as a host of its own, and so is reached by TCP.
func (e *Engine) joinHost(ctx context.Context) ([]int, error) {
	members, neighbours := e.group.Members(), e.group.Neighbours()
	key := func(rank int) string { return fmt.Sprint(e.group.ID(), "/", e.cfg.Channel, "/", rank) }
	g := geometryOf(len(neighbours), e.group.InProcess())

	mine := hostInfo{cores: shm.Cores()}
	switch {
	case e.cfg.TCPOnly || len(neighbours) == 1:
	case e.group.InProcess():
		mine.shares = true
		if e.rank == neighbours[0] {
			processes.Store(key(e.rank), newProcess(g))
			defer processes.Delete(key(e.rank))
		}
	case e.cfg.Heap.File() != nil:
		var err error
		mine.offset, err = e.cfg.Heap.Reserve(g.size())
		mine.shares = err == nil
	}
	infos, err := e.group.Exchange(ctx, mine.encode())
	if err != nil {
		return nil, err
	}
	e.waiter = e.newWaiter(neighbours, infos)

	h := &host{geometry: g}
	if mine.shares {
		first := neighbours[slices.IndexFunc(neighbours, func(r int) bool { return decodeHostInfo(infos[r]).shares })]
		if err := e.findSegment(h, key(first), decodeHostInfo(infos[first]).offset); err != nil {
			e.cfg.Logger.Warn("ccl: cannot map shared memory; using TCP", "rank", e.rank, "error", err)
			mine.shares = false
		}
	}
	if !mine.shares {
		h = &host{geometry: geometryOf(1, true)}
		h.process = newProcess(h.geometry)
		h.segment = h.process.segment
	}
	h.attach()

	// This second exchange also keeps the segment's maker from leaving before the others have found it.
	infos, err = e.group.Exchange(ctx, hostInfo{shares: mine.shares, oversubscribed: e.waiter.oversubscribed}.encode())
	if err != nil {
		_ = h.close() // err is the one to report
		return nil, err
	}
	hosts, numbers := make([]int, e.size), map[string]int{}
	for r, m := range members {
		name := "shared " + m.Host
		if !decodeHostInfo(infos[r]).shares {
			name = fmt.Sprint("alone ", r)
		}
		if _, known := numbers[name]; !known {
			numbers[name] = len(numbers)
		}
		hosts[r] = numbers[name]
	}
	for r, number := range hosts {
		if number == hosts[e.rank] {
			h.ranks = append(h.ranks, r)
			// The size of a chunk and the use of the central barrier depend on this, so the host's ranks must agree on it.
			e.waiter.oversubscribed = e.waiter.oversubscribed || decodeHostInfo(infos[r]).oversubscribed
		}
	}
	h.me = slices.Index(h.ranks, e.rank)
	e.host, e.waiter.notifier = h, &h.notifiers[h.me]
	return hosts, nil
}

func (e *Engine) findSegment(h *host, key string, offset int64) (err error) {
	if !e.group.InProcess() {
		file := e.cfg.Heap.File()
		h.heap, h.offset, h.views = e.cfg.Heap, offset, shm.NewViews(file)
		h.segment, err = file.Map(offset, h.size())
		return err
	}
	found, _ := processes.Load(key)
	if h.process, _ = found.(*process); h.process == nil {
		return errRevoked
	}
	h.segment = h.process.segment
	return nil
}

// newWaiter chooses how to wait, given the ranks that run on this machine.
func (e *Engine) newWaiter(neighbours []int, infos [][]byte) waiter {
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
		for i, mask := range decodeHostInfo(infos[r]).cores {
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
