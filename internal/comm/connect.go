package comm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/call/scratch"
	"github.com/ccl/ccl/internal/comm/group"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/executor/lower"
	"github.com/ccl/ccl/internal/executor/mixed"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// identity is what a rank says of itself when it joins.
type identity struct {
	WorldRank int
	Backend   string
	Rules     [4]string // the values of ruleNames, which ranks of one backend must share
}

var ruleNames = [4]string{"GOCCL_PRODUCT", "GOCCL_RELEASE", "HCCL_OP_EXPANSION_MODE", "HCCL_DETERMINISTIC"}

// ControlConfig returns how rank joins the control plane of a job.
func (p *Plan) ControlConfig(rank int, job string) control.Config {
	s := p.Settings
	info, _ := json.Marshal(identity{rank, p.Backend.Name(), // numbers and text always encode
		[4]string{s.Product, s.Release, strings.ToUpper(s.Mode), strconv.FormatBool(s.Deterministic)}})
	cfg := control.Config{
		Token: s.Token, Encrypt: s.Encrypt, Ifname: s.SocketIfname, Heartbeat: s.Heartbeat, Logger: s.Logger,
		Job: job, Info: info,
		Agree: []control.Setting{
			{Name: "GOCCL_CHECK", Value: map[bool]string{true: "on", false: "off"}[s.Check]},
			{Name: "GOCCL_TRANSPORT", Value: s.Transport},
			{Name: "GOCCL_ALGO", Value: s.Algo},
			{Name: "GOCCL_POLICY", Value: s.Policy},
			{Name: "GOCCL_WORKLOAD", Value: s.Workload},
			{Name: "GOCCL_SCOPE", Value: s.Scope},
		},
	}
	if s.Host != nil {
		cfg.Host = s.Host(rank)
	}
	return cfg
}

// Connect opens the first communicator of a rank that has joined ctl, which it takes over.
// localRank is the rank's number on its host, or -1 if the launcher gave none.
func (p *Plan) Connect(ctx context.Context, ctl *control.Group, localRank int) (*Comm, error) {
	f := &family{settings: p.Settings, backend: p.Backend, worldRank: ctl.Rank(), ordinal: p.Settings.Device}
	f.changed.L = &f.mu
	recorder.Calibrate()
	if f.ordinal < 0 {
		f.ordinal = localRank
	}
	if f.ordinal < 0 {
		f.ordinal = slices.Index(ctl.Neighbours(), ctl.Rank())
	}
	return f.open(ctx, ctl, func(ctx context.Context, c *Comm) (hal.Conn, error) {
		if accelerator, is := f.backend.(hal.Accelerator); is {
			device, err := accelerator.OpenDevice(f.settings.Settings, f.ordinal)
			if err != nil {
				return nil, err
			}
			f.device, f.copier = device, scratch.NewCopier(device)
		}
		if !ctl.InProcess() && ctl.Size() > 1 && f.settings.Transport != "tcp" {
			if err := group.ShareHeap(ctx, ctl, &f.heap, f.settings.Logger); err != nil {
				return nil, err
			}
		}
		cfg := c.config()
		cfg.World = true
		return c.openBackend(ctx, cfg)
	})
}

// opener makes the backend's connection for a new communicator.
type opener func(ctx context.Context, c *Comm) (hal.Conn, error)

func openAnew(ctx context.Context, c *Comm) (hal.Conn, error) {
	return c.openBackend(ctx, c.config())
}

func (c *Comm) config() hal.Config {
	return hal.Config{Settings: c.settings.Settings, Group: c.group, Device: c.device,
		Name: cmp.Or(c.settings.Name, "ccl") + "-" + c.group.ID(), Break: func(cause error) { _ = c.fail(cause) }}
}

func (c *Comm) mixed() bool {
	return slices.ContainsFunc(c.identities, func(m identity) bool { return m.Backend != c.backend.Name() })
}

// openBackend connects all the ranks. A mixed communicator has an executor, but no single Conn.
func (c *Comm) openBackend(ctx context.Context, cfg hal.Config) (hal.Conn, error) {
	if !c.mixed() {
		return c.backend.Open(ctx, cfg)
	}
	var names []string
	for _, m := range c.identities {
		names = append(names, m.Backend)
	}
	runner, err := mixed.New(ctx, c.backend, names, c.settings.Policy, cfg)
	if err == nil {
		c.lowered = runner
	}
	return nil, err
}

// open adds a communicator over ctl to the family. If that fails, it tells the other ranks and leaves ctl.
func (f *family) open(ctx context.Context, ctl *control.Group, connect opener) (*Comm, error) {
	c := &Comm{
		family: f, at: call.Rank{Rank: ctl.Rank(), Size: ctl.Size(), Memory: f},
		ledger:  ledger{messages: map[int]*tally{}, departed: map[int]*farewell{}},
		settled: make(chan struct{}),
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.untilClose, c.onClose = context.WithCancel(context.Background())
	algo, _ := schedule.ParseAlgo(f.settings.Algo) // checked with the settings
	c.group = group.New(ctl, engine.Config{
		TCPOnly: f.settings.Transport == "tcp", Algo: algo, Heap: &f.heap, Logger: f.settings.Logger,
	}, events{c}.Lost)
	err := c.identify(ctl.Members())
	f.mu.Lock()
	f.members = append(f.members, c)
	f.mu.Unlock()

	// Close waits for this, so that it never sees half a communicator.
	c.closing.Lock()
	ctl.Start(events{c})
	if err == nil {
		err = c.connect(ctx, connect)
	}
	c.background.Go(c.supervise)
	c.closing.Unlock()
	if err == nil {
		return c, nil
	}

	c.mu.Lock()
	if ctx.Err() != nil && gaveUp(err) {
		c.breakLocked(err, untold)
	} else if c.failure.cause == nil || !gaveUp(err) && !errors.Is(err, hal.ErrPeer) {
		c.failure.cause = nil // this rank's own reason is the better one
		c.breakLocked(classify(err), untold)
	}
	err = c.explain(ctx, nil)
	c.mu.Unlock()
	_ = c.Close() // err is the one to report
	return nil, err
}

// identify reads what the ranks said of themselves.
func (c *Comm) identify(members []control.Member) error {
	c.identities = make([]identity, len(members))
	first := map[string]int{}
	for rank, m := range members {
		id := &c.identities[rank]
		if err := json.Unmarshal(m.Info, id); err != nil {
			return &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank}, Text: fmt.Sprintf("rank %d sent unreadable settings", rank)}
		}
		if _, seen := first[id.Backend]; !seen {
			first[id.Backend] = rank
		}
		other := first[id.Backend]
		for i, value := range id.Rules {
			if theirs := c.identities[other].Rules[i]; value != theirs {
				return &hal.PeerError{Err: hal.ErrMismatch, Peers: []int{rank},
					Text: fmt.Sprintf("%s is %q on rank %d, but %q on rank %d", ruleNames[i], theirs, other, value, rank)}
			}
		}
	}
	return nil
}

// connect sets up the backend and what stands above it.
func (c *Comm) connect(ctx context.Context, connect opener) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()

	conn, err := connect(ctx, c)
	if err != nil {
		return err
	}
	var features hal.Features
	if c.conn = conn; conn != nil {
		features = conn.Features()
	}
	if features.Complete {
		return nil
	}
	s := c.settings
	c.streams = features.Streams
	if s.Check || c.backend.Name() == fakeName && !c.mixed() {
		if c.checker, err = c.group.Engine(ctx); err != nil {
			return err
		}
	}
	if conn == nil {
		return nil
	}
	runner, err := lower.New(ctx, lower.Config{Conn: conn, Device: c.device, Group: c.group, Settings: s.Settings, Policy: s.Policy})
	if err == nil {
		c.lowered = runner
	}
	return err
}
