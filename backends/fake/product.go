package fake

import (
	"context"
	"errors"
	"fmt"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// product is the engine with only the calls, types and reductions of one product,
// so that the lowering that the hardware would need runs without it.
type product struct {
	hal.Conn
	profile    *matrix.Profile
	anyRelease bool // none was named, so profile is that of the oldest
}

// impersonate makes conn behave as the product in cfg. If it fails, it has closed conn.
func impersonate(conn hal.Conn, cfg hal.Config) (hal.Conn, error) {
	profile, err := matrix.Resolve(matrix.TargetOf(cfg.Product, cfg.Release, cfg.Settings, cfg.Group))
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if cfg.Group.Rank() == 0 {
		cfg.Logger.Debug("ccl: the fake poses as a product", "rules", profile.Describe(), "later_releases_too", cfg.Release == "")
	}
	return &product{Conn: conn, profile: profile, anyRelease: cfg.Release == ""}, nil
}

func (p *product) Features() hal.Features {
	return hal.Features{Product: p.profile.Target.Product, Release: p.profile.Target.Release, AnyRelease: p.anyRelease, Overlap: true}
}

func (p *product) Has(k hal.Kind, t hal.DType, r hal.ReduceOp) bool { return p.profile.Has(k, t, r) }

func (p *product) Submit(ctx context.Context, stream hal.Stream, ops []hal.Op) (hal.Ticket, error) {
	for i := range ops {
		if why := p.refusal(&ops[i]); why != "" {
			// 5 is HCCL's "not supported" and NCCL's "invalid usage".
			return 0, &hal.VendorError{Call: ops[i].Kind.String(), Code: 5, Text: p.profile.Target.Product + " " + why}
		}
	}
	return p.Conn.Submit(ctx, stream, ops)
}

func (p *product) refusal(op *hal.Op) string {
	switch {
	case !p.Has(op.Kind, op.DType, op.Reduce) && op.Kind.Reduces():
		return fmt.Sprintf("has no such call for %s with %s", op.DType, op.Reduce)
	case !p.Has(op.Kind, op.DType, op.Reduce) && op.Kind != hal.Barrier:
		return "has no such call for " + op.DType.String()
	case !p.Has(op.Kind, op.DType, op.Reduce):
		return "has no such call"
	}
	return ""
}

// Abort passes the request on to the engine.
func (p *product) Abort() error {
	if a, ok := p.Conn.(hal.Aborter); ok {
		return a.Abort()
	}
	return nil
}
