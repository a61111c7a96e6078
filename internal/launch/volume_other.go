//go:build !unix

package launch

import "io/fs"

func sameDevice(_, _ fs.FileInfo) bool { return false }
