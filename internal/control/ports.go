package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
)

// Ports is the range of ports that a rank may listen on. The zero value leaves the choice to the system.
type Ports struct{ first, last int }

// ParsePorts reads a range such as 40000-40050, or one port.
func ParsePorts(text string) (_ Ports, ok bool) {
	from, to, isRange := strings.Cut(strings.TrimSpace(text), "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(from, 10, 16)
	last, errLast := strconv.ParseUint(to, 10, 16)
	return Ports{int(first), int(last)}, errFirst == nil && errLast == nil && 0 < first && first <= last
}

// listen takes the lowest free port.
func (p Ports) listen(ctx context.Context, host string) (l net.Listener, err error) {
	for port := p.first; port <= p.last; port++ {
		l, err = listenTCP(ctx, net.JoinHostPort(host, strconv.Itoa(port)))
		if port == 0 || !isAddrInUse(err) && !errors.Is(err, os.ErrPermission) {
			return l, err
		}
	}
	return nil, fmt.Errorf("%w, %d-%d; a host needs one for each of its ranks and one more for rank 0, in each job (%v)", errNoPort, p.first, p.last, err) //nolint:errorlint // no one port is at fault
}

var errNoPort = errors.New("no port is free in GOCCL_PORTS")

// confine maps a port into the range, alike on every rank. It uses the highest quarter, which listen takes last.
func (p Ports) confine(port int) int {
	if p.first == 0 {
		return port
	}
	return p.last - port%((p.last-p.first)/4+1)
}

// portsKey carries Config.Ports to Fixed, through whatever launcher's Rendezvous wraps it.
type portsKey struct{}

func portsOf(ctx context.Context) Ports {
	ports, _ := ctx.Value(portsKey{}).(Ports)
	return ports
}
