package elastic_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/elastic"
)

// workerVariable makes the test binary a member of a job. Its value is a role, in JSON.
const workerVariable = "CCL_TEST_ELASTIC_WORKER"

type role struct {
	Dir            string // has the store, and the files by which the test steers the workers
	Slot, Min, Max int
	Pause          time.Duration // in each step
}

// A report is a line of a worker's output.
type report struct {
	Event      string // "commit", "result" or "spare"
	Step       int    // in the weights
	Weights    weights
	Group      int32 // drawn by rank 0
	Rank, Size int
	Broken     bool
}

// weights depend on every step and on their order, but not on how many ranks have shared the samples.
type weights [4]int32

const samples = 12

func (w weights) gradient(step, rank, size int) (g weights) {
	for sample := rank; sample < samples; sample += size {
		for i := range g {
			g[i] += (w[i]>>sample ^ int32(step*(i+sample))) & 0xffff
		}
	}
	return g
}

func (w weights) updated(gradient []int32) weights {
	for i := range w {
		w[i] = 31*w[i] + gradient[i]
	}
	return w
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

func work(text string) (status int) {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends with the test
		os.Exit(3)
	}()
	var w worker
	err := json.Unmarshal([]byte(text), &w.role)
	if l, err := net.Listen("tcp", "127.0.0.1:0"); err == nil { // the runtime keeps what its first socket makes it open
		l.Close()
	}
	before := resources()
	if err == nil {
		err = w.run()
	}
	for tries := 0; err == nil && w.backend == "fake" && resources() != before; time.Sleep(10 * time.Millisecond) {
		if tries++; tries > 1000 {
			err = fmt.Errorf("a leak: %s before Run, and %s after it", before, resources())
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func resources() string {
	files, _ := os.ReadDir("/proc/self/fd") // elsewhere than on Linux, only the rest is compared
	maps, _ := os.ReadFile("/proc/self/maps")
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	return fmt.Sprintf("%d goroutines, %d files, %d shared mappings and a heap of %d times 8 MiB",
		runtime.NumGoroutine(), len(files), strings.Count(string(maps), "memfd:"), memory.HeapAlloc>>23)
}

type worker struct {
	role
	weights weights
	step    int
	backend string
	buffer  ccl.Buffer // from the first group
}

func (w *worker) run() error {
	down := func() bool { return exists(w.Dir, "down") || exists(w.Dir, fmt.Sprint("down", w.Slot)) }
	err := elastic.Run(context.Background(), elastic.Job{
		Store: &flakyStore{Store: elastic.Dir(filepath.Join(w.Dir, "store")), down: down}, Min: w.Min, Max: w.Max,
		Save: func(to io.Writer) error { return binary.Write(to, binary.LittleEndian, w.weights) },
		Load: func(from io.Reader) error { return binary.Read(from, binary.LittleEndian, &w.weights) },
	}, w.train)
	switch out := json.NewEncoder(os.Stdout); {
	case errors.Is(err, elastic.ErrFinished):
		return out.Encode(report{Event: "spare"})
	case err == nil:
		return out.Encode(report{Event: "result", Step: w.step, Weights: w.weights})
	}
	return err
}

func (w *worker) train(ctx context.Context, g *elastic.Group) (err error) {
	c, out, group := g.Comm(), json.NewEncoder(os.Stdout), rand.Int32()
	const groupAt, stopAt = len(weights{}), len(weights{}) + 1
	if w.backend == "" {
		w.backend = c.Backend()
		if w.buffer, err = c.Alloc(stopAt+1, ccl.Int32); err != nil {
			return err
		}
	}
	if c.Device() != w.Slot || c.Backend() != os.Getenv("GOCCL_BACKEND") {
		return fmt.Errorf("slot %d is on device %d of %s", w.Slot, c.Device(), c.Backend())
	}
	// Faults should find the ranks at any point of a step, and not all at the same.
	dawdle := func() { time.Sleep(rand.N(w.Pause)) }
	for ; ; dawdle() {
		w.step = g.Step()
		gradient := w.weights.gradient(g.Step(), c.Rank(), c.Size())
		sum := slices.Concat(gradient[:], []int32{0, 0})
		if c.Rank() == 0 {
			if sum[groupAt] = group; exists(w.Dir, "stop") {
				sum[stopAt] = 1
			}
		}
		if err := c.Copy(ctx, w.buffer, ccl.Slice(sum)); err != nil {
			return err
		}
		if err := c.AllReduce(ctx, ccl.Slice(sum), w.buffer, ccl.Sum); err != nil || sum[stopAt] == 1 {
			return err
		}
		dawdle()
		if err := g.Commit(ctx, func() error {
			w.weights = w.weights.updated(sum)
			return out.Encode(report{"commit", g.Step() + 1, w.weights, sum[groupAt], c.Rank(), c.Size(), c.Err() != nil})
		}); err != nil {
			return err
		}
	}
}
