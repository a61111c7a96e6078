package etcdstore_test

import (
	"context"
	"encoding/gob"
	"io"
	"log"
	"os"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ccl/ccl/elastic"
	"github.com/ccl/ccl/elastic/etcdstore"
)

func ExampleNew() {
	client, err := clientv3.NewFromURL("http://etcd:2379")
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	var weights []float32
	job := elastic.Job{
		Store: etcdstore.New(client, "/jobs/"+os.Getenv("JOB_UID")),
		Min:   2,
		Save:  func(w io.Writer) error { return gob.NewEncoder(w).Encode(weights) },
		Load:  func(r io.Reader) error { return gob.NewDecoder(r).Decode(&weights) },
	}
	err = elastic.Run(context.Background(), job, func(ctx context.Context, g *elastic.Group) error {
		for g.Step() < 100 {
			if err := g.Commit(ctx, func() error { weights = append(weights, 1); return nil }); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
