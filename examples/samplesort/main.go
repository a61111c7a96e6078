// Samplesort sorts records that are spread over the ranks, with the three calls of package host.
// Afterwards rank 0 has the lowest keys, rank 1 the next, and so on, and each has about as many.
//
//	ccl run -n 4 -- go run ./samplesort
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"

	"github.com/ccl/ccl"
	"github.com/ccl/ccl/host"
)

// A record can travel as its bytes, since it holds no pointers.
type record struct {
	Key float64
	ID  uint64
}

// compare breaks ties by ID, so that equal keys can be spread over several ranks.
func compare(a, b record) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.ID, b.ID)) }

func main() {
	log.SetFlags(0)
	records := flag.Uint64("records", 1_000_000, "records on all ranks together")
	flag.Parse()
	if err := run(context.Background(), *records); err != nil {
		log.Fatal(err)
	}
}

// sampleSort returns this rank's range of all ranks' records, in order.
func sampleSort(ctx context.Context, c *ccl.Comm, mine []record) ([]record, error) {
	// All ranks get the same sample, and so choose the same bounds.
	const samplesPerRank = 256
	slices.SortFunc(mine, compare)
	var sample []record
	for chunk := range slices.Chunk(mine, len(mine)/samplesPerRank+1) {
		sample = append(sample, chunk[len(chunk)/2])
	}
	samples, err := host.AllGather(ctx, c, sample)
	if err != nil {
		return nil, err
	}
	sample = slices.SortedFunc(slices.Values(slices.Concat(samples...)), compare)

	parts := make([][]record, c.Size())
	for rank := c.Size() - 1; rank >= 0 && len(mine) > 0; rank-- {
		start := 0
		if rank > 0 {
			start, _ = slices.BinarySearchFunc(mine, sample[rank*len(sample)/c.Size()], compare)
		}
		mine, parts[rank] = mine[:start], mine[start:]
	}
	if parts, err = host.AllToAll(ctx, c, parts); err != nil { // no rank needs to know what it will receive
		return nil, err
	}
	mine = slices.Concat(parts...)
	slices.SortFunc(mine, compare)
	return mine, nil
}

// A summary describes a run of records.
type summary struct {
	Count, Checksum uint64
	First, Last     record
	Unordered       bool
}

// join summarizes a followed by b. Their order matters, and host.AllReduce folds in the order of the ranks.
func join(a, b summary) summary {
	switch {
	case a.Count == 0:
		return b
	case b.Count == 0:
		return a
	}
	return summary{a.Count + b.Count, a.Checksum + b.Checksum, a.First, b.Last, a.Unordered || b.Unordered || compare(a.Last, b.First) > 0}
}

func summarize(records []record) (s summary) {
	for _, r := range records {
		s = join(s, summary{Count: 1, Checksum: rand.NewPCG(r.ID, 0).Uint64(), First: r, Last: r})
	}
	return s
}

func run(ctx context.Context, records uint64) error {
	c, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer c.Close()

	var mine []record
	for id := uint64(c.Rank()); id < records; id += uint64(c.Size()) {
		mine = append(mine, record{rand.New(rand.NewPCG(1, id)).ExpFloat64(), id})
	}
	before := summarize(mine)
	if mine, err = sampleSort(ctx, c, mine); err != nil {
		return err
	}

	all := []summary{before, summarize(mine)}
	if err := host.AllReduce(ctx, c, all, join); err != nil {
		return err
	}
	before, after := all[0], all[1]
	if after.Unordered || after.Count != before.Count || after.Checksum != before.Checksum {
		return fmt.Errorf("the sort is wrong: %+v became %+v", before, after)
	}
	counts, err := host.AllGather(ctx, c, []int{len(mine)})
	if err != nil || c.Rank() != 0 {
		return err
	}
	for rank, count := range counts {
		fmt.Printf("rank %d on %q has %d records\n", rank, c.Place(rank).Host, count[0])
	}
	fmt.Printf("%d records are in order\n", after.Count)
	return nil
}
