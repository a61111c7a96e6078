package ccl

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/ccl/ccl/internal/comm"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/control/secret"
	"github.com/ccl/ccl/internal/launch"
)

// An Endpoint joins one job after another, and keeps its device and the memory from [Comm.Alloc] meanwhile.
// Package elastic is built on it, and most programs want that or [Init]. It is for one goroutine at a time.
type Endpoint struct {
	setup  *comm.Setup
	inner  *comm.Endpoint
	device int
	addr   netip.Addr // once it has listened
}

// A Meeting is how the ranks of one job find each other.
type Meeting struct {
	ID         string       // tells the job from others, which may have used the same address
	Addr       string       // of rank 0, for the other ranks
	Listener   net.Listener // on rank 0, from [Endpoint.Listen]; the caller closes it after joining
	Rank, Size int          // a job of one rank needs nothing else
}

// NewEndpoint returns an endpoint on the device of [WithDevice], or else of the local rank that a launcher gives,
// or else on device 0. It takes no rank, size or address from the launcher.
func NewEndpoint(ctx context.Context, opts ...Option) (*Endpoint, error) {
	setup, err := prepare(ctx, "NewEndpoint", -1, opts)
	if err != nil {
		return nil, err
	}
	job, found, incomplete := launch.Detect(os.Getenv) // it may lack what only Init needs
	if !found && incomplete == nil || job.LocalRank < 0 {
		job.LocalRank, _ = strconv.Atoi(os.Getenv("LOCAL_RANK"))
	}
	if job.LocalRank, err = setup.DefaultDevice(job); err != nil {
		return nil, newError("NewEndpoint", setup.Backend.Name(), -1, err)
	}
	return &Endpoint{setup: setup, inner: setup.NewEndpoint(), device: max(job.LocalRank, 0)}, nil
}

func (e *Endpoint) wrap(op string, rank int, err error) error {
	if err == nil {
		return nil
	}
	return newError(op, e.setup.Backend.Name(), rank, err)
}

// Settings returns those of [WithTimeout], [WithHeartbeat] and [WithLogger], or their defaults.
func (e *Endpoint) Settings() (timeout, heartbeat time.Duration, logger *slog.Logger) {
	s := e.setup.Settings
	return s.Timeout, s.Heartbeat, s.Logger
}

// CheckSingle returns [ErrInvalid] unless [Init] would make this process a job of one rank. It logs Init's warning
// if a scheduler has allocated room for more.
func (e *Endpoint) CheckSingle() error {
	job, _, err := launch.Detect(os.Getenv)
	switch {
	case err == nil && job.Size > 1:
		err = fmt.Errorf("%w: this process is one of %d (launcher: %s)", ErrInvalid, job.Size, job.Launcher)
	case job.Warning != "":
		e.setup.Settings.Logger.Warn("ccl: " + job.Warning)
	}
	return e.wrap("CheckSingle", -1, err)
}

// token returns the secret of all the endpoint's jobs. It cannot be drawn by a rank 0, since none stays.
func (e *Endpoint) token() (_ string, err error) {
	s := e.setup.Settings
	if s.Token == "" && !s.Insecure {
		if s.Token, err = secret.UserOrLocal(); err != nil {
			return "", fmt.Errorf("%w: no secret can be kept for this user (%w); %s",
				ErrInvalid, err, secret.Advice(os.Getenv("KUBERNETES_SERVICE_HOST") != ""))
		}
	}
	return s.Token, nil
}

// Signer returns a function that gives the HMAC-SHA-256 of data, under a key that is derived from the job's secret:
// that of [WithToken], or else the user's own, which is kept in the home folder or, without one, on this host.
// The function may be called from any goroutine.
func (e *Endpoint) Signer() (func(data []byte) []byte, error) {
	token, err := e.token()
	if err != nil {
		return nil, e.wrap("Signer", -1, err)
	}
	key := sha256.Sum256([]byte("Endpoint.Signer\x00" + token))
	return func(data []byte) []byte {
		mac := hmac.New(sha256.New, key[:])
		mac.Write(data)
		return mac.Sum(nil)
	}, nil
}

// Listen listens at a port that GOCCL_PORTS allows. The address is on an interface of [WithSocketIfname], or else
// the one that the host's name stands for, or else that of its first interface. The caller closes the listener.
func (e *Endpoint) Listen(ctx context.Context) (net.Listener, error) {
	if !e.addr.IsValid() {
		addr, err := control.OwnAddr(ctx, e.setup.Settings.SocketIfname)
		if err != nil {
			return nil, e.wrap("Listen", -1, err)
		}
		e.addr = addr
	}
	l, err := control.Listen(ctx, e.setup.ControlConfig(0, ""), e.addr)
	return l, e.wrap("Listen", -1, err)
}

// Join is [Endpoint.Leave], and then as the function [Join]. A device that cannot abort is [ErrUnsupported].
func (e *Endpoint) Join(ctx context.Context, m Meeting) (*Comm, error) {
	if ctx == nil || e.inner.Closed() {
		return nil, invalid("Join", "the context is nil, or the endpoint is closed")
	}
	if err := e.Leave(); err != nil {
		return nil, err
	}
	c, err := e.join(ctx, m)
	if err != nil {
		return nil, e.wrap("Join", m.Rank, err)
	}
	return &Comm{c: c}, nil
}

func (e *Endpoint) join(ctx context.Context, m Meeting) (_ *comm.Comm, err error) {
	var meet control.Rendezvous
	if m.Size > 1 {
		if _, err = e.token(); err == nil && m.Rank == 0 && m.Listener != nil {
			meet = control.Held(m.Listener)
		} else if err == nil {
			meet, err = launch.Address(m.Addr)
		}
		if err != nil {
			return nil, err
		}
	}
	cfg, err := e.setup.JoinConfig(launch.Job{Rank: m.Rank, Size: m.Size, ID: m.ID, LocalRank: e.device})
	if err != nil {
		return nil, err
	}
	ctx, cancel := comm.Limit(ctx, e.setup.Settings.Timeout)
	defer cancel()
	ctl, err := control.Join(ctx, meet, m.Rank, m.Size, cfg)
	if err != nil {
		return nil, err
	}
	return e.inner.Connect(ctx, ctl)
}

// Leave closes the communicator of the latest Join, and all that were made from it. It fails as [Comm.Close] does.
func (e *Endpoint) Leave() error { return e.wrap("Leave", -1, e.inner.Leave()) }

// Close is [Endpoint.Leave], and then releases the memory and the device. It is safe to call twice.
func (e *Endpoint) Close() error { return e.wrap("Close", -1, e.inner.Close()) }
