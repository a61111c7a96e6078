package cann

import (
	"os"
	"path/filepath"
	"strings"
)

// Folders are where CANN's libraries are installed, the user's choice first.
// They leave out devlib, whose libraries are stubs for linking.
var Folders = []string{
	"$ASCEND_HOME_PATH/lib64",
	"$ASCEND_TOOLKIT_HOME/lib64",
	"/usr/local/Ascend/cann/lib64",
	"/usr/local/Ascend/ascend-toolkit/latest/lib64",
	"$HOME/Ascend/cann/lib64",
	"$HOME/Ascend/ascend-toolkit/latest/lib64",
}

// InstalledVersion reads the version of the installation that holds the given library, or returns "".
// It works where the library cannot be loaded, as on a machine without the driver.
func InstalledVersion(library string) string {
	folder := filepath.Dir(library)
	// lib64 is often a link to ARCH-linux/lib64, one level deeper.
	for _, root := range []string{filepath.Dir(folder), filepath.Dir(filepath.Dir(folder))} {
		if v := field(filepath.Join(root, "share/info/hccl/version.info"), "Version"); v != "" {
			return v
		}
		if v := field(filepath.Join(root, "hccl/version.info"), "version_dir"); v != "" {
			return v
		}
	}
	return ""
}

func field(path, name string) string {
	text, _ := os.ReadFile(path) // a missing file has no such field
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, name+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
