//go:build nccl && rccl && mccl && cgo

package xccl_test

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/backends/internal/standin"
	"github.com/ccl/ccl/hal"
)

// A rank is one end of a communicator with nothing of package ccl above it, so a test decides who calls what.
type rank struct {
	hal.Group
	hal.Conn
	device hal.Device
	number int
	hosts  []int
	mail   [][]chan []byte // by sender and receiver
	links  []net.Conn
	breaks atomic.Int32 // calls of hal.Config.Break
}

func (r *rank) Rank() int    { return r.number }
func (r *rank) Size() int    { return len(r.hosts) }
func (r *rank) Hosts() []int { return r.hosts }

func (r *rank) Connect(context.Context) ([]net.Conn, error) { return slices.Clone(r.links), nil }

// Subgroup is good only for Connect.
func (r *rank) Subgroup(_ context.Context, ranks []int) (hal.Group, error) {
	part := new(rank)
	for _, member := range ranks {
		part.links = append(part.links, r.links[member])
	}
	return part, nil
}

func (r *rank) Exchange(_ context.Context, mine []byte) (all [][]byte, _ error) {
	for _, to := range r.mail[r.number] {
		to <- mine
	}
	for _, from := range r.mail {
		all = append(all, <-from[r.number])
	}
	return all, nil
}

func (r *rank) abort(t *testing.T) {
	t.Helper()
	assert.NoError(t, r.Conn.(hal.Aborter).Abort())
	assert.NoError(t, r.Close())
}

// op returns an operation on new memory of size bytes.
func (r *rank) op(t *testing.T, kind hal.Kind, peer, size int) hal.Op {
	t.Helper()
	addr, err := r.device.Alloc(size)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.device.Free(addr)) })
	m := hal.Mem{Addr: addr, Size: size}
	op := hal.Op{Kind: kind, DType: hal.Int8, Peer: peer, Count: size, Dst: m, Src: m}
	if kind.Reduces() {
		op.Reduce = hal.Sum
	}
	return op
}

func (r *rank) do(ctx context.Context, ops ...hal.Op) error {
	ticket, err := r.Submit(ctx, 0, ops)
	if err != nil {
		return err
	}
	return r.Wait(ctx, ticket)
}

// openRanks opens one rank on each of hosts. They are closed when the test ends.
func openRanks(t *testing.T, v standin.Vendor, s hal.Settings, hosts ...int) []*rank {
	t.Helper()
	n := len(hosts)
	ranks, mail := make([]*rank, n), make([][]chan []byte, n)
	for i := range ranks {
		ranks[i] = &rank{device: v.OpenDevice(t, i), number: i, hosts: hosts, mail: mail, links: make([]net.Conn, n)}
		for range n {
			mail[i] = append(mail[i], make(chan []byte, 2))
		}
		for j := range i {
			ranks[i].links[j], ranks[j].links[i] = net.Pipe()
		}
	}
	together(ranks, func(r *rank) {
		var err error
		r.Conn, err = v.New().Open(t.Context(), hal.Config{Settings: s, Group: r, Device: r.device, Break: func(error) { r.breaks.Add(1) }})
		assert.NoError(t, err)
	})
	t.Cleanup(func() { together(ranks, func(r *rank) { assert.NoError(t, r.Close()) }) })
	return ranks
}

func together(ranks []*rank, f func(r *rank)) {
	var all sync.WaitGroup
	for _, r := range ranks {
		all.Go(func() { f(r) })
	}
	all.Wait()
}

// warmUp runs one all-reduce on all ranks, and returns it for each.
func warmUp(t *testing.T, ranks []*rank, size int) (ops []hal.Op) {
	t.Helper()
	for _, r := range ranks {
		ops = append(ops, r.op(t, hal.AllReduce, 0, size))
	}
	together(ranks, func(r *rank) { assert.NoError(t, r.do(t.Context(), ops[r.number])) })
	return ops
}
