package launch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
)

// pmiOwner returns the launcher, other than Hydra, that set PMI's variables beside its own.
func pmiOwner(e env) (row, bool) {
	for _, r := range []row{flux, pals, srunTasks} {
		if !e.has("MPI_LOCALNRANKS") && r.sameRanks(e, "PMI_RANK", "PMI_SIZE") {
			return r, true
		}
	}
	return row{}, false
}

// underPMI leaves a process that has no socket for PMI to a launcher that knows another way to rank 0.
func underPMI(e env) bool {
	_, owned := pmiOwner(e)
	return anyOf("PMI_RANK", "PMI_SIZE", "PMI_PORT")(e) && (e.has("PMI_FD") || !owned)
}

func pmi(e env) (Job, error) {
	if e.has("PMI_PORT") && !e.has("PMI_RANK") {
		return Job{}, errors.New("PMI_RANK is not set, as with mpiexec -pmi-port; leave that option out")
	}
	job, err := e.place("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID")
	if err != nil || job.Size == 1 {
		return job, err
	}
	oneHost := e.is("MPI_LOCALNRANKS", job.Size)
	if owner, ok := pmiOwner(e); ok {
		oneHost = owner.oneHost(e, job.Size)
		if job, err = e.place("PMI_RANK", "PMI_SIZE", owner.local); err != nil {
			return job, err
		}
	}
	host, port, err := e.masterIfSet()
	if host == "" && port != 0 && oneHost {
		host = loopback
	}
	switch {
	case err != nil:
		return job, err
	case host != "" && (port != 0 || !e.has("PMI_FD")):
		job.Meet = atOr(host, port, defaultPort)
		return job, nil
	case !e.has("PMI_FD"):
		return job, fmt.Errorf("PMI_FD is not set, and %w", errNoMaster)
	}
	fd, err := e.number("PMI_FD", 0)
	job.Meet = &pmiMeeting{session: pmiSessionOn(fd), oneHost: oneHost && host == "", host: host, port: port}
	return job, err
}

// A pmiSession is what a process learnt from PMI, which it can ask only once. Later joins meet in the same place.
type pmiSession struct {
	dial func() (net.Conn, error)

	sync.Mutex
	done  bool
	err   error
	name  string   // the job's
	hosts []string // rank 0's, best first
	port  int

	secret string // drawn by rank 0 of a job on several hosts
}

var pmiSessions sync.Map // by descriptor

func pmiSessionOn(fd int) *pmiSession {
	s, _ := pmiSessions.LoadOrStore(fd, &pmiSession{dial: func() (net.Conn, error) { return inheritedSocket(fd) }})
	return s.(*pmiSession)
}

// once runs talk between PMI's init and finalize, unless the session is over.
func (s *pmiSession) once(ctx context.Context, talk func(*pmiClient) error) error {
	s.Lock()
	defer s.Unlock()
	if s.done {
		return s.err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	s.done = true
	conn, err := s.dial()
	if err == nil {
		err = converse(ctx, conn, func(c *pmiClient) error {
			s.name = c.kvs
			return talk(c)
		})
	}
	if err == nil {
		return nil
	}
	s.err = fmt.Errorf("%w: cannot find rank 0 through PMI_FD (%s); set MASTER_ADDR and MASTER_PORT to do without PMI", hal.ErrInvalid, err.Error())
	if ctx.Err() != nil {
		return fmt.Errorf("waiting for all ranks to reach PMI's barrier: %w", ctx.Err())
	}
	return s.err
}

// pmiMeeting is the rendezvous through PMI. On one host it takes only the job's name from there: that needs no barrier, so
// rank 0 can still say which ranks are missing.
type pmiMeeting struct {
	session *pmiSession
	oneHost bool
	host    string // MASTER_ADDR, if set
	port    int    // MASTER_PORT, if set

	local    local
	attempts int
}

const pmiKey = "goccl-rank0"

func (m *pmiMeeting) meetLocally(ctx context.Context) (control.Rendezvous, error) {
	if err := m.session.once(ctx, func(*pmiClient) error { return nil }); err != nil {
		return nil, err
	}
	m.local.job = "PMI " + m.session.name
	return &m.local, nil
}

func (m *pmiMeeting) Listen(ctx context.Context) (net.Listener, error) {
	if m.oneHost {
		meet, err := m.meetLocally(ctx)
		if err != nil {
			return nil, err
		}
		return meet.Listen(ctx)
	}
	host := m.host
	if host == "" {
		host, _ = os.Hostname()
		if _, err := net.DefaultResolver.LookupHost(ctx, host); err != nil {
			host = "" // with no name to go by, any interface may be the one in use
		}
	}
	s := m.session
	s.Lock()
	port := cmp.Or(m.port, s.port)
	s.Unlock()
	listener, err := at(host, port).Listen(ctx)
	if err != nil {
		return nil, err
	}
	err = s.once(ctx, func(c *pmiClient) error {
		s.port, s.secret = portOf(listener), rand.Text()
		fields := append([]string{strconv.Itoa(s.port), s.secret}, reachableAt(listener, host)...)
		return cmp.Or(c.put(pmiKey, strings.Join(fields, ",")), c.barrier())
	})
	if err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// maxPMIHosts keeps a value within PMI's usual limit of 1,024 bytes.
const maxPMIHosts = 8

// reachableAt lists the hosts by which other machines might reach a listener that was opened for name.
func reachableAt(listener net.Listener, name string) []string {
	if ip := ipOf(listener.Addr()); !ip.IsUnspecified() {
		return []string{ip.String()}
	}
	var hosts []string
	if name != "" {
		hosts = append(hosts, name)
	}
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if network, ok := addr.(*net.IPNet); ok && network.IP.IsGlobalUnicast() && len(hosts) < maxPMIHosts {
			hosts = append(hosts, network.IP.String())
		}
	}
	return hosts
}

func (m *pmiMeeting) Resolve(ctx context.Context) (string, error) {
	if m.oneHost {
		meet, err := m.meetLocally(ctx)
		if err != nil {
			return "", err
		}
		return meet.Resolve(ctx)
	}
	s := m.session
	err := s.once(ctx, func(c *pmiClient) error {
		if err := c.barrier(); err != nil {
			return err
		}
		value, err := c.get(pmiKey)
		if err != nil {
			return err
		}
		fields := strings.Split(value, ",")
		if s.port, err = parsePort(fields[0]); err != nil || len(fields) < 3 || slices.Contains(fields, "") {
			return errors.New("rank 0 published no address and secret, so it may run another version of ccl")
		}
		s.secret, s.hosts = fields[1], fields[2:]
		return nil
	})
	if err != nil {
		return "", err
	}
	m.attempts++
	return net.JoinHostPort(s.hosts[(m.attempts-1)%len(s.hosts)], strconv.Itoa(s.port)), nil
}

// Secret implements control.SecretCarrier. Only the job's processes can reach its key-value space.
func (m *pmiMeeting) Secret() string {
	m.session.Lock()
	defer m.session.Unlock()
	return m.session.secret
}

func (m *pmiMeeting) Close() error { return m.local.Close() }
