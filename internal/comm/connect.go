package comm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/comm/group"
	"github.com/ccl/ccl/internal/comm/health"
	"github.com/ccl/ccl/internal/comm/memory"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine"
	"github.com/ccl/ccl/internal/executor"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// identity is what a rank says of itself when it joins. Ranks with the same form one group, within which
// the release and mode are compared later, once they are resolved.
type identity struct{ Backend, Product string }

// ControlConfig returns how rank joins the control plane of a job. Its device is the settings', or else its rank.
func (p *Setup) ControlConfig(rank int, job string) control.Config {
	s := p.Settings
	info, _ := json.Marshal(identity{p.Backend.Name(), p.Info.Product}) // text always encodes
	cfg := control.Config{
		Token: s.Token, Encrypt: s.Encrypt, EncryptLocal: s.EncryptLocal, Ifname: s.SocketIfname, Ports: s.Ports, Heartbeat: s.Heartbeat, Logger: s.Logger,
		Job: job, Info: info, Device: s.Device,
		Agree: []control.Setting{
			{Name: "GOCCL_CHECK", Value: map[bool]string{true: "on", false: "off"}[s.Check]},
			{Name: "GOCCL_TRANSPORT", Value: s.Transport},
			{Name: "GOCCL_ALGO", Value: s.Algo.String()},
			{Name: "GOCCL_SCHEDULES", Value: p.scheduleSummary},
			{Name: "GOCCL_POLICY", Value: s.Policy},
			{Name: "GOCCL_WORKLOAD", Value: s.Workload},
			{Name: "GOCCL_NAME", Value: s.Name},
			{Name: "GOCCL_BUFFER_SIZE", Value: strconv.Itoa(s.BufferSize)},
		},
	}
	if s.Device < 0 {
		cfg.Device = rank
	}
	if s.Host != nil {
		cfg.Host = s.Host(rank)
	}
	return cfg
}

// Connect opens the first communicator of a rank that has joined ctl, which it takes over.
func (p *Setup) Connect(ctx context.Context, ctl *control.Group) (*Comm, error) {
	m := new(memory.Memory)
	return (&rank{setup: p, memory: m, heap: &m.Heap}).openFirst(ctx, ctl)
}

func (r *rank) openFirst(ctx context.Context, ctl *control.Group) (*Comm, error) {
	s := r.setup.Settings
	r.ordinal = ctl.Members()[ctl.Rank()].Device
	recorder.Calibrate()
	return r.open(ctx, s, ctl, &branch{turns: new(turns)}, func(ctx context.Context, _ *Comm) (hal.Conn, error) {
		if accelerator, is := r.setup.Backend.(hal.Accelerator); is && r.memory.Device() == nil {
			device, err := accelerator.OpenDevice(s.Settings, r.ordinal)
			if err != nil {
				return nil, err
			}
			r.memory.SetDevice(device)
		}
		if !ctl.InProcess() && ctl.Size() > 1 && s.Transport != "tcp" {
			if err := group.ShareHeap(ctx, ctl, r.heap, s.Logger); err != nil {
				return nil, err
			}
		}
		return nil, nil
	})
}

// prepareFunc does what a new communicator needs before its backend is opened. If it returns a Conn, that is used.
type prepareFunc func(ctx context.Context, c *Comm) (hal.Conn, error)

func (c *Comm) config() hal.Config {
	const unique = 8 // letters of the group's id
	return hal.Config{
		Settings: c.settings.Settings, Group: c.group, Device: c.memory.Device(), World: !c.health.Derived && !c.onEndpoint,
		Name: cmp.Or(c.settings.Name, "ccl") + "-" + c.group.ID()[:unique], Break: c.breakInside,
	}
}

// open makes a communicator of ctl. If that fails, it tells the other ranks and leaves ctl.
func (r *rank) open(ctx context.Context, s *config.Settings, ctl *control.Group, b *branch, prepare prepareFunc) (*Comm, error) {
	c := &Comm{rank: r, branch: b, settings: s, broken: make(chan struct{}), stopped: make(chan struct{})}
	c.changed.L, c.contexts.all = &r.mu, map[<-chan struct{}]*contextWatch{}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.untilClose, c.onClose = context.WithCancel(context.Background())
	var err error
	c.backends, err = mixedGroups(ctl.Members())
	c.group = group.New(ctl, engine.Config{
		Files:   engine.NewFiles(r.setup.schedules),
		TCPOnly: s.Transport == "tcp", Algo: s.Algo, Heap: r.heap, Logger: s.Logger, StrictBatches: s.Check && c.backends == nil,
	}, events{c}.Lost)

	// Opening is the communicator's first job, so a failure meanwhile is handled as any other, and Close waits for it.
	opening := c.own.init(c)
	c.update(func() {
		c.health.Config = health.Config{
			ID: ctl.ID(), Rank: ctl.Rank(), Size: ctl.Size(), WorldSize: ctl.WorldSize(), WorldRank: c.WorldRank,
			Derived: len(r.comms) > 0, Timeout: s.Timeout,
		}
		r.job = cmp.Or(r.job, ctl.ID())
		c.relateLocked()
		c.running = opening
		c.health.Enter(&opening.Call)
	})
	c.saveTraceOnRequest()
	ctl.Start(events{c})
	if err == nil {
		err = c.connect(ctx, prepare)
	}
	if errors.Is(err, hal.ErrPeer) && ctx.Err() == nil {
		err = hal.Lost(c.ctx, -1, err) // the peer may only be reacting
	}

	c.mu.Lock()
	if err != nil || !c.health.Complete(0) {
		c.health.Stop(withCause(ctx, err), nil, 0)
		c.actLocked()
		c.awaitSettledLocked()
		err = c.errLocked(&opening.Call)
	}
	c.running, c.health.Recorder.Opened = nil, recorder.Now()
	c.health.Backend = health.Backend{Abortable: c.chain.Abortable, Synchronous: c.chain.Compared, StrictBatches: s.Check || c.chain.Lowered}
	c.changed.Broadcast()
	if c.actLocked(); c.health.Usable() {
		c.supervisor.watchPauses, c.supervisor.lastTick = c.chain.Abortable && !ctl.InProcess(), recorder.Now()
		c.supervisor.timer = time.AfterFunc(0, func() { c.update(c.tick) })
	}
	c.mu.Unlock()
	if err != nil {
		_ = c.Close() // err is the one to report
		return nil, err
	}
	c.logGroups()
	return c, nil
}

// connect opens the backend and the chain above it.
func (c *Comm) connect(ctx context.Context, prepare prepareFunc) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()

	cfg := executor.Config{Backend: c.setup.Backend, Backends: c.backends, Policy: c.settings.Policy}
	if prepare != nil {
		if cfg.Conn, err = prepare(ctx, c); err != nil {
			return err
		}
	}
	cfg.Config, cfg.Engine = c.config(), c.group.Engine
	cfg.Compare = c.settings.Check || c.Backend() == fakeName && c.backends == nil
	c.chain, err = executor.Open(ctx, cfg)
	return err
}
