// Moe is the token exchange of a mixture-of-experts layer. Each rank hosts one expert. It sends each of its tokens to
// the expert that the gate picks, and gets the results back, with one AllToAllV each way.
//
//	ccl run -n 4 -- go run ./moe
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"

	"github.com/ccl/ccl"
)

const width = 16 // numbers in a token

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// gate picks a token's expert. Like a learnt gate it is uneven: the first experts get the most.
func gate(token []float32, experts int) int { return int(token[0] * token[1] * float32(experts)) }

// expert stands for the network on one rank.
func expert(rank int, token []float32) {
	for i := range token {
		token[i] *= float32(rank + 2)
	}
}

func run(ctx context.Context) error {
	c, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer c.Close()

	// Ranks have different numbers of tokens.
	random := rand.New(rand.NewPCG(1, uint64(c.Rank())))
	tokens := make([][]float32, 1000+100*c.Rank())
	for i := range tokens {
		for range width {
			tokens[i] = append(tokens[i], random.Float32())
		}
	}
	results, served, err := route(ctx, c, tokens)
	if err != nil {
		return err
	}
	for i, token := range tokens {
		if expert(gate(token, c.Size()), token); !slices.Equal(results[i], token) {
			return fmt.Errorf("rank %d: token %d came back as %v, not %v", c.Rank(), i, results[i], token)
		}
	}

	load := make([]int, c.Size())
	if err := c.Gather(ctx, ccl.Slice(load), ccl.Slice([]int{served}), 0); err != nil {
		return err
	}
	if c.Rank() == 0 {
		total := 0
		for rank, n := range load {
			fmt.Printf("expert %d served %d tokens\n", rank, n)
			total += n
		}
		fmt.Printf("%d tokens came back right\n", total)
	}
	return nil
}

// route returns each token's result, and how many tokens this rank's expert served.
func route(ctx context.Context, c *ccl.Comm, tokens [][]float32) (results [][]float32, served int, err error) {
	// AllToAllV takes its parts packed in rank order, so the tokens are sorted by expert.
	order := make([]int, len(tokens))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(gate(tokens[a], c.Size()), gate(tokens[b], c.Size())) })
	var outbox []float32
	sends, receives := make([]int, c.Size()), make([]int, c.Size())
	for _, i := range order {
		outbox = append(outbox, tokens[i]...)
		sends[gate(tokens[i], c.Size())] += width
	}

	// Each expert first learns how much will come from each rank.
	if err := c.AllToAll(ctx, ccl.Slice(receives), ccl.Slice(sends)); err != nil {
		return nil, 0, err
	}
	for _, n := range receives {
		served += n / width
	}
	inbox := make([]float32, served*width)
	if err := c.AllToAllV(ctx, ccl.Slice(inbox), ccl.Slice(outbox), receives, sends); err != nil {
		return nil, 0, err
	}
	for token := range slices.Chunk(inbox, width) {
		expert(c.Rank(), token)
	}
	if err := c.AllToAllV(ctx, ccl.Slice(outbox), ccl.Slice(inbox), sends, receives); err != nil {
		return nil, 0, err
	}

	results = make([][]float32, len(tokens))
	for place, i := range order {
		results[i] = outbox[place*width:][:width]
	}
	return results, served, nil
}
