package group

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine/shm"
)

// handOver is the channel on which the file is passed. Engines count theirs from 1.
const handOver = 0

// ShareHeap gives the heaps of the processes on each host one file, made by the first of them. All ranks call it.
// Where the system does not support that, a rank keeps a private heap and is reached by TCP. Any other failure is an error.
func ShareHeap(ctx context.Context, ctl *control.Group, heap *shm.Heap, logger *slog.Logger) error {
	neighbours := ctl.Neighbours()
	var servers errgroup.Group
	serving, stop := context.WithCancel(ctx)
	defer func() {
		stop()
		if err := servers.Wait(); err != nil { // if that matters, the rank reports it itself
			logger.Debug("ccl: a rank did not take the shared memory", "error", err)
		}
	}()

	if len(neighbours) > 1 && runtime.GOOS == "linux" {
		var file *shm.File
		var err error
		place := slices.Index(neighbours, ctl.Rank())
		if place > 0 {
			file, err = fetch(ctx, ctl, neighbours[0])
		} else {
			file, err = shm.Create()
		}
		if err == nil {
			err = heap.Share(file, place, len(neighbours))
		}
		switch _, blames := errors.AsType[*hal.PeerError](err); {
		case errors.Is(err, errors.ErrUnsupported):
			file = nil
			logger.Warn("ccl: cannot set up shared memory; using TCP", "rank", ctl.Rank(), "error", err)
		case blames || err != nil && errors.Is(err, ctx.Err()):
			return err
		case err != nil:
			return fmt.Errorf("%w: setting up shared memory: %w", hal.ErrUnavailable, err)
		}
		for i := 1; place == 0 && i < len(neighbours); i++ {
			servers.Go(func() error { return serve(serving, ctl, neighbours[i], file) })
		}
	}
	_, err := ctl.Exchange(ctx, nil) // after it, nobody is still fetching
	return err
}

// serve gives file, which may be nil, to one rank.
func serve(ctx context.Context, ctl *control.Group, rank int, file *shm.File) error {
	conn, err := ctl.AcceptLocal(ctx, rank, handOver)
	if err != nil {
		return err
	}
	return errors.Join(shm.Send(conn, file), conn.Close())
}

func fetch(ctx context.Context, ctl *control.Group, from int) (*shm.File, error) {
	conn, err := ctl.DialLocal(ctx, from, handOver)
	if errors.Is(err, hal.ErrUnavailable) && !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
		return nil, fmt.Errorf("%w: %w", errors.ErrUnsupported, err) // there are no local sockets
	}
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	file, err := shm.Receive(conn)
	if _, broke := errors.AsType[*net.OpError](err); broke || errors.Is(err, io.EOF) {
		return nil, hal.Lost(ctx, from, err)
	}
	return file, err
}
