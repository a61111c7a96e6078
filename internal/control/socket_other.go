//go:build !linux

package control

import (
	"context"
	"errors"
	"net"
)

func socketScope() string { return "" }

func listenLocal(context.Context) (net.Listener, error) { return nil, errors.ErrUnsupported }

func prepareToDial(uintptr, int) {}

func checkUser(net.Conn) error { return nil }

const hasLocalSockets = false
