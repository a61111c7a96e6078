package comm

import (
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/launch"
)

// DefaultDevice returns the device that the settings name or the launcher means, or -1 if its place on its host decides.
func (p *Setup) DefaultDevice(job launch.Job) (int, error) {
	s := p.Settings
	if s.Device >= 0 {
		return s.Device, nil
	}
	if locator, ok := p.Backend.(hal.DeviceLocator); ok && job.PhysicalDevice {
		return locator.Ordinal(s.Settings, job.LocalRank)
	}
	ordinal, warning, err := job.Device(len(p.Info.Devices))
	if warning != "" {
		s.Logger.Warn("ccl: " + warning)
	}
	return ordinal, err
}
