package envcheck

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	systemFolder = "no such folder" // this machine's /etc/nccl.conf is no part of any test
	m.Run()
}

func TestConfIsReadByNCCLsRules(t *testing.T) {
	for text, want := range map[string]string{
		"# a=b\n\n  # NCCL_DEBUG=LOUD\nNCCL_ALGO=ring;allreduce:tree\r\nNCCL_SOCKET_IFNAME==eth0\nFI_PROVIDER=\"efa\"": "^$",
		"\ufeff# site\nNCCL_DEBUG=INFO": "^$",

		"\nNCCL_BUFFSIZE=8M":               "^2 error: NCCL_BUFFSIZE: .*read as 8.*$",
		`NCCL_NET="IB"`:                    "^1 error: NCCL_NET: the quotes stay.*$",
		"export NCCL_IB_DISABLE=1":         `^1 error: NCCL_IB_DISABLE: .*"export NCCL_IB_DISABLE" for the name.*$`,
		" NCCL_DEBUG=INFO":                 "^1 error: NCCL_DEBUG: .*for the name.*$",
		"NCCL_DEBUG = INFO":                "^1 error: NCCL_DEBUG: .*for the name.*$",
		"NCCL_DEBUG: INFO":                 "^1 error: NCCL_DEBUG: .*has no =$",
		"[nccl]":                           "^1 warning: .*has no =$",
		"NCCL_DEBUG=INFO # verbose":        "^1 error: NCCL_DEBUG: the comment stays.*$",
		"NCCL_IB_TC=106 # RoCE":            "^1 warning: NCCL_IB_TC: the comment stays.*$",
		"NCCL_TOPO_FILE=$HOME/t.xml":       "^1 error: NCCL_TOPO_FILE: nothing expands.*$",
		"NCCL_DEBUG=INFO\nNCCL_DEBUG=LOUD": "^2 warning: NCCL_DEBUG: .*on line 1$",
		"NCCL_DEBGU=INFO":                  "^1 warning: NCCL_DEBGU: .*mean NCCL_DEBUG.$",
		"GOCCL_TIMEOUT=1m":                 "^1 warning: GOCCL_TIMEOUT: ccl does not read.*$",
		"\ufeffNCCL_DEBUG=INFO":            "^1 error: NCCL_DEBUG: .*byte order mark.*$",
		"\xff\xfeN\x00C\x00":               "^1 error: .*UTF-16.*$",
		"# site\rNCCL_DEBUG=INFO\r":        "^1 error: .*CR alone.*$",

		"NCCL_NET=" + strings.Repeat("x", 1024): "^1 error: NCCL_NET: .*1023 bytes.*$",
	} {
		c, err := NewChecker()
		require.NoError(t, err)
		c.Conf(text)
		var lines []string
		for _, f := range c.Findings() {
			lines = append(lines, fmt.Sprint(f.Line, " ", f))
		}
		assert.Regexp(t, want, strings.Join(lines, "\n"), text)
	}
}

func TestTheEnvironmentIncludesTheLibrariesFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	defer func(old string) { systemFolder = old }(systemFolder)
	systemFolder = "."
	for name, text := range map[string]string{
		"nccl.conf":  "NCCL_BUFFSIZE=8M\nNCCL_MIN_CTAS=8\n",
		".nccl.conf": "NCCL_BUFFSIZE=1024\nNCCL_DEBUG=LOUD\n",
		".rccl.conf": "RCCL_MSCCL_ENABLE=no\n",
		"named":      "NCCL_MAX_CTAS=4\n",
		"huge":       strings.Repeat("#", MaxFileSize+1),
	} {
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	}
	for environ, want := range map[string][]string{
		"":                                    {"nccl.conf:1 NCCL_BUFFSIZE"},
		"NCCL_BUFFSIZE=":                      nil,
		"HOME=.":                              {".nccl.conf:2 NCCL_DEBUG", ".rccl.conf:1 RCCL_MSCCL_ENABLE"},
		"HOME=. NCCL_DEBUG=INFO":              {".rccl.conf:1 RCCL_MSCCL_ENABLE"},
		"HOME=. NCCL_CONF_FILE=named":         {"nccl.conf:1 NCCL_BUFFSIZE", "nccl.conf:2 NCCL_MIN_CTAS"},
		"NCCL_BUFFSIZE=1 NCCL_CONF_FILE=lost": {":0 NCCL_CONF_FILE"},
		"NCCL_BUFFSIZE=1 NCCL_CONF_FILE=huge": {"huge:0 "},
	} {
		var got []string
		for _, f := range Environ(strings.Fields(environ)) {
			got = append(got, fmt.Sprintf("%s:%d %s", filepath.ToSlash(f.File), f.Line, f.Name))
		}
		assert.Equal(t, want, got, environ)
	}

	logged.Clear()
	var out bytes.Buffer
	Log(slog.New(slog.NewTextHandler(&out, nil)), "rccl", "amd", []string{"HOME=."})
	assert.Regexp(t, "^[^\n]*file=.rccl.conf line=1 variable=RCCL_MSCCL_ENABLE[^\n]*\n$", out.String())
}
