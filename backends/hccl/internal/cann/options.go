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
	BufferMiB     uint32 // hcclBufferSize, or Unset
}

// Capability returns the least result of HcclGetCommConfigCapability with which the library reads a communicator's
// name and every field that o sets.
func (o Options) Capability() uint32 {
	if o.Mode != 0 {
		return 4
	}
	return 3
}

// NewOptions passes on the settings that HCCL would not itself read from the environment. release is the library's.
// It refuses a mode that only the environment can select, which HCCL would ignore without a word.
func NewOptions(s hal.Settings, product, release string, getenv func(string) string) (Options, error) {
	o := Options{Deterministic: Unset, BufferMiB: Unset}
	if s.BufferSize > 0 {
		mib := uint64(s.BufferSize-1)>>20 + 1
		if mib >= Unset {
			return o, fmt.Errorf("%w: HCCL cannot have a buffer of %d bytes", hal.ErrInvalid, s.BufferSize)
		}
		o.BufferMiB = uint32(mib)
	}
	// Where the variable already agrees it stays in charge, since 1 would weaken "strict".
	env := strings.ToLower(getenv("HCCL_DETERMINISTIC"))
	switch on := env == "true" || env == "strict"; {
	case s.Deterministic && !on:
		o.Deterministic = 1
	case !s.Deterministic && on:
		o.Deterministic = 0
	}
	mode, envMode := strings.ToUpper(s.Mode), getenv("HCCL_OP_EXPANSION_MODE")
	if mode == "" || s.Mode == envMode || mode == envMode {
		return o, nil
	}
	o.Mode = modeValue(mode, product)
	ok := o.Mode != 0
	if ok && mode != "AIV" && !is950(product) && strings.HasPrefix(release, "8.") {
		o.Mode, ok = modeValueBefore9(mode, envMode, product)
	}
	if !ok {
		return o, fmt.Errorf("%w: on this chip CANN %s takes the expansion mode %q only from the environment, if at all; "+
			"set HCCL_OP_EXPANSION_MODE in place of WithMode", hal.ErrInvalid, release, s.Mode)
	}
	return o, nil
}

// modeValueBefore9 is for HOST and AI_CPU on CANN 8, whose configuration can only turn AIV on, or off with 1.
// What runs in AIV's place is up to the environment.
func modeValueBefore9(mode, envMode, product string) (value uint32, ok bool) {
	usual := "HOST"
	if product == A3 {
		usual = "AI_CPU"
	}
	if envMode == "AIV" {
		return 1, mode == usual
	}
	return 0, mode == usual && envMode == ""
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
