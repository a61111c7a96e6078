//go:build unix && !linux

package spawn

import "syscall"

// Here a descendant is known only by its process group.

const sweepIsComplete = false

func rankAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func adoptOrphans() error { return nil }

func signalChildren(syscall.Signal) {}

func killSession(int) {}
