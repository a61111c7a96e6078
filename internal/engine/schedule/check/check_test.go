package check_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/engine/schedule/check"
)

type (
	step   = schedule.Step
	round  = []step
	rounds = []round
)

func send(peer int) step  { return step{Action: schedule.Send, Peer: peer, To: 1} }
func recv(peer int) step  { return step{Action: schedule.Recv, Peer: peer, To: 1} }
func fold(peer int) step  { return step{Action: schedule.Reduce, Peer: peer, To: 1} }
func final(peer int) step { return step{Action: schedule.Reduce, Peer: peer, To: 1, Final: true} }

func TestHandMadeSchedules(t *testing.T) {
	chain := []rounds{{{final(1)}}, {{fold(2)}, {send(0)}}, {{send(1)}}}
	for _, c := range []struct {
		name  string
		kind  hal.Kind
		exact bool
		ranks []rounds
		want  error
	}{
		{"an exchange", hal.AllReduce, true, []rounds{{{send(1), final(1)}}, {{send(0), final(0)}}}, nil},
		{"both send first", hal.AllReduce, false, []rounds{{{send(1)}, {final(1)}}, {{send(0)}, {final(0)}}}, check.ErrDeadlock},
		{"nobody receives", hal.Broadcast, false, []rounds{{{send(1)}, {send(1)}}, {{recv(0)}}}, check.ErrDeadlock},
		{"a result is folded again", hal.AllReduce, false, []rounds{{{final(1)}, {send(1)}}, {{send(0)}, {final(0)}}}, check.ErrTwice},
		{"the root is overwritten", hal.Broadcast, false, []rounds{{{send(1)}, {recv(1)}}, {{recv(0)}, {send(0)}}}, check.ErrTwice},
		{"a rank is left out", hal.Reduce, false, []rounds{{{fold(1)}}, {{send(0)}}, nil}, check.ErrMissing},
		{"a rank gets nothing", hal.Broadcast, false, []rounds{{{send(1)}}, {{recv(0)}}, nil}, check.ErrMissing},
		{"passed on too early", hal.Broadcast, false, []rounds{{{send(1)}}, {{send(2)}, {recv(0)}}, {{recv(1)}}}, check.ErrMissing},
		{"a chain", hal.Reduce, false, chain, nil},
		{"a chain is not exact", hal.Reduce, true, chain, check.ErrOrder},
		{"ranks group the folds differently", hal.AllReduce, false, []rounds{
			{{send(1), send(2), fold(1)}, {final(2)}},
			{{send(0), send(2), fold(0)}, {final(2)}},
			{{send(0), send(1), final(0), final(1)}},
		}, check.ErrOrder},
		{"Final is missing", hal.Reduce, false, []rounds{{{fold(1)}}, {{send(0)}}}, check.ErrFinal},
		{"Final is early", hal.Reduce, false, []rounds{{{final(1)}}, {{final(2)}, {send(0)}}, {{send(1)}}}, check.ErrFinal},
		{"a block is sent while it arrives", hal.AllReduce, false, []rounds{{{send(1), recv(1)}}, {{send(0), recv(0)}}}, check.ErrMalformed},
		{"a rank sends to itself", hal.Broadcast, false, []rounds{{{send(0)}}}, check.ErrMalformed},
	} {
		var plans []schedule.Plan
		for _, r := range c.ranks {
			plans = append(plans, schedule.Plan{Blocks: 1, Rounds: r})
		}
		assert.ErrorIs(t, check.Plans(plans, c.kind, 0, c.exact), c.want, c.name)
	}
}

// Every single change to any step of a sound schedule must be caught.
func TestEveryMutationIsCaught(t *testing.T) {
	l := schedule.NewLayout([]int{0, 1, 0, 2, 1})
	mutations := map[string]func(r round, i int) round{
		"dropped":      func(r round, i int) round { return slices.Delete(r, i, i+1) },
		"doubled":      func(r round, i int) round { return append(r, r[i]) },
		"other peer":   func(r round, i int) round { r[i].Peer = (r[i].Peer + 1) % l.Size(); return r },
		"shifted":      func(r round, i int) round { r[i].From++; r[i].To++; return r },
		"other action": func(r round, i int) round { r[i].Action = r[i].Action%3 + 1; return r },
		"Final":        func(r round, i int) round { r[i].Final = !r[i].Final; return r },
	}
	for _, k := range schedule.Kinds() {
		for _, a := range schedule.Algos() {
			for _, twoLevel := range []bool{false, true} {
				c := schedule.Choice{Algo: a, TwoLevel: twoLevel}
				var plans []schedule.Plan
				for rank := range l.Size() {
					plans = append(plans, l.Plan(c, k, rank, 2))
				}
				for rank, p := range plans {
					for at, sound := range p.Rounds {
						for i := range sound {
							for name, mutate := range mutations {
								p.Rounds[at] = mutate(slices.Clone(sound), i)
								require.Error(t, check.Plans(plans, k, 2, false), "%v by %v: %+v of rank %d %s", k, c, sound[i], rank, name)
							}
						}
						p.Rounds[at] = sound
					}
				}
				require.NoError(t, check.Plans(plans, k, 2, false))
			}
		}
	}
}
