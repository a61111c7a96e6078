// Command bench times ccl beside four MPIs and Gloo, and reports the ratios.
// Start it through bench/run, which installs them.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

func main() {
	rounds := flag.Int("rounds", 7, "how often to time everything; each time reported is the median")
	only := flag.String("only", "", "run only the cases whose title has this `text`")
	write := flag.Bool("write", false, "write the tables and the plot into docs/")
	assignment := flag.String("child", "", "used by this program to start its own ranks")
	flag.Parse()

	var err error
	if ctx := context.Background(); *assignment != "" {
		err = child(ctx, *assignment)
	} else {
		err = compare(ctx, *rounds, *only, *write)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func compare(ctx context.Context, rounds int, only string, write bool) error {
	chosen := slices.DeleteFunc(slices.Clone(goals), func(g goal) bool { return !strings.Contains(g.title, only) })
	switch {
	case os.Getenv("BENCH_MPICH") == "":
		return errors.New("BENCH_MPICH is not set; start this through bench/run")
	case rounds < 1 || len(chosen) == 0:
		return errors.New("-rounds and -only leave nothing to run")
	case write && len(chosen) < len(goals):
		return errors.New("-write needs all the cases")
	}
	r, subjects := results{}, []subject{}
	for _, g := range chosen {
		for _, c := range g.contests {
			for _, s := range append([]subject{c.ours}, c.others...) {
				if r[s] == nil {
					r[s], subjects = map[int][]float64{}, append(subjects, s)
				}
				for _, size := range g.sizes {
					r[s][size] = nil
				}
			}
		}
	}
	// Rivals run one after another, so that they meet the machine in the same state.
	slices.SortStableFunc(subjects, func(a, b subject) int {
		return cmp.Or(cmp.Compare(a.Ranks, b.Ranks), cmp.Compare(a.Collective, b.Collective))
	})

	for round := range rounds {
		fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, rounds)
		for _, s := range subjects {
			sizes := slices.Sorted(maps.Keys(r[s]))
			times, err := measure(ctx, s, sizes)
			if err != nil {
				return err
			}
			for i, size := range sizes {
				r[s][size] = append(r[s][size], times[i])
			}
		}
	}
	text := tables(r, chosen, subjects, rounds)
	fmt.Print(text)
	if write {
		return publish(text, plot(r, chosen))
	}
	return nil
}
