//go:build !linux

package transport

import "net"

// A rank cannot have a connection's descriptor on this system.
type poller struct{}

func (*Endpoint) adopt(net.Conn) stream { return nil }
