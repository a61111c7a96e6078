package analysis

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"

	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/trace"
)

// event is an entry of the Trace Event format, which Perfetto and Chrome open. Times are in microseconds.
type event struct {
	Name     string    `json:"name"`
	Phase    string    `json:"ph"`
	Process  int       `json:"pid"`
	Thread   int       `json:"tid"`
	Time     float64   `json:"ts"`
	Duration *float64  `json:"dur,omitempty"`
	Args     eventArgs `json:"args"`
}

type eventArgs struct {
	Name  string `json:"name,omitempty"`
	Call  string `json:"call,omitempty"`
	Seq   uint64 `json:"seq,omitempty"`
	Bytes int    `json:"bytes,omitempty"`
	State string `json:"state,omitempty"`
}

// WriteTimeline writes the entries as a timeline: a process for each communicator, and a track for each rank.
// The operations of a batch cover the same time, and so appear stacked.
func WriteTimeline(w io.Writer, communicators []Communicator) error {
	origin := int64(math.MaxInt64)
	for _, c := range communicators {
		for _, f := range c {
			for i := range f.Entries {
				origin = min(origin, f.Entries[i].Start)
			}
		}
	}
	out := bufio.NewWriter(w) // keeps its first error for Flush
	encoder, before, thread := json.NewEncoder(out), "", 0
	write := func(e event) {
		_, _ = out.WriteString(before)
		_ = encoder.Encode(e) // every event can be encoded
		before = ","
	}
	_, _ = out.WriteString(`{"traceEvents":[`)
	for i, c := range communicators {
		process := i + 1
		write(event{Name: "process_name", Phase: "M", Process: process,
			Args: eventArgs{Name: fmt.Sprintf("communicator %s (%d ranks)", c[0].Comm, c[0].Size)}})
		for _, f := range c {
			thread++
			write(event{Name: "thread_name", Phase: "M", Process: process, Thread: thread,
				Args: eventArgs{Name: fmt.Sprintf("rank %d on %s", f.Rank, f.Host)}})
			for j := range f.Entries {
				e := &f.Entries[j]
				name, end := call.Name(e.Operation().Kind), e.End
				if e.State != trace.Done {
					name += " (" + e.State + ")"
				}
				if e.State == trace.Running {
					end = f.Written
				}
				write(event{
					Name: name, Phase: "X", Process: process, Thread: thread,
					Time: float64(e.Start-origin) / 1e3, Duration: new(float64(max(0, end-e.Start)) / 1e3),
					Args: eventArgs{Call: describe(e), Seq: e.Seq, Bytes: e.Bytes, State: e.State},
				})
			}
		}
	}
	_, _ = out.WriteString("]}\n")
	return out.Flush()
}
