package model

import (
	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
)

// A load is the most that one tick asks of any host or rank, in either direction. Volumes are shares of the vector.
type load struct {
	link     float64 // through a host's link
	local    float64 // between a rank and the others on its host
	messages int     // between a rank and other hosts
}

// stepBudget bounds the steps that loadOf reads of a ring or a direct exchange. Their steps grow with the square of the
// ranks, but all hosts have much the same load, so some can stand for the rest.
const stepBudget = 1 << 20

// loadOf returns the load of each tick.
func loadOf(l *schedule.Layout, c schedule.Choice, k hal.Kind) []load {
	members := make([][]int, l.Hosts())
	for rank := range l.Size() {
		members[l.Host(rank)] = append(members[l.Host(rank)], rank)
	}
	first := l.Timeline(c, k, 0, 0)
	stride := 1
	if !k.Rooted() && (c.Algo == schedule.Ring || c.Algo == schedule.Ordered) {
		stride += len(first.Steps) * l.Size() / stepBudget
	}
	link, local, messages := newTally(first.Ticks), newTally(first.Ticks), newTally(first.Ticks)
	type message struct{ tick, peer, direction int32 }
	seen := map[message]bool{}
	for host := 0; host < len(members); host += stride {
		for _, rank := range members[host] {
			for _, s := range l.Timeline(c, k, rank, 0).Steps {
				direction := 0
				if s.Action == schedule.Send {
					direction = 1
				}
				if l.Host(s.Peer) == host {
					local.add(s.Tick, direction, s.To-s.From)
					continue
				}
				link.add(s.Tick, direction, s.To-s.From)
				if m := (message{int32(s.Tick), int32(s.Peer), int32(direction)}); !seen[m] {
					seen[m] = true
					messages.add(s.Tick, direction, 1)
				}
			}
			local.next()
			messages.next()
			clear(seen)
		}
		link.next()
	}
	loads := make([]load, first.Ticks)
	for tick := range loads {
		blocks := float64(first.Blocks)
		loads[tick] = load{float64(link.most[tick]) / blocks, float64(local.most[tick]) / blocks, messages.most[tick]}
	}
	return loads
}

// A tally sums something by tick and direction for one rank or host after another, and keeps each tick's largest sum.
type tally struct {
	most    []int
	sums    [][2]int
	touched []int
}

func newTally(ticks int) *tally { return &tally{most: make([]int, ticks), sums: make([][2]int, ticks)} }

func (t *tally) add(tick, direction, n int) {
	t.sums[tick][direction] += n
	t.most[tick] = max(t.most[tick], t.sums[tick][direction])
	t.touched = append(t.touched, tick)
}

func (t *tally) next() {
	for _, tick := range t.touched {
		t.sums[tick] = [2]int{}
	}
	t.touched = t.touched[:0]
}
