// Package mixed joins ranks that use different backends or products into one communicator. The ranks of each form a
// group that uses its own library, and ccl's host engine is the bridge between the groups.
package mixed

import (
	"context"
	"errors"
	"fmt"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/executor/lower"
)

// chunkBytes is how much of a call's vector is at one step of the pipeline at a time.
var chunkBytes = 4 << 20

// New connects a communicator in which rank i is in the group names[i], and this rank uses own. It is collective.
// policy is a value of GOCCL_POLICY, and cfg.Device is one of own's, or nil if it has none.
func New(ctx context.Context, own hal.Backend, names []string, policy string, cfg hal.Config) (*Runner, error) {
	if len(names) != cfg.Group.Size() {
		return nil, fmt.Errorf("%w: %d group names for %d ranks", hal.ErrInvalid, len(names), cfg.Group.Size())
	}
	r := &Runner{layout: newLayout(names, cfg.Group.Rank()), chunk: chunkBytes, copier: scratch.NewCopier(cfg.Device)}
	if err := r.connect(ctx, own, policy, cfg); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Runner) connect(ctx context.Context, own hal.Backend, policy string, cfg hal.Config) error {
	world := cfg.Group
	bridge, err := world.Host(ctx)
	if err != nil {
		return err
	}
	r.bridge = bridge
	if cfg.Group, err = world.Subgroup(ctx, r.members()); err != nil {
		return err
	}
	cfg.World = false
	conn, err := own.Open(ctx, cfg)
	if err != nil {
		return r.inWorld(err)
	}
	r.own, err = lower.New(ctx, lower.Config{Conn: conn, Device: cfg.Device, Group: cfg.Group, Settings: cfg.Settings, Policy: policy})
	if err != nil {
		return errors.Join(r.inWorld(err), conn.Close())
	}
	if conn.Features().Streams {
		r.device = cfg.Device
	}
	return r.learnRules(ctx, world, cfg.Settings)
}

// learnRules gives this rank the rules of every group, so that all ranks reach the same verdicts unaided.
func (r *Runner) learnRules(ctx context.Context, world hal.Group, s hal.Settings) error {
	all := make([]lower.Capabilities, len(r.groups))
	err := r.own.Capabilities().Share(ctx, world, s, func(rank int, theirs lower.Capabilities) { all[r.groupOf[rank]] = theirs })
	for g := 0; g < len(all) && err == nil; g++ {
		r.groups[g].rules, err = lower.NewRules(all[g])
	}
	return err
}
