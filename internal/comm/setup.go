package comm

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/comm/order"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/config/registry"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/rules/envcheck"
	"github.com/ccl/ccl/internal/rules/matrix"
)

const fakeName = "fake"

// Setup is a backend that can run here, with the settings for it.
type Setup struct {
	Settings *config.Settings
	Backend  hal.Backend
	Info     hal.Info // its Product is the one whose rules apply, as far as that is known before connecting

	order order.Graph // of the ranks of a Run

	schedules       []*schedule.File
	scheduleSummary string // which the ranks compare
}

// Prepare chooses and probes the backend, and checks the settings that depend on it. It talks to no other rank.
func Prepare(s *config.Settings) (*Setup, error) {
	if err := envcheck.Own(s.Logger, os.Environ()); err != nil {
		return nil, err
	}
	if s.Product != "" {
		product, err := matrix.FindProduct(s.Product)
		if err != nil {
			return nil, fmt.Errorf("GOCCL_PRODUCT: %w", err)
		}
		s.Product = product.Name
	}
	candidates, err := candidates(s)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, backend := range candidates {
		info, err := backend.Probe(s.Settings)
		if err == nil {
			setup := &Setup{Settings: s, Backend: backend, Info: info}
			if err := applyProduct(s, backend.Name(), info); err != nil {
				return setup, err
			}
			return setup, setup.loadSchedules()
		}
		if !errors.Is(err, hal.ErrUnavailable) && !errors.Is(err, hal.ErrInvalid) {
			err = fmt.Errorf("%w: %w", hal.ErrUnavailable, err)
		}
		failures = append(failures, fmt.Errorf("%s: %w", backend.Name(), err))
	}
	if s.Backend == "" && s.Instance == nil {
		failures = append(failures, errors.New("a tagged build never falls back by itself; GOCCL_BACKEND=fake runs it on the CPU"))
	}
	return nil, errors.Join(failures...)
}

// candidates lists the backends to try, in order.
func candidates(s *config.Settings) ([]hal.Backend, error) {
	if s.Instance != nil {
		return []hal.Backend{s.Instance}, nil
	}
	var names []string
	var tagged []hal.Backend
	for _, b := range registry.All() {
		if b.Name() == s.Backend {
			return []hal.Backend{b}, nil
		}
		if names = append(names, b.Name()); slices.Contains(registry.Tags(), b.Name()) {
			tagged = append(tagged, b)
		}
	}
	have := strings.Join(names, ", ")
	switch {
	case slices.Contains(registry.Tags(), s.Backend):
		return nil, fmt.Errorf("%w: this program was built without %s; rebuild it with -tags %[2]s, or set GOCCL_BACKEND to one of %s",
			hal.ErrUnavailable, s.Backend, have)
	case s.Backend != "":
		// It is both a bad value and a backend that this build lacks.
		return nil, fmt.Errorf("%w (%w): GOCCL_BACKEND is %q; it accepts %s, and with their build tags %s",
			hal.ErrInvalid, hal.ErrUnavailable, s.Backend, have, strings.Join(registry.Tags(), ", "))
	case tagged != nil:
		return tagged, nil
	}
	return []hal.Backend{registry.Lookup(fakeName)}, nil
}

// applyProduct reads and checks the settings that belong to the product whose rules apply.
func applyProduct(s *config.Settings, backend string, info hal.Info) error {
	target := matrix.Target{Product: info.Product, Release: info.Release, Scope: s.Scope, Workload: s.Workload}
	if target.Product == "" {
		return nil
	}
	profile, err := matrix.Resolve(target)
	if err != nil {
		return fmt.Errorf("GOCCL_PRODUCT, GOCCL_RELEASE or GOCCL_SCOPE: %w", err)
	}
	if profile.Modes() != nil {
		if err := s.LoadAscend(envcheck.Modes()); err != nil {
			return err
		}
		target.Mode, target.Deterministic = s.Mode, s.Deterministic
		if _, err := matrix.Resolve(target); err != nil {
			return fmt.Errorf("HCCL_OP_EXPANSION_MODE or HCCL_DETERMINISTIC: %w", err)
		}
	}
	envcheck.Log(s.Logger, backend, profile.Target.Product, os.Environ())
	return nil
}
