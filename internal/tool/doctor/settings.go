package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/launch"
	"github.com/ccl/ccl/internal/launch/ranktable"
	"github.com/ccl/ccl/internal/rules/envcheck"
	"github.com/ccl/ccl/internal/rules/matrix"
)

type option = func(*config.Settings)

func (e *exam) getenv(name string) string {
	for _, entry := range e.Environ {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// loadSettings reports every bad variable of ours, and returns the settings without them.
func (e *exam) loadSettings() *config.Settings {
	good := map[string]string{}
	getenv := func(name string) string { return good[name] }
	settings, _ := config.Load[option](getenv) // the defaults
	for _, name := range config.Names() {
		good[name] = e.getenv(name)
		if s, err := config.Load[option](getenv); err == nil {
			settings = s
		} else {
			delete(good, name)
			e.add(Error, name, plain(err), "correct it, or unset it")
		}
	}
	return settings
}

// checkJob looks at what the launcher says, and whether this rank's device exists.
// If the launcher's variables cannot be used, the result is a job of one rank.
func (e *exam) checkJob(s *config.Settings) launch.Job {
	job, _, err := launch.Detect(e.getenv)
	if err != nil {
		e.add(Error, "launcher", plain(err), "correct the launcher's variables, or set GOCCL_LAUNCHER=none to run alone")
		return launch.Job{Size: 1, LocalRank: -1}
	}
	if e.Launcher = job.Launcher; job.Size > 1 {
		e.Launcher += fmt.Sprintf(", rank %d of %d", job.Rank, job.Size)
	}
	if job.Size > control.MaxSize {
		e.add(Error, "launcher", fmt.Sprintf("the job has %d ranks, but the most is %d", job.Size, control.MaxSize), "start fewer ranks")
	}
	if job.Warning != "" {
		e.add(Warning, "launcher", job.Warning, "set GOCCL_LAUNCHER=none if one rank is what you want")
	}
	if job.Hint != "" {
		e.add(Note, "launcher", job.Hint, "look here first if ranks do not join")
	}
	if b := e.backend(e.Selected); b != nil && len(b.Devices) > 0 {
		n := len(b.Devices)
		switch device, _, err := job.Device(n); {
		case s.Device < 0 && err != nil:
			e.add(Error, "launcher", plain(err), "do either, or set GOCCL_DEVICE to use one device")
		case s.Device >= n:
			e.add(Error, "GOCCL_DEVICE", fmt.Sprintf("it is %d, but %s's last device is %d", s.Device, b.Name, n-1),
				"lower it, or unset it to use the local rank")
		case s.Device < 0 && device >= n && !job.PhysicalDevice:
			e.add(Error, "launcher", fmt.Sprintf("the local rank is %d, but %s's last device is %d", job.LocalRank, b.Name, n-1),
				"start one rank per device, or set GOCCL_DEVICE")
		}
	}
	readsTable := func(b Backend) bool { return matrix.VendorOf(b.Name).RankTable }
	if path := e.getenv("RANK_TABLE_FILE"); path != "" && slices.ContainsFunc(e.Report.Backends, readsTable) {
		const fix = "correct the table, or unset the variable to join without one"
		switch table, err := ranktable.Load(path); {
		case errors.Is(err, ranktable.ErrVersion):
			e.add(Note, "RANK_TABLE_FILE", plain(err), "on an Ascend 950 HCCL checks it; elsewhere use version 1.0 or 1.2")
		case err != nil:
			e.add(Error, "RANK_TABLE_FILE", plain(err), fix)
		case job.Size > 1 && table.Size() != job.Size:
			e.add(Error, "RANK_TABLE_FILE", fmt.Sprintf("it lists %d ranks, but the job has %d", table.Size(), job.Size), fix)
		}
	}
	return job
}

func (e *exam) checkVendorVariables() {
	for _, f := range envcheck.Environ(e.Environ) {
		severity := Warning
		if f.Severity == envcheck.Error {
			severity = Error
		}
		text, fix := f.Text, "correct it, or unset it; ccl env explain says what it accepts"
		if f.File != "" {
			text, fix = fmt.Sprintf("%s:%d: %s", f.File, max(f.Line, 1), text), "correct the file, or override the value in the environment"
		}
		e.add(severity, cmp.Or(f.Name, f.File), text, fix)
	}
}

// checkRules asks whether the product, its release and its mode go together.
func (e *exam) checkRules(s *config.Settings) {
	target := matrix.Target{Product: s.Product, Release: s.Release}
	if b := e.backend(e.Selected); b != nil {
		target.Product, target.Release = cmp.Or(b.Product, s.Product), cmp.Or(b.Release, s.Release)
		if matrix.VendorOf(b.Name).Products != nil && target.Product == "" && len(b.Devices) > 0 {
			e.add(Warning, b.Name, fmt.Sprintf("no rules are known for the chip %q, so only the library's basic types are used", b.Devices[0].Name),
				"set GOCCL_PRODUCT if it behaves like a known product")
		}
	}
	if target.Product == "" {
		return
	}
	if _, err := matrix.FindProduct(target.Product); err != nil {
		e.add(Error, "GOCCL_PRODUCT", plain(err), "correct it, or unset it to use the detected product")
		return
	}
	profile, err := matrix.Resolve(target)
	if err != nil {
		e.add(Error, "GOCCL_RELEASE", plain(err), "name a release that has rules, or install a newer library")
		return
	}
	if mode := e.getenv("HCCL_OP_EXPANSION_MODE"); mode != "" && profile.Modes() != nil {
		target.Mode = mode
		if _, err := matrix.Resolve(target); err != nil {
			e.add(Error, "HCCL_OP_EXPANSION_MODE", plain(err), "unset it, or use one of "+strings.Join(profile.Modes(), ", "))
		}
	}
}
