// Package doctor examines a build, a machine and an environment for what would keep a job from running well.
package doctor

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config/registry"
	"github.com/ccl/ccl/internal/launch/topo"
)

// System is what Examine looks at.
type System struct {
	Backends     []hal.Backend // in order of preference
	Environ      []string      // as from os.Environ
	PCI          []topo.Device
	OpenFiles    uint64        // the limit on them; 0 if it is not known
	ProbeTimeout time.Duration // how long a backend may take to probe, and to open
}

// Report is the result of an examination.
type Report struct {
	Go       string    `json:"go"`
	Platform string    `json:"platform"`
	Selected string    `json:"selected"` // the backend that a program would use; empty if none can run
	Backends []Backend `json:"backends"`
	NotBuilt []string  `json:"not_built"` // the build tags that are off
	Launcher string    `json:"launcher"`
	Problems []Problem `json:"problems"`

	Transport string `json:"transport"` // what would carry the data, and whether it is encrypted
	Secret    string `json:"secret"`    // where the job's secret would come from
}

// Backend is what one backend of the build found.
type Backend struct {
	Name    string   `json:"name"`
	Usable  bool     `json:"usable"`
	Library string   `json:"library"`
	Version string   `json:"version"`
	Product string   `json:"product"`
	Release string   `json:"release"`
	Devices []Device `json:"devices"`
	Error   string   `json:"error,omitempty"`
}

// Device is one accelerator that a backend can use.
type Device struct {
	Ordinal int    `json:"ordinal"`
	Name    string `json:"name"`
	BusID   string `json:"bus_id"`
}

// Severity says how much a Problem matters.
type Severity string

// The severities.
const (
	Error   Severity = "error"   // a job would fail
	Warning Severity = "warning" // it would probably not do what was meant
	Note    Severity = "note"    // it may be as intended
)

// Problem is one thing to put right.
type Problem struct {
	Severity Severity `json:"severity"`
	Subject  string   `json:"subject"` // a backend or a variable
	Text     string   `json:"text"`
	Fix      string   `json:"fix"`
}

// Healthy reports whether there is nothing worse than a note.
func (r *Report) Healthy() bool {
	return !slices.ContainsFunc(r.Problems, func(p Problem) bool { return p.Severity != Note })
}

type exam struct {
	System
	Report
}

// Examine loads each backend's library, looks for its devices, and opens the selected one alone. It talks to no other rank.
func Examine(s System) *Report {
	e := &exam{s, Report{
		Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
		Backends: []Backend{}, NotBuilt: []string{}, Problems: []Problem{},
	}}
	settings := e.loadSettings()
	for _, b := range s.Backends {
		own := settings.Settings
		if settings.Backend != "" && settings.Backend != b.Name() {
			own.Library, own.Product, own.Release = "", "", "" // they were meant for another
		}
		e.Report.Backends = append(e.Report.Backends, probe(b, own, s.ProbeTimeout))
	}
	for _, tag := range registry.Tags() {
		if e.backend(tag) == nil {
			e.NotBuilt = append(e.NotBuilt, tag)
		}
	}
	e.choose(settings.Backend)
	e.checkHardware()
	job := e.checkJob(settings)
	e.describeTransport(settings)
	e.describeSecret(settings)
	e.checkVendorVariables()
	e.checkRules(settings)
	e.checkInit(settings, job)
	return &e.Report
}

// add notes a problem, unless one as bad is known about its subject: several checks look at some variables.
func (e *exam) add(severity Severity, subject, text, fix string) {
	if !slices.ContainsFunc(e.Problems, func(p Problem) bool {
		return p.Subject == subject && (p.Severity == Error || p.Text == text)
	}) {
		e.Problems = append(e.Problems, Problem{severity, subject, text, fix})
	}
}

func (e *exam) backend(name string) *Backend {
	if i := slices.IndexFunc(e.Report.Backends, func(b Backend) bool { return b.Name == name }); i >= 0 {
		return &e.Report.Backends[i]
	}
	return nil
}

// probe gives up after a while, because a wedged driver blocks its callers for ever.
func probe(b hal.Backend, s hal.Settings, timeout time.Duration) Backend {
	done := make(chan Backend, 1)
	go func() {
		info, err := b.Probe(s)
		found := Backend{
			Name: b.Name(), Usable: err == nil, Devices: []Device{},
			Library: info.Library, Version: info.Version, Product: info.Product, Release: info.Release,
		}
		for ordinal, d := range info.Devices {
			found.Devices = append(found.Devices, Device{ordinal, d.Name, d.BusID})
		}
		if err != nil {
			found.Error = plain(err)
		}
		done <- found
	}()
	select {
	case found := <-done:
		return found
	case <-time.After(timeout):
		return Backend{Name: b.Name(), Devices: []Device{},
			Error: fmt.Sprintf("the driver did not answer within %v; look for device faults in dmesg", timeout)}
	}
}

// choose selects a backend as a communicator would.
func (e *exam) choose(name string) {
	var candidates []*Backend
	var names []string
	for i, b := range e.Report.Backends {
		names = append(names, b.Name)
		if b.Name == name || name == "" && slices.Contains(registry.Tags(), b.Name) {
			candidates = append(candidates, &e.Report.Backends[i])
		}
	}
	if fake := e.backend("fake"); name == "" && candidates == nil && fake != nil {
		candidates = append(candidates, fake)
	}
	if i := slices.IndexFunc(candidates, func(b *Backend) bool { return b.Usable }); i >= 0 {
		e.Selected = candidates[i].Name
		return
	}
	for _, b := range candidates {
		// A backend's error ends with its advice.
		text, fix := b.Error, "set GOCCL_BACKEND=fake to run without it"
		if i := strings.LastIndex(text, "; "); i >= 0 {
			text, fix = text[:i], text[i+2:]
		}
		e.add(Error, b.Name, text, fix)
	}
	if candidates == nil {
		fix := "set it to one of " + strings.Join(names, ", ")
		if slices.Contains(registry.Tags(), name) {
			fix = "build with -tags " + name + ", or " + fix
		}
		e.add(Error, "GOCCL_BACKEND", fmt.Sprintf("this build has no backend %q", name), fix)
	}
}

// checkHardware points out accelerators that this build cannot drive.
func (e *exam) checkHardware() {
	for _, tag := range e.NotBuilt {
		if i := slices.IndexFunc(e.PCI, func(d topo.Device) bool { return d.Backend == tag }); i >= 0 {
			e.add(Note, tag, fmt.Sprintf("%s is at %s, but this build cannot use it", e.PCI[i].Name, e.PCI[i].BusID),
				"build ccl and your program with -tags "+tag)
		}
	}
}

// plain drops the name of an error's kind, which a report has no use for.
func plain(err error) string {
	text := strings.Replace(err.Error(), hal.ErrUnavailable.Error()+": ", "", 1)
	return strings.Replace(text, hal.ErrInvalid.Error()+": ", "", 1)
}
