package mixed_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/executor/lower"
	"github.com/ccl/ccl/internal/executor/mixed"
	"github.com/ccl/ccl/internal/test/simulator"
	"github.com/ccl/ccl/internal/tool/verify"
)

// metered is a mixed job whose bridge counts the bytes that each rank sends.
type metered struct {
	t       *testing.T
	job     string
	vendors map[byte]simulator.Accelerator
	sent    []atomic.Int64
}

func (*metered) Name() string { return "metered" }
func (m *metered) Probe(s hal.Settings) (hal.Info, error) {
	return simulator.New(simulator.Library{}).Probe(s)
}

func (m *metered) OpenDevice(s hal.Settings, rank int) (hal.Device, error) {
	return m.vendors[m.job[rank]].OpenDevice(s, rank)
}

func (m *metered) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	cfg.Group = meteredGroup{cfg.Group, m}
	runner, err := mixed.New(ctx, m.vendors[m.job[cfg.Group.Rank()]], strings.Split(m.job, ""), "vendor", cfg)
	return asConn{runner}, err
}

// asConn takes every call as it is.
type asConn struct{ *mixed.Runner }

func (asConn) Features() hal.Features                     { return hal.Features{Complete: true} }
func (asConn) Has(hal.Kind, hal.DType, hal.ReduceOp) bool { return true }

func (c asConn) Submit(ctx context.Context, _ hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	return 0, c.Do(ctx, ops, lower.Use{})
}

type meteredGroup struct {
	hal.Group
	m *metered
}

func (g meteredGroup) Host(ctx context.Context) (hal.Conn, error) {
	conn, err := g.Group.Host(ctx)
	return meteredConn{conn, g.m, g.Rank()}, err
}

type meteredConn struct {
	hal.Conn
	m    *metered
	rank int
}

func (c meteredConn) Submit(ctx context.Context, s hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	for _, op := range ops {
		c.m.sent[c.rank].Add(int64(op.Src.Size))
		assert.True(c.m.t, op.Kind.PointToPoint(), "the bridge ran %v", op.Kind)
		assert.NotEqual(c.m.t, c.m.job[c.rank], c.m.job[op.Peer], "the bridge was used within a group")
	}
	return c.Conn.Submit(ctx, s, ops)
}

// bridgeBytes runs one case and returns what each rank sent over the bridge.
func bridgeBytes(t *testing.T, job string, cs verify.Case) (sent []int, total int) {
	t.Helper()
	m := &metered{t: t, job: job, vendors: vendors(t), sent: make([]atomic.Int64, len(job))}
	require.NoError(t, ccl.Run(t.Context(), len(job), func(ctx context.Context, c *ccl.Comm) error {
		trials, err := verify.NewWorkspace(c).Load(ctx, cs)
		if err != nil {
			return err
		}
		return trials[0].Do(ctx)
	}, func(s *config.Settings) { s.Instance = m }))
	for rank := range m.sent {
		sent = append(sent, int(m.sent[rank].Load()))
		total += sent[rank]
	}
	return sent, total
}

// The formulas are those of docs/mixed.md.
func TestBridgeBytes(t *testing.T) {
	mixed.UseChunks(t, 1440)
	const (
		job   = "nanmna" // groups of 3, 2 and 1
		n, k  = len(job), 3
		count = 1001
		part  = 4 * count
	)
	for kind, want := range map[hal.Kind]int{
		hal.AllReduce: 2 * (k - 1) * part, hal.Reduce: (k - 1) * part, hal.Broadcast: (k - 1) * part,
		hal.AllGather: (k - 1) * n * part, hal.AllGatherV: (k - 1) * n * part,
		hal.ReduceScatter: (k - 1) * n * part, hal.ReduceScatterV: (k - 1) * n * part,
		hal.Gather: (n - 2) * part, hal.Scatter: (n - 2) * part,
		hal.AllToAll: (n*n - 3*3 - 2*2 - 1) * part, hal.AllToAllV: (n*n - 3*3 - 2*2 - 1) * part,
	} {
		_, total := bridgeBytes(t, job, verify.Case{Kind: kind, DType: hal.Float32, Op: hal.Sum, Count: count, Root: 1})
		assert.Equal(t, want, total, kind)
	}

	_, total := bridgeBytes(t, job, verify.Case{Kind: hal.AllReduce, DType: hal.Float16, Op: hal.Avg, Count: count})
	assert.Equal(t, (k-1)*(4+2)*count, total, "partial sums are float32, and results float16")

	const size = 3 * 1440
	sent, _ := bridgeBytes(t, job, verify.Case{Kind: hal.AllReduce, DType: hal.Float32, Op: hal.Sum, Count: size / 4})
	even := slices.Repeat([]int{2 * (k - 1) * size / k}, n)
	for rank := range even {
		even[rank] /= strings.Count(job, job[rank:rank+1])
	}
	assert.Equal(t, even, sent, "each group's share is spread evenly over its ranks")
}
