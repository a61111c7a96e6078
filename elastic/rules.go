package elastic

import (
	"cmp"
	"slices"
)

// These are the rules that keep the state right. They know nothing of time, the network or the store, and
// rules_test.go searches every order of events under them. What goes wrong elsewhere can only delay the job.

// peer is a process. Its ID is new at each start, and sorts by age.
type peer struct{ ID, PingAddr string }

// holding is the state that a process has.
type holding uint8

const (
	holdsOwn     holding = iota // what it started with
	holdsNothing                // what is out of date, or partly loaded
	holdsJob                    // the whole state of the latest group that it knows, of which it is a member
)

// standing is how far a process has come.
type standing struct {
	Holds   holding
	Step    int
	Pending bool // it had entered a Commit when its group failed, and has not updated
}

// candidate is a process that has left the latest group for good, or was not in it, and asks for a place in the next.
type candidate struct {
	peer
	standing
	Addr string `json:",omitempty"` // where it would listen as rank 0
}

// roster is the decision on one group. The zero roster comes before the first.
type roster struct {
	Members []peer // by rank
	Holders int    // the first ones have the state, and the others load it
	Addr    string // of rank 0
	Step    int
	Fresh   bool // no group has committed yet

	Finished bool // there are no more groups
}

// rank returns the rank of a process, or -1.
func (r *roster) rank(id string) int {
	return slices.IndexFunc(r.Members, func(p peer) bool { return p.ID == id })
}

// bySeniority returns a comparison of IDs that puts the members first, by rank, and then the others by age.
func (r *roster) bySeniority() func(a, b string) int {
	places := make(map[string]int, len(r.Members))
	for rank, p := range r.Members {
		places[p.ID] = rank - len(r.Members)
	}
	return func(a, b string) int { return cmp.Or(cmp.Compare(places[a], places[b]), cmp.Compare(a, b)) }
}

// propose returns a group that may follow last, made of up to most candidates, or nil if they have no state.
// The candidates may be any of those who have asked.
func propose(last *roster, candidates []candidate, most int) *roster {
	senior := last.bySeniority()
	candidates = slices.SortedFunc(slices.Values(candidates), func(a, b candidate) int { return senior(a.ID, b.ID) })
	// A commit needs every member, so one that never had the state proves that its group made none.
	fresh := last.Members == nil || last.Fresh && slices.ContainsFunc(candidates, func(c candidate) bool {
		return c.Holds != holdsJob && last.rank(c.ID) >= 0
	})

	holders := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return c.Holds != holdsJob })
	if len(holders) == 0 && fresh {
		for _, c := range candidates {
			if c.Holds == holdsOwn && c.Step >= last.Step && (len(holders) == 0 || c.Step > holders[0].Step) {
				holders = []candidate{c}
			}
		}
	}
	if len(holders) == 0 {
		return nil
	}

	// A pending step counts if every holder had entered its Commit, as all have if any rank has passed it.
	next := &roster{Holders: len(holders), Addr: holders[0].Addr, Step: holders[0].reach(), Fresh: fresh}
	for _, c := range holders {
		next.Members, next.Step = append(next.Members, c.peer), min(next.Step, c.reach())
	}
	for _, c := range candidates {
		if c.Holds != holdsJob && c.ID != holders[0].ID && len(next.Members) < most {
			next.Members = append(next.Members, c.peer)
		}
	}
	return next
}

// reach returns the highest step that the process can get to alone.
func (s standing) reach() int {
	if s.Pending {
		return s.Step + 1
	}
	return s.Step
}

// follow moves the process id on to the next group, and reports whether it must now make its pending update.
func (s *standing) follow(next *roster, id string) (update bool) {
	if rank := next.rank(id); rank >= 0 && rank < next.Holders {
		update = s.Pending && next.Step > s.Step
		*s = standing{Holds: holdsJob, Step: next.Step}
	} else if s.Holds == holdsJob {
		*s = standing{Holds: holdsNothing}
	}
	return update
}
