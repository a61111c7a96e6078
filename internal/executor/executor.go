// Package executor runs checked operations on a backend. It knows nothing of queues, timeouts or blame.
//
// Open builds a communicator's chain once. A backend that has every call stands alone. Any other has lowering before
// it, or in a mixed job the bridge between backends, and before that the comparison between ranks. Calls that ask for
// ccl's own engine pass by all of those.
package executor

import (
	"context"

	"github.com/ccl/ccl/caps"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine"
	"github.com/ccl/ccl/internal/executor/lower"
	"github.com/ccl/ccl/internal/executor/mixed"
)

// Executor is one rank's chain. Check may be called at any time, and Enqueue beside Compare and Wait. Otherwise its
// methods run one at a time. After an error from any but Check, only Abort and Close are of use.
type Executor interface {
	runner
	// Compare takes this rank's part in comparing ops that Do is not given, as other ranks may be waiting for that.
	Compare(ctx context.Context, ops []hal.Op) error
}

// runner is a lower.Runner or a mixed.Runner.
type runner interface {
	// Check returns the worst verdict among ops, and an error if they are refused. It is local.
	Check(ops []hal.Op, use lower.Use) (caps.Verdict, error)
	// Do runs ops, and returns when they are complete.
	Do(ctx context.Context, ops []hal.Op, use lower.Use) error
	// Enqueue puts ops on a stream, if the chain has streams. Compare and Wait follow.
	Enqueue(ctx context.Context, s hal.Stream, ops []hal.Op, use lower.Use) (hal.Ticket, error)
	Wait(ctx context.Context, t hal.Ticket) error
	// Abort stops unfinished work, or returns errors.ErrUnsupported if that goes on.
	Abort() error
	// Close releases the chain and the backend's Conn. If it fails with scratch.ErrBusy, it may be called again.
	Close() error
}

// Config describes one rank's end of a communicator.
type Config struct {
	hal.Config
	Backend  hal.Backend
	Backends []string // every rank's, in a mixed job; otherwise nil
	Conn     hal.Conn // if the backend has made it already
	Policy   string
	// Engine opens ccl's own engine, for a backend that does not compare calls itself. If Compare is set, it does that.
	Engine  func(context.Context) (*engine.Engine, error)
	Compare bool
}

// Chain is an Executor and what is known of it.
type Chain struct {
	Executor
	Splitter  hal.Splitter // nil unless the library derives communicators itself
	Streams   bool         // Enqueue may be called
	Overlap   bool         // see hal.Features
	Lowered   bool         // Check may refuse a call
	Compared  bool         // no call ends before its other ranks have entered it
	Abortable bool         // some rank's Abort stops a device
}

// Open connects the ranks and builds their chain. It is collective. Even after an error the Chain may have an
// Executor, which is then only to be aborted and closed.
func Open(ctx context.Context, cfg Config) (Chain, error) {
	chain, err := openBackend(ctx, cfg)
	if err != nil || chain.Compared {
		return chain, err
	}
	e, err := cfg.Engine(ctx)
	if err != nil {
		return chain, err
	}
	if cfg.Compare {
		chain.Executor, chain.Compared = &compared{chain.Executor, e, chain.Streams}, true
	}
	chain.Executor = &hosted{chain.Executor, e}
	return chain, nil
}

func openBackend(ctx context.Context, cfg Config) (chain Chain, err error) {
	if cfg.Backends != nil {
		r, err := mixed.New(ctx, cfg.Backend, cfg.Backends, cfg.Policy, cfg.Config)
		if err != nil {
			return Chain{}, err
		}
		return Chain{Executor: uncompared{r}, Lowered: true, Abortable: true}, nil
	}
	conn := cfg.Conn
	if conn == nil {
		if conn, err = cfg.Backend.Open(ctx, cfg.Config); err != nil {
			return Chain{}, err
		}
	}
	features := conn.Features()
	chain = Chain{Executor: direct{conn}, Compared: features.Complete, Overlap: features.Overlap}
	chain.Splitter, _ = conn.(hal.Splitter)
	if _, chain.Abortable = conn.(hal.Aborter); features.Complete {
		return chain, nil
	}
	r, err := lower.New(ctx, lower.Config{Conn: conn, Device: cfg.Device, Group: cfg.Group, Settings: cfg.Settings, Policy: cfg.Policy})
	if err == nil {
		chain.Executor, chain.Lowered, chain.Streams = uncompared{r}, true, features.Streams
	}
	return chain, err
}
