package launch

import (
	"fmt"
	"strconv"

	"github.com/ccl/ccl/hal"
)

// Device returns the device of a rank that sees the given number of them, none on a CPU backend, and has not named one.
// It is -1 if the rank's place on its host decides. Its error wraps hal.ErrInvalid.
func (j Job) Device(visible int) (ordinal int, warning string, err error) {
	processes, _ := strconv.Atoi(j.perPod)
	switch {
	case visible > 0 && processes > 1, visible > 1 && (j.perPod == "auto" || j.perPod == "gpu"):
		return 0, "", fmt.Errorf("%w: the pod sees %d devices, and %s", hal.ErrInvalid, visible, needsTorchrun(j.perPod))
	case processes > 1: // by default the number of the pod's CPUs, all of which one process can use
		warning = needsTorchrun(j.perPod)
	case visible == 1 && !j.PhysicalDevice: // the scheduler shows each rank only its own
		return 0, "", nil
	}
	return j.LocalRank, warning, nil
}
