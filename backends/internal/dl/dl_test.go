//go:build cgo && linux

package dl

import (
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
)

func compile(t *testing.T, path, source string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	cmd := exec.CommandContext(t.Context(), "gcc", "-shared", "-fPIC", "-o", path, "-xc", "-")
	cmd.Stdin = strings.NewReader(source)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, string(output))
	return path
}

func TestOpen(t *testing.T) {
	root := filepath.Join(t.TempDir(), "a [b]*")
	older := compile(t, root+"/sdk-1/libx.so", "int mark, older;")
	newer := compile(t, root+"/sdk-2/libx.so", "int mark;")
	compile(t, root+"/namesake/libx.so", "int other;")
	compile(t, root+"/broken/libx.so", "int absent(void); int mark(void) { return absent(); }")
	t.Setenv("SDK", root)
	t.Setenv("UNSET", "")

	for name, tc := range map[string]struct {
		spec  Spec
		path  string
		texts []string
	}{
		"later folder first": {spec: Spec{Dirs: []string{"$SDK/sdk-*"}}, path: newer},
		"past wrong files":   {spec: Spec{Dirs: []string{"$SDK/namesake", "$SDK/broken", "$SDK/sdk-1"}}, path: older},
		"chosen file":        {spec: Spec{Path: older, Dirs: []string{"$SDK/sdk-2"}}, path: older},
		"chosen folder":      {spec: Spec{Path: filepath.Dir(older)}, path: older},
		"no second choice":   {spec: Spec{Path: root + "/none", Dirs: []string{"$SDK/sdk-2"}}, texts: []string{"/none (GOCCL_LIBRARY): no such file"}},
		"no file name":       {spec: Spec{Path: older + "\x00"}, texts: []string{"is no file name"}},
		"foreign":            {spec: Spec{Path: older, Foreign: []string{"older"}}, texts: []string{"is not X: it comes with older"}},
		"nowhere": {
			spec:  Spec{Dirs: []string{"$UNSET" + filepath.Dir(older), "$SDK/namesake", "$SDK/broken"}},
			texts: []string{"libx.so on the loader's path", "in " + root + "/namesake", "it lacks mark", "undefined symbol: absent", "install X"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			tc.spec.What, tc.spec.Names, tc.spec.Symbols, tc.spec.Advice = "X", []string{"libx.so"}, []string{"mark"}, "install X"
			library, err := Open(tc.spec)
			if tc.path != "" {
				require.NoError(t, err)
				assert.Equal(t, tc.path, library.Path)
				return
			}
			require.ErrorIs(t, err, hal.ErrUnavailable)
			for _, text := range tc.texts {
				assert.ErrorContains(t, err, text)
			}
		})
	}
}

func TestCandidatesLeaveOutUnsetVariables(t *testing.T) {
	root := t.TempDir()
	t.Setenv("LD_LIBRARY_PATH", "")
	t.Setenv("SET", root)
	t.Setenv("UNSET", "")
	files, _ := Spec{Names: []string{"lib.so"}, Dirs: []string{"$UNSET/.", "$SET"}}.Candidates()
	assert.Equal(t, []string{"lib.so", root + "/lib.so"}, files)
}

func TestSymbolsStayInTheirLibrary(t *testing.T) {
	a, err := load(compile(t, t.TempDir()+"/liba.so", "int both, only_a;"))
	require.NoError(t, err)
	b, err := load(compile(t, t.TempDir()+"/libb.so", "int both;"))
	require.NoError(t, err)
	assert.NotEqual(t, uintptr(a.Symbol("both")), uintptr(b.Symbol("only_a", "both")))
	assert.NoError(t, a.Require("both", "only_a"))
	assert.ErrorContains(t, b.Require("both", "only_a"), "libb.so lacks only_a")
}

// thief takes signals as CANN's libascend_trace.so does: with a handler that is unfit for a goroutine's stack, and
// with an alternate stack of its own.
const thief = `#include <signal.h>
#include <unistd.h>
static void die(int number) { _exit(number); }
__attribute__((constructor)) static void take(void) {
	static char room[1 << 16];
	sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, 0);
	signal(SIGSEGV, die);
	signal(SIGTERM, die);
	signal(SIGPIPE, SIG_IGN);
}`

// signalState reads what this process ignores and catches, and this thread's alternate stack.
func signalState(t *testing.T) (masks []string, stack [3]uintptr) {
	t.Helper()
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	_, _, errno := syscall.RawSyscall(syscall.SYS_SIGALTSTACK, 0, uintptr(unsafe.Pointer(&stack)), 0)
	require.Zero(t, errno)
	return regexp.MustCompile(`Sig(Ign|Cgt):.*`).FindAllString(string(status), -1), stack
}

func TestALibraryCannotTakeGosSignals(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	masks, stack := signalState(t)
	_, err := load(compile(t, t.TempDir()+"/libthief.so", thief))
	require.NoError(t, err)
	masksAfter, stackAfter := signalState(t)
	assert.Equal(t, masks, masksAfter)
	assert.Equal(t, stack, stackAfter)

	var missing *Library
	assert.Panics(t, func() { t.Log(missing.Path) })
	terminated, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
	defer stop()
	require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
	<-terminated.Done()
}

func TestKeepSignalsLeavesWhatGoAskedForMeanwhile(t *testing.T) {
	continued := make(chan os.Signal, 1)
	defer signal.Stop(continued)
	KeepSignals(func() { signal.Notify(continued, syscall.SIGCONT) }) // Go has no handler for it until then
	require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGCONT))
	assert.Eventually(t, func() bool { return len(continued) == 1 }, 30*time.Second, time.Millisecond)
}
