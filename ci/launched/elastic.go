package main

import (
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/ccl/ccl/elastic"
)

// runElastic steps until two members have committed together. Rank 0 then dies, and the other reports a while later.
func runElastic(ctx context.Context) error {
	var met bool
	job := elastic.Job{
		Save: func(w io.Writer) error { return gob.NewEncoder(w).Encode(met) },
		Load: func(r io.Reader) error { return gob.NewDecoder(r).Decode(&met) },
	}
	return elastic.Run(ctx, job, func(ctx context.Context, g *elastic.Group) error {
		c := g.Comm()
		for ; !met || c.Size() > 1; time.Sleep(10 * time.Millisecond) {
			if met && c.Rank() == 0 {
				os.Exit(3)
			}
			if err := g.Commit(ctx, func() error { met = c.Size() > 1; return nil }); err != nil {
				return err
			}
		}
		time.Sleep(2 * time.Second) // for a launcher that would end the job
		fmt.Printf("rank %d of %d on device %d\n", c.Rank(), c.Size(), c.Device())
		return nil
	})
}
