package msccl

import (
	"bytes"
	"flag"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

var full = flag.Bool("full", false, "export more numbers of ranks")

func layout(ranks, perHost int) *schedule.Layout {
	hosts := make([]int, ranks)
	for rank := range hosts {
		hosts[rank] = rank / perHost
	}
	return schedule.NewLayout(hosts)
}

func flat(ranks int) *schedule.Layout { return layout(ranks, 1) }

// The vendors' parsers are not XML parsers. They take these lines, with every attribute.
const vendorLine = `^( *(</(algo|gpu|tb)>` +
	`|<algo name="[a-z0-9-]{1,63}" proto="Simple" nchannels="\d+" nchunksperloop="\d+" ngpus="\d+" coll="\w+" inplace="[01]"( outofplace="1")? minBytes="\d+" maxBytes="\d+">` +
	`|<gpu id="\d+" i_chunks="\d+" o_chunks="\d+" s_chunks="\d+">|<tb id="\d+" send="-?\d+" recv="-?\d+" chan="\d+">` +
	`|<step s="\d+" type="\w+" srcbuf="[ios]" srcoff="\d+" dstbuf="[ios]" dstoff="\d+" cnt="\d+" depid="-?\d+" deps="-?\d+" hasdep="[01]"/>)\n)+$`

// runsUnbuffered reports whether a program with no fused steps ends even if each send waits for its receive.
func runsUnbuffered(t *testing.T, p *program) bool {
	steps, err := p.order()
	require.NoError(t, err)
	done := map[*step]bool{nil: true}
	ready := func(s *step) bool {
		return !done[s] && done[s.after] && (s.index == 0 || done[s.block.steps[s.index-1]])
	}
	for before := 0; len(done) > before; {
		before = len(done)
		for _, s := range steps {
			if !s.sends && ready(s) && (s.sender == nil || ready(s.sender)) {
				done[s], done[s.sender] = true, true
			}
		}
	}
	return len(done) == len(steps)+1
}

func exportAndRun(t *testing.T, x Export) *program {
	t.Helper()
	what := fmt.Sprint(x.Kind, " by ", x.Choice, " on ", x.Layout.Size(), " for ", x.Dialect)
	data, err := x.XML()
	require.NoError(t, err, what)
	file, err := Read(bytes.NewReader(data))
	require.NoError(t, err, what)
	require.NoError(t, file.Disorder, what)
	require.Equal(t, x.Dialect, file.Dialect)
	require.Equal(t, x.Root, file.Root, what)
	p, err := parse(bytes.NewReader(data))
	require.NoError(t, err)
	require.NoError(t, tryOut(p, file, 1), what)
	require.True(t, runsUnbuffered(t, p), what)
	for _, g := range p.gpus {
		require.LessOrEqual(t, len(g.blocks), map[Dialect]int{MSCCL: 128, RCCL: 64}[x.Dialect], what)
		for _, b := range g.blocks {
			require.LessOrEqual(t, len(b.steps), map[Dialect]int{MSCCL: 256, RCCL: 64}[x.Dialect], what)
			for _, s := range b.steps {
				require.Less(t, s.count, 72, what)
			}
		}
	}
	return p
}

func TestEveryAlgorithmIsExported(t *testing.T) {
	counts := []int{1, 2, 5}
	if *full {
		counts = []int{3, 4, 6, 7, 8, 12, 16}
	}
	for _, n := range counts {
		for _, kind := range schedule.Kinds() {
			for _, algo := range schedule.Algos() {
				x := Export{Layout: flat(n), Choice: schedule.Choice{Algo: algo}, Kind: kind, Dialect: MSCCL, OutOfPlace: n%2 == 0}
				if kind.Rooted() {
					x.Root = n / 2
				}
				exportAndRun(t, x)
				x.Layout, x.Choice.TwoLevel, x.Choice.Chunks, x.Dialect = layout(n, 2), true, 2, RCCL
				exportAndRun(t, x)
			}
		}
	}
}

func TestBothSendingFirstNeedsBuffering(t *testing.T) {
	p, err := parse(strings.NewReader(sketch("0: s i0 i0, rrc i0 i0")))
	require.NoError(t, err)
	assert.False(t, runsUnbuffered(t, p))
}

func TestExportSpeaksTheDialect(t *testing.T) {
	x := Export{Layout: flat(3), Choice: schedule.Choice{Algo: schedule.Ordered}, Kind: hal.ReduceScatter, MinBytes: 8}
	for _, c := range []struct {
		dialect Dialect
		most    int64
		want    string
	}{
		{MSCCL, 1024, `coll="reduce_scatter" inplace="1" minBytes="8" maxBytes="1025">`},
		{MSCCL, 0, fmt.Sprintf(`inplace="1" minBytes="8" maxBytes="%d">`, int64(math.MaxInt64))},
		{RCCL, 1024, `coll="reducescatter" inplace="1" outofplace="1" minBytes="8" maxBytes="1024">`},
		{RCCL, 0, `minBytes="8" maxBytes="0">`},
	} {
		x.Dialect, x.MaxBytes = c.dialect, c.most
		data, err := x.XML()
		require.NoError(t, err)
		assert.Contains(t, strings.SplitN(string(data), "\n", 2)[0], c.want)
		assert.Regexp(t, vendorLine, string(data))
	}
}

func TestLongThreadBlocksAreSpreadOverChannels(t *testing.T) {
	p := exportAndRun(t, Export{Layout: flat(3), Choice: schedule.Choice{Algo: schedule.Ring, Chunks: 32}, Kind: hal.AllReduce, Dialect: RCCL})
	assert.Greater(t, p.channels, 1)
}

func TestExportRefusesWhatTheFormatCannotExpress(t *testing.T) {
	ordered := schedule.Choice{Algo: schedule.Ordered}
	for want, x := range map[string]Export{
		"no schedule for alltoall":          {Layout: flat(4), Choice: ordered, Kind: hal.AllToAll, Dialect: RCCL},
		"a file holds one algorithm":        {Layout: flat(4), Kind: hal.AllReduce, Dialect: RCCL},
		"thread blocks, and the most is 64": {Layout: flat(33), Choice: ordered, Kind: hal.AllReduce, Dialect: RCCL},
		"and the most is 128":               {Layout: flat(65), Choice: ordered, Kind: hal.AllReduce, Dialect: MSCCL},
		"at most 1024 ranks":                {Layout: flat(1025), Choice: ordered, Kind: hal.AllReduce, Dialect: MSCCL},
	} {
		_, err := x.XML()
		assert.ErrorContains(t, err, want)
	}
}
