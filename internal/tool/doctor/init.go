package doctor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/comm"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/launch"
	"github.com/ccl/ccl/internal/rules/matrix"
)

// lookupTimeout limits the search for rank 0's address.
const lookupTimeout = 10 * time.Second

// checkInit takes those of Init's steps that need no other rank. They are Init's own code, so a failure
// that no other check foresees is still found.
func (e *exam) checkInit(settings *config.Settings, job launch.Job) {
	s := *settings
	s.Logger, s.TraceDir = slog.New(slog.DiscardHandler), ""
	known := e.failed() // and then the backend would only repeat it
	e.checkTraceDir(settings.TraceDir)
	e.checkOpenFiles(job)
	e.checkSharedMemory(&s, job)
	e.checkSecret(&s, job)
	i := slices.IndexFunc(e.System.Backends, func(b hal.Backend) bool { return b.Name() == e.Selected })
	if i < 0 {
		return
	}
	s.Instance = e.System.Backends[i]
	e.checkNetwork(&s, job)
	if known {
		return
	}
	done := make(chan error, 1)
	go func() { done <- e.openAlone(&s, job) }()
	select {
	case err := <-done:
		e.addError(e.Selected, err, "correct that; the backend fails even in a job of one rank")
	case <-time.After(e.ProbeTimeout):
		e.add(Error, e.Selected, fmt.Sprintf("a communicator of one rank did not open within %v", e.ProbeTimeout), "look for device faults in dmesg")
	}
}

func (e *exam) failed() bool {
	return slices.ContainsFunc(e.Problems, func(p Problem) bool { return p.Severity == Error })
}

// addError notes err, if there is one. Its subject is the first of our variables that it names, or else the given one.
func (e *exam) addError(subject string, err error, fix string) {
	if err == nil {
		return
	}
	text := plain(err)
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" ,:;", r) }) {
		if slices.Contains(config.Names(), word) && e.getenv(word) != "" {
			subject = word
			break
		}
	}
	e.add(Error, subject, text, fix)
}

func (e *exam) checkNetwork(s *config.Settings, job launch.Job) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	cfg := (&comm.Setup{Settings: s, Backend: s.Instance}).ControlConfig(job.Rank, job.ID)
	if err := control.Preflight(ctx, job.Meet, job.Rank, job.Size, cfg); errors.Is(err, control.ErrUnresolved) {
		e.add(Warning, "network", err.Error(), "correct the name, unless its host or pod has yet to start; Init waits for it until GOCCL_TIMEOUT")
	} else {
		e.addError("network", err, "correct the setting or rank 0's address, or free the port")
	}
}

// openAlone opens and closes a communicator of one rank on this rank's device.
func (e *exam) openAlone(s *config.Settings, job launch.Job) error {
	setup, err := comm.Prepare(s)
	if err != nil || e.namesPeers() {
		return err
	}
	device, err := setup.DefaultDevice(job)
	if err != nil {
		return err
	}
	ctx, cancel := comm.Limit(context.Background(), s.Timeout)
	defer cancel()
	ctl, err := control.Join(ctx, nil, 0, 1, control.Config{Logger: s.Logger, Device: device})
	if err != nil {
		return err
	}
	c, err := setup.Connect(ctx, ctl)
	if err != nil {
		return err
	}
	return c.Close()
}

// namesPeers reports whether the environment points the library at the job's other ranks, so that it cannot be opened alone.
func (e *exam) namesPeers() bool {
	return matrix.VendorOf(e.Selected).RankTable && e.getenv("RANK_TABLE_FILE") != "" ||
		slices.ContainsFunc(e.Environ, func(entry string) bool {
			name, value, _ := strings.Cut(entry, "=")
			return strings.HasSuffix(name, "CCL_COMM_ID") && value != ""
		})
}
