package engine

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/engine/schedule"
)

// Files are the users' schedules of one rank of one communicator, whose engines share them. Nil is none.
type Files struct{ all []fileUse }

type fileUse struct {
	*schedule.File
	calls  atomic.Int64
	logged atomic.Uint32 // a bit for each misfit that has been logged, at each of two levels
}

// NewFiles takes the files in the order in which they are tried.
func NewFiles(files []*schedule.File) *Files {
	if len(files) == 0 {
		return nil
	}
	f := &Files{make([]fileUse, len(files))}
	for i, file := range files {
		f.all[i].File = file
	}
	return f
}

// Calls returns how many calls each file has run, by its path. Any goroutine may ask.
func (f *Files) Calls() map[string]int64 {
	if f == nil {
		return nil
	}
	calls := map[string]int64{}
	for i := range f.all {
		calls[f.all[i].Path] += f.all[i].calls.Load()
	}
	return calls
}

// A misfit is why a file of a call's collective does not run it.
type misfit uint8

const (
	fits misfit = iota
	otherRanks
	disorder
	otherRoot
	tooShort
	tooLong
	indivisible
	misfits
)

// misfit looks only at what the ranks compare, and so not at the placement, in which they may differ.
func (f *fileUse) misfit(op *hal.Op, ranks int) misfit {
	elements := op.Count * schedule.Parts(op.Kind, ranks)
	switch bytes := int64(elements * op.DType.Size()); {
	case len(f.Plans) != ranks:
		return otherRanks
	case f.Disorder != nil:
		return disorder
	case op.Peer != f.Root:
		return otherRoot
	case bytes < f.MinBytes:
		return tooShort
	case bytes > f.MaxBytes:
		return tooLong
	case elements%f.Plans[0].Blocks != 0:
		return indivisible
	}
	return fits
}

func (f *fileUse) explain(why misfit, op *hal.Op, ranks int) string {
	elements := op.Count * schedule.Parts(op.Kind, ranks)
	bytes := elements * op.DType.Size()
	switch why {
	case otherRanks:
		return fmt.Sprintf("it is for %d ranks, and the call has %d", len(f.Plans), ranks)
	case disorder:
		return fmt.Sprintf("ranks would fold in different orders, and so end with different bits: %v", f.Disorder)
	case otherRoot:
		return fmt.Sprintf("its root is rank %d, and the call's is rank %d", f.Root, op.Peer)
	case tooShort:
		return fmt.Sprintf("it is for at least %d bytes, and the call has %d", f.MinBytes, bytes)
	case tooLong:
		return fmt.Sprintf("it is for at most %d bytes, and the call has %d", f.MaxBytes, bytes)
	case indivisible:
		return fmt.Sprintf("its %d chunks do not divide the call's %d elements", f.Plans[0].Blocks, elements)
	}
	return "an earlier file fits the call too"
}

// chooseFile returns the first file that fits op, or nil. Rank 0 logs each reason to pass over a file once.
func (e *Engine) chooseFile(ctx context.Context, op *hal.Op) (chosen *fileUse) {
	if op.Count == 0 {
		return nil
	}
	all := e.cfg.Files.all
	for i := 0; i < len(all) && chosen == nil; i++ {
		if f := &all[i]; f.Kind == op.Kind && f.misfit(op, e.size) == fits {
			chosen = f
		}
	}
	for i := 0; i < len(all) && e.rank == 0; i++ {
		f := &all[i]
		if f.Kind != op.Kind || f == chosen {
			continue
		}
		why := f.misfit(op, e.size)
		level, bit := slog.LevelInfo, uint32(1)<<why
		if chosen != nil { // a folder's files share the sizes among them, so this is no news
			level, bit = slog.LevelDebug, bit<<misfits
		}
		if f.logged.Load()&bit == 0 {
			f.logged.Or(bit)
			e.cfg.Logger.Log(ctx, level, "ccl: schedule passed over", "file", f.Path, "collective", op.Kind.String(), "reason", f.explain(why, op, e.size))
		}
	}
	return chosen
}

// barrierOp moves no data. It is never written.
var barrierOp = hal.Op{Kind: hal.Barrier}

// runFile does op by a user's schedule, over links even where the ranks share memory.
func (e *Engine) runFile(ctx context.Context, op *hal.Op, sig *signature, f *fileUse) error {
	// The signatures go the way that they always do, which a rank with another call has taken too.
	if err := e.run(ctx, &barrierOp, sig); err != nil {
		return err
	}
	if f.calls.Add(1) == 1 {
		e.cfg.Logger.Debug("ccl: schedule chosen", "rank", e.rank, "collective", op.Kind.String(), "file", f.Path)
	}
	return e.runPlan(ctx, op, op.Kind, &f.Plans[e.rank], call.PartialOf(op.DType, op.Reduce))
}
