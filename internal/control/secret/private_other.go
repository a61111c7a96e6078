//go:build !unix

package secret

import "io/fs"

// private relies on each user having a temporary folder of their own.
func private(fs.FileInfo) bool { return true }
