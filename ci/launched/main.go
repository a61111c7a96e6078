// Command launched is the program that ci/launchers starts under each launcher. It knows nothing of them.
//
// It joins twice, sums the ranks on both communicators, and prints "rank R of N on device D". If the file named by
// CRASH_ONCE exists, the last rank removes it and dies between the two joins. With GOCCL_ELASTIC_DIR it is an elastic job.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/ccl/ccl"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if os.Getenv("GOCCL_ELASTIC_DIR") != "" {
		return runElastic(ctx)
	}
	first, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer first.Close()
	if first.Rank() == first.Size()-1 && os.Remove(os.Getenv("CRASH_ONCE")) == nil {
		os.Exit(3) //nolint:gocritic // a crash runs no deferred calls
	}
	if err := sum(ctx, first); err != nil {
		return err
	}
	second, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer second.Close()
	if err := sum(ctx, second); err != nil {
		return err
	}
	fmt.Printf("rank %d of %d on device %d\n", second.Rank(), second.Size(), second.Device())
	return nil
}

func sum(ctx context.Context, c *ccl.Comm) error {
	values := make([]int64, 1<<16)
	for i := range values {
		values[i] = int64(i + c.Rank())
	}
	if err := c.AllReduce(ctx, ccl.Slice(values), ccl.Slice(values), ccl.Sum); err != nil {
		return err
	}
	for i, got := range values {
		if n := c.Size(); got != int64(n*i+n*(n-1)/2) {
			return fmt.Errorf("element %d of the sum is %d", i, got)
		}
	}
	return nil
}
