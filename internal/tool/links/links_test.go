package links

import (
	"context"
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/tool/verify"
)

// cluster returns the places of hosts with these numbers of ranks.
func cluster(ranks ...int) (places []verify.RankPlace) {
	for node, n := range ranks {
		for device := range n {
			places = append(places, verify.RankPlace{Rank: len(places), Node: node, Host: fmt.Sprint("h", node), Backend: "fake", Device: device})
		}
	}
	return places
}

func even(hosts, ranks int) []verify.RankPlace { return cluster(slices.Repeat([]int{ranks}, hosts)...) }

func TestPlanTimesDisjointPairsOnce(t *testing.T) {
	for _, places := range [][]verify.RankPlace{even(1, 2), even(1, 7), even(2, 1), even(5, 1), even(6, 4), cluster(3, 1, 2, 8, 1)} {
		for _, all := range []bool{false, true} {
			timed, reached := map[[2]int]int{}, map[[2]int]bool{}
			for _, pairs := range plan(places, all) {
				require.NotEmpty(t, pairs)
				busy := map[string]bool{}
				for _, p := range pairs {
					for _, l := range p {
						from, to := places[l.From], places[l.To]
						user := fmt.Sprint(l.From)
						if from.Node != to.Node {
							user = from.Host
						}
						require.False(t, busy[user], "%s is in two pairs", user)
						busy[user], reached[[2]int{l.From, to.Node}] = true, true
						timed[[2]int{l.From, l.To}]++
					}
				}
			}
			for _, from := range places {
				for _, to := range places {
					switch times := timed[[2]int{from.Rank, to.Rank}]; {
					case from == to:
						assert.Zero(t, times)
					case all || from.Node == to.Node || from.Device == to.Device:
						assert.Equal(t, 1, times)
					default:
						assert.True(t, reached[[2]int{from.Rank, to.Node}], "every rank meets every other host")
					}
				}
			}
		}
	}
}

func TestRoundsGrowNoFasterThanTheHosts(t *testing.T) {
	for _, hosts := range []int{1, 2, 3, 16, 65} {
		assert.LessOrEqual(t, len(plan(even(hosts, 1), false)), hosts)
		assert.LessOrEqual(t, len(plan(even(hosts, 8), false)), 8*hosts+7)
	}
}

// judged returns the report on links that run at 30 GB/s within a host and at 3 between hosts, or at a third if slow.
func judged(places []verify.RankPlace, minimum float64, slow func(from, to verify.RankPlace) bool) *Report {
	r, _ := newReport(Config{Bytes: 1 << 20, Tolerance: 0.7, Min: minimum}, places, make([]string, len(places)))
	for _, l := range r.Links {
		if l.Rate = 30; r.leavesHost(l) {
			l.Rate = 3
		}
		if slow(places[l.From], places[l.To]) {
			l.Rate /= 3
		}
	}
	r.judge()
	r.blame()
	return r
}

func TestFindingsNameTheFewestCauses(t *testing.T) {
	type place = verify.RankPlace
	host := func(nodes ...int) func(a, b place) bool {
		return func(a, b place) bool {
			return a.Node != b.Node && (slices.Contains(nodes, a.Node) || slices.Contains(nodes, b.Node))
		}
	}
	mixed := even(4, 1)
	mixed[2].Backend, mixed[3].Backend = "hccl", "hccl"
	for _, test := range []struct {
		places  []place
		minimum float64
		slow    func(from, to place) bool
		want    string
	}{
		{even(4, 2), 0, host(), ""},
		{even(3, 1), 0, host(1), "host h1 is slow to and from other hosts: 1.00 GB/s, 33% of the usual 3.00"},
		{even(6, 2), 0, host(1, 4), "host h1 is slow to and from.*\nhost h4 is slow to and from.*"},
		{even(4, 8), 0, func(a, b place) bool { return a.Node == 3 && b.Node != 3 }, "host h3 sends slowly to other hosts.*"},
		{even(2, 1), 0, func(a, _ place) bool { return a.Rank == 1 }, `the link from rank 1 \(h1, device 0\) to rank 0 \(h0, device 0\) is slow.*`},
		{even(3, 1), 0, func(a, b place) bool { return a.Rank+b.Rank == 3 }, "the link between rank 1 .* and rank 2 .* both ways.*"},
		{even(4, 4), 0, func(a, b place) bool { return b.Rank == 6 && a.Node != 1 }, `rank 6 \(h1, device 2\) receives slowly from other hosts.*`},
		{even(1, 3), 0, func(a, b place) bool { return a.Rank == 1 || b.Rank == 1 }, "rank 1 .* to and from the other ranks of its host.*"},
		{even(2, 4), 0, func(a, b place) bool { return a.Node+b.Node == 2 }, "host h1 is slow between its own ranks.*"},
		{even(5, 1), 0, func(a, b place) bool { return host(0)(a, b) || a.Rank == 2 && b.Rank == 3 }, "host h0 .*\nthe link from rank 2 .* to rank 3 .*"},
		{even(4, 2), 5, host(), "links between hosts are slow in general: 3.00 GB/s, below the minimum of 5"},
		{even(4, 2), 5, host(2), "links between hosts are slow in general.*\nhost h2 .*"},
		{mixed, 0, func(a, b place) bool { return a.Backend != b.Backend }, ""},
	} {
		var texts []string
		for _, f := range judged(test.places, test.minimum, test.slow).Findings {
			texts = append(texts, f.Text)
		}
		assert.Regexp(t, "^"+test.want+"$", strings.Join(texts, "\n"))
	}
}

func text(t *testing.T, r *Report) string {
	var b strings.Builder
	require.NoError(t, r.WriteText(&b))
	return b.String()
}

func TestTheMatrixHasRanksOrElseHosts(t *testing.T) {
	slow := func(a, b verify.RankPlace) bool { return a.Device == 1 && a.Node == 0 && b.Node == 1 }
	assert.Contains(t, text(t, judged(even(2, 2), 0, slow)), `
           0     1     2     3
0 h0:0     .  30.0  3.00     .
1 h0:1  30.0     .     .  1.00*
2 h1:0  3.00     .     .  30.0
3 h1:1     .  3.00  30.0     .
`)
	assert.Contains(t, text(t, judged(even(2, 9), 0, slow)), `
         0     1
0 h0  30.0  1.00*
1 h1  3.00  30.0
`)
}

func TestHostNamesStayText(t *testing.T) {
	places := even(5, 1)
	for i, name := range []string{`</text><script>&"%d`, "a\nOK\x1b[2J\xff\u202e", "twin", "twin", ""} {
		places[i].Host = name
	}
	r := judged(places, 0, func(a, _ verify.RankPlace) bool { return a.Rank < 2 })
	var svg struct {
		Texts []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(r.Plot(), &svg))
	for _, shown := range []string{text(t, r), strings.Join(svg.Texts, "\n")} {
		for _, want := range []string{`host </text><script>&"%d sends`, `host "a\nOK\x1b[2J\xff\u202e" sends`, "twin[node 3]:0", " [node 4]:0"} {
			assert.Contains(t, shown, want)
		}
		assert.NotContains(t, shown, "\x1b")
	}
}

// paced is a backend on which receiving takes as long as delay says. It is given how many messages came before on that link.
type paced struct {
	delay func(from, to, earlier int) time.Duration
}

func (paced) Name() string                         { return "paced" }
func (paced) Probe(hal.Settings) (hal.Info, error) { return hal.Info{}, nil }

func (p paced) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	conn, err := cfg.Group.Host(ctx)
	return pacedConn{conn, p, cfg.Group.Rank(), map[int]int{}}, err
}

type pacedConn struct {
	hal.Conn
	paced
	rank     int
	received map[int]int
}

func (c pacedConn) Submit(ctx context.Context, s hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	if op := ops[0]; op.Kind == hal.Recv && op.Count > 1 {
		time.Sleep(c.delay(op.Peer, c.rank, c.received[op.Peer]))
		c.received[op.Peer]++
	}
	return c.Conn.Submit(ctx, s, ops)
}

func TestOnlyALinkThatStaysSlowIsNamed(t *testing.T) {
	backend := paced{func(from, to, earlier int) time.Duration {
		if from == 2 && to == 0 || from == 0 && to == 1 && earlier < 2*tries {
			return 300 * time.Millisecond
		}
		return 10 * time.Millisecond
	}}
	require.NoError(t, ccl.Run(t.Context(), 3, func(ctx context.Context, c *ccl.Comm) error {
		r, err := Run(ctx, c, Config{Bytes: 100, Tolerance: 0.25})
		if err != nil {
			return err
		}
		assert.False(t, r.OK)
		if c.Rank() == 0 && assert.Len(t, r.Findings, 1) {
			assert.Equal(t, []int{2, 0}, r.Findings[0].Ranks)
			assert.Greater(t, r.Links[0].Tries, 2*tries, "from 0 to 1")
		}
		return nil
	}, func(s *config.Settings) { s.Instance = backend }))
}

func TestAQuickLinkIsTriedMoreOften(t *testing.T) {
	for best, want := range map[time.Duration]int{time.Second: 3, 2 * time.Millisecond: 10, time.Microsecond: 30} {
		s := sample{Best: best}
		for !s.enough() {
			s.Tries++
		}
		assert.Equal(t, want, s.Tries, best)
	}
}

func TestAStallOfTheWholeFirstSweepIsTimedAgain(t *testing.T) {
	r := judged(even(2, 1), 0, func(a, _ verify.RankPlace) bool { return a.Rank == 0 })
	slow := r.Links[0]
	slow.spent = 2 * longEnough
	r.judge()
	assert.True(t, slow.wanted)
	slow.retimed = []float64{slow.Rate}
	r.judge()
	assert.False(t, slow.wanted)
}

func TestALinkThatKeepsUpWithItsControlIsNotSlow(t *testing.T) {
	for control, want := range map[[3]float64]bool{{1.1, 1.2, 1.3}: false, {0.9, 3, 0.8}: false, {2.9, 0.5, 2}: true} {
		r := judged(even(2, 1), 0, func(a, _ verify.RankPlace) bool { return a.Rank == 0 })
		require.True(t, r.Links[0].wanted && r.Links[1].wanted)
		r.Links[0].retimed, r.Links[1].retimed = []float64{1}, control[:]
		r.acquit()
		assert.Equal(t, want, r.Links[0].Slow)
	}
}
