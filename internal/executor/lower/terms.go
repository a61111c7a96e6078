package lower

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// Terms is everything that verdicts and routes depend on. It is the same on all ranks, and travels as JSON.
type Terms struct {
	Target  matrix.Target // with no Product, Offers alone decides
	Policy  string
	Streams bool
	Offers  []byte // a bit for each call that every rank's library has, at callIndex
}

// The bounds of hal's enumerations, with their zero values.
const (
	kinds   = int(hal.Barrier) + 1
	dtypes  = int(hal.Float8E5M2) + 1
	reduces = int(hal.Avg) + 1
	calls   = kinds * dtypes * reduces
)

func callIndex(k hal.Kind, t hal.DType, op hal.ReduceOp) int {
	return (int(k)*dtypes+int(t))*reduces + int(op)
}

// Target returns what the matrix needs to know about a communicator on a product.
// Unless the settings give a scope, several hosts count as a cluster, whose rules are the narrowest.
func Target(product, release string, s hal.Settings, g hal.Group) matrix.Target {
	scope := "server"
	if slices.Contains(g.Hosts(), 1) {
		scope = "cluster"
	}
	if p, err := matrix.FindProduct(product); err == nil && p.Library != "hccl" {
		s.Mode, s.Deterministic = "", false // HCCL's variables mean nothing to other libraries
	}
	return matrix.Target{
		Product: product, Release: release, Mode: s.Mode, Scope: cmp.Or(s.Scope, scope), Workload: s.Workload,
		Deterministic: s.Deterministic, Ranks: g.Size(),
	}
}

func localTerms(cfg Config) Terms {
	features := cfg.Conn.Features()
	t := Terms{
		Target: matrix.Target{Ranks: cfg.Group.Size()},
		Policy: cmp.Or(cfg.Policy, "vendor"), Streams: features.Streams, Offers: make([]byte, (calls+7)/8),
	}
	if features.Product != "" {
		t.Target = Target(features.Product, features.Release, cfg.Settings, cfg.Group)
		// Ranks may spell one thing in two ways. A bad name is reported by NewRules, after the ranks have met.
		if profile, err := matrix.Resolve(t.Target); err == nil {
			t.Target = profile.Target
		}
	}
	offer := func(k hal.Kind, dtype hal.DType, op hal.ReduceOp) {
		if i := callIndex(k, dtype, op); cfg.Conn.Has(k, dtype, op) {
			t.Offers[i/8] |= 1 << (i % 8)
		}
	}
	offer(hal.Barrier, 0, 0)
	for _, k := range hal.Kinds() {
		for _, dtype := range hal.DTypes() {
			switch {
			case k.Reduces():
				for _, op := range hal.ReduceOps() {
					offer(k, dtype, op)
				}
			case k != hal.Barrier:
				offer(k, dtype, 0)
			}
		}
	}
	return t
}

// agree compares the ranks' terms, and narrows the calls on offer to those that all of them have.
func agree(ctx context.Context, cfg Config) (Terms, error) {
	mine, err := json.Marshal(localTerms(cfg))
	if err != nil {
		return Terms{}, err
	}
	all, err := cfg.Group.Exchange(ctx, mine)
	if err != nil {
		return Terms{}, err
	}
	var agreed Terms
	for rank, text := range all {
		var t Terms
		if err := json.Unmarshal(text, &t); err != nil || len(t.Offers) != (calls+7)/8 {
			return Terms{}, &hal.PeerError{
				Err: hal.ErrMismatch, Peers: []int{rank}, Text: fmt.Sprintf("rank %d did not describe its library", rank),
			}
		}
		if rank == 0 {
			agreed = t
		}
		if what, first, other := agreed.difference(t); what != "" {
			return Terms{}, &hal.PeerError{
				Err: hal.ErrMismatch, Peers: []int{rank},
				Text: fmt.Sprintf("the %s is %q on rank 0 but %q on rank %d", what, first, other, rank),
			}
		}
		for i := range t.Offers {
			agreed.Offers[i] &= t.Offers[i]
		}
	}
	return agreed, nil
}

// difference names the first setting in which t and u differ, if any, and gives both values.
func (t Terms) difference(u Terms) (what, inT, inU string) {
	a, b := t.Target, u.Target
	for _, s := range [][3]string{
		{"product", a.Product, b.Product}, {"release", a.Release, b.Release}, {"expansion mode", a.Mode, b.Mode},
		{"scope", a.Scope, b.Scope}, {"workload", a.Workload, b.Workload}, {"policy", t.Policy, u.Policy},
		{"deterministic setting", fmt.Sprint(a.Deterministic), fmt.Sprint(b.Deterministic)},
		{"use of streams", fmt.Sprint(t.Streams), fmt.Sprint(u.Streams)},
	} {
		if s[1] != s[2] {
			return s[0], s[1], s[2]
		}
	}
	return "", "", ""
}
