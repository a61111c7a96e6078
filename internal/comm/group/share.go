package group

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ccl/ccl/internal/control"
	"github.com/ccl/ccl/internal/engine/shm"
)

// handOver is the channel on which the file is passed. Engines count theirs from 1.
const handOver = 0

// handOverLimit is how long a rank waits for the file before it settles for TCP.
const handOverLimit = 30 * time.Second

// ShareHeap gives the heaps of the processes on each host one file, made by the first of them.
// All ranks call it. A rank that cannot get the file keeps a private heap, and is then reached by TCP.
func ShareHeap(ctx context.Context, ctl *control.Group, heap *shm.Heap, logger *slog.Logger) error {
	neighbours := ctl.Neighbours()
	serving, stop := context.WithCancel(ctx)
	var servers errgroup.Group

	if len(neighbours) > 1 && runtime.GOOS == "linux" {
		var file *shm.File
		var err error
		place := slices.Index(neighbours, ctl.Rank())
		if place > 0 {
			file, err = fetch(ctx, ctl, neighbours[0])
		} else {
			file, err = shm.Create()
			for _, r := range neighbours[1:] {
				servers.Go(func() error { return serve(serving, ctl, r, file) })
			}
		}
		if err == nil {
			heap.Share(file, place, len(neighbours))
		} else if ctx.Err() == nil {
			logger.Warn("ccl: cannot set up shared memory; using TCP", "rank", ctl.Rank(), "error", err)
		}
	}
	_, err := ctl.Exchange(ctx, nil) // after it, nobody is still fetching
	stop()
	if failed := servers.Wait(); failed != nil {
		logger.Debug("ccl: a rank did not take the shared memory", "error", failed)
	}
	return err
}

// serve gives file to one rank. With no file, it only hangs up.
func serve(ctx context.Context, ctl *control.Group, rank int, file *shm.File) error {
	conn, err := ctl.AcceptLocal(ctx, rank, handOver)
	if err != nil {
		return err
	}
	if file != nil {
		err = file.Send(conn)
	}
	return errors.Join(err, conn.Close())
}

func fetch(ctx context.Context, ctl *control.Group, from int) (*shm.File, error) {
	ctx, cancel := context.WithTimeout(ctx, handOverLimit)
	defer cancel()
	conn, err := ctl.DialLocal(ctx, from, handOver)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	return shm.Receive(conn)
}
