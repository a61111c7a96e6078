// Package trace is the file in which a rank's flight record is kept. docs/tracing.md gives the format.
package trace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/trace/recorder"
)

// Format and Version head every file. Fields may be added within a version, and readers ignore those they lack.
const (
	Format  = "ccl-trace"
	Version = 1
)

// Limits on what Read accepts.
const (
	MaxBytes = 4 << 20
	MaxRanks = 1 << 20
)

// File is one rank's record of one communicator. Times are nanoseconds since 1970, by the rank's own clock.
type File struct {
	Format    string  `json:"format"`
	Version   int     `json:"version"`
	Comm      string  `json:"comm"` // the same on all ranks of the communicator
	Rank      int     `json:"rank"`
	Size      int     `json:"size"`
	WorldRank int     `json:"world_rank"` // its rank in the communicator that it joined first
	Backend   string  `json:"backend"`
	Host      string  `json:"host"`
	PID       int     `json:"pid"`
	Written   int64   `json:"written_ns"`
	Error     string  `json:"error,omitempty"` // why the communicator is broken
	Dropped   uint64  `json:"dropped"`         // earlier entries that are no longer kept
	Entries   []Entry `json:"entries"`

	// The first release wrote none of these.
	Job       string     `json:"job"`       // the Comm of the communicator that it joined first
	Opened    int64      `json:"opened_ns"` // when the communicator was ready
	Waited    int64      `json:"waited_ns"` // the time in all completed calls, without Idle
	Idle      int64      `json:"idle_ns"`   // the time in Await, as a rank that is not its root
	Workload  string     `json:"workload"`
	Scope     string     `json:"scope"`
	Calls     []Call     `json:"calls"` // nil if the file has no such summary
	Elsewhere *Elsewhere `json:"elsewhere,omitempty"`
}

// Elsewhere is a call that the rank was in on another communicator, which may leave no file.
type Elsewhere struct {
	Comm   string `json:"comm"`
	Call   string `json:"call"`             // for people
	Awaits []int  `json:"awaits,omitempty"` // the world ranks that it waited for in the end, if it knew
}

// Entry is one operation.
type Entry struct {
	Seq    uint64 `json:"seq"` // see recorder.Entry
	Op     string `json:"op"`  // a hal.Kind, or "split"
	DType  string `json:"dtype,omitempty"`
	Reduce string `json:"reduce,omitempty"`
	Peer   int    `json:"peer"`
	Await  bool   `json:"await,omitempty"` // a barrier that waits for Peer, its root
	Count  int    `json:"count"`
	Counts uint32 `json:"counts_hash,omitempty"`
	Bytes  int    `json:"bytes"`
	State  string `json:"state"`
	Start  int64  `json:"start_ns"`
	End    int64  `json:"end_ns,omitempty"`
}

// The values of Entry.State.
const (
	Running = "running"
	Done    = "done"
	Failed  = "failed"
	Skipped = "skipped"
	Refused = "refused"
)

var states = [...]string{
	recorder.Running: Running, recorder.Done: Done, recorder.Failed: Failed, recorder.Skipped: Skipped, recorder.Refused: Refused,
}

const split = "split"

// Record sets f's version, times, entries and calls from r.
func (f *File) Record(r *recorder.Recorder) {
	f.Format, f.Version, f.Written, f.Entries = Format, Version, time.Now().UnixNano(), []Entry{}
	epoch := f.Written - int64(recorder.Now())
	for _, e := range r.Entries() {
		entry := Entry{
			Seq: e.Seq, Op: e.Kind.String(), DType: nameOf(e.DType), Reduce: nameOf(e.Reduce), Peer: int(e.Peer),
			Count: e.Count, Counts: e.Counts, Bytes: e.Bytes, State: states[e.State], Start: epoch + int64(e.Start),
		}
		if e.Peer == call.SplitMark || e.Peer == call.ForkMark {
			entry.Op, entry.Peer = split, 0
		} else if e.Peer < 0 {
			entry.Await, entry.Peer = true, call.AwaitMark(entry.Peer)
		}
		if e.State != recorder.Running {
			entry.End = epoch + int64(e.End)
		}
		f.Entries = append(f.Entries, entry)
	}
	f.Dropped = r.Added() - uint64(len(f.Entries))
	f.Opened, f.Waited, f.Idle, f.Calls = epoch+int64(r.Opened), 0, int64(r.Idle), []Call{}
	for _, kind := range hal.Kinds() {
		f.Waited += int64(r.Total(kind).Time)
	}
	for _, c := range r.Calls() {
		f.Calls = append(f.Calls, newCall(c))
	}
}

// Operation returns what e records. Read has checked its names.
func (e *Entry) Operation() hal.Op {
	if e.Op == split {
		return hal.Op{Kind: hal.Barrier, Peer: call.SplitMark}
	}
	if e.Await {
		return hal.Op{Kind: hal.Barrier, Peer: call.AwaitMark(e.Peer)}
	}
	op := hal.Op{Peer: e.Peer, Count: e.Count}
	op.Kind, _ = hal.ParseKind(e.Op)
	op.DType, _ = hal.ParseDType(e.DType)
	op.Reduce, _ = hal.ParseReduceOp(e.Reduce)
	return op
}

// Write writes f as JSON.
func (f *File) Write(w io.Writer) error { return json.NewEncoder(w).Encode(f) }

// Save writes f into dir, whole or not at all, and returns its path.
func (f *File) Save(dir string) (string, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", err
	}
	temp, err := os.CreateTemp(dir, ".ccl-trace-*")
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, fmt.Sprintf("ccl-%s-rank%d.json", url.QueryEscape(f.Comm), f.Rank))
	if err = errors.Join(f.Write(temp), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name()) // err is the one to report
	}
	return path, err
}

// Read reads and checks a file.
func Read(r io.Reader) (*File, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("larger than a trace file can be (%d MiB)", MaxBytes>>20)
	}

	// A later version may give the other fields other types, so these are read alone.
	var head struct {
		Format  string     `json:"format"`
		Version int        `json:"version"`
		Entries []struct{} `json:"entries"` // counts them, and takes no memory
		Calls   []struct{} `json:"calls"`
	}
	err = json.Unmarshal(data, &head)
	const shortestEntry = len(`{"op":"send","state":"done"}`)
	switch _, notJSON := errors.AsType[*json.SyntaxError](err); {
	case notJSON:
		return nil, fmt.Errorf("not a trace file, or one that was cut short: %w", err)
	case head.Format != Format:
		return nil, fmt.Errorf("not a trace file: its format is not %q", Format)
	case head.Version != Version:
		return nil, fmt.Errorf("its format has version %d, and this ccl reads version %d", head.Version, Version)
	case len(head.Entries) > len(data)/shortestEntry:
		return nil, fmt.Errorf("a damaged trace file: %d entries cannot be complete in %d bytes", len(head.Entries), len(data))
	case len(head.Calls) > len(data)/shortestEntry:
		return nil, fmt.Errorf("a damaged trace file: %d calls cannot be complete in %d bytes", len(head.Calls), len(data))
	}
	f := &File{Entries: make([]Entry, 0, len(head.Entries))}
	if err := json.Unmarshal(data, f); err != nil {
		return nil, fmt.Errorf("a damaged trace file: %w", err)
	}
	if err := f.check(); err != nil {
		return nil, fmt.Errorf("a damaged trace file: %w", err)
	}
	return f, nil
}

func (f *File) check() error {
	if f.Rank < 0 || f.Rank >= f.Size || f.Size > MaxRanks {
		return fmt.Errorf("rank %d of %d is out of range; the most ranks are %d", f.Rank, f.Size, MaxRanks)
	}
	for i := range f.Entries {
		e := &f.Entries[i]
		switch op := e.Operation(); {
		case op.Kind == 0 || op.DType == 0 && e.DType != "" || op.Reduce == 0 && e.Reduce != "":
			return fmt.Errorf("entry %d has an unknown op, dtype or reduce", i)
		case e.Peer < 0 || e.Peer >= f.Size:
			return fmt.Errorf("entry %d has peer %d, in %d ranks", i, e.Peer, f.Size)
		case !slices.Contains(states[:], e.State):
			return fmt.Errorf("entry %d has the unknown state %q", i, e.State)
		}
	}
	for i := range f.Calls {
		if !f.Calls[i].Valid() {
			return fmt.Errorf("call %d has an op, dtype, reduce or size that no call has", i)
		}
	}
	return nil
}
