//go:build cgo && linux

package standin

/*
#include <stdlib.h>

static void call(void *f) { ((void (*)(void))f)(); }
static void call_int(void *f, int n) { ((void (*)(int))f)(n); }
static long call_long(void *f, long n) { return ((long (*)(long))f)(n); }
static long call_count(void *f) { return ((long (*)(void))f)(); }
static void call_name(void *f, const char *name) { ((void (*)(const char *))f)(name); }
static void call_name_long(void *f, const char *name, long n) { ((void (*)(const char *, long))f)(name, n); }
static void call_report(void *f, char *text, size_t size) { ((void (*)(char *, size_t))f)(text, size); }
*/
import "C"

import (
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ccl/ccl/backends/internal/dl"
)

// Timeout limits waits that end at once unless something is broken.
const Timeout = 30 * time.Second

// Model controls one vendor's stand-in; see ci/standin/core/sim.h. Its state belongs to the process,
// so tests that use it cannot be parallel.
type Model struct {
	core   *dl.Library
	before map[string]int
	idle   goleak.Option // the goroutines that were there before
}

// Open resets a vendor's stand-in, and arranges for [Model.CheckClean] when the test ends.
func Open(tb testing.TB, vendor string) *Model {
	tb.Helper()
	m := &Model{core: open(tb, vendor, "libstandin-"+vendor+".so")}
	m.Reset()
	m.before, m.idle = m.Live(), goleak.IgnoreCurrent()
	tb.Cleanup(func() {
		m.Release()
		m.CheckClean(tb)
		m.Reset()
	})
	return m
}

func open(tb testing.TB, vendor, file string) *dl.Library {
	tb.Helper()
	library, err := dl.Open(dl.Spec{What: "a stand-in", Path: Path(vendor, file), Advice: "TestMain must call standin.Main"})
	require.NoError(tb, err)
	return library
}

// Function returns a function from long to long in one of a vendor's stand-in files.
func Function(tb testing.TB, vendor, file, symbol string) func(int) int {
	tb.Helper()
	f := open(tb, vendor, file).Symbol(symbol)
	require.NotNil(tb, f, symbol)
	return func(n int) int { return int(C.call_long(f, C.long(n))) }
}

// CheckClean fails the test if a vendor's rule was broken, or if something made since Open is not released.
// It waits for the goroutines first: a cancelled call that is still running may yet make something, or break a rule.
func (m *Model) CheckClean(tb testing.TB, msgAndArgs ...any) bool {
	tb.Helper()
	running, live := goleak.Find(m.idle), m.Live()
	for limit := time.Now().Add(Timeout); (running != nil || !maps.Equal(m.before, live)) && time.Now().Before(limit); {
		time.Sleep(time.Millisecond)
		running, live = goleak.Find(m.idle), m.Live()
	}
	ended, released := assert.NoError(tb, running, msgAndArgs...), assert.Equal(tb, m.before, live, msgAndArgs...)
	m.before, m.idle = live, goleak.IgnoreCurrent()
	return assert.Empty(tb, m.Violations(), msgAndArgs...) && ended && released
}

// Reset forgets faults, stalls, call counts and violations.
func (m *Model) Reset() { C.call(m.core.Symbol("sim_reset")) }

// Always is the nth for which Fail makes every call fail.
const Always = -1

// Fail makes the nth next call of a vendor's function fail, counting from 1.
func (m *Model) Fail(call string, nth int) {
	name := C.CString(call)
	defer C.free(unsafe.Pointer(name))
	C.call_name_long(m.core.Symbol("sim_fail"), name, C.long(nth))
}

// Failures returns how many calls were made to fail.
func (m *Model) Failures() int { return int(C.call_count(m.core.Symbol("sim_failures"))) }

// Work is what to Stall to hold up all communication on the streams.
const Work = "work"

// Stall blocks a vendor's function, or Work, until Release.
func (m *Model) Stall(call string) {
	name := C.CString(call)
	defer C.free(unsafe.Pointer(name))
	C.call_name(m.core.Symbol("sim_stall"), name)
}

// Release ends the stall.
func (m *Model) Release() { m.Stall("") }

// AwaitStalled waits until the stall holds n threads.
func (m *Model) AwaitStalled(tb testing.TB, n int) {
	tb.Helper()
	stalled := m.core.Symbol("sim_stalled")
	assert.Eventually(tb, func() bool { return int(C.call_count(stalled)) >= n }, Timeout, time.Millisecond, "nothing stalled")
}

// AsyncError breaks every live communicator: its work hangs, and it reports code.
func (m *Model) AsyncError(code int) { C.call_int(m.core.Symbol("sim_async_error"), C.int(code)) }

// SetNoWork turns the stand-in into one that checks and does nothing, or back.
func (m *Model) SetNoWork(on bool) {
	var flag C.int
	if on {
		flag = 1
	}
	C.call_int(m.core.Symbol("sim_set_no_work"), flag)
}

// Calls counts the calls of each of the vendor's functions.
func (m *Model) Calls() map[string]int { return m.counts("sim_report_calls") }

// Live counts what exists of each kind: "communicator", "device-memory", "pinned-memory", "stream", "event".
func (m *Model) Live() map[string]int { return m.counts("sim_report_live") }

// Violations lists the vendor's rules that were broken, one a line.
func (m *Model) Violations() string { return m.report("sim_report_violations") }

func (m *Model) report(function string) string {
	text := make([]C.char, 16<<10)
	C.call_report(m.core.Symbol(function), &text[0], C.size_t(len(text)))
	return C.GoString(&text[0])
}

func (m *Model) counts(function string) map[string]int {
	counts := map[string]int{}
	for line := range strings.Lines(m.report(function)) {
		last := strings.LastIndexByte(line, ' ')
		counts[line[:last]], _ = strconv.Atoi(strings.TrimSpace(line[last:]))
	}
	return counts
}
