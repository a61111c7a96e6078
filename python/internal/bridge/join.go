package bridge

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/config"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/launch"
)

// A Spec says which group to join.
type Spec struct {
	Rank, Size int
	ID         string // the same on all its ranks
	Ranks      []int  // its members' ranks in the default group; empty for that group itself
	TimeoutMS  int64
	// WholeJob is set for a default group that meets at the store of torchrun's agent.
	WholeJob bool
	Environ  map[string]string
}

// setEnviron brings Go's copy of the environment up to date. It dates from the start of the process.
func setEnviron(environ map[string]string) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if _, kept := environ[name]; !kept && (strings.HasPrefix(name, "GOCCL_") || strings.HasPrefix(name, "HCCL_")) {
			_ = os.Unsetenv(name) // it cannot fail. Others are left, as C code may have set them
		}
	}
	for name, value := range environ {
		if os.Getenv(name) != value && !strings.ContainsRune(value, '\uFFFD') { // JSON has spoilt what was not UTF-8
			_ = os.Setenv(name, value) // it fails only for a name that we would never read
		}
	}
}

// lossDelay is how much later than another member this one may learn that a rank of the default group is gone.
const lossDelay = 2 * time.Second

// join joins the whole of a torchrun job as a Go rank's Init does, and any other group through PyTorch's store.
// In both, the secret travels as it does for any Join.
func (g *Group) join(spec Spec) (*ccl.Comm, error) {
	job, _, err := launch.Detect(os.Getenv)
	if err != nil || !spec.WholeJob || job.Launcher != "torchrun" || job.Size != spec.Size {
		job = launch.Job{Size: spec.Size, LocalRank: -1, ID: spec.ID, Meet: g.meeting}
	}
	job.Rank = spec.Rank

	// Until the members have met, only the default group can tell that one will never come.
	ctx, giveUp := context.WithCancelCause(g.opening)
	defer giveUp(nil)
	waiting, met := context.WithCancel(ctx)
	defer met()
	var watching sync.WaitGroup
	if whole := defaultGroup.Load(); whole != nil && len(spec.Ranks) > 0 {
		watching.Go(func() {
			if err := whole.AwaitGone(waiting, spec.Ranks); errors.Is(err, ccl.ErrPeer) {
				giveUp(fmt.Errorf("new_group: in the default group, %w", err))
			}
		})
	}
	job.Met = func(ctl *control.Group) {
		met()
		watching.Wait()
		if len(spec.Ranks) == 0 {
			defaultGroup.Store(ctl)
		}
	}
	defer g.warnIfSlow("not all ranks have called init_process_group or new_group").Stop()
	comm, err := ccl.Init(g.limit(ctx, 0), func(s *config.Settings) { s.Job = &job })
	if errors.Is(err, ccl.ErrPeer) && len(spec.Ranks) > 0 {
		select { // a member that gave up may only have heard of the same loss sooner
		case <-waiting.Done():
		case <-time.After(lossDelay):
		}
	}
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, ccl.ErrPeer) {
		return nil, cause
	}
	return comm, g.explain(err)
}

// defaultGroup is the control plane of the latest default group. Once that is closed, it reports no rank as gone.
var defaultGroup atomic.Pointer[control.Group]

// Address returns where this rank 0 listens, for Python to put in the store. It is empty until then, and on other ranks.
func (g *Group) Address() string {
	address, _ := g.meeting.own.Load().(string)
	return address
}

// Tell gives the address of rank 0 that the store now holds. An earlier one may have been that of an earlier job.
func (g *Group) Tell(address string) { g.meeting.told.Store(address) }

// storeMeeting is the rendezvous through PyTorch's store, which only Python can reach.
type storeMeeting struct{ own, told atomic.Value }

func (m *storeMeeting) Listen(ctx context.Context) (net.Listener, error) {
	host, err := control.OwnAddr(ctx, os.Getenv("GOCCL_SOCKET_IFNAME"))
	if err != nil {
		return nil, err
	}
	l, err := control.Fixed(net.JoinHostPort(host.String(), "0")).Listen(ctx)
	if err == nil {
		m.own.Store(l.Addr().String())
	}
	return l, err
}

func (m *storeMeeting) Resolve(context.Context) (string, error) {
	if address, ok := m.told.Load().(string); ok {
		return address, nil
	}
	return "", errors.New("its address is not in PyTorch's store")
}

func (m *storeMeeting) Close() error { return nil }
