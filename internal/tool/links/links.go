// Package links times the links between the ranks of a job, and names the slow hosts and links.
//
// Rank 0 plans the rounds (plan.go), and gives each rank its steps (timing.go). It compares each link with its class
// (judge.go), has the slow ones timed again, and names what they have in common (blame.go).
package links

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/host"
	"github.com/ccl/ccl/internal/tool/verify"
)

// Config says what to time. All but Product and Alloc must be equal on all ranks.
type Config struct {
	Bytes     int
	Tolerance float64 // the share of its class's usual rate below which a link is slow
	Min       float64 // GB/s below which any link is slow
	All       bool    // time every pair of ranks between hosts
	Alloc     bool    // if it is set on any rank, all use memory from Alloc
	Product   string  // of this rank
	// Progress, unless nil, is called before each round.
	Progress func(what string, done, total int)
}

// Report is what Run found.
type Report struct {
	OK        bool               `json:"ok"`
	Bytes     int                `json:"bytes"`
	Call      string             `json:"call"`   // "send", or "allgather" where a product has none
	Memory    string             `json:"memory"` // "slice" or "alloc"
	Tolerance float64            `json:"tolerance"`
	Min       float64            `json:"min"`
	Rounds    int                `json:"rounds"` // that time each link once; some are then repeated
	Places    []verify.RankPlace `json:"places"`
	Classes   []*Class           `json:"classes"`
	Links     []*Link            `json:"links"`
	Findings  []Finding          `json:"findings"`

	hosts []string // for people, by node
}

// A Link is one direction between two ranks.
type Link struct {
	From  int     `json:"from"`
	To    int     `json:"to"`
	Class string  `json:"class"`
	Rate  float64 `json:"gbps"`  // the best of its tries, in 10⁹ bytes a second
	Share float64 `json:"share"` // of its class's usual rate
	Slow  bool    `json:"slow"`
	Tries int     `json:"tries"`

	wanted  bool // in the next sweep
	spent   time.Duration
	retimed []float64 // its rate in each sweep after the first
}

// Other programs can make a transfer slow, but never fast. So a link's best time counts, and one that looks slow is timed
// again, in further sweeps, for long enough to outlast such noise.
const (
	longEnough = 3 * time.Second // of a link's transfers
	maxSweeps  = 50
	patience   = 10 * time.Second      // after the first sweep; no further one then begins
	pause      = 20 * time.Millisecond // between sweeps
)

// Run is a collective of two ranks or more. Only rank 0's report has more than OK.
func Run(ctx context.Context, c *ccl.Comm, cfg Config) (*Report, error) {
	t, products, err := newTimer(ctx, c, cfg)
	if err != nil {
		return nil, err
	}
	r := new(Report)
	var rounds []round
	if c.Rank() == 0 {
		r, rounds = newReport(cfg, verify.Places(c), products)
		r.Call, r.Memory = t.call, t.memory
	}
	var deadline time.Time
	for sweep := range maxSweeps {
		if sweep == 1 {
			deadline = time.Now().Add(patience)
		} else if time.Now().After(deadline) && sweep > 1 {
			rounds = nil
		}
		steps, timed := assign(rounds, c.Size())
		mine, err := host.AllToAll(ctx, c, steps)
		if err != nil {
			return nil, err
		}
		if len(mine[0]) == 0 {
			break
		}
		what := "timing the links"
		if sweep > 0 {
			what = fmt.Sprintf("timing the slow links again (%d)", sweep)
			time.Sleep(pause)
		}
		samples := make([][]sample, c.Size())
		if samples[0], err = t.sweep(ctx, what, mine[0]); err != nil {
			return nil, err
		}
		if samples, err = host.AllToAll(ctx, c, samples); err != nil {
			return nil, err
		}
		for rank, links := range timed {
			for i, l := range links {
				l.add(samples[rank][i], cfg.Bytes)
			}
		}
		r.judge()
	}
	r.acquit()
	r.blame()
	ok := []bool{!slices.ContainsFunc(r.Links, func(l *Link) bool { return l.Slow })}
	err = host.AllReduce(ctx, c, ok, func(a, b bool) bool { return a && b })
	r.OK = ok[0]
	return r, err
}

// newReport plans the rounds, and returns them with a report whose links have yet to be timed.
func newReport(cfg Config, places []verify.RankPlace, products []string) (*Report, []round) {
	rounds := plan(places, cfg.All)
	r := &Report{
		Bytes: cfg.Bytes, Tolerance: cfg.Tolerance, Min: cfg.Min, Rounds: len(rounds),
		Places: places, Findings: []Finding{}, hosts: verify.HostNames(places),
	}
	r.classify(rounds, products)
	return r, rounds
}

func (l *Link) add(s sample, bytes int) {
	rate := float64(bytes) / float64(max(s.Best, 1))
	if l.Rate = max(l.Rate, rate); l.Tries > 0 {
		l.retimed = append(l.retimed, rate)
	}
	l.Tries += s.Tries
	l.spent += s.Total
}
