//go:build !linux

package transport

import (
	"errors"
	"net"
)

// descriptor is never usable on this system.
type (
	descriptor struct{}
	poller     struct{}
)

func (*Endpoint) adopt(net.Conn) descriptor    { return descriptor{} }
func (descriptor) usable() bool                { return false }
func (descriptor) read([]byte) (int, error)    { return 0, errors.ErrUnsupported }
func (descriptor) write([][]byte) (int, error) { return 0, errors.ErrUnsupported }
func (descriptor) arm(_, _ bool)               {}
func (descriptor) close()                      {}
