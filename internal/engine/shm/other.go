//go:build !linux

package shm

import (
	"errors"
	"net"
	"runtime"
	"sync/atomic"
	"time"
)

// File is shared memory, which this system lacks: no File is ever made.
type File struct{ size int64 }

// Create fails.
func Create() (*File, error) { return nil, errors.ErrUnsupported }

// Receive fails.
func Receive(*net.UnixConn) (*File, error) { return nil, errors.ErrUnsupported }

// Send fails.
func Send(*net.UnixConn, *File) error { return errors.ErrUnsupported }

func (*File) mmap(int64, int) ([]byte, error) { return nil, errors.ErrUnsupported }
func (*File) readAt([]byte, int64) error      { return errors.ErrUnsupported }
func (*File) discard(_, _ int64) error        { return errors.ErrUnsupported }
func (*File) markAlive(int) (bool, error)     { return false, errors.ErrUnsupported }
func (*File) alive(int) bool                  { return true }

// MayRead returns false.
func MayRead() bool { return false }

func (*Remote) read([]byte, int) bool { return false }

func zeroPrivate(b []byte) { clear(b) }

// Close does nothing.
func (*File) Close() error { return nil }

// Sleep is needed only with a File.
func Sleep(*atomic.Uint32, uint32, time.Duration) bool { return false }

// Wake is needed only with a File.
func Wake(*atomic.Uint32) {}

// Yield lets another goroutine run.
func Yield() { runtime.Gosched() }

// ChangeCore does nothing.
func ChangeCore() {}

// Cores returns nil: the cores are unknown.
func Cores() []byte { return nil }

// HostMemory returns zeros: the sizes are unknown.
func HostMemory() (ram, swap uint64) { return 0, 0 }
