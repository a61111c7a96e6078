package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/hal/haltest"
	"github.com/ccl/ccl/internal/tool/perf"
)

// The parts that run with one rank per process.
const (
	suite     = "suite"
	timeout   = "timeout"
	benchmark = "benchmark"
)

// smallest is the benchmark's first size.
const smallest = 256

var quiet = slog.New(slog.DiscardHandler)

func runRank(ctx context.Context, largest int) error {
	device, err := chooseDevice()
	if err != nil {
		return err
	}
	c, err := ccl.Init(ctx, ccl.WithDevice(device), ccl.WithTimeout(*limit), ccl.WithCheck(*part == suite))
	if err != nil {
		return err
	}
	switch *part {
	case suite:
		err = haltest.CheckComm(ctx, c)
	case timeout:
		err = outwait(ctx, c)
	case benchmark:
		err = measure(ctx, c, largest)
	default:
		err = fmt.Errorf("there is no part %q", *part)
	}
	return errors.Join(err, c.Close())
}

// chooseDevice deals the ranks out over the devices. NCCL refuses two ranks on one device unless it takes them for
// different hosts, and then connects them through the network.
func chooseDevice() (int, error) {
	rank, rankErr := strconv.Atoi(os.Getenv("RANK"))
	size, sizeErr := strconv.Atoi(os.Getenv("WORLD_SIZE"))
	if rankErr != nil || sizeErr != nil || *devices < 1 {
		return 0, errors.New("-part is for the program's own ranks")
	}
	if size > *devices {
		for name, value := range map[string]string{
			"NCCL_HOSTID": fmt.Sprint("ccl-rank-", rank), "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0",
		} {
			if err := os.Setenv(name, value); err != nil {
				return 0, err
			}
		}
	}
	return rank % *devices, nil
}

// outwait leaves kernels waiting in an all-reduce that rank 0 skips. The other ranks must get their error,
// and then all a new communicator that works.
func outwait(ctx context.Context, c *ccl.Comm) error {
	values, err := c.Alloc(1024, ccl.Float32)
	if err != nil {
		return err
	}
	if err := c.AllReduce(ctx, values, values, ccl.Sum); err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if c.Rank() == 0 {
		<-brief.Done()
	} else if err := c.AllReduce(brief, values, values, ccl.Sum); !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, ccl.ErrPeer) {
		return errors.Join(errors.New("a call that cannot complete did not time out"), err)
	}
	next, _, err := c.Shrink(ctx)
	if err != nil {
		return err
	}
	return errors.Join(next.Barrier(ctx), next.Close())
}

func measure(ctx context.Context, c *ccl.Comm, largest int) error {
	sizes, err := perf.Sweep(smallest, largest, 4, 0)
	if err != nil {
		return err
	}
	for _, alloc := range []bool{true, false} {
		cfg := perf.Config{
			Kind: hal.AllReduce, DTypes: []hal.DType{hal.Float32}, Ops: []hal.ReduceOp{hal.Sum}, Sizes: sizes, Alloc: alloc,
			Backend: c.Backend(), Warmups: 2, Iterations: 10, Checks: 1,
		}
		if c.Rank() == 0 {
			perf.WriteHeader(os.Stdout, cfg, perf.Describe(cfg, c.Size()))
		}
		var results []perf.Result
		var refusal error
		err := perf.Run(ctx, c, cfg, func(string, int, int) {}, func(row perf.Row) {
			results, refusal = append(results, row.Results...), errors.Join(refusal, row.Refusal)
			if c.Rank() == 0 {
				perf.WriteRow(os.Stdout, row.Results)
			}
		})
		if err := errors.Join(err, refusal); err != nil {
			return err
		}
		if wrong := perf.Wrong(results); wrong > 0 {
			return fmt.Errorf("%d elements were wrong", wrong)
		}
	}
	return nil
}
