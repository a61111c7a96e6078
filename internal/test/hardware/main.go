// Command hardware tests and times a vendor's backend on real devices. ci/hardware builds it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/hal/haltest"
	"github.com/ccl/ccl/internal/config/bytesize"
	"github.com/ccl/ccl/internal/config/registry"
	"github.com/ccl/ccl/internal/launch/spawn"
	"github.com/ccl/ccl/internal/tool/perf"
)

var (
	ranks    = flag.Int("ranks", 0, "processes to run (default: one per device, or 2 on a single NVIDIA or AMD GPU)")
	maxBytes = flag.String("maxbytes", "256M", "largest size in the benchmark")
	limit    = flag.Duration("timeout", 2*time.Minute, "limit on each call")
	part     = flag.String("part", "", "set by the program for its own ranks")
	devices  = flag.Int("devices", 0, "set by the program for its own ranks")
)

func main() {
	flag.Usage = func() {
		fmt.Fprintf(flag.CommandLine.Output(), "Usage: %s [flags]\n\nRuns ccl's backend suite and benchmark on this host's devices. "+
			"GOCCL_BACKEND and GOCCL_LIBRARY apply.\n\n", os.Args[0])
		flag.PrintDefaults()
	}
	flag.Parse()
	largest, err := bytesize.Parse(*maxBytes, perf.MaxSize)
	if err == nil && (flag.NArg() > 0 || *ranks < 0 || largest < smallest) {
		err = fmt.Errorf("there are no arguments, -ranks is not negative, and -maxbytes is at least %d", smallest)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	if *part != "" {
		err = runRank(context.Background(), largest)
	} else {
		err = runAll(context.Background())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func runAll(ctx context.Context) error {
	backend, info, err := find(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("backend %s: %s, version %s, product %s\n", backend.Name(), info.Library, info.Version, info.Product)
	for ordinal, d := range info.Devices {
		fmt.Printf("device %d: %s %s\n", ordinal, d.Name, d.BusID)
	}
	n, err := processCount(backend.Name(), len(info.Devices))
	if err != nil {
		return err
	}

	// The parts are independent, so one visit to the machine shows all that is wrong.
	var errs []error
	run := func(title string, do func() error) {
		fmt.Printf("\n== %s\n", title)
		start := time.Now()
		if err := do(); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", title, err))
			fmt.Println("failed")
			return
		}
		fmt.Printf("passed in %v\n", time.Since(start).Round(time.Millisecond))
	}
	run(fmt.Sprintf("suite in one process, without the parts that need more devices than %d", len(info.Devices)), func() error {
		return haltest.Check(ctx, backend, ccl.WithTimeout(*limit))
	})
	for _, name := range []string{suite, timeout, benchmark} {
		if name == timeout && (n == 1 || backend.Name() == "hccl") { // HCCL cannot abort
			continue
		}
		run(fmt.Sprintf("%s with one rank per process (ranks: %d)", name, n), func() error { return launch(name, n, len(info.Devices)) })
	}
	if n > len(info.Devices) {
		fmt.Println("\nRanks shared a device and talked over loopback TCP, so the times say nothing of the interconnect.")
	}
	if len(errs) == 0 {
		fmt.Println("\nPASS")
	}
	return errors.Join(errs...)
}

// find returns the backend that a program would get here.
func find(ctx context.Context) (backend hal.Backend, info hal.Info, err error) {
	err = ccl.Run(ctx, 1, func(_ context.Context, c *ccl.Comm) error {
		backend = registry.Lookup(c.Backend())
		return nil
	}, ccl.WithTimeout(*limit))
	if err != nil {
		return nil, info, err
	}
	if _, ok := backend.(hal.Accelerator); !ok {
		return nil, info, fmt.Errorf("backend %s has no devices; build with ci/hardware, and check GOCCL_BACKEND", backend.Name())
	}
	info, err = backend.Probe(hal.Settings{Library: os.Getenv("GOCCL_LIBRARY"), Logger: quiet})
	return backend, info, err
}

func processCount(backend string, devices int) (int, error) {
	canShare := backend == "nccl" || backend == "rccl"
	switch {
	case *ranks > devices && !canShare:
		return 0, fmt.Errorf("%s cannot run %d ranks on %d devices", backend, *ranks, devices)
	case *ranks > 0:
		return *ranks, nil
	case devices == 1 && canShare:
		return 2, nil
	}
	return devices, nil
}

func launch(part string, ranks, devices int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	status, err := spawn.Run(spawn.Job{
		Ranks: ranks, Grace: 5 * time.Second, Stdout: os.Stdout, Stderr: os.Stderr,
		Args: []string{self, "-part", part, "-devices", fmt.Sprint(devices), "-maxbytes", *maxBytes, "-timeout", limit.String()},
	})
	if err == nil && status != 0 {
		err = fmt.Errorf("a rank ended with status %d", status)
	}
	return err
}
