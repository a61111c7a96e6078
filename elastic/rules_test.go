package elastic

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This file searches every order of events in a small job, with the real propose and follow.
//
// Nothing in the model has a clock. A member may take its next action arbitrarily late or never, which is a freeze or
// a crash between any two actions. Any collective may fail on any of its ranks while it succeeds on others, which is
// a cut. A proposal may have any of the candidates, so that no guess about who is dead can matter.

var depth = flag.Int("depth", 0, "1 also searches jobs of four members, and 2 longer ones, which takes minutes and several GB")

const (
	modelMembers = 4
	modelGroups  = 5
)

type phase uint8

const (
	waiting   phase = iota // a candidate for the group after its latest
	joining                // a holder is also giving the state
	loading                // a newcomer whose state is partly replaced
	stepping               // in the training function
	inCommit               // it has entered the barrier
	inLast                 // the same, after the training function
	finishing              // it has passed the last barrier
	succeeded              // Run has returned nil
	left
)

// history is a model's weights: in decimal digits, the member that they began on and then the group of each step.
type history int32

type modelMember struct {
	phase   phase
	group   int8
	holds   holding
	step    int8
	pending bool
	last    bool // it entered the last barrier of its group
	weights history
}

func (m modelMember) standing() standing { return standing{m.holds, int(m.step), m.pending} }

type modelRoster struct {
	size, holders, step int8
	members             [modelMembers]int8
	fresh, finished     bool
}

// modelGroup is what has happened in a group.
type modelGroup struct {
	modelRoster
	offered history            // by rank 0, once it has joined
	entered [modelMembers]int8 // the barriers that each member has entered
	last    [modelMembers]bool // whether the latest of them is the last one
}

// world is the state of the whole job. A member that is waiting has written its candidacy.
type world struct {
	members [modelMembers]modelMember
	groups  [modelGroups + 1]modelGroup
	decided int8
	truth   history // what the commits so far amount to, or 0 if there was none
}

// A model is the bounds of a search, and the rules to try.
type model struct {
	members, groups, steps, most int
	ahead                        bool // member 1 starts with one step done
	formed                       bool // the search begins once all members are training in the first group

	propose        func(last *roster, candidates []candidate, most int) *roster
	follow         func(s *standing, next *roster, id string) bool
	finishUnpassed bool // a member may end the job once it has entered the last barrier
	noBarrier      bool // a commit waits for nobody
}

func newModel(members, groups, steps int) model {
	return model{members: members, groups: groups, steps: steps, most: members, propose: propose, follow: (*standing).follow}
}

var modelIDs = []string{"a", "b", "c", "d"}

func (r modelRoster) real() *roster {
	real := &roster{Holders: int(r.holders), Step: int(r.step), Fresh: r.fresh, Finished: r.finished}
	for _, i := range r.members[:r.size] {
		real.Members = append(real.Members, peer{ID: modelIDs[i]})
	}
	return real
}

func (r modelRoster) rank(i int) int { return slices.Index(r.members[:r.size], int8(i)) }

// descends reports whether h is old after some more steps, or none.
func (h history) descends(old history) bool {
	for h > old {
		h /= 10
	}
	return h == old
}

// A move is one action, and what is wrong after it, if anything.
type move func(w world, action, fault string)

// moves gives every action that member i can take next.
func (md model) moves(before world, i int, to move) {
	var w world
	me := &w.members[i]
	var g *modelGroup
	reset := func() { w = before; g = &w.groups[me.group] }
	do := func(action string, change func() (fault string)) {
		fault := change()
		to(w, action, fault)
		reset()
	}
	enter := func(p phase) func() string { return func() string { me.phase = p; return "" } }
	reset()
	barriers := me.step - g.step + 1 // that the member has entered, if it is in one
	allEntered := func(last bool) bool {
		return !slices.ContainsFunc(g.members[:g.size], func(j int8) bool {
			return g.entered[j] < barriers || g.entered[j] == barriers && g.last[j] != last || last && g.entered[j] > barriers
		})
	}
	update := func() (fault string) {
		switch me.weights = 10*me.weights + history(me.group); {
		case me.weights.descends(w.truth) || w.truth == 0:
			w.truth = me.weights
		case !w.truth.descends(me.weights):
			return fmt.Sprintf("it commits %d, but another has committed %d", me.weights, w.truth)
		}
		return ""
	}

	switch me.phase {
	case joining, loading, stepping, inCommit, inLast:
		do("fails", func() string { me.pending, me.phase = me.phase == inCommit, waiting; return "" })
	}
	switch me.phase {
	case joining:
		switch {
		case g.rank(i) == 0:
			do("joins", func() string { g.offered, me.phase = me.weights, stepping; return "" })
		case me.holds == holdsJob:
			do("joins", enter(stepping))
		case g.offered != 0:
			do("begins to load", func() string { *me = modelMember{phase: loading, group: me.group, holds: holdsNothing}; return "" })
		}
	case loading:
		do("has loaded", func() string {
			me.phase, me.holds, me.step, me.weights = stepping, holdsJob, g.step, g.offered
			return ""
		})
	case stepping:
		if int(me.step) < md.steps {
			do("enters Commit", func() string { g.entered[i], me.phase = barriers, inCommit; return "" })
		} else {
			do("enters the last barrier", func() string { g.entered[i], g.last[i], me.last, me.phase = barriers, true, true, inLast; return "" })
		}
	case inCommit:
		if allEntered(false) || md.noBarrier {
			do("passes and updates", func() string { me.step++; me.phase = stepping; return update() })
		}
	case inLast:
		if allEntered(true) || md.finishUnpassed {
			do("passes the last barrier", enter(finishing))
		}
	case waiting, finishing:
		if me.group < w.decided {
			next := w.groups[me.group+1].modelRoster
			do("reads the roster", func() (fault string) {
				if next.finished {
					if me.phase = left; !me.last {
						return ""
					}
					me.phase = succeeded
					return md.checkResult(&w, i)
				}
				s := me.standing()
				if md.follow(&s, next.real(), modelIDs[i]) {
					fault = update()
				}
				*me = modelMember{group: me.group + 1, holds: s.Holds, step: int8(s.Step), pending: s.Pending, weights: me.weights}
				if next.rank(i) >= 0 {
					me.phase = joining
				}
				return fault
			})
		} else if me.phase == finishing {
			do("ends the job", func() string { w.decided++; w.groups[w.decided].finished = true; return "" })
		}
	}
}

func (md model) checkResult(w *world, i int) string {
	me := w.members[i]
	if me.weights != w.truth || int(me.step) != md.steps {
		return fmt.Sprintf("it ends with %d at step %d, but the job has committed %d", me.weights, me.step, w.truth)
	}
	if g := w.groups[me.group]; !g.last[g.members[0]] {
		return "the job ends before rank 0's training function has returned"
	}
	return ""
}

// proposals gives every roster that can be decided next. Who writes it makes no difference.
func (md model) proposals(w world, to move) {
	last := w.groups[w.decided].modelRoster
	if last.finished || int(w.decided) == md.groups {
		return
	}
	real := last.real()
subsets:
	for subset := 1; subset < 1<<md.members; subset++ {
		var candidates []candidate
		holder := false
		for i, m := range w.members[:md.members] {
			if subset>>i&1 == 1 {
				if m.phase != waiting || m.group != w.decided {
					continue subsets
				}
				candidates = append(candidates, candidate{peer: peer{ID: modelIDs[i]}, standing: m.standing()})
				holder = holder || m.holds == holdsJob
			}
		}
		r := md.propose(real, candidates, md.most)
		if r == nil {
			if holder || w.decided == 0 {
				to(w, "nothing is proposed", "the job is stuck, though a candidate has the state")
			}
			continue
		}
		next := w
		next.decided++
		g := &next.groups[next.decided]
		g.modelRoster = modelRoster{size: int8(len(r.Members)), holders: int8(r.Holders), step: int8(r.Step), fresh: r.Fresh}
		for rank, p := range r.Members {
			g.members[rank] = int8(p.ID[0] - 'a')
		}
		to(next, "a group is decided", "")
	}
}

// check returns what is wrong with the states of the members that are training.
func (md model) check(w *world) string {
	for i, m := range w.members[:md.members] {
		if m.phase < stepping || m.phase > inLast {
			continue
		}
		steps := 0
		first := m.weights
		for ; first >= 10; first /= 10 {
			steps++
		}
		if md.ahead && first == 2 {
			steps++
		}
		switch {
		case steps != int(m.step):
			return fmt.Sprintf("%s trains at step %d with the weights %d", modelIDs[i], m.step, m.weights)
		case m.group == w.decided && m.phase == stepping && w.truth != 0 && m.weights != w.truth:
			return fmt.Sprintf("%s trains on %d, but the job has committed %d", modelIDs[i], m.weights, w.truth)
		}
		for j, other := range w.members[:i] {
			if other.group == m.group && other.step == m.step && other.phase >= stepping && other.phase <= inLast && other.weights != m.weights {
				return fmt.Sprintf("%s and %s train together on %d and %d", modelIDs[i], modelIDs[j], m.weights, other.weights)
			}
		}
	}
	return ""
}

// forget drops what no member can read any more, so that states which differ only in that are one.
func (md model) forget(w *world) {
	var inUse [modelGroups + 1]bool
	oldest := w.decided
	for i := range w.members[:md.members] {
		m := &w.members[i]
		if m.phase >= succeeded {
			*m = modelMember{phase: m.phase}
			continue
		}
		if m.holds == holdsNothing {
			m.weights = 0
		}
		inUse[m.group] = inUse[m.group] || m.phase != waiting || m.last
		oldest = min(oldest, m.group+1)
	}
	for n := range int8(len(w.groups)) {
		if g := &w.groups[n]; !inUse[n] && n < oldest {
			*g = modelGroup{}
		} else if !inUse[n] {
			*g = modelGroup{modelRoster: g.modelRoster}
		}
	}
}

// A search is what a model has shown.
type search struct {
	states, successes int    // successes: states in which every member's Run has returned nil
	fault             string // the first, and then the shortest way to it
}

func (md model) search() (result search) {
	var start world
	for i := range md.members {
		start.members[i].weights = history(i + 1)
	}
	if md.ahead {
		start.members[1].step = 1
	}
	if md.formed {
		start.decided = 1
		start.groups[1].modelRoster = modelRoster{size: int8(md.members), holders: 1, members: [modelMembers]int8{0, 1, 2, 3}, fresh: true}
		for i := range md.members {
			start.members[i] = modelMember{phase: stepping, group: 1, holds: holdsJob, weights: 1}
		}
	}
	type edge struct {
		from   int32
		who    int8
		action string
	}
	seen := map[world]struct{}{start: {}}
	queue, ways := []world{start}, []edge{{}}
	for at := 0; len(queue) > 0 && result.fault == ""; at++ {
		w := queue[0]
		queue = queue[1:]
		for who := range md.members + 1 {
			visit := func(next world, action, fault string) {
				md.forget(&next)
				if _, known := seen[next]; known && fault == "" || result.fault != "" {
					return
				}
				if fault == "" {
					fault = md.check(&next)
				}
				seen[next], queue, ways = struct{}{}, append(queue, next), append(ways, edge{int32(at), int8(who), action})
				if !slices.ContainsFunc(next.members[:md.members], func(m modelMember) bool { return m.phase != succeeded }) {
					result.successes++
				}
				if fault == "" {
					return
				}
				var story []string
				for n := len(ways) - 1; n > 0; n = int(ways[n].from) {
					story = append(story, strings.TrimSpace(append(modelIDs[:md.members:md.members], "")[ways[n].who]+" "+ways[n].action))
				}
				slices.Reverse(story)
				result.fault = fault + ", after: " + strings.Join(story, "; ")
			}
			if who < md.members {
				md.moves(w, who, visit)
			} else {
				md.proposals(w, visit)
			}
		}
	}
	result.states = len(seen)
	return result
}

func TestRulesHoldInEveryOrder(t *testing.T) {
	spare, ahead := newModel(3, 2, 1), newModel(2, 3, 2)
	spare.most, ahead.ahead = 2, true
	models := []model{newModel(1, 4, 2), newModel(2, 4, 2), newModel(3, 2, 1), spare, ahead}
	if *depth > 0 {
		models = append(models, newModel(3, 3, 2), newModel(4, 2, 1))
	}
	if *depth > 1 {
		formed := newModel(4, 3, 1)
		formed.formed = true
		models = append(models, newModel(4, 2, 2), formed)
	}
	for _, md := range models {
		t.Run(fmt.Sprintf("%d members in %d groups of up to %d for %d steps", md.members, md.groups, md.most, md.steps), func(t *testing.T) {
			result := md.search()
			t.Log(result.states, "states")
			assert.Empty(t, result.fault)
			if md.most == md.members {
				assert.Positive(t, result.successes)
			}
		})
	}
}

func TestSearchFindsTheFaultOfEachWeakenedRule(t *testing.T) {
	// altering gives the real propose other facts than the true ones.
	altering := func(alter func(last *roster, c *candidate)) func(*model) {
		return func(md *model) {
			md.propose = func(last *roster, candidates []candidate, most int) *roster {
				altered := *last
				for i := range candidates {
					alter(&altered, &candidates[i])
				}
				return propose(&altered, candidates, most)
			}
		}
	}
	for name, weaken := range map[string]func(*model){
		"a commit needs no barrier":            func(md *model) { md.noBarrier = true },
		"the job may end without the barrier":  func(md *model) { md.finishUnpassed = true },
		"a step that is pending is dropped":    altering(func(_ *roster, c *candidate) { c.Pending = false }),
		"every step counts as pending":         altering(func(_ *roster, c *candidate) { c.Pending = c.Holds == holdsJob }),
		"a job may begin anew without witness": altering(func(last *roster, _ *candidate) { last.Members = nil }),
		"a state that is partly loaded counts": altering(func(last *roster, c *candidate) {
			if c.Holds == holdsNothing && last.rank(c.ID) >= 0 {
				c.Holds, c.Step = holdsJob, last.Step
			}
		}),
		"one that was left out keeps its state": func(md *model) {
			md.follow = func(s *standing, next *roster, id string) bool { return next.rank(id) >= 0 && s.follow(next, id) }
		},
		"every pending update is made": func(md *model) {
			md.follow = func(s *standing, next *roster, id string) bool {
				pending := s.Pending
				s.follow(next, id)
				return pending
			}
		},
		"the first members all keep their own state": func(md *model) {
			md.propose = func(last *roster, candidates []candidate, most int) *roster {
				next := propose(last, candidates, most)
				if last.Members == nil {
					next.Holders = len(next.Members)
				}
				return next
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			md := newModel(2, 3, 2)
			weaken(&md)
			result := md.search()
			require.NotEmpty(t, result.fault)
			t.Log(result.fault)
		})
	}
}
