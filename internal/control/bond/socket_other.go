//go:build !linux

package bond

import "net"

func limitUnsent(*net.TCPConn) {}
