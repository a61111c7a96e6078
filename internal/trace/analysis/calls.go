package analysis

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/trace"
)

// Setting is what the verdicts on all of a communicator's calls depend on.
type Setting struct {
	Ranks    int    `json:"ranks"`
	Scope    string `json:"scope"`
	Workload string `json:"workload"`
}

// Call is the calls of a job that have one signature and setting. Its Times are the most that one rank made.
type Call struct {
	trace.Call
	Setting
}

// Summary is the distinct calls that the files show.
type Summary struct {
	Calls []Call // in order of first appearance
	// Gaps say why the program may have made other calls too.
	Gaps []string
	// Guessed is true if some file lists only entries, which do not show a call's handle, or whether it was in place or enqueued.
	Guessed bool
}

// Summarize merges the ranks' distinct calls. The fields of override that are set replace those on record.
func Summarize(communicators []Communicator, override Setting) Summary {
	type key struct {
		trace.Signature
		Setting
	}
	type maker struct {
		job        string
		rank, call int
	}
	var s Summary
	index, times := map[key]int{}, map[maker]uint64{}
	for _, c := range communicators {
		setting := c.setting(override)
		for _, f := range c {
			calls := f.Calls
			if calls == nil {
				calls, s.Guessed = callsInEntries(f), true
			}
			for _, made := range calls {
				i, known := index[key{made.Signature, setting}]
				if !known {
					i = len(s.Calls)
					index[key{made.Signature, setting}], s.Calls = i, append(s.Calls, Call{trace.Call{Signature: made.Signature}, setting})
				}
				all, by := &s.Calls[i], maker{f.Job, f.WorldRank, i}
				times[by] += made.Times
				all.Times, all.Count, all.Bytes = max(all.Times, times[by]), max(all.Count, made.Count), max(all.Bytes, made.Bytes)
			}
		}
		if gap := c.gap(); gap != "" {
			s.Gaps = append(s.Gaps, fmt.Sprintf("Communicator %s %s.", call.Printable(c[0].Comm), gap))
		}
	}
	return s
}

func (c Communicator) setting(override Setting) Setting {
	scope := "server"
	if slices.ContainsFunc(c, func(f *trace.File) bool { return f.Host != c[0].Host }) {
		scope = "cluster"
	}
	return Setting{
		cmp.Or(override.Ranks, c[0].Size), cmp.Or(override.Scope, c[0].Scope, scope), cmp.Or(override.Workload, c[0].Workload, "inference"),
	}
}

func (c Communicator) gap() string {
	for _, f := range c {
		if f.Calls == nil && f.Dropped > 0 {
			return fmt.Sprintf("has files that are too short to judge: rank %d kept only the last %d of its %d operations, "+
				"and has no summary of the others. Record the job again with this release", f.Rank, len(f.Entries), uint64(len(f.Entries))+f.Dropped)
		}
	}
	switch {
	case len(c) < c[0].Size:
		return "has no file from " + call.Ranks(c.Missing())
	case slices.ContainsFunc(c, func(f *trace.File) bool { return f.Error != "" }):
		return "broke, so the program may not have run to its end"
	}
	return ""
}

func callsInEntries(f *trace.File) (calls []trace.Call) {
	for i := range f.Entries {
		e := &f.Entries[i]
		made := trace.Call{Signature: trace.Signature{Op: e.Op, DType: e.DType, Reduce: e.Reduce}, Times: 1, Count: e.Count, Bytes: e.Bytes}
		if op := e.Operation(); e.State != trace.Refused && !e.Await && made.Valid() && !call.Empty(&op) {
			calls = append(calls, made)
		}
	}
	return calls
}
