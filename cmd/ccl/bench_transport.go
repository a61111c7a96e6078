package main

import (
	"slices"

	"github.com/ccl/ccl"
)

// describeTransport words what carries the data of ranks on these backends, and reports whether TLS covers all of it
// that travels over a network.
func describeTransport(c *ccl.Comm, backends []string) (transport string, encrypted bool) {
	switch {
	case slices.Equal(backends, []string{"fake"}):
		return c.Transport(), c.Encrypted()
	case slices.Equal(backends, []string{"gloo"}): // which runs over ccl's connections
		return "TCP", c.Encrypted()
	case slices.Equal(slices.Sorted(slices.Values(backends)), []string{"fake", "gloo"}):
		return "TCP and the fake's transport", c.Encrypted()
	}
	return "the library's own transport", false
}
