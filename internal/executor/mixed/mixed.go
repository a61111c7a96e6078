// Package mixed joins ranks that use different backends into one communicator. The ranks of each backend form a
// group that uses its own library, and ccl's host engine is the bridge between the groups.
//
// Package ccl uses it by itself when ranks join with different backends. Programs need not import it.
package mixed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/executor/lower"
)

// chunkBytes is how much of a call's vector is at one step of the pipeline at a time.
var chunkBytes = 4 << 20

// New returns the backend of a communicator in which rank i uses the backend names[i], and this rank uses own.
// policy is a value of GOCCL_POLICY. The Config.Device given to Open is one of own's, or nil if it has none.
func New(own hal.Backend, names []string, policy string) hal.Backend {
	return &backend{own: own, names: slices.Clone(names), policy: policy, chunk: chunkBytes}
}

type backend struct {
	own    hal.Backend
	names  []string
	policy string
	chunk  int
}

func (b *backend) Name() string { return "mixed" }

func (b *backend) Probe(s hal.Settings) (hal.Info, error) { return b.own.Probe(s) }

func (b *backend) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	if len(b.names) != cfg.Group.Size() {
		return nil, fmt.Errorf("%w: %d backend names for %d ranks", hal.ErrInvalid, len(b.names), cfg.Group.Size())
	}
	c := &conn{layout: newLayout(b.names, cfg.Group.Rank()), chunk: b.chunk, copier: lower.NewCopier(cfg.Device)}
	if err := b.connect(ctx, c, cfg); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (b *backend) connect(ctx context.Context, c *conn, cfg hal.Config) error {
	world := cfg.Group
	bridge, err := world.Host(ctx)
	if err != nil {
		return err
	}
	c.bridge = bridge
	if cfg.Group, err = world.Subgroup(ctx, c.members()); err != nil {
		return err
	}
	cfg.World = false
	own, err := b.own.Open(ctx, cfg)
	if err != nil {
		return c.inWorld(err)
	}
	c.own = own
	c.runner, err = lower.New(ctx, lower.Config{Conn: own, Device: cfg.Device, Group: cfg.Group, Settings: cfg.Settings, Policy: b.policy})
	if err != nil {
		return c.inWorld(err)
	}
	if own.Features().Streams {
		c.device = cfg.Device
	}
	return c.learnRules(ctx, world)
}

// learnRules gives this rank the rules of every group, so that all ranks reach the same verdicts unaided.
func (c *conn) learnRules(ctx context.Context, world hal.Group) error {
	mine, err := json.Marshal(c.runner.Terms())
	if err != nil {
		return err
	}
	all, err := world.Exchange(ctx, mine)
	if err != nil {
		return err
	}
	for i := range c.groups {
		g := &c.groups[i]
		var terms lower.Terms
		if err := json.Unmarshal(all[g.ranks[0]], &terms); err != nil {
			return fmt.Errorf("%w: the %s ranks did not describe their library: %w", hal.ErrMismatch, g.name, err)
		}
		if policy := c.runner.Terms().Policy; terms.Policy != policy {
			return &hal.PeerError{
				Err: hal.ErrMismatch, Peers: g.ranks,
				Text: fmt.Sprintf("the policy is %q here but %q on the %s ranks", policy, terms.Policy, g.name),
			}
		}
		if g.rules, err = lower.NewRules(terms); err != nil {
			return err
		}
	}
	return nil
}
