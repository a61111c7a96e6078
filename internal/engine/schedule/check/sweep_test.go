package check_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ccl/ccl/hal"
	"github.com/ccl/ccl/internal/engine/schedule"
	"github.com/ccl/ccl/internal/engine/schedule/check"
)

var full = flag.Bool("full", false, "prove every rank count to 64, and samples to 1,024")

// layouts places n ranks in several ways. The last two are uneven.
func layouts(n int) [][]int {
	random := rand.New(rand.NewPCG(uint64(n), 0))
	var all [][]int
	for _, host := range []func(rank int) int{
		func(int) int { return 0 },
		func(rank int) int { return rank },
		func(rank int) int { return rank / 2 },
		func(rank int) int { return rank % 3 },
		func(rank int) int { return rank / 8 },
		func(rank int) int { return min(rank, 1) },
		func(int) int { return random.IntN(n/4 + 2) },
	} {
		hosts := make([]int, n)
		for rank := range hosts {
			hosts[rank] = host(rank)
		}
		all = append(all, hosts)
	}
	return all
}

func prove(t *testing.T, hosts []int, chunks []uint8, roots []int) {
	t.Helper()
	l := schedule.NewLayout(hosts)
	for _, k := range schedule.Kinds() {
		for _, a := range schedule.Algos() {
			for _, c := range chunks {
				for _, twoLevel := range []bool{false, true} {
					// These repeat another case. The small layouts show that they do no harm.
					repeats := c > 1 && (k == hal.AllGather || k == hal.ReduceScatter) || twoLevel && (l.Hosts() == 1 || l.Hosts() == l.Size())
					if repeats && l.Size() > 8 {
						continue
					}
					for _, root := range roots {
						err := check.Schedule(l, schedule.Choice{Algo: a, TwoLevel: twoLevel, Chunks: c}, k, root)
						require.NoError(t, err, "hosts %v", hosts)
						if !k.Rooted() {
							break
						}
					}
				}
			}
		}
	}
}

func TestEverySchedule(t *testing.T) {
	counts := []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 16, 19}
	switch {
	case *full:
		counts = nil
		for n := range 64 {
			counts = append(counts, n+1)
		}
	case testing.Short():
		counts = []int{1, 2, 3, 7, 11}
	}
	for _, n := range counts {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Parallel()
			roots := []int{0, n / 2, n - 1}
			if n <= 8 {
				roots = rand.Perm(n)
			}
			for _, hosts := range layouts(n) {
				prove(t, hosts, []uint8{0, 3}, roots)
			}
		})
	}
}

func TestLargeSamples(t *testing.T) {
	type sample struct{ ranks, layout int }
	samples := []sample{{67, 6}}
	if *full {
		samples = []sample{{100, 6}, {127, 1}, {128, 4}, {243, 3}, {256, 2}, {509, 6}, {1024, 4}}
	}
	for _, s := range samples {
		t.Run(fmt.Sprint(s.ranks), func(t *testing.T) {
			t.Parallel()
			prove(t, layouts(s.ranks)[s.layout], []uint8{0}, []int{s.ranks / 3})
		})
	}
}
