package spawn

import (
	"fmt"
	"net"
	"os"
	"strings"
)

// elasticVariables returns the variables of an elastic job, and what removes its store if that is temporary.
// A job that was given a store or a secret may have members elsewhere, so it gets no secret of its own and may use any network.
func elasticVariables() (variables map[string]string, remove func(), err error) {
	variables = map[string]string{}
	dir := os.Getenv("GOCCL_ELASTIC_DIR")
	if dir != "" || os.Getenv("GOCCL_TOKEN") != "" || os.Getenv("GOCCL_TOKEN_FILE") != "" {
		variables["GOCCL_TOKEN"] = ""
	} else if os.Getenv("GOCCL_SOCKET_IFNAME") == "" {
		variables["GOCCL_SOCKET_IFNAME"] = loopbackName()
	}
	if dir != "" {
		return variables, func() {}, nil
	}
	if dir, err = os.MkdirTemp("", "ccl-elastic-"); err != nil {
		return nil, nil, fmt.Errorf("making the job's store: %w", err)
	}
	variables["GOCCL_ELASTIC_DIR"] = dir
	return variables, func() { os.RemoveAll(dir) }, nil
}

// loopbackName returns the loopback interface's name up to any space, or nothing if there is none.
func loopbackName() string {
	interfaces, _ := net.Interfaces() // without them, the ranks choose
	for _, ifc := range interfaces {
		if ifc.Flags&net.FlagLoopback != 0 {
			name, _, _ := strings.Cut(ifc.Name, " ")
			return name
		}
	}
	return ""
}

// A restarter decides what follows when a rank of an elastic job ends.
type restarter struct {
	limit, used int
	finished    bool // a rank has succeeded, so one that started now would find the job over
	start       func(rank int) error
	out         *output
}

// ended takes a rank's exit, updates the job's result, and reports whether it has started the rank again.
func (r *restarter) ended(e exit, result *exit) (restarted bool) {
	if e.status() == 0 {
		if !r.finished {
			r.finished, *result = true, e
		}
		return false
	}
	if result.status() == 0 {
		*result = e
	}
	if r.finished {
		return false
	}
	next := "no restarts are left"
	if r.used < r.limit {
		r.used++
		next = fmt.Sprintf("restart %d of %d", r.used, r.limit)
		err := r.start(e.rank)
		if restarted = err == nil; !restarted {
			next = err.Error()
		}
	}
	r.out.write(r.out.stderr, fmt.Appendf(nil, "ccl: %v; %s\n", e, next))
	return restarted
}
