//go:build (nccl || rccl || mccl || hccl) && cgo

package dl

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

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

func TestSymbolsStayInTheirLibrary(t *testing.T) {
	a, err := load(compile(t, t.TempDir()+"/liba.so", "int both, only_a;"))
	require.NoError(t, err)
	b, err := load(compile(t, t.TempDir()+"/libb.so", "int both;"))
	require.NoError(t, err)
	assert.NotEqual(t, uintptr(a.Symbol("both")), uintptr(b.Symbol("only_a", "both")))
	assert.NoError(t, a.Require("both", "only_a"))
	assert.ErrorContains(t, b.Require("both", "only_a"), "libb.so lacks only_a")
}
