package fake_test

import (
	"context"
	"fmt"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/backends/fake"
	"github.com/ccl/ccl/hal"
)

type renamed struct{ hal.Backend }

func (renamed) Name() string { return "mine" }

// A backend of one's own can start as a wrapper around the fake.
func ExampleNew() {
	ccl.Register(renamed{fake.New()})
	fmt.Println(ccl.Run(context.Background(), 1, func(_ context.Context, c *ccl.Comm) error {
		fmt.Println(c.Backend())
		return nil
	}, ccl.WithBackend("mine")))
	// Output:
	// mine
	// <nil>
}
