//go:build !unix

package launch

import (
	"errors"
	"net"
)

func inheritedSocket(int) (net.Conn, error) {
	return nil, errors.New("this system has no inherited descriptors")
}
