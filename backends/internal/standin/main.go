//go:build cgo && linux

package standin

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// folderVariable names the folder that ci/standin/build filled. Its vendors' folders are on LD_LIBRARY_PATH.
const folderVariable = "CCL_STANDIN"

// Main is the body of a TestMain. Unless the environment already has the stand-ins, it builds those of the vendors
// and starts the test binary again, since the loader reads its path only once.
func Main(m *testing.M, vendors ...string) {
	var err error
	switch {
	case os.Getenv(folderVariable) == "":
		err = restart(vendors)
	case os.Getenv(roleVariable) != "":
		err = playRank(context.Background())
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func restart(vendors []string) error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	folder := filepath.Join(cache, "ccl-ci", "standin")
	module, err := exec.CommandContext(context.Background(), "go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("finding the module: %w", err)
	}
	script := filepath.Join(filepath.Dir(string(module)), "ci/standin/build")
	build := exec.CommandContext(context.Background(), script, append([]string{folder}, vendors...)...)
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the stand-ins: %w\n%s", err, output)
	}
	var path []string
	for _, vendor := range vendors {
		path = append(path, filepath.Join(folder, vendor))
	}
	path = append(path, filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))...)
	for name, value := range map[string]string{folderVariable: folder, "LD_LIBRARY_PATH": strings.Join(path, ":")} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(self, os.Args, os.Environ())
}

// Path returns the path of one of a vendor's stand-in files.
func Path(vendor, file string) string { return filepath.Join(os.Getenv(folderVariable), vendor, file) }
