package envcheck

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"runtime"
	"strings"

	"github.com/ccl/ccl/hal"
)

const ownPrefix = "GOCCL_"

// Own refuses an environment with a misspelt setting of ccl's, and logs other unknown GOCCL_ names once per process.
// The error wraps hal.ErrInvalid.
func Own(logger *slog.Logger, environ []string) error {
	var x *index
	var errs []error
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if value == "" || !mayBeOwn(name) {
			continue
		}
		if x == nil {
			var err error
			if x, err = newIndex("goccl"); err != nil {
				return err
			}
		}
		if runtime.GOOS == "windows" { // which ignores the case
			name = strings.ToUpper(name)
		}
		if x.variables[name] != nil || serviceLink.MatchString(entry) {
			continue
		}
		if meant := x.misspelt(name); meant != "" {
			errs = append(errs, fmt.Errorf("%w: %.80s is set, but ccl has no such setting; did you mean %s?", hal.ErrInvalid, name, meant))
		} else if strings.HasPrefix(name, ownPrefix) {
			if _, again := logged.LoadOrStore(Finding{Name: name}, true); !again {
				logger.Warn("ccl: ignoring a variable that is none of its settings", "variable", name)
			}
		}
	}
	return errors.Join(errs...)
}

// serviceLink matches the variables that Kubernetes makes for a Service, which may well be called goccl.
var serviceLink = regexp.MustCompile(`^\w+_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://)`)

// mayBeOwn reports whether a name begins as ccl's do, or nearly.
func mayBeOwn(name string) bool {
	upper := strings.ToUpper(name)
	first, _, _ := strings.Cut(upper, "_")
	return strings.HasPrefix(upper, "GOCCL") || strings.HasPrefix(upper, "GO_CCL_") || distance(first, "GOCCL") <= 1
}

// misspelt returns the setting of ccl's of which an unknown name is a near miss, an extension or a shortening, or "".
func (x *index) misspelt(name string) string {
	if !mayBeOwn(name) {
		return ""
	}
	upper := strings.Replace(strings.ToUpper(name), "GO_CCL_", ownPrefix, 1)
	if meant := x.likely(upper); strings.HasPrefix(meant, ownPrefix) {
		return meant
	}
	const shortest = 4 // letters after the prefix, for a name to be taken as cut short
	bare, meant := strings.ReplaceAll(upper, "_", ""), ""
	rest := strings.TrimPrefix(bare, "GOCCL")
	for _, known := range x.names {
		bareKnown := strings.ReplaceAll(known, "_", "")
		extends := strings.HasPrefix(bare, bareKnown) && len(known) > len(meant)
		shortens := len(rest) >= shortest && (strings.HasPrefix(bareKnown, bare) || strings.HasSuffix(bareKnown, rest)) && meant == ""
		if strings.HasPrefix(known, ownPrefix) && (extends || shortens) {
			meant = known
		}
	}
	return meant
}
