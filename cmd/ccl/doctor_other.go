//go:build !unix

package main

import "os"

func openFileLimit() uint64 { return 0 }

func reserveStdout() *os.File { return os.Stdout }
