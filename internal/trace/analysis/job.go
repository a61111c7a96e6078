package analysis

import (
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/ccl/ccl/internal/call"
)

// job is the communicators that come from one Init, Join or Run. Files that name no job count as one.
type job struct {
	comms     []*record
	processes map[int]*process // by world rank
}

// process is a rank of a job, across its communicators.
type process struct {
	rank  int // its world rank
	host  string
	views []*view
}

func (p *process) String() string {
	return fmt.Sprintf("world rank %d on %s", p.rank, call.Printable(p.host))
}

func (j *job) add(c Communicator) *record {
	r := newRecord(c, j)
	j.comms = append(j.comms, r)
	for _, v := range r.views {
		if v.process = j.processes[v.WorldRank]; v.process == nil {
			v.process = &process{rank: v.WorldRank, host: v.Host}
			j.processes[v.WorldRank] = v.process
		}
		v.process.views = append(v.process.views, v)
	}
	return r
}

func (j *job) byRank() []*process {
	return slices.SortedFunc(maps.Values(j.processes), func(a, b *process) int { return a.rank - b.rank })
}

// Diagnose says of each communicator in turn what went wrong, following waits through the others of its job.
// If nothing did in a whole job, one of its communicators names the slowest rank.
// It holds one diagnosis at a time, since a small file may stand for very many missing ranks.
func Diagnose(communicators []Communicator) iter.Seq[Diagnosis] {
	return func(yield func(Diagnosis) bool) {
		jobs, records := map[string]*job{}, make([]*record, len(communicators))
		for i, c := range communicators {
			if jobs[c[0].Job] == nil {
				jobs[c[0].Job] = &job{processes: map[int]*process{}}
			}
			records[i] = jobs[c[0].Job].add(c)
		}
		slow := map[*record]*slowness{}
		for _, j := range jobs {
			if s := j.slowest(); s != nil && !slices.ContainsFunc(j.comms, func(r *record) bool { return r.diagnose().Finding != None }) {
				slow[s.in.record] = s
			}
		}
		for _, r := range records {
			q := r.diagnose()
			if s := slow[r]; s != nil {
				q.Summary += " " + s.String()
				q.blame(s.in.process)
			}
			if !yield(q.Diagnosis) {
				return
			}
		}
	}
}
