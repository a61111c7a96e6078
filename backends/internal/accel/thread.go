package accel

import (
	"context"
	"runtime"
)

// A job is a call for the Conn's thread. result has room for its error, which nobody may take.
type job struct {
	do     func() error
	result chan error
}

// serve is the Conn's thread. It is discarded at the end if a job has failed, since that can leave state there, such
// as an open group, which would spoil other goroutines' calls.
func (c *Conn) serve(started chan struct{}) {
	runtime.LockOSThread()
	if claim := c.options.ClaimThread; claim != nil && !claim() {
		go c.serve(started) // while we hold this OS thread, the next try cannot land on it
		<-started
		runtime.UnlockOSThread()
		return
	}
	close(started)
	fit := true
	for j := range c.jobs {
		err := j.do()
		fit = fit && err == nil
		c.mu.Lock()
		c.endCall(err)
		c.mu.Unlock()
		j.result <- err
	}
	if fit {
		runtime.UnlockOSThread()
	}
}

func (c *Conn) hand(ctx context.Context, j job) error {
	c.jobs <- j
	select {
	case err := <-j.result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Run makes a Linking call on the Conn's thread, after the call in progress. If ctx ends first, do carries on.
func (c *Conn) Run(ctx context.Context, do func() error) error {
	c.mu.Lock()
	c.await(context.WithoutCancel(ctx), c.atRest)
	c.call = Linking
	c.mu.Unlock()
	return c.hand(ctx, job{do, make(chan error, 1)})
}

func (c *Conn) atRest() bool { return c.call == NoCall }

// AwaitCall waits until neither Issue nor a call of Run is in progress, so that what they wrote may be read.
// It returns false if one still is when ctx has ended.
func (c *Conn) AwaitCall(ctx context.Context) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.await(ctx, c.atRest)
	return c.atRest()
}
