package lower

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// Capabilities is everything that verdicts and routes depend on. It is the same on all ranks, and travels as JSON.
type Capabilities struct {
	Target matrix.Target // with no Product, Offers alone decides
	Policy string
	Offers []byte // a bit for each call that every rank's library has, at callIndex

	AnyRelease bool // see hal.Features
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

// offers returns the calls that conn has, laid out as Capabilities.Offers.
func offers(conn hal.Conn) []byte {
	set := make([]byte, (calls+7)/8)
	offer := func(k hal.Kind, dtype hal.DType, op hal.ReduceOp) {
		if i := callIndex(k, dtype, op); conn.Has(k, dtype, op) {
			set[i/8] |= 1 << (i % 8)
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
	return set
}

// agree compares the ranks' settings, and narrows the calls on offer to those that all of them have.
func agree(ctx context.Context, cfg Config) (Capabilities, error) {
	features := cfg.Conn.Features()
	target := matrix.Target{Ranks: cfg.Group.Size()}
	if features.Product != "" {
		target = matrix.TargetOf(features.Product, features.Release, cfg.Settings, cfg.Group)
		// Ranks may spell one thing in two ways. A bad name is reported by NewRules, after the ranks have met.
		if profile, err := matrix.Resolve(target); err == nil {
			target = profile.Target
		}
	}
	mine := Capabilities{Target: target, Policy: cmp.Or(cfg.Policy, "vendor"), Offers: offers(cfg.Conn), AnyRelease: features.AnyRelease}
	err := mine.exchange(ctx, cfg.Group, cfg.Settings, []setting{
		{"the product (GOCCL_PRODUCT)", target.Product},
		{"the release (GOCCL_RELEASE)", target.Release},
		{"the expansion mode (HCCL_OP_EXPANSION_MODE)", target.Mode},
		{"determinism (HCCL_DETERMINISTIC)", strconv.FormatBool(target.Deterministic)},
		{"the use of streams", strconv.FormatBool(features.Streams)},
	}, func(_ int, theirs Capabilities) {
		mine.AnyRelease = mine.AnyRelease || theirs.AnyRelease
		for i, bits := range theirs.Offers {
			mine.Offers[i] &= bits
		}
	})
	return mine, err
}

// Share shows visit the Capabilities of each rank of g, whose libraries may differ. It is collective, and fails with
// hal.ErrMismatch unless the ranks agree on the settings that belong to no library.
func (c Capabilities) Share(ctx context.Context, g hal.Group, s hal.Settings, visit func(rank int, theirs Capabilities)) error {
	return c.exchange(ctx, g, s, nil, visit)
}

// setting is a value that ranks must share, with its default filled in and in its canonical spelling.
type setting struct{ name, value string }

// description is what a rank says of itself.
type description struct {
	Capabilities
	Values []string // of the settings, in order
}

// exchange is Share, which also compares the settings of one library.
func (c Capabilities) exchange(ctx context.Context, g hal.Group, s hal.Settings, library []setting, visit func(int, Capabilities)) error {
	settings := slices.Concat(library, []setting{
		{"the policy (GOCCL_POLICY)", c.Policy},
		{"the workload (GOCCL_WORKLOAD)", cmp.Or(s.Workload, matrix.Workloads()[0])},
		{"the scope (GOCCL_SCOPE)", matrix.TargetOf("", "", s, g).Scope},
	})
	mine := description{Capabilities: c}
	for _, each := range settings {
		mine.Values = append(mine.Values, each.value)
	}
	text, err := json.Marshal(mine)
	if err != nil {
		return err
	}
	all, err := g.Exchange(ctx, text)
	if err != nil {
		return err
	}
	var first, theirs description
	for rank, text := range all {
		if rank == 0 || !bytes.Equal(text, all[rank-1]) {
			theirs = description{}
			if json.Unmarshal(text, &theirs) != nil || len(theirs.Offers) != len(c.Offers) || len(theirs.Values) != len(settings) {
				return mismatch(rank, "rank %d did not describe its library", rank)
			}
		}
		if rank == 0 {
			first = theirs
		}
		for i, value := range theirs.Values {
			if value != first.Values[i] {
				return mismatch(rank, "%s is %q on rank 0, but %q on rank %d", settings[i].name, first.Values[i], value, rank)
			}
		}
		visit(rank, theirs.Capabilities)
	}
	return nil
}

func mismatch(rank int, format string, args ...any) error {
	return &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank}, Text: fmt.Sprintf(format, args...)}
}
