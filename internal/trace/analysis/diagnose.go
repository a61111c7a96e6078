package analysis

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/call"
	"github.com/ccl/ccl/internal/trace"
)

// Diagnosis is what a communicator's files show.
type Diagnosis struct {
	Comm    string `json:"comm"`
	Size    int    `json:"size"`
	Missing []int  `json:"missing"` // the ranks without a file
	Finding string `json:"finding"`
	Ranks   []int  `json:"ranks"` // those at fault
	Summary string `json:"summary"`
	Error   string `json:"error,omitempty"` // the first that a rank recorded

	// Who is at fault in the whole job, as far as the files name them. They need not be in this communicator.
	Who []Who `json:"who"`
}

// Who is a rank as the launcher knows it.
type Who struct {
	WorldRank int    `json:"world_rank"`
	Host      string `json:"host"` // empty if it left no file
}

// The values of Diagnosis.Finding.
const (
	None       = "none"
	Divergence = "divergence" // ranks made different calls
	Straggler  = "straggler"  // ranks had not entered a call that others were in
	Deadlock   = "deadlock"   // ranks were each waiting for the next
	Failure    = "failure"    // a call failed, or is stuck, for a reason that the entries do not show
)

// view is one rank's entries, indexed.
type view struct {
	*trace.File
	record      *record
	process     *process
	collectives map[uint64]*trace.Entry
	messages    map[message]*trace.Entry
	reached     uint64             // the last collective that it entered
	latest      map[message]uint64 // by peer and direction: the last message that it entered
	last        *trace.Entry
	unfinished  []*trace.Entry
	lastDone    int64 // when the last call that it completed began
}

type message struct {
	kind hal.Kind
	peer int
	seq  uint64
}

func newView(f *trace.File, r *record) *view {
	v := &view{File: f, record: r, collectives: map[uint64]*trace.Entry{}, messages: map[message]*trace.Entry{}, latest: map[message]uint64{}}
	for i := range f.Entries {
		e := &f.Entries[i]
		if e.State == trace.Skipped {
			continue
		}
		if v.last = e; unfinished(e) {
			v.unfinished = append(v.unfinished, e)
		} else if e.State == trace.Done {
			v.lastDone = e.Start
		}
		if kind := e.Operation().Kind; kind.PointToPoint() {
			v.messages[message{kind, e.Peer, e.Seq}], v.latest[message{kind, e.Peer, 0}] = e, e.Seq
		} else {
			v.collectives[e.Seq], v.reached = e, max(v.reached, e.Seq)
		}
	}
	return v
}

// entered reports whether the rank had entered a collective, or may have, in entries that are no longer kept.
func (v *view) entered(seq uint64) bool { return v.reached >= seq || v.reached == 0 && v.Dropped > 0 }

// idleIn reports whether e is an Await, in which the rank waits for its root to have work.
func (v *view) idleIn(e *trace.Entry) bool { return e.Await && e.Peer != v.Rank }

func unfinished(e *trace.Entry) bool { return e.State == trace.Running || e.State == trace.Failed }

func describe(e *trace.Entry) string {
	op := e.Operation()
	if e.State == trace.Refused {
		return "a refused " + call.Name(op.Kind)
	}
	return call.Describe(&op)
}

// doing words what the rank was last seen at.
func (v *view) doing() string {
	switch {
	case v.last == nil:
		return fmt.Sprintf("Rank %d had made no call.", v.Rank)
	case unfinished(v.last):
		return fmt.Sprintf("Rank %d was in %s.", v.Rank, describe(v.last))
	}
	return fmt.Sprintf("Rank %d last called %s, %v before its file was written.", v.Rank, describe(v.last),
		time.Duration(v.Written-v.last.End).Round(time.Millisecond))
}

// record is a communicator's files, indexed.
type record struct {
	files  Communicator
	job    *job
	views  []*view
	byRank map[int]*view
	seqs   []uint64           // of all the collectives on record
	bySeq  map[uint64][]*view // the ranks that have each on record
	lacks  map[uint64]*lack   // of the collectives that have been looked into
}

func newRecord(c Communicator, j *job) *record {
	r := &record{files: c, job: j, byRank: map[int]*view{}, bySeq: map[uint64][]*view{}, lacks: map[uint64]*lack{}}
	for _, f := range c {
		v := newView(f, r)
		r.views, r.byRank[f.Rank] = append(r.views, v), v
		for seq := range v.collectives {
			r.bySeq[seq] = append(r.bySeq[seq], v)
		}
	}
	r.seqs = slices.Sorted(maps.Keys(r.bySeq))
	return r
}

type diagnoser struct {
	Diagnosis
	*record
}

// diagnose names the first divergence, or else the ranks that others were waiting for.
func (r *record) diagnose() *diagnoser {
	q := &diagnoser{Diagnosis{Comm: r.files[0].Comm, Size: r.files[0].Size, Missing: r.files.Missing(), Ranks: []int{}, Who: []Who{}}, r}
	var failed *view
	for _, v := range r.views {
		if v.Error != "" && (failed == nil || v.Written < failed.Written) {
			failed = v
		}
	}
	if failed != nil {
		q.Error = fmt.Sprintf("rank %d: %s", failed.Rank, failed.Error)
	}
	if !q.divergence() && !q.messages() && !q.straggler() {
		if failed != nil {
			q.found(Failure, nil, "The ranks made the same calls and none was waiting for another, but the communicator broke.")
		} else {
			q.found(None, nil, "The ranks made the same calls, and none is waiting for another.")
		}
	}
	return q
}

// Missing lists the ranks without a file.
func (c Communicator) Missing() []int {
	size := c[0].Size
	ranks := make([]int, 0, size-len(c))
	for rank := range size {
		if len(c) > 0 && c[0].Rank == rank {
			c = c[1:]
		} else {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (q *diagnoser) found(finding string, ranks []int, format string, args ...any) bool {
	q.Finding, q.Ranks, q.Summary = finding, append(q.Ranks, ranks...), fmt.Sprintf(format, args...)
	for _, rank := range ranks {
		if v := q.byRank[rank]; v != nil {
			q.Who = append(q.Who, Who{v.WorldRank, v.Host})
		}
	}
	slices.Sort(q.Ranks)
	slices.SortFunc(q.Who, func(a, b Who) int { return a.WorldRank - b.WorldRank })
	q.Ranks, q.Who = slices.Compact(q.Ranks), slices.Compact(q.Who)
	return true
}

// blame adds p to those at fault.
func (q *diagnoser) blame(p *process) {
	q.Who = append(q.Who, Who{p.rank, p.host})
	if i := slices.IndexFunc(p.views, func(v *view) bool { return v.record == q.record }); i >= 0 {
		q.Ranks = append(q.Ranks, p.views[i].Rank)
	}
}

// divergence looks for the first collective that ranks made differently. The fewer are taken to be at fault.
func (q *diagnoser) divergence() bool {
	type side struct {
		entry *trace.Entry
		ranks []int
	}
	for _, seq := range q.seqs {
		var sides []side
		for _, v := range q.bySeq[seq] {
			e := v.collectives[seq]
			i := slices.IndexFunc(sides, func(s side) bool { return alike(s.entry, e) })
			if i < 0 {
				i, sides = len(sides), append(sides, side{entry: e})
			}
			sides[i].ranks = append(sides[i].ranks, v.Rank)
		}
		if len(sides) < 2 {
			continue
		}
		slices.SortStableFunc(sides, func(a, b side) int { return len(b.ranks) - len(a.ranks) })
		var words []string
		var odd []int
		for i, s := range sides {
			text := describe(s.entry)
			if i > 0 {
				odd = append(odd, s.ranks...)
				if text == describe(sides[0].entry) {
					text += " with other counts"
				}
			}
			words = append(words, call.Ranks(s.ranks)+" called "+text)
		}
		slices.Sort(odd)
		return q.found(Divergence, odd, "The ranks first differ at collective %d: %s.", seq, strings.Join(words, ", but "))
	}
	return false
}

func alike(a, b *trace.Entry) bool {
	if a.State == trace.Refused || b.State == trace.Refused {
		return a.State == b.State
	}
	return a.Op == b.Op && a.Reduce == b.Reduce && a.Peer == b.Peer && a.Counts == b.Counts && sameData(a, b)
}

func sameData(a, b *trace.Entry) bool {
	return a.Count == b.Count && (a.DType == b.DType || a.DType == "" || b.DType == "")
}

// messages looks for a send or receive that differs from its counterpart, or has none. In a chain of ranks that
// wait for each other, it names the one at the end.
func (q *diagnoser) messages() bool {
	var waiter *view
	var waiting *trace.Entry
	for _, v := range q.views {
		for i := range v.Entries {
			e := &v.Entries[i]
			kind, peer := e.Operation().Kind, q.byRank[e.Peer]
			if !kind.PointToPoint() || !unfinished(e) {
				continue
			}
			if peer != nil {
				wanted := hal.Send + hal.Recv - kind
				if other := peer.messages[message{wanted, v.Rank, e.Seq}]; other != nil && !sameData(e, other) {
					return q.found(Divergence, []int{v.Rank, e.Peer}, "A message differs at its two ends: rank %d called %s, but rank %d called %s.",
						v.Rank, describe(e), e.Peer, describe(other))
				}
				if peer.latest[message{wanted, v.Rank, 0}] >= e.Seq {
					continue
				}
			}
			if waiter == nil || peer == nil || peer.last == nil || !unfinished(peer.last) {
				waiter, waiting = v, e
			}
		}
	}
	if waiter == nil {
		return false
	}
	return q.explain(fmt.Sprintf("Rank %d was waiting in %s, which rank %d had not answered", waiter.Rank, describe(waiting), waiting.Peer),
		[]int{waiting.Peer})
}

// straggler looks for the first collective that a rank did not finish, and for the ranks that had not entered it.
// Ranks that are still in an Await, without its root, are only idle.
func (q *diagnoser) straggler() bool {
	for _, seq := range q.seqs {
		if !slices.ContainsFunc(q.bySeq[seq], func(v *view) bool {
			e := v.collectives[seq]
			return e.State == trace.Failed || e.State == trace.Running && !v.idleIn(e)
		}) {
			continue
		}
		var stuck *trace.Entry
		var waiting, late []int
		for _, v := range q.views {
			if e := v.collectives[seq]; e != nil && unfinished(e) {
				stuck, waiting = e, append(waiting, v.Rank)
			} else if !v.entered(seq) {
				late = append(late, v.Rank)
			}
		}
		what := fmt.Sprintf("Collective %d, %s, did not finish on %s", seq, describe(stuck), call.Ranks(waiting))
		switch {
		case late != nil:
			return q.explain(fmt.Sprintf("%s: %s had not entered it", what, call.Ranks(late)), late)
		case len(q.Missing) > 0:
			return q.found(Straggler, q.Missing, "%s. Every rank with a file had entered it, which points at %s. %s",
				what, call.Ranks(q.Missing), q.doing(q.Missing))
		}
		return q.found(Failure, nil, "%s, though every rank had entered it.", what)
	}
	return false
}

// shown is how many ranks a summary tells about.
const shown = 4

func (q *diagnoser) doing(ranks []int) string {
	var words []string
	for _, rank := range ranks[:min(len(ranks), shown)] {
		if v := q.byRank[rank]; v != nil {
			words = append(words, v.doing())
		} else {
			words = append(words, fmt.Sprintf("Rank %d left no file, as happens when a process is killed or frozen.", rank))
		}
	}
	return strings.Join(words, " ")
}
