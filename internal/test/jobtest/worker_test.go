//go:build linux

package jobtest

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/fake"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/config"
)

// The test binary is also the ranks' program. With workerVariable set it obeys orders from its standard input.
const workerVariable = "JOBTEST_WORKER"

func TestMain(m *testing.M) {
	if os.Getenv(workerVariable) == "" {
		// These tests mostly wait, so unless -parallel is given more of them run at once than there may be cores.
		if err := flag.Set("test.parallel", "6"); err != nil {
			panic(err)
		}
		goleak.VerifyTestMain(m)
	}
	orders := make(chan order)
	go func() {
		for in := json.NewDecoder(os.Stdin); ; {
			var o order
			if in.Decode(&o) != nil {
				os.Exit(0) // the test has ended, perhaps abruptly
			}
			orders <- o
		}
	}()
	w, out := new(worker), json.NewEncoder(os.Stdout)
	for o := range orders {
		if r := w.obey(o); o.Exit || out.Encode(r) != nil {
			os.Exit(1)
		}
	}
}

type order struct {
	Do       string
	N        int // steps, elements or ranks, as suits Do
	Peer     int
	Timeout  time.Duration // of the context; none if 0
	Exit     bool          // at once afterwards, with no Close and no reply
	Hosts    []int         // for init: the host that each rank poses as being on
	Backends []string      // for init: each rank's, if they differ
	Fault    *scenario
}

type reply struct {
	result
	At      time.Time
	Ranks   []int // from shrink
	Usage   usage
	Outcome outcome
}

type worker struct {
	comms  []*ccl.Comm // the last is in use
	before usage
	idle   goleak.Option
}

func (w *worker) obey(o order) (r reply) {
	ctx := context.Background()
	if o.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, o.Timeout)
		defer cancel()
	}
	r.result = resultOf(w.do(ctx, o, &r))
	r.At = time.Now()
	return r
}

func (w *worker) do(ctx context.Context, o order, r *reply) (err error) {
	var c *ccl.Comm
	if len(w.comms) > 0 {
		c = w.comms[len(w.comms)-1]
	}
	t := trial{ctx: ctx, c: c, n: o.N}
	switch o.Do {
	case "ready":
		w.before, w.idle = measure(), goleak.IgnoreCurrent()
	case "init":
		c, err = ccl.Init(ctx, posing(o.Hosts), backendOf(o.Backends))
		w.adopt(c)
	case "shrink":
		c, r.Ranks, err = c.Shrink(ctx)
		w.adopt(c)
	case "split":
		c, err = c.Split(ctx, 0, 0)
		w.adopt(c)
	case "close-world":
		return w.comms[0].Close()
	case "steps":
		return workload{Seed: 1, Splits: true}.steps(ctx, c, o.N)
	case "allreduce":
		return t.allReduce()
	case "alloc":
		_, err = c.Alloc(o.N, ccl.Uint8)
	case "barrier":
		return t.barrier()
	case "swap":
		return t.swap(o.Peer, o.Peer)
	case "pattern":
		return c.Broadcast(ctx, ccl.Slice(slices.Repeat([]byte{pattern}, o.N)), 0)
	case "fault":
		r.Outcome = o.Fault.play(ctx, c)
	case "usage":
		r.Usage = measure()
	case "close":
		return w.close()
	default:
		return fmt.Errorf("no such order: %q", o.Do)
	}
	return err
}

// pattern is a byte to look for on the network.
const pattern = 0x5a

func (w *worker) adopt(c *ccl.Comm) {
	if c != nil {
		w.comms = append(w.comms, c)
	}
}

// close closes the communicators and fails if anything is left of them.
func (w *worker) close() (err error) {
	for _, c := range w.comms {
		err = errors.Join(err, c.Close())
	}
	w.comms = nil
	return errors.Join(err, leaks(w.before, w.idle))
}

// leaks compares what the process holds with what it held.
func leaks(before usage, idle goleak.Option) (err error) {
	for range 20 { // each look waits some time for goroutines that are ending
		if err = goleak.Find(idle); err == nil {
			break
		}
	}
	if now := measure(); now.Files > before.Files || now.Mappings > before.Mappings {
		err = errors.Join(err, fmt.Errorf("leak: the process held %+v and now holds %+v", before, now))
	}
	return err
}

// otherBackend is the fake under another name, which makes a job mixed.
const otherBackend = "other"

type renamed struct{ hal.Backend }

func (renamed) Name() string { return otherBackend }

func backendOf(backends []string) ccl.Option {
	rank, err := strconv.Atoi(os.Getenv("RANK"))
	if backends == nil || err != nil {
		return nil
	}
	ccl.Register(renamed{fake.New()})
	return ccl.WithBackend(backends[rank])
}

func posing(hosts []int) ccl.Option {
	return func(s *config.Settings) {
		if hosts != nil {
			s.Host = func(rank int) string { return fmt.Sprint("host", hosts[rank]) }
		}
	}
}

// usage is what a process holds.
type usage struct {
	Files    int // sockets and shared-memory files
	Mappings int // of shared memory
	KiB      int // resident anonymous and shared memory, the shared part divided among its users
}

func measure() (u usage) {
	entries, _ := os.ReadDir("/proc/self/fd") // TestAJobAndWhatItHolds shows that these can be read
	for _, entry := range entries {
		target, _ := os.Readlink("/proc/self/fd/" + entry.Name())
		if strings.HasPrefix(target, "socket:") || strings.Contains(target, "memfd:") {
			u.Files++
		}
	}
	maps, _ := os.ReadFile("/proc/self/maps")
	u.Mappings = strings.Count(string(maps), "memfd:")
	rollup, _ := os.ReadFile("/proc/self/smaps_rollup")
	for line := range strings.Lines(string(rollup)) {
		if f := strings.Fields(line); len(f) == 3 && (f[0] == "Pss_Anon:" || f[0] == "Pss_Shmem:") {
			n, _ := strconv.Atoi(f[1])
			u.KiB += n
		}
	}
	return u
}
