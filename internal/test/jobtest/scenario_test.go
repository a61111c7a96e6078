//go:build linux

package jobtest

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ccl/ccl"
)

// A scenario is a job with one fault, all of it derived from a seed.
type scenario struct {
	workload
	Path     string   // goroutines, shm or tcp
	Hosts    []int    // poses, which put TCP between some ranks of the first two paths
	Backends []string // by rank, in a mixed job
	Product  string
	Algo     string
	Size     int
	Fault    string
	Victim   int
	Step     int           // at which the fault comes
	Delay    time.Duration // into that step, where the fault is asynchronous
	Second   int           // a rank that is killed Delay into its Shrink, or -1

	// Among goroutines:
	doomed *atomic.Bool  // the victim dies in its next call
	thaw   chan struct{} // receives from each rank whose calls have ended
}

// The faults.
const (
	kill     = "kill"
	freeze   = "freeze" // for good
	pause    = "pause"  // for less than the heartbeat, so nothing may fail
	cancel   = "cancel"
	closing  = "close" // from another goroutine
	mismatch = "mismatch"
)

func newScenario(seed uint64) scenario {
	r := rand.New(rand.NewPCG(seed, 0xfa17))
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	s := scenario{
		Path:  pick("goroutines", "shm", "tcp"),
		Algo:  pick("auto", "auto", "ordered", "ring", "halving-doubling", "tree", "bcube"),
		Size:  2 + r.IntN(6),
		Fault: pick(kill, kill, kill, freeze, pause, cancel, cancel, closing, mismatch, mismatch),
		Step:  r.IntN(12), Delay: time.Duration(r.IntN(1<<r.IntN(14))) * time.Microsecond,
	}
	s.Seed, s.Splits, s.Victim = seed, true, r.IntN(s.Size)
	if s.Path != "tcp" && r.IntN(3) == 0 {
		for range s.Size {
			s.Hosts = append(s.Hosts, r.IntN(3))
		}
	}
	switch r.IntN(4) {
	case 0:
		s.Product = "nvidia"
	case 1:
		for rank := 0; rank < s.Size && !s.inProcess(); rank++ {
			s.Backends = append(s.Backends, pick("fake", otherBackend))
		}
	}
	if s.Second = r.IntN(s.Size); r.IntN(4) > 0 || s.inProcess() || s.Second == s.Victim || s.Fault == pause {
		s.Second = -1
	}
	return s
}

func (s scenario) inProcess() bool { return s.Path == "goroutines" }

// An outcome is what one rank saw of a scenario.
type outcome struct {
	First     result // the error that ended its calls
	Step      int
	Next      result // of one more call
	Shrink    result
	Survivors []int
	After     result // of calls among those
}

// stallTimeout is the deadline of the call that a frozen goroutine misses. No heartbeat can find one.
const stallTimeout = 500 * time.Millisecond

// play is one rank's part.
func (s scenario) play(ctx context.Context, c *ccl.Comm) (o outcome) {
	calling, stop := context.WithCancel(ctx)
	defer stop()
	var err error
	for ; err == nil && (s.Fault != pause || o.Step < s.Step+20); o.Step++ {
		if o.Step == s.Step {
			err = s.faultyStep(calling, stop, c)
		} else {
			err = s.step(calling, c, o.Step)
		}
	}
	o.First = resultOf(err)
	if s.inProcess() {
		s.thaw <- struct{}{}
	}
	if c.Rank() == s.Victim && s.removesVictim() {
		return o
	}
	o.Next = resultOf(c.Barrier(ctx))

	if c.Rank() == s.Second {
		time.AfterFunc(s.Delay, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) }) // the test fails if it lives on
		defer time.Sleep(patience)
	}
	next, survivors, err := c.Shrink(ctx)
	if o.Shrink, o.Survivors = resultOf(err), survivors; err == nil {
		o.After = resultOf(errors.Join(s.steps(ctx, next, 4), next.Close()))
		for i, peer := range o.After.Peers {
			o.After.Peers[i] = next.WorldRank(peer)
		}
	}
	return o
}

func (s scenario) removesVictim() bool {
	return s.Fault == kill || s.Fault == closing || s.Fault == freeze && !s.inProcess()
}

func (s scenario) faultyStep(ctx context.Context, stop func(), c *ccl.Comm) error {
	t, call := s.trial(ctx, c, s.Step)
	victim := c.Rank() == s.Victim
	switch {
	case s.Fault == mismatch && victim:
		return s.oddCall(t)
	case s.Fault == mismatch:
		return t.allReduce()
	case s.Fault == freeze && s.inProcess():
		if victim {
			<-s.thaw
		}
		var release context.CancelFunc
		t.ctx, release = context.WithTimeout(ctx, stallTimeout)
		defer release()
		return t.allReduce()
	case !victim:
	case s.Fault == cancel:
		time.AfterFunc(s.Delay, stop)
	case s.Fault == closing:
		time.AfterFunc(s.Delay, func() { _ = c.Close() }) // the owner's own Close reports any error
	case s.Fault == pause && s.inProcess():
		time.Sleep(50 * s.Delay)
	case s.Fault == kill && s.inProcess():
		s.doomed.Store(true)
	default:
		signal := syscall.SIGSTOP
		if s.Fault == kill {
			signal = syscall.SIGKILL
		}
		sent := make(chan error)
		time.AfterFunc(s.Delay, func() { sent <- syscall.Kill(os.Getpid(), signal) })
		return errors.Join(call(t), <-sent)
	}
	return call(t)
}

// oddCall differs in one way from the others' AllReduce.
func (s scenario) oddCall(t trial) error {
	buffer := ccl.Slice(make([]int32, t.n))
	switch s.Seed % 5 {
	case 0:
		t.n++
		return t.allReduce()
	case 1:
		return t.c.AllReduce(t.ctx, buffer, buffer, ccl.Max)
	case 2:
		buffer = ccl.Slice(make([]float32, t.n))
		return t.c.AllReduce(t.ctx, buffer, buffer, ccl.Sum)
	case 3:
		return t.allGather()
	}
	return t.barrier()
}
