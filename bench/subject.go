package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/internal/launch/port"
)

// way is who runs a collective, and how.
type way string

const (
	onSlices     way = "ccl"
	onAlloc      way = "ccl, Alloc memory"
	onGoroutines way = "ccl, goroutines"
	onTCP        way = "ccl, TCP"
	onTLS        way = "ccl, TCP encrypted"
	mvapich      way = "MVAPICH"
	intelMPI     way = "Intel MPI"
	openMPI      way = "Open MPI"
	mpich        way = "MPICH"
	openMPITCP   way = "Open MPI, TCP"
	gloo         way = "Gloo, TCP"
)

// peers gives the first argument of peers/run, and its variables.
var peers = map[way]struct{ mode, home, abi string }{
	openMPI:    {mode: "mpi-shm"},
	mpich:      {mode: "mpi-shm", home: os.Getenv("BENCH_MPICH")},
	mvapich:    {mode: "mpi-shm", home: os.Getenv("BENCH_MVAPICH")},
	intelMPI:   {mode: "mpi-shm", home: os.Getenv("BENCH_INTEL_MPI"), abi: os.Getenv("BENCH_MPICH")},
	openMPITCP: {mode: "mpi-tcp"},
	gloo:       {mode: "gloo"},
}

// subject is one row of times.
type subject struct {
	Way        way
	Collective string
	Ranks      int
	DType      ccl.DType
}

// assignment is what a child process is to time.
type assignment struct {
	Subject subject
	Sizes   []int
	Addr    string
	Rank    int
}

// measure returns the microseconds per call at each size, from fresh processes.
func measure(ctx context.Context, s subject, sizes []int) ([]float64, error) {
	var out bytes.Buffer
	var err error
	if peer, isPeer := peers[s.Way]; isPeer {
		args := []string{peer.mode, s.Collective, strconv.Itoa(s.Ranks)}
		for _, size := range sizes {
			args = append(args, strconv.Itoa(size))
		}
		var complaints bytes.Buffer
		cmd := exec.CommandContext(ctx, "bench/peers/run", args...)
		cmd.Stdout, cmd.Stderr, cmd.Env = &out, &complaints, append(os.Environ(), "MPI_HOME="+peer.home, "MPI_ABI="+peer.abi)
		if err = cmd.Run(); err != nil {
			err = fmt.Errorf("%w: %s", err, complaints.Bytes())
		}
	} else {
		err = startRanks(ctx, assignment{Subject: s, Sizes: sizes}, &out)
	}
	if err != nil {
		return nil, fmt.Errorf("%v: %w", s, err)
	}

	var times []float64
	for line := range strings.Lines(out.String()) {
		line = strings.TrimSpace(line)
		if micros, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64); err == nil {
			times = append(times, micros)
		}
	}
	if len(times) != len(sizes) {
		return nil, fmt.Errorf("%v: expected %d times, but got %q", s, len(sizes), out.String())
	}
	return times, nil
}

func startRanks(ctx context.Context, a assignment, out *bytes.Buffer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	master, err := port.Reserve()
	if err != nil {
		return err
	}
	defer master.Release()
	a.Addr = master.Addr()
	ranks, ctx := errgroup.WithContext(ctx)
	for a.Rank = 0; a.Rank == 0 || a.Rank < a.Subject.Ranks && a.Subject.Way != onGoroutines; a.Rank++ {
		text, _ := json.Marshal(a) // numbers and text always encode
		cmd := exec.CommandContext(ctx, self, "-child", string(text))
		if cmd.Stderr = os.Stderr; a.Rank == 0 {
			cmd.Stdout = out
		}
		ranks.Go(cmd.Run)
	}
	return ranks.Wait()
}

// child carries out an assignment. Rank 0 prints one time per line.
func child(ctx context.Context, text string) error {
	var a assignment
	if err := json.Unmarshal([]byte(text), &a); err != nil {
		return err
	}
	rank := func(ctx context.Context, c *ccl.Comm) error {
		for _, size := range a.Sizes {
			micros, err := timeOurs(ctx, c, a.Subject, size)
			if err != nil {
				return err
			}
			if c.Rank() == 0 {
				fmt.Println(micros)
			}
		}
		return c.Close()
	}
	options := []ccl.Option{ccl.WithBackend("fake")}
	if a.Subject.Way == onGoroutines {
		return ccl.Run(ctx, a.Subject.Ranks, rank, options...)
	}
	if a.Subject.Way == onTCP || a.Subject.Way == onTLS {
		options = append(options, ccl.WithTransport("tcp"), ccl.WithEncrypt(a.Subject.Way == onTLS))
	}
	c, err := ccl.Join(ctx, a.Addr, a.Rank, a.Subject.Ranks, options...)
	if err != nil {
		return err
	}
	return rank(ctx, c)
}
