package elastic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/ccl/ccl"
)

var (
	// ErrChanged says that the group has ended. Return it from the training function, and [Run] goes on to the next.
	ErrChanged = errors.New("elastic: the group has changed")
	// ErrFinished says that the job has ended without this process, whose state is no result.
	ErrFinished = errors.New("elastic: the job has finished without this process")
	// ErrLost says that no process with the job's state is left. Start again from a checkpoint, with an empty store.
	ErrLost = errors.New("elastic: the job's state is lost")
)

// maxMembers is the size of the largest group.
const maxMembers = 4096

// Job is what a process brings to [Run].
type Job struct {
	// Store is where members agree on each group. If it is nil, it is the [Dir] that GOCCL_ELASTIC_DIR names,
	// and without that the job is one rank.
	Store Store
	// Min and Max bound the size of a group, and are equal on all members. Below Min, members wait until the timeout.
	// Above Max, newcomers wait as spares. A Min of 0 is 1, and a Max of 0 is the limit, 4096.
	Min, Max int
	// Step counts the steps in the state that this process starts with. The first group takes the state with the highest.
	Step int
	// Save writes all that the updates change, as for a checkpoint. It is called on rank 0 when a group has newcomers.
	Save func(io.Writer) error
	// Load replaces the state with what Save wrote. It is called on newcomers only, before the training function.
	// In the first group, all but rank 0 are newcomers. If reading fails, it may be called again.
	Load func(io.Reader) error
}

// Run makes this process a member of the job. It calls train once for each group that the process is in, with equal
// state on all ranks, and closes the group's communicators afterwards. The process keeps its device, and the memory
// from [ccl.Comm.Alloc], until Run returns.
//
// If train fails with [ErrChanged], [ccl.ErrPeer] or a call's timeout, the members form a new group. Any other error
// makes this process leave, and Run return it. Returning nil is a last commit: Run returns nil once train has done so
// on every rank of a group, and until then train may be called again.
//
// The options are those of [ccl.Join]. The timeout also limits each wait for the store and for other members.
func Run(ctx context.Context, job Job, train func(context.Context, *Group) error, opts ...ccl.Option) (err error) {
	if job, err = job.complete(); err != nil {
		return err
	}
	if ctx == nil || train == nil {
		return invalid("the context or the training function is nil")
	}
	endpoint, err := ccl.NewEndpoint(ctx, opts...)
	if err != nil {
		return err
	}
	defer func() {
		if closing := endpoint.Close(); closing != nil {
			err = errors.Join(err, closing)
		}
	}()
	m := &member{job: job, train: train, endpoint: endpoint, standing: standing{Step: job.Step}, roster: new(roster)}
	m.timeout, m.heartbeat, m.logger = endpoint.Settings()
	if job.Store != nil {
		return m.run(ctx)
	}
	if err := endpoint.CheckSingle(); err != nil {
		return fmt.Errorf("elastic: without a store each process would train alone; %s. GOCCL_LAUNCHER=none runs alone on purpose (%w)", storeAdvice, err)
	}
	c, err := endpoint.Join(ctx, ccl.Meeting{Size: 1})
	if err != nil {
		return err
	}
	g := m.newGroup(ctx, c)
	return g.outcome(train(ctx, g))
}

// complete checks the job and fills in its defaults.
func (j Job) complete() (Job, error) {
	j.Min, j.Max = cmp.Or(j.Min, 1), cmp.Or(j.Max, maxMembers)
	if path := os.Getenv("GOCCL_ELASTIC_DIR"); j.Store == nil && path != "" {
		j.Store = Dir(path)
	}
	switch {
	case j.Min < 1 || j.Max < j.Min || j.Max > maxMembers:
		return j, invalid("Min is %d and Max is %d; they must be in order, from 1 to %d", j.Min, j.Max, maxMembers)
	case j.Step < 0:
		return j, invalid("Step is %d, which is negative", j.Step)
	case j.Save == nil || j.Load == nil:
		return j, invalid("the job needs both Save and Load, by which newcomers get the state")
	case j.Store == nil && j.Min > 1:
		return j, invalid("Min is %d, but there is no store in which to find other members; %s", j.Min, storeAdvice)
	}
	return j, nil
}

const storeAdvice = "set Job.Store or GOCCL_ELASTIC_DIR, or use ccl run --elastic"

func invalid(format string, args ...any) error {
	return fmt.Errorf("elastic: %w: %s", ccl.ErrInvalid, fmt.Sprintf(format, args...))
}

// leaving marks an error after which the process must leave, whatever it matches.
type leaving struct{ error }

func (l leaving) Unwrap() error { return l.error }

// recoverable reports whether err says that the group has failed, and not this process.
func recoverable(err error) bool {
	if _, is := errors.AsType[leaving](err); is {
		return false
	}
	call, is := errors.AsType[*ccl.Error](err)
	return errors.Is(err, ErrChanged) || errors.Is(err, ccl.ErrPeer) || is && errors.Is(call, context.DeadlineExceeded)
}
