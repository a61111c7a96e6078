package analysis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/trace"
)

// wait is a call that a rank did not finish, and what it lacked.
type wait struct {
	view  *view
	entry *trace.Entry
	*lack
}

// lack is the ranks that a call waited for. All the ranks in one collective share it.
type lack struct {
	late    []*view
	held    bool // the one in late had entered the message, but in a batch that could not go on
	missing bool // it waited for a rank without a file
}

// lackOf returns what kept v from finishing e, or nil if the files do not show that.
func (r *record) lackOf(v *view, e *trace.Entry) *lack {
	kind := e.Operation().Kind
	if !kind.PointToPoint() && !v.idleIn(e) {
		return r.lackOfCollective(e.Seq)
	}
	peer, counterpart := r.byRank[e.Peer], hal.Send+hal.Recv-kind
	switch {
	case peer == nil:
		return &lack{missing: true}
	case !kind.PointToPoint() && !peer.entered(e.Seq), kind.PointToPoint() && peer.latest[message{counterpart, v.Rank, 0}] < e.Seq:
		return &lack{late: []*view{peer}}
	case !kind.PointToPoint():
		return r.lackOfCollective(e.Seq)
	}
	if other := peer.messages[message{counterpart, v.Rank, e.Seq}]; other != nil && unfinished(other) && peer != v {
		return &lack{late: []*view{peer}, held: true}
	}
	return nil
}

func (r *record) lackOfCollective(seq uint64) *lack {
	l, known := r.lacks[seq]
	if !known {
		l = &lack{late: slices.DeleteFunc(slices.Clone(r.views), func(v *view) bool { return v.entered(seq) })}
		if l.missing = len(l.late) == 0 && len(r.views) < r.views[0].Size; len(l.late) == 0 && !l.missing {
			l = nil
		}
		r.lacks[seq] = l
	}
	return l
}

// waits lists the calls that the rank was stuck in when the job stopped: not those after which it completed another.
// A wait for a peer's batch counts only if it has no other.
func (p *process) waits() (waits []wait) {
	var wentOn int64
	for _, v := range p.views {
		wentOn = max(wentOn, v.lastDone)
	}
	for _, v := range p.views {
		for _, e := range v.unfinished {
			if e.State == trace.Running || e.End >= wentOn {
				waits = append(waits, wait{v, e, v.record.lackOf(v, e)})
			}
		}
	}
	if direct := slices.DeleteFunc(slices.Clone(waits), func(w wait) bool { return w.lack == nil || w.held }); len(direct) > 0 {
		return direct
	}
	return waits
}

// walk follows waits from rank to rank, depth first.
type walk struct {
	from   *record
	path   []wait           // that led to the rank being visited
	onPath map[*process]int // where in path a rank's wait is, or -1 once it has been visited
	done   map[*lack]bool

	cycle    []wait
	chain    []wait     // the first that ends
	ends     []*process // the ranks that waited for nobody
	unlisted []int      // ranks at the end that only other ranks' files name, by world rank
	notes    []string   // on the ends
}

func (w *walk) visit(p *process) {
	if at, seen := w.onPath[p]; seen {
		if at >= 0 && w.cycle == nil && slices.ContainsFunc(w.path[at:], func(step wait) bool { return !step.held }) {
			w.cycle = slices.Clone(w.path[at:])
		}
		return
	}
	waits := p.waits()
	w.onPath[p] = len(w.path)
	for _, step := range waits {
		w.path = append(w.path, step)
		w.follow(step)
		w.path = w.path[:len(w.path)-1]
	}
	if w.onPath[p] = -1; waits == nil {
		w.endAt(p)
	}
}

func (w *walk) follow(step wait) {
	switch {
	case step.lack == nil:
		w.end(fmt.Sprintf("%s was in %s%s, which all its ranks had entered.",
			capital(step.view.process.String()), describe(step.entry), w.where(step.view.record)))
	case w.done[step.lack]:
	case step.missing:
		w.done[step.lack] = true
		w.end(fmt.Sprintf("World rank %d waited in %s%s for a rank that left no file.", step.view.WorldRank, describe(step.entry), w.where(step.view.record)))
	default:
		for i := 0; i < len(step.late) && w.cycle == nil; i++ {
			w.visit(step.late[i].process)
		}
		w.done[step.lack] = true
	}
}

// endAt takes a rank that was stuck in no call on record. It may have been on a communicator that left no files.
func (w *walk) endAt(p *process) {
	latest := slices.MaxFunc(p.views, func(a, b *view) int { return cmp.Compare(a.Written, b.Written) })
	other := latest.Elsewhere
	if other == nil || slices.ContainsFunc(p.views, func(v *view) bool { return v.Comm == other.Comm }) {
		w.ends = append(w.ends, p)
		w.end(capital(p.String()) + " " + w.lastCall(p) + ".")
		return
	}
	text := fmt.Sprintf("%s was in %s on communicator %s, which left no file of it",
		capital(p.String()), call.Printable(other.Call), call.Printable(other.Comm))
	if len(other.Awaits) > 0 {
		text += ", and waited in the end for world " + call.Ranks(other.Awaits)
	}
	w.unlisted = append(w.unlisted, other.Awaits...)
	w.end(text + ".")
}

func (w *walk) lastCall(p *process) string {
	v := slices.MaxFunc(p.views, func(a, b *view) int { return cmp.Compare(a.lastDone, b.lastDone) })
	if v.last == nil {
		return "had made no call"
	}
	return "was in no call, and had last called " + describe(v.last) + w.where(v.record)
}

func (w *walk) end(note string) {
	if w.notes == nil {
		w.chain = slices.Clone(w.path)
	}
	if len(w.notes) < shown {
		w.notes = append(w.notes, note)
	}
}

func (w *walk) where(r *record) string {
	if r == w.from {
		return ""
	}
	return " on communicator " + call.Printable(r.views[0].Comm)
}

func (w *walk) describe(steps []wait) string {
	var words []string
	for _, step := range steps[:min(len(steps), 2*shown)] {
		words = append(words, fmt.Sprintf("%v was in %s%s", step.view.process, describe(step.entry), w.where(step.view.record)))
	}
	if more := len(steps) - len(words); more > 0 {
		words = append(words, fmt.Sprintf("and so on through %d more", more))
	}
	return strings.Join(words, "; ")
}

func capital(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

// explain finds why the late ranks had not come to a call, which what words. They are at fault only if they were not
// waiting themselves.
func (q *diagnoser) explain(what string, late []int) bool {
	w := walk{from: q.record, onPath: map[*process]int{}, done: map[*lack]bool{}}
	var direct []int
	for _, rank := range late {
		if v := q.byRank[rank]; v == nil {
			direct = append(direct, rank)
		} else if w.visit(v.process); len(w.ends) > 0 && w.ends[len(w.ends)-1] == v.process {
			direct = append(direct, rank)
		}
	}
	if w.cycle != nil {
		first := slices.Index(w.cycle, slices.MinFunc(w.cycle, func(a, b wait) int { return a.view.WorldRank - b.view.WorldRank }))
		if slices.ContainsFunc(w.cycle, func(step wait) bool { return step.view.record != w.from }) {
			w.from = nil // so that every communicator has the same words for it
		}
		for _, step := range w.cycle {
			q.blame(step.view.process)
		}
		return q.found(Deadlock, nil, "%d ranks were each waiting for the next: %s.", len(w.cycle), w.describe(slices.Concat(w.cycle[first:], w.cycle[:first])))
	}
	if len(direct) == len(late) || w.notes == nil {
		return q.found(Straggler, late, "%s. %s", what, q.doing(late))
	}
	for _, p := range w.ends {
		q.blame(p)
	}
	for _, rank := range w.unlisted {
		q.blame(cmp.Or(q.job.processes[rank], &process{rank: rank}))
	}
	if len(w.chain) > 0 {
		what += ", but was waiting in turn: " + w.describe(w.chain)
	}
	return q.found(Straggler, direct, "%s. %s", what, strings.Join(w.notes, " "))
}
