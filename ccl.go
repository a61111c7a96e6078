// Package ccl is collective communication for Go: all-reduce and its kin on NVIDIA (NCCL), AMD (RCCL),
// Huawei Ascend (HCCL), MetaX (MCCL) and Intel (oneCCL) accelerators, and on CPUs.
//
// A program is n ranks, each with a [Comm] from [Init], [Join] or [Run]. All ranks call the same collectives in
// the same order. The build tags nccl, rccl, mccl, hccl, oneccl and gloo add a vendor's backend. With none, the program
// runs on "fake", which is pure Go, needs no hardware, and is as strict as the strictest vendor.
//
// # Buffers
//
// A [Buffer] is a Go slice or device memory. Go slices work on every backend, and ranks may differ in which they
// use. Go memory is never touched after the call, or [Work.Wait], has returned. Device buffers must be idle at
// the call, except in [Comm.Enqueue]; after a failure they stay in use until [Comm.Close] returns nil.
//
// Lengths are exact and count elements. Empty buffers are valid. A buffer that only the root needs is ignored on
// other ranks. A call is in place when dst is src (AllReduce, Reduce), or when the smaller buffer is this rank's
// own part of the larger (the gathers and scatters). Any other overlap with a written buffer is [ErrInvalid].
//
// # Order
//
// Calls on one Comm run one after another, in the order issued, and so do a rank's calls on communicators that
// were split from each other. A blocking call made while another goroutine is inside one gets [ErrInvalid].
// If both are collectives without labels, the communicator may break too; see [Comm.Start].
// [Comm.Fork] makes a second queue, and package serve takes requests from many goroutines.
//
// Send may wait for its Recv, so exchanges and messages to oneself go in one [Batch]. No message of a Batch moves
// until every peer has entered its side of all of them; a program that needs more gets [ErrMismatch].
//
// # Numbers
//
// An Avg of integers is their true mean, truncated toward zero, on every backend. It takes the host, so [Comm.Enqueue]
// refuses it. Where ccl computes, which is on the fake, on Gloo and between the groups of a mixed job, sums and
// products of integers wrap, and 8- and 16-bit floats are carried in float32 and rounded once, to nearest even.
// Every rank gets the same bits, and a NaN on any rank gives NaN, also in Min and Max. Float8 saturates. The "ordered"
// algorithm, which is the default on one host, folds in rank order. Vendors keep their own order, rounding and NaN rules.
//
// # Failure
//
// Ranks compare each call before it runs, a dead rank is noticed, and a late one is named, so by default no call
// hangs or goes wrong in silence. There are two limits. [Comm.Enqueue] compares while it submits, so the vendor's
// library may have seen a call that then fails with [ErrMismatch]. With [WithCheck] off, a mismatch, or a Batch that
// cannot move, may hang or give wrong data, as in the vendor's own API.
//
// Every error is an [*Error]. [ErrInvalid] and [ErrUnsupported] leave the Comm usable; any other failure of a call
// breaks it, and [Comm.Shrink] makes a new one from the survivors. A context that ends breaks it too, even one that
// had ended before the call, and the error matches both the context's error and its [context.Cause].
package ccl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/ccl/ccl/internal/comm"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/launch"
)

// Comm is one rank's end of a communicator. Its methods may be called from any goroutine, but only one at a time
// may be inside a blocking call. A nil Comm, as [Comm.Split] can return, has no ranks and refuses every call.
type Comm struct {
	c   *comm.Comm
	use comm.Use
}

// Init joins the job that a launcher started: ccl run, torchrun, an MPI, a batch scheduler, Kubernetes, or anything
// that sets RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT. Without one, the result is a communicator of one rank.
// A half-set environment is [ErrInvalid]. ctx limits only the joining.
func Init(ctx context.Context, opts ...Option) (*Comm, error) {
	if job := config.JobOf(opts); job != nil {
		return join(ctx, "Init", *job, opts)
	}
	job, _, err := launch.Detect(os.Getenv)
	if err != nil {
		return nil, newError("Init", "", -1, err)
	}
	return join(ctx, "Init", job, opts)
}

// Join joins a job of size ranks as the given rank. Rank 0 listens on addr, a host:port, and the others connect
// to it, waiting for it if they are first. ctx limits only the joining.
//
// Without [WithToken], the ranks must be one user's, in one batch job, and on one host or with a shared home folder.
func Join(ctx context.Context, addr string, rank, size int, opts ...Option) (*Comm, error) {
	if rank < 0 || rank >= size {
		return nil, invalid("Join", fmt.Sprintf("rank %d is not in a job of size %d", rank, size))
	}
	rendezvous, err := launch.Address(addr)
	if err != nil {
		return nil, newError("Join", "", rank, err)
	}
	return join(ctx, "Join", launch.Job{Rank: rank, Size: size, LocalRank: -1, Meet: rendezvous}, opts)
}

// maxRun is the most ranks that Run starts.
const maxRun = 4096

// Run calls fn on n ranks, at most 4096, each a goroutine of this process with a device of its own,
// and returns when all have. It closes their communicators, those split from them included.
//
// When a rank returns an error, panics or calls [runtime.Goexit], the others are released: their calls fail with
// [ErrPeer] and their context ends. Run returns the first cause, not a peer's echo of it, and raises a panic again.
func Run(ctx context.Context, n int, fn func(context.Context, *Comm) error, opts ...Option) error {
	if n < 1 || n > maxRun {
		return invalid("Run", fmt.Sprintf("cannot run %d ranks; the range is 1 to %d", n, maxRun))
	}
	if fn == nil {
		return invalid("Run", "the function is nil")
	}
	setup, err := prepare(ctx, "Run", -1, opts)
	if err != nil {
		return err
	}
	return runRanks(ctx, setup, n, fn)
}

func join(ctx context.Context, op string, job launch.Job, opts []Option) (*Comm, error) {
	setup, err := prepare(ctx, op, job.Rank, opts)
	if err != nil {
		return nil, err
	}
	if job.LocalRank, err = setup.DefaultDevice(job); err != nil {
		return nil, newError(op, setup.Backend.Name(), job.Rank, err)
	}
	if job.Warning != "" {
		setup.Settings.Logger.Warn("ccl: " + job.Warning)
	}
	setup.Settings.Logger.Debug("ccl: joining", "launcher", job.Launcher, "rank", job.Rank, "size", job.Size, "backend", setup.Backend.Name())
	cfg, err := setup.JoinConfig(job)
	if err != nil {
		return nil, newError(op, setup.Backend.Name(), job.Rank, err)
	}
	ctx, cancel := comm.Limit(ctx, setup.Settings.Timeout)
	defer cancel()

	var c *comm.Comm
	ctl, err := meet(ctx, job, cfg)
	if err == nil {
		c, err = setup.Connect(ctx, ctl)
	}
	if err != nil {
		return nil, newError(op, setup.Backend.Name(), job.Rank, err)
	}
	return &Comm{c: c}, nil
}

// hintAfter is how long a rank waits for the others before it logs the launcher's hint.
const hintAfter = 5 * time.Second

// meet joins the job's control plane, and adds what the launcher knows to a failure.
func meet(ctx context.Context, job launch.Job, cfg control.Config) (*control.Group, error) {
	if job.Hint != "" {
		defer time.AfterFunc(hintAfter, func() { cfg.Logger.Warn("ccl: not all ranks have joined yet; " + job.Hint) }).Stop()
	}
	ctl, err := control.Join(ctx, job.Meet, job.Rank, job.Size, cfg)
	switch {
	case err == nil && job.Met != nil:
		job.Met(ctl)
	case err != nil && job.Hint != "" && errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("%w (launcher: %s; %s)", err, job.Launcher, job.Hint)
	case err != nil && job.Launcher != "":
		err = fmt.Errorf("%w (launcher: %s)", err, job.Launcher)
	}
	return ctl, err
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
