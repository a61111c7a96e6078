package launch

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
)

// Address returns the rendezvous at host:port. Its error wraps hal.ErrInvalid.
func Address(hostport string) (control.Rendezvous, error) {
	host, portText, err := net.SplitHostPort(strings.TrimSpace(hostport))
	if err != nil {
		return nil, fmt.Errorf("%w: address %.300q must be host:port, or [address]:port for IPv6", hal.ErrInvalid, hostport)
	}
	port, err := parsePort(portText)
	if err == nil && host != "" {
		host, err = parseHost(host)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: address %.300q: %w", hal.ErrInvalid, hostport, err)
	}
	return at(host, port), nil
}

func at(host string, port int) control.Rendezvous {
	return control.Fixed(net.JoinHostPort(host, strconv.Itoa(port)))
}

// atOr is at, with a port of ccl's own choosing in case port is 0. GOCCL_PORTS may move that one.
func atOr(host string, port, own int) control.Rendezvous {
	if port != 0 {
		return at(host, port)
	}
	return control.Default(net.JoinHostPort(host, strconv.Itoa(own)))
}

// parseHost accepts a name or an IP address, and strips the brackets that an IPv6 address may have.
func parseHost(text string) (string, error) {
	bare := text
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		bare = text[1 : len(text)-1]
	}
	if _, err := netip.ParseAddr(bare); err == nil {
		return bare, nil
	}
	odd := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-._", r)
	}
	if text == "" || len(text) > 254 || strings.ContainsFunc(text, odd) {
		return "", errors.New("the host must be one name or IP address, with no port")
	}
	return text, nil
}

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("the port must be a number from 1 to 65535")
	}
	return int(port), nil
}

// host reads a variable that holds a host; "" if it is not set.
func (e env) host(name string) (string, error) {
	if !e.has(name) {
		return "", nil
	}
	host, err := parseHost(e.get(name))
	if err != nil {
		return "", fmt.Errorf("%s is %.300q; %w", name, e.get(name), err)
	}
	return host, nil
}

// port reads a variable that holds a port; 0 if it is not set.
func (e env) port(name string) (int, error) {
	if !e.has(name) {
		return 0, nil
	}
	port, err := parsePort(e.get(name))
	if err != nil {
		return 0, fmt.Errorf("%s is %.80q; %w", name, e.get(name), err)
	}
	return port, nil
}

// master reads MASTER_ADDR and MASTER_PORT where both are required.
func (e env) master() (host string, port int, err error) {
	host, port, err = e.masterIfSet()
	switch {
	case err != nil:
	case host == "" && port == 0:
		err = errors.New("MASTER_ADDR and MASTER_PORT are not set; set them to the host of rank 0 and a free port there")
	case host == "":
		err = errNoMaster
	case port == 0:
		err = errors.New("MASTER_PORT is not set; set it to a free port on the host of rank 0")
	}
	return host, port, err
}

var errNoMaster = errors.New("MASTER_ADDR is not set; set it to the host of rank 0")

func (e env) masterIfSet() (string, int, error) {
	host, hostErr := e.host("MASTER_ADDR")
	port, portErr := e.port("MASTER_PORT")
	return host, port, cmp.Or(hostErr, portErr)
}

// defaultPort is PyTorch's, which network policies for training jobs tend to allow.
const defaultPort = 29500

// jobPort spreads jobs over 20000 to 28999, clear of the ephemeral ports, Kubernetes' node ports and torchrun's defaults.
func jobPort(id string) int {
	if id == "" {
		return defaultPort
	}
	return 20000 + int(crc32.ChecksumIEEE([]byte(id))%9000)
}

// A lead is what a launcher knows about the way to rank 0.
type lead struct {
	// localName is set if all ranks are on this host. It tells the job from others there.
	localName string
	// host is asked only if nothing else gives the host of rank 0.
	host func() (string, error)
	// given is a port that the launcher names, if any, and port is ccl's own choice.
	given, port int
}

// follow returns the rendezvous that a lead gives. MASTER_ADDR and MASTER_PORT each override their part of it.
func (e env) follow(l lead) (control.Rendezvous, error) {
	host, port, err := e.masterIfSet()
	switch {
	case err != nil:
	case host == "" && port == 0 && l.localName != "":
		return &local{job: l.localName}, nil
	case host == "" && l.localName != "":
		host = loopback
	case host == "":
		host, err = l.host()
	}
	return atOr(host, cmp.Or(port, l.given), l.port), err
}
