package cann

import (
	"fmt"
	"strings"

	"github.com/ccl/ccl/hal"
)

// Unset is the value of an HcclCommConfig field that leaves the choice to the environment.
const Unset = 0xffffffff

// Options are the fields of HcclCommConfig that carry our settings.
type Options struct {
	Mode          uint32 // hcclOpExpansionMode; 0 follows the environment
	Deterministic uint32 // hcclDeterministic, or Unset
}

// Capability returns the least result of HcclGetCommConfigCapability with which the library reads every field
// that o sets. It is 0 if o sets none, and then no HcclCommConfig is needed.
func (o Options) Capability() uint32 {
	switch {
	case o.Mode != 0:
		return 4
	case o.Deterministic != Unset:
		return 2
	}
	return 0
}

// NewOptions passes on the settings that HCCL would not itself read from the environment.
// It refuses a mode that only the environment can select, which HCCL would ignore without a word.
func NewOptions(s hal.Settings, product string, getenv func(string) string) (Options, error) {
	o := Options{Deterministic: Unset}
	// Where the variable already agrees it stays in charge, since 1 would weaken "strict".
	env := strings.ToLower(getenv("HCCL_DETERMINISTIC"))
	switch on := env == "true" || env == "strict"; {
	case s.Deterministic && !on:
		o.Deterministic = 1
	case !s.Deterministic && on:
		o.Deterministic = 0
	}
	if s.Mode == "" || s.Mode == getenv("HCCL_OP_EXPANSION_MODE") {
		return o, nil
	}
	if o.Mode = modeValue(strings.ToUpper(s.Mode), product); o.Mode == 0 {
		return o, fmt.Errorf("%w: on this chip HCCL takes the expansion mode %q only from the environment, if at all; "+
			"set HCCL_OP_EXPANSION_MODE in place of WithMode", hal.ErrInvalid, s.Mode)
	}
	return o, nil
}

func modeValue(mode, product string) uint32 {
	switch {
	case mode == "HOST" && !is950(product):
		return 1
	case mode == "AI_CPU" && product != Duo, mode == "AICPU_TS" && is950(product):
		return 2
	case mode == "AIV":
		return 3
	case mode == "CCU_MS" && is950(product):
		return 5
	case mode == "CCU_SCHED" && is950(product):
		return 6
	}
	return 0
}
