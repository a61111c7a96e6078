//go:build unix

package config

import (
	"os"
	"syscall"
)

// traceSignals are the values of GOCCL_TRACE_SIGNAL, in lower case.
var traceSignals = map[string]os.Signal{"usr1": syscall.SIGUSR1, "usr2": syscall.SIGUSR2, "hup": syscall.SIGHUP, "quit": syscall.SIGQUIT}
