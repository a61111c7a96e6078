package scratch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
)

// idleTimeout is how long WaitIdle waits for a stream that a failure left with work on it.
const idleTimeout = 5 * time.Second

// ErrBusy is the failure of a Close that had to keep memory, and may be called again. After any other error from
// Close, everything has been released.
var ErrBusy = fmt.Errorf("%w: the device is still using memory of a failed call", hal.ErrBackend)

// Copier copies between Go and device memory through two pinned buffers, so that the device moves one while the
// host fills or empties the other. The Device never sees Go memory. Methods may be called from any goroutine.
type Copier struct {
	device hal.Device
	chunk  int
	lock   chan struct{} // a mutex that a context can give up on
	lanes  [2]lane
	leaked []lane   // a failed copy may still be using these
	pinned [][]byte // every buffer, the outgrown ones too
	closed bool
}

// lane is a pinned buffer and the stream that moves it.
type lane struct {
	stream hal.Stream
	open   bool
	busy   bool
	pinned []byte
}

// NewCopier returns a Copier that takes its streams and memory from d when it first needs them.
func NewCopier(d hal.Device) *Copier { return NewCopierSize(d, PinnedSize) }

// PinnedSize is the most bytes in each pinned buffer of NewCopier's.
const PinnedSize = 4 << 20

// NewCopierSize is NewCopier with pinned buffers of at most chunk bytes.
func NewCopierSize(d hal.Device, chunk int) *Copier {
	return &Copier{device: d, chunk: chunk, lock: make(chan struct{}, 1)}
}

// Copy copies src to dst, which is as long and may overlap it. It never touches Go memory after it returns.
func (c *Copier) Copy(ctx context.Context, dst, src hal.Mem) error {
	if src.Size == 0 || call.Same(dst, src) {
		return nil
	}
	if dst.Ptr != nil && src.Ptr != nil {
		copy(dst.Bytes(), src.Bytes())
		return nil
	}
	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	var err error
	switch {
	case c.closed:
		return fmt.Errorf("%w: the device is closed", hal.ErrAborted)
	case src.Ptr != nil:
		err = c.upload(ctx, dst, src.Bytes())
	case dst.Ptr != nil:
		err = c.download(ctx, dst.Bytes(), src)
	default:
		err = c.onDevice(ctx, dst, src)
	}
	for i := range c.lanes {
		l := &c.lanes[i]
		if err == nil {
			err = c.sync(ctx, l)
		}
		if l.busy {
			c.leaked, *l = append(c.leaked, *l), lane{}
		}
	}
	return err
}

func (c *Copier) upload(ctx context.Context, dst hal.Mem, src []byte) error {
	for i, at := 0, 0; at < len(src); i, at = 1-i, at+c.chunk {
		l, part := &c.lanes[i], call.Clip(dst, at, at+c.chunk)
		if err := c.prepare(ctx, l, part.Size); err != nil {
			return err
		}
		copy(l.pinned[:part.Size], src[at:])
		if err := c.queue(l, part, hal.HostMem(l.pinned[:part.Size])); err != nil {
			return err
		}
	}
	return nil
}

func (c *Copier) download(ctx context.Context, dst []byte, src hal.Mem) error {
	for i, at := 0, 0; at-c.chunk < len(dst); i, at = 1-i, at+c.chunk {
		if l, part := &c.lanes[i], call.Clip(src, at, at+c.chunk); part.Size > 0 {
			if err := c.prepare(ctx, l, part.Size); err != nil {
				return err
			}
			if err := c.queue(l, hal.HostMem(l.pinned[:part.Size]), part); err != nil {
				return err
			}
		}
		if previous := &c.lanes[1-i]; at > 0 {
			if err := c.sync(ctx, previous); err != nil {
				return err
			}
			copy(dst[at-c.chunk:min(at, len(dst))], previous.pinned)
		}
	}
	return nil
}

// onDevice copies within the device. The vendors' copies do not allow overlap, so overlapping runs go through
// pinned memory, starting at the end that is overwritten first.
func (c *Copier) onDevice(ctx context.Context, dst, src hal.Mem) error {
	l := &c.lanes[0]
	if !call.Overlap(dst, src) {
		if err := c.prepare(ctx, l, 0); err != nil {
			return err
		}
		return c.queue(l, dst, src)
	}
	for done := 0; done < src.Size; done += c.chunk {
		size, at := min(c.chunk, src.Size-done), done
		if dst.Addr > src.Addr {
			at = src.Size - done - size
		}
		if err := c.prepare(ctx, l, size); err != nil {
			return err
		}
		pinned := hal.HostMem(l.pinned[:size])
		if err := c.queue(l, pinned, src.Slice(at, at+size)); err != nil {
			return err
		}
		if err := c.queue(l, dst.Slice(at, at+size), pinned); err != nil {
			return err
		}
	}
	return nil
}

// prepare leaves l idle, with a stream and at least size bytes.
func (c *Copier) prepare(ctx context.Context, l *lane, size int) error {
	err := c.sync(ctx, l)
	if err == nil && !l.open {
		l.stream, err = c.device.NewStream()
		l.open = err == nil
	}
	if err != nil || len(l.pinned) >= size {
		return err
	}
	pinned, err := c.device.AllocPinned(min(c.chunk, grow(len(l.pinned), size)))
	if err == nil {
		l.pinned, c.pinned = pinned, append(c.pinned, pinned)
	}
	return err
}

func (c *Copier) queue(l *lane, dst, src hal.Mem) error {
	l.busy = true
	return c.device.Copy(l.stream, dst, src)
}

func (c *Copier) sync(ctx context.Context, l *lane) error {
	if !l.busy {
		return nil
	}
	err := c.device.Sync(ctx, l.stream)
	l.busy = err != nil
	return err
}

// Close waits for a Copy in progress, and releases the streams and memory. If the device is still working on a copy
// that failed, Close keeps them and returns ErrBusy.
func (c *Copier) Close() error {
	c.lock <- struct{}{}
	defer func() { <-c.lock }()
	c.closed = true
	for _, l := range c.leaked {
		if err := WaitIdle(c.device, l.stream); err != nil {
			return err
		}
	}
	var err error
	for _, b := range c.pinned {
		err = errors.Join(err, c.device.FreePinned(b))
	}
	for _, l := range append(c.leaked, c.lanes[:]...) {
		if l.open {
			err = errors.Join(err, c.device.FreeStream(l.stream))
		}
	}
	c.leaked, c.pinned, c.lanes = nil, nil, [2]lane{}
	return err
}

// WaitIdle waits until s runs nothing, or gives up with ErrBusy. A stream that reports a failure has stopped, too.
func WaitIdle(d hal.Device, s hal.Stream) error {
	ctx, cancel := context.WithTimeout(context.Background(), idleTimeout)
	defer cancel()
	if d.Sync(ctx, s) != nil && ctx.Err() != nil {
		return ErrBusy
	}
	return nil
}
