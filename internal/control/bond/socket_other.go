//go:build !linux

package bond

import "net"

func tune(*net.TCPConn) {}
