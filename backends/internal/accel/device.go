package accel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ccl/ccl/backends/internal/poll"
	"github.com/ccl/ccl/hal"
)

// Cache holds what is loaded once and kept, such as libraries by their path. Its zero value is ready.
type Cache[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
}

// Get returns the result of load, which is called again only if it has failed.
func (c *Cache[K, V]) Get(key K, load func(K) (V, error)) (V, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v, ok := c.values[key]; ok {
		return v, nil
	}
	v, err := load(key)
	if err == nil {
		if c.values == nil {
			c.values = map[K]V{}
		}
		c.values[key] = v
	}
	return v, err
}

// CheckOrdinal refuses an ordinal that is not among count. noun is the vendor's word for a device.
func CheckOrdinal(ordinal, count int, noun, advice string) error {
	if ordinal >= 0 && ordinal < count {
		return nil
	}
	return fmt.Errorf("%w: there is no %s %d, as this process sees %d; run one rank per %[2]s, or %[5]s",
		hal.ErrUnavailable, noun, ordinal, count, advice)
}

// Sync is hal.Device's, given a function that asks once whether the stream is idle. It reports a failure only when
// the stream is idle or keeps failing, since its caller may then free what the stream used.
func Sync(ctx context.Context, pollStream func() (idle bool, err error)) error {
	var failure error
	if err := poll.Until(ctx, func() bool {
		idle, err := pollStream()
		again := err != nil && failure != nil
		failure = cmp.Or(failure, err)
		return idle || again
	}); err != nil {
		return errors.Join(failure, err)
	}
	return failure
}
