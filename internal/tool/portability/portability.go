// Package portability judges the calls that a program made against several products, for ccl caps --trace.
// It asks the rules that a communicator would, so its answers are those of a run.
package portability

import (
	"slices"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/internal/executor/lower"
	"github.com/ccl/ccl/internal/rules/matrix"
	"github.com/ccl/ccl/internal/trace/analysis"
)

// Report is the verdicts on a program's calls.
type Report struct {
	OK       bool      `json:"ok"` // no call is refused, and there are no gaps
	Policy   string    `json:"policy"`
	Products []Product `json:"products"`
	Calls    []Call    `json:"calls"`
	Gaps     []string  `json:"gaps"`    // see analysis.Summary
	Guessed  bool      `json:"guessed"` // likewise
}

// Product is one column of a Report.
type Product struct {
	Name     string   `json:"name"` // with its mode, if one was named
	Releases []string `json:"releases"`
	Refused  int      `json:"refused"` // how many of the calls
}

// Call is one row of a Report.
type Call struct {
	analysis.Call
	Verdicts []Verdict `json:"verdicts"` // by product
}

// Verdict is a lower.Ruling.
type Verdict struct {
	Verdict  caps.Verdict `json:"verdict"`
	Refused  bool         `json:"refused"`
	Releases []string     `json:"releases"`
	Reason   string       `json:"reason"`
	Instead  string       `json:"instead"`
}

// Judge holds the products to judge by.
type Judge struct {
	policy   string
	targets  []matrix.Target
	products []Product
}

// New returns the Judge for targets, whose ranks, scope and workload each call will replace. Errors wrap hal.ErrInvalid.
func New(targets []matrix.Target, policy string) (*Judge, error) {
	j := &Judge{policy: policy, targets: targets}
	for _, t := range targets {
		rules, err := lower.ProductRules(t, policy)
		if err != nil {
			return nil, err
		}
		if t.Mode != "" {
			t.Product += ":" + t.Mode
		}
		j.products = append(j.products, Product{Name: t.Product, Releases: rules.Releases()})
	}
	return j, nil
}

// Report judges each call on each product. It fails on a scope or workload that there is not.
func (j *Judge) Report(s analysis.Summary) (*Report, error) {
	r := &Report{
		OK: len(s.Gaps) == 0, Policy: j.policy, Products: slices.Clone(j.products), Calls: make([]Call, len(s.Calls)),
		Gaps: append([]string{}, s.Gaps...), Guessed: s.Guessed,
	}
	bySetting := map[analysis.Setting][]*Call{}
	for i, c := range s.Calls {
		r.Calls[i].Call, bySetting[c.Setting] = c, append(bySetting[c.Setting], &r.Calls[i])
	}
	for setting, calls := range bySetting {
		for i, t := range j.targets {
			t.Ranks, t.Scope, t.Workload = setting.Ranks, setting.Scope, setting.Workload
			rules, err := lower.ProductRules(t, j.policy)
			if err != nil {
				return nil, err
			}
			for _, c := range calls {
				ruling := rules.Rule(new(c.Operation()), lower.Use{Training: c.Training, OnHost: c.Training, Enqueue: c.Enqueued})
				if c.Verdicts = append(c.Verdicts, Verdict(ruling)); ruling.Refused {
					r.Products[i].Refused++
					r.OK = false
				}
			}
		}
	}
	return r, nil
}
