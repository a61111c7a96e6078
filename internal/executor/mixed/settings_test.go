package mixed_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/executor/mixed"
	"github.com/ccl/ccl/internal/test/simulator"
)

// unequal is a job with an Atlas A2 group for each letter, whose last rank has settings of its own.
type unequal struct {
	*simulator.Host
	job    string
	last   hal.Settings
	policy string
}

// released reports the release that the settings give.
type released struct {
	hal.Conn
	release string
}

func (r released) Features() hal.Features {
	return hal.Features{Product: "atlas-a2", Release: r.release}
}

type releasing struct{ *simulator.Host }

func (r releasing) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	conn, err := r.Host.Open(ctx, cfg)
	return released{conn, cfg.Release}, err
}

func (u unequal) Open(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	policy := "vendor"
	if cfg.Group.Rank() == len(u.job)-1 {
		u.last.Logger = cfg.Logger
		cfg.Settings, policy = u.last, u.policy
	}
	runner, err := mixed.New(ctx, releasing{u.Host}, strings.Split(u.job, ""), policy, cfg)
	return asConn{runner}, err
}

func TestSettingsAreComparedByTheirMeaning(t *testing.T) {
	for _, tc := range []struct {
		last         hal.Settings
		policy       string
		differs      string
		onlyInAGroup bool
	}{
		{last: hal.Settings{Release: "8.1.RC1", Mode: "host", Scope: "server", Workload: "inference"}},
		{last: hal.Settings{Release: "8.5"}, differs: `(GOCCL_RELEASE) is "8.1" on rank 0, but "8.5" on rank 1`, onlyInAGroup: true},
		{last: hal.Settings{Mode: "AIV"}, differs: "HCCL_OP_EXPANSION_MODE", onlyInAGroup: true},
		{last: hal.Settings{Deterministic: true}, differs: "HCCL_DETERMINISTIC", onlyInAGroup: true},
		{last: hal.Settings{Scope: "cluster"}, differs: "GOCCL_SCOPE"},
		{last: hal.Settings{Workload: "training"}, differs: "GOCCL_WORKLOAD"},
		{policy: "strict", differs: "GOCCL_POLICY"},
	} {
		for _, job := range []string{"aa", "ab"} {
			backend := unequal{simulator.NewHost(simulator.Library{}), job, tc.last, tc.policy}
			err := ccl.Run(t.Context(), 2, func(context.Context, *ccl.Comm) error { return nil }, func(s *config.Settings) { s.Instance = backend })
			if tc.differs == "" || tc.onlyInAGroup && job == "ab" {
				assert.NoError(t, err, job)
				continue
			}
			assert.ErrorIs(t, err, ccl.ErrMismatch, job)
			assert.ErrorContains(t, err, tc.differs, job)
		}
	}
}
