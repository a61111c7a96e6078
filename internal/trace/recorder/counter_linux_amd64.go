//go:build !purego

package recorder

import "os"

// counter reads the time-stamp counter.
func counter() uint64

// steadyCounter reports whether the kernel trusts that counter to run evenly, and alike on all cores.
func steadyCounter() bool {
	source, err := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
	return err == nil && string(source) == "tsc\n"
}
