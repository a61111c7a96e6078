package comm

import (
	"context"
	"fmt"
	"hash/crc32"
	"time"
)

// marks are what a context says about the calls that are made with it.
type marks struct {
	label   string
	hash    uint32 // of label; 0 if there is none
	limit   time.Duration
	limited bool // limit takes the place of GOCCL_TIMEOUT
}

type marksKey struct{}

var noMarks marks

func marksOf(ctx context.Context) *marks {
	if m, ok := ctx.Value(marksKey{}).(*marks); ok {
		return m
	}
	return &noMarks
}

// WithLabel adds label to those that ctx has.
func WithLabel(ctx context.Context, label string) context.Context {
	m := *marksOf(ctx)
	if m.hash != 0 {
		label = m.label + "/" + label
	}
	m.label, m.hash = label, max(1, crc32.ChecksumIEEE([]byte(label)))
	return context.WithValue(ctx, marksKey{}, &m)
}

// WithLimit gives each call of ctx this much time, or with 0 any amount.
func WithLimit(ctx context.Context, limit time.Duration) context.Context {
	m := *marksOf(ctx)
	if m.limit, m.limited = limit, true; limit < 0 {
		m.limit = time.Nanosecond
	}
	return context.WithValue(ctx, marksKey{}, &m)
}

func (m *marks) limitOr(timeout time.Duration) time.Duration {
	if m.limited {
		return m.limit
	}
	return timeout
}

func (m *marks) errLimit() error {
	return fmt.Errorf("%w (the %v from LimitCalls)", context.DeadlineExceeded, m.limit)
}

// Limit ends ctx after the limit that it carries, or else after timeout. Either is no limit if it is 0.
func Limit(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout = marksOf(ctx).limitOr(timeout); timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}
