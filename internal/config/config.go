// Package config reads a communicator's settings from options and the environment.
package config

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config/bytesize"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/launch"
)

// Settings are the choices of one rank. Names of choices are in lower case.
type Settings struct {
	hal.Settings
	Backend      string // empty: the build's default
	Device       int    // -1: the local rank
	Check        bool
	Transport    string
	SocketIfname string
	Ports        control.Ports
	Algo         schedule.Algo
	Schedules    string // files and folders, listed as in PATH
	Policy       string
	Token        string
	Insecure     bool // without a token, run with no secret
	Encrypt      bool // between hosts
	EncryptLocal bool // also TCP within a host
	Heartbeat    time.Duration
	TraceSignal  os.Signal // nil for none
	TraceDir     string
	TraceWhen    string // "close" saves the record then too
	Name         string

	// Instance, if set, is the backend, whatever Backend names.
	Instance hal.Backend
	// Job, if set, is the job that Init joins, whatever a launcher says.
	Job *launch.Job
	// Host, if set, names the host that a rank poses as being on.
	Host func(rank int) string
	// Intercept, if set, is called as each call starts, with the rank's number in its first communicator.
	// It may block until ctx ends. An error fails the call and breaks the communicator.
	Intercept func(ctx context.Context, rank int, ops []hal.Op) error

	tokenFile string
	getenv    func(string) string
	overrides map[string]string
}

// ErrDie is what Settings.Intercept returns to make the rank vanish as a killed process would.
var ErrDie = errors.New("rank was made to die")

// variable is one setting. parse returns what it accepts if text is not among that.
type variable struct {
	name  string
	parse func(s *Settings, text string) (accepts string)
}

var variables = []variable{
	{"GOCCL_BACKEND", func(s *Settings, v string) string { return text(&s.Backend, strings.ToLower(v)) }},
	{"GOCCL_LIBRARY", func(s *Settings, v string) string { return text(&s.Library, v) }},
	{"GOCCL_DEVICE", func(s *Settings, v string) string { return ordinal(&s.Device, v) }},
	{"GOCCL_TIMEOUT", func(s *Settings, v string) string { return duration(&s.Timeout, v, 0, "or 0 for none") }},
	{"GOCCL_HEARTBEAT", func(s *Settings, v string) string { return duration(&s.Heartbeat, v, 1, "above zero") }},
	{"GOCCL_CHECK", func(s *Settings, v string) string { return toggle(&s.Check, v) }},
	{"GOCCL_TRANSPORT", func(s *Settings, v string) string { return choice(&s.Transport, v, "auto", "tcp") }},
	{"GOCCL_SOCKET_IFNAME", func(s *Settings, v string) string { return text(&s.SocketIfname, v) }},
	{"GOCCL_PORTS", func(s *Settings, v string) string { return ports(&s.Ports, v) }},
	{"GOCCL_ALGO", func(s *Settings, v string) string { return algo(&s.Algo, v) }},
	{"GOCCL_SCHEDULES", func(s *Settings, v string) string { return text(&s.Schedules, v) }},
	{"GOCCL_PRODUCT", func(s *Settings, v string) string { return text(&s.Product, v) }},
	{"GOCCL_RELEASE", func(s *Settings, v string) string { return text(&s.Release, v) }},
	{"GOCCL_WORKLOAD", func(s *Settings, v string) string { return choice(&s.Workload, v, "inference", "training") }},
	{"GOCCL_SCOPE", func(s *Settings, v string) string { return choice(&s.Scope, v, "server", "supernode", "cluster") }},
	{"GOCCL_POLICY", func(s *Settings, v string) string { return choice(&s.Policy, v, "strict", "vendor", "portable") }},
	{"GOCCL_TOKEN", func(s *Settings, v string) string { return text(&s.Token, strings.TrimSpace(v)) }},
	{"GOCCL_TOKEN_FILE", func(s *Settings, v string) string { return text(&s.tokenFile, v) }},
	{"GOCCL_INSECURE", func(s *Settings, v string) string { return toggle(&s.Insecure, v) }},
	{"GOCCL_ENCRYPT", func(s *Settings, v string) string { return toggle(&s.Encrypt, v) }},
	{"GOCCL_TRACE_DIR", func(s *Settings, v string) string { return text(&s.TraceDir, v) }},
	{"GOCCL_TRACE_SIGNAL", func(s *Settings, v string) string { return signal(&s.TraceSignal, v) }},
	{"GOCCL_TRACE_WHEN", func(s *Settings, v string) string { return choice(&s.TraceWhen, v, "failure", "close") }},
	{"GOCCL_NAME", func(s *Settings, v string) string { return name(&s.Name, v) }},
	{"GOCCL_BUFFER_SIZE", func(s *Settings, v string) string { return size(&s.BufferSize, v) }},
	{"GOCCL_ABORT_DEVICE", func(s *Settings, v string) string { return toggle(&s.AbortDevice, v) }},
}

// Names lists the variables that Load reads.
func Names() []string {
	names := make([]string, len(variables))
	for i, v := range variables {
		names[i] = v.name
	}
	return names
}

// Override gives a variable this value, whatever the environment says. An empty value is the default.
func (s *Settings) Override(name, value string) { s.overrides[name] = value }

func (s *Settings) lookup(name string) (value string, overridden bool) {
	if value, ok := s.overrides[name]; ok {
		return value, true
	}
	return s.getenv(name), false
}

// Load applies the options over the environment. An error wraps hal.ErrInvalid and names the variable.
func Load[Option ~func(*Settings)](getenv func(string) string, options ...Option) (*Settings, error) {
	s := &Settings{
		Settings: hal.Settings{Timeout: 10 * time.Minute, Workload: "inference"},
		Device:   -1, Check: true, Transport: "auto", Algo: schedule.Auto, Policy: "vendor", Heartbeat: 30 * time.Second, TraceWhen: "failure",
		getenv: getenv, overrides: map[string]string{},
	}
	for _, option := range options {
		if option != nil {
			option(s)
		}
	}
	for _, v := range variables {
		if value, overridden := s.lookup(v.name); value != "" {
			if accepts := v.parse(s, value); accepts != "" {
				return nil, badValue(v.name, value, overridden, accepts)
			}
		}
	}
	if err := s.resolveSecurity(); err != nil {
		return nil, err
	}
	if s.TraceSignal != nil && s.TraceDir == "" {
		return nil, fmt.Errorf("%w: GOCCL_TRACE_SIGNAL needs GOCCL_TRACE_DIR, the folder for the records", hal.ErrInvalid)
	}
	if s.TraceWhen == "close" && s.TraceDir == "" {
		return nil, fmt.Errorf("%w: GOCCL_TRACE_WHEN=close needs GOCCL_TRACE_DIR, the folder for the records", hal.ErrInvalid)
	}
	if s.Logger == nil {
		s.Logger = slog.Default()
	}
	return s, nil
}

// JobOf returns the Settings.Job that the options give.
func JobOf[Option ~func(*Settings)](options []Option) *launch.Job {
	s := &Settings{overrides: map[string]string{}}
	for _, option := range options {
		if option != nil {
			option(s)
		}
	}
	return s.Job
}

// ForChild returns the settings of a communicator that Split makes. Only its name and buffer size may differ.
func (s *Settings) ForChild(options []func(*Settings)) (*Settings, error) {
	given, err := Load(func(string) string { return "" }, options...)
	if err != nil {
		return nil, err
	}
	child := *s
	for name := range given.overrides {
		switch name {
		case "GOCCL_NAME":
			child.Name = given.Name
		case "GOCCL_BUFFER_SIZE":
			child.BufferSize = given.BufferSize
		default:
			return nil, fmt.Errorf("%w: Split takes WithName, WithBufferSize and WithLogger, but not the option for %s", hal.ErrInvalid, name)
		}
	}
	if given.Logger != slog.Default() {
		child.Logger = given.Logger
	}
	return &child, nil
}

// LoadAscend reads HCCL's two variables as HCCL does. Call it when an Ascend product's rules apply.
// modes are the exact spellings that the variable may have; an option's spelling is judged later, with the product.
func (s *Settings) LoadAscend(modes []string) error {
	const mode, deterministic = "HCCL_OP_EXPANSION_MODE", "HCCL_DETERMINISTIC"
	value, overridden := s.lookup(mode)
	if value != "" && !overridden && !slices.Contains(modes, value) {
		return badValue(mode, value, false, strings.Join(modes, ", ")+", in that letter case")
	}
	s.Mode = value

	value, overridden = s.lookup(deterministic)
	if value == "" {
		return nil
	}
	var level string
	if accepts := choice(&level, value, "false", "true", "strict"); accepts != "" {
		return badValue(deterministic, value, overridden, accepts)
	}
	s.Deterministic = level != "false"
	return nil
}

func badValue(name, value string, overridden bool, accepts string) error {
	if overridden {
		name = "the option for " + name
	}
	return fmt.Errorf("%w: %s is %q; it accepts %s", hal.ErrInvalid, name, value, accepts)
}

func text(to *string, value string) string {
	*to = value
	return ""
}

func choice(to *string, value string, allowed ...string) string {
	value = strings.ToLower(strings.TrimSpace(value))
	if !slices.Contains(allowed, value) {
		return strings.Join(allowed, ", ")
	}
	*to = value
	return ""
}

func algo(to *schedule.Algo, value string) string {
	a, err := schedule.ParseAlgo(strings.TrimSpace(value))
	if err != nil {
		return strings.Join(schedule.AlgoNames(), ", ") + ", halving_doubling"
	}
	*to = a
	return ""
}

func signal(to *os.Signal, value string) string {
	if *to = traceSignals[strings.TrimPrefix(strings.ToLower(strings.TrimSpace(value)), "sig")]; *to == nil {
		return "USR1, USR2, HUP, QUIT, SIGUSR1, SIGUSR2, SIGHUP, SIGQUIT, on a system that has signals"
	}
	return ""
}

func ports(to *control.Ports, value string) string {
	p, ok := control.ParsePorts(value)
	if !ok {
		return "a range of ports such as 40000-40050, within 1 to 65535"
	}
	*to = p
	return ""
}

func toggle(to *bool, value string) string {
	switch strings.ToLower(strings.TrimSpace(value)) {
	case "on", "true", "1":
		*to = true
	case "off", "false", "0":
		*to = false
	default:
		return "on, off"
	}
	return ""
}

func ordinal(to *int, value string) string {
	n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 32)
	if err != nil || n < 0 {
		return "a device ordinal, 0 or more"
	}
	*to = int(n)
	return ""
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

func name(to *string, value string) string {
	if !namePattern.MatchString(value) {
		return "up to 64 letters, digits, dots, dashes and underscores"
	}
	*to = value
	return ""
}

func size(to *int, value string) string {
	n, err := bytesize.Parse(strings.TrimSpace(value), math.MaxInt32)
	if err != nil || n < 1<<20 {
		return "a size of at least 1M and below 2G, such as 64M"
	}
	*to = n
	return ""
}

func duration(to *time.Duration, value string, least time.Duration, note string) string {
	value = strings.TrimSpace(value)
	d, err := time.ParseDuration(value)
	if seconds, notNumber := strconv.ParseFloat(value, 64); notNumber == nil && seconds >= 0 && seconds < math.MaxInt64/1e9 {
		d, err = time.Duration(math.Ceil(seconds*1e9)), nil
	}
	if err != nil || d < least {
		return "a duration such as 90s or 10m, or plain seconds, " + note
	}
	*to = d
	return ""
}
