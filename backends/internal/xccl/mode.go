//go:build cgo && linux

package xccl

/*
#include <stdlib.h>
#include "xccl.h"
*/
import "C"

import (
	"context"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/ccl/ccl/backends/internal/dl"
)

// A communicator is blocking wherever a blocked call can be interrupted (see xccl_interrupt), and non-blocking only in
// older libraries. Non-blocking ones have faults that we cannot mend: from NCCL 2.23 each launch starts a thread,
// up to 2.23 those threads make a context on GPU 0, and newer RCCL joins without regard to the mode.

func (l *library) interruptible() bool { return l.version >= l.vendor.GroupedAbort }

// setting returns one of the library's numeric variables. It asks C, where the library adds its configuration files.
func (l *library) setting(name string, otherwise int64) int64 {
	variable := C.CString(strings.ToUpper(l.vendor.Prefix) + "_" + name)
	defer C.free(unsafe.Pointer(variable))
	if value, err := strconv.ParseInt(strings.TrimSpace(C.GoString(C.getenv(variable))), 0, 64); err == nil {
		return value
	}
	return otherwise
}

// configure returns the configuration of a new communicator.
func (l *library) configure(name string) C.struct_xccl_config {
	var kept *C.char
	if l.version >= C.XCCL_NAMED_CONFIG && name != "" {
		kept = C.CString(name) // never freed: the library keeps the pointer until the process's last rank has closed
	}
	return C.xccl_configure(C.bool(l.interruptible()), kept)
}

// readMode works out whether the communicator is blocking. The user's variable overrules what we ask for.
func (c *conn) readMode() {
	l := c.device.lib
	forced := l.setting("COMM_BLOCKING", -1)
	blocking := !l.has("CommInitRankConfig") || forced == 1 || forced != 0 && l.interruptible()
	c.blocking.Store(blocking)
	// NCCL ended what xccl_settle describes in 2.27, and one more release is allowed for those who copy from it.
	c.c.thread_bound = C.bool(!blocking && l.version < 22800)
}

// holdsThread reports whether the call that this thread made has left its state there. Only an abort on this very
// thread then makes it fit for other goroutines.
func (c *conn) holdsThread() bool { return bool(c.c.thread_bound && c.c.unsettled) }

// call makes a call that is not part of a batch, and waits until the library has finished with it. It is for the conn's
// thread, and the conn must be aborted after an error. Joining loads network plugins, which may take signals.
func (c *conn) call(ctx context.Context, start func(*failure) C.int) (err error) {
	dl.KeepSignals(func() {
		if err = c.repeat(ctx, false, new(failure), start); err == nil {
			err = c.settle(ctx)
		}
	})
	if err == nil {
		c.device.lib.dismissWarning()
	}
	return err
}

func (c *conn) settle(ctx context.Context) error {
	return c.repeat(ctx, false, new(failure), func(f *failure) C.int { return C.xccl_settle(c.c, f) })
}

// endCall returns once no call is in progress, and reports whether it has interrupted one. It needs a thread of its own.
func (c *conn) endCall() (interrupted bool) {
	for {
		moment, cancel := context.WithTimeout(context.Background(), 5*time.Millisecond)
		returned := c.AwaitCall(moment)
		if cancel(); returned {
			return interrupted
		}
		interrupted = interrupted || c.blocking.Load() && c.device.lib.interruptible() && bool(C.xccl_interrupt(c.c, new(failure)))
	}
}
