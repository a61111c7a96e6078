//go:build !unix

package config

import "os"

var traceSignals map[string]os.Signal
