// Conform is one rank of a job that runs the backend suite. Its build tags choose its backend.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/hal/haltest"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	c, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(haltest.CheckComm(ctx, c), c.Close()); err != nil {
		return err
	}
	fmt.Printf("rank %d of %d passed on %s\n", c.Rank(), c.Size(), c.Backend())
	return nil
}
