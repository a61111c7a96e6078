package ccl

import (
	"context"
	"fmt"
	"os"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/comm"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/launch"
)

// Init joins the job that a launcher started: ccl run, torchrun, an MPI, Slurm, Kubernetes, or anything that sets
// RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT. Without one, the result is a communicator of one rank.
// A half-set environment is [ErrInvalid]. ctx limits only the joining.
func Init(ctx context.Context, opts ...Option) (*Comm, error) {
	job, _, err := launch.Detect(os.Getenv)
	if err != nil {
		return nil, newError("Init", "", -1, err)
	}
	return join(ctx, "Init", job, opts)
}

// Join joins a job of size ranks as the given rank. Rank 0 listens on addr, a host:port, and the others connect
// to it, waiting for it if they are first. ctx limits only the joining.
func Join(ctx context.Context, addr string, rank, size int, opts ...Option) (*Comm, error) {
	if rank < 0 || rank >= size {
		return nil, invalid("Join", fmt.Sprintf("rank %d is not in a job of size %d", rank, size))
	}
	meet, err := launch.Address(addr)
	if err != nil {
		return nil, newError("Join", "", rank, err)
	}
	return join(ctx, "Join", launch.Job{Rank: rank, Size: size, LocalRank: -1, Meet: meet}, opts)
}

func join(ctx context.Context, op string, job launch.Job, opts []Option) (*Comm, error) {
	setup, err := prepare(ctx, op, job.Rank, opts)
	if err != nil {
		return nil, err
	}
	if locator, ok := setup.Backend.(hal.DeviceLocator); ok && job.PhysicalDevice && setup.Settings.Device < 0 {
		if job.LocalRank, err = locator.Ordinal(setup.Settings.Settings, job.LocalRank); err != nil {
			return nil, newError(op, setup.Backend.Name(), job.Rank, err)
		}
	}
	if job.Warning != "" {
		setup.Settings.Logger.Warn("ccl: " + job.Warning)
	}
	setup.Settings.Logger.Debug("ccl: joining", "launcher", job.Launcher, "rank", job.Rank, "size", job.Size, "backend", setup.Backend.Name())
	ctx, cancel := comm.Limit(ctx, setup.Settings.Timeout)
	defer cancel()

	var c *comm.Comm
	ctl, err := control.Join(ctx, job.Meet, job.Rank, job.Size, setup.ControlConfig(job.Rank, job.ID))
	if err == nil {
		c, err = setup.Connect(ctx, ctl, job.LocalRank)
	} else if job.Launcher != "" {
		err = fmt.Errorf("%w (launcher: %s)", err, job.Launcher)
	}
	if err != nil {
		return nil, newError(op, setup.Backend.Name(), job.Rank, err)
	}
	return &Comm{c}, nil
}

// prepare does all that a rank can do alone before it joins.
func prepare(ctx context.Context, op string, rank int, opts []Option) (*comm.Setup, error) {
	if ctx == nil {
		return nil, invalid(op, "the context is nil")
	}
	settings, err := config.Load(os.Getenv, opts...)
	if err != nil {
		return nil, newError(op, "", rank, err)
	}
	setup, err := comm.Prepare(settings)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return nil, newError(op, settings.Backend, rank, err)
	}
	return setup, nil
}
