package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/ccl/ccl"
)

func ExampleRun() {
	err := ccl.Run(context.Background(), 4, func(ctx context.Context, c *ccl.Comm) error {
		x := []float32{1, float32(c.Rank())}
		err := c.AllReduce(ctx, ccl.Slice(x), ccl.Slice(x), ccl.Sum)
		if c.Rank() == 0 {
			fmt.Println(x)
		}
		return err
	})
	fmt.Println(err)
	// Output:
	// [4 6]
	// <nil>
}

// Without a launcher the program is alone. Under "ccl run -n 4", torchrun, mpirun or srun it is one of several.
func ExampleInit() {
	c, err := ccl.Init(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Println("rank", c.Rank(), "of", c.Size(), "on", c.Backend())
	// Output: rank 0 of 1 on fake
}

// An exchange goes in one Batch, since each Send waits for its Recv.
func ExampleBatch() {
	err := ccl.Run(context.Background(), 3, func(ctx context.Context, c *ccl.Comm) error {
		mine, theirs := []int{c.Rank()}, []int{0}
		var b ccl.Batch
		b.Send(ccl.Slice(mine), (c.Rank()+1)%c.Size())
		b.Recv(ccl.Slice(theirs), (c.Rank()+c.Size()-1)%c.Size())
		work := c.Start(ctx, &b)
		// Other work can go here.
		err := work.Wait()
		if c.Rank() == 0 {
			fmt.Println("from the left:", theirs[0])
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: from the left: 2
}

func ExampleSliceAs() {
	type bfloat16 uint16 // a framework's type
	b := ccl.SliceAs(make([]bfloat16, 8), ccl.BFloat16)
	fmt.Println(b.Len(), b.DType())
	// Output: 8 bfloat16
}

func ExampleComm_Alloc() {
	err := ccl.Run(context.Background(), 2, func(ctx context.Context, c *ccl.Comm) error {
		host := []int32{1, 2, 3}
		device, err := c.Alloc(len(host), ccl.Int32)
		if err != nil {
			return err
		}
		err = errors.Join(
			c.Copy(ctx, device, ccl.Slice(host)),
			c.AllReduce(ctx, device, device, ccl.Prod),
			c.Copy(ctx, ccl.Slice(host), device),
			c.Free(device),
		)
		if c.Rank() == 0 {
			fmt.Println(host)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1 4 9]
}

func ExampleComm_Split() {
	err := ccl.Run(context.Background(), 6, func(ctx context.Context, world *ccl.Comm) error {
		half, err := world.Split(ctx, world.Rank()%2, 0)
		if err != nil {
			return err
		}
		defer half.Close()
		members := make([]int, half.Size())
		err = half.AllGather(ctx, ccl.Slice(members), ccl.Slice([]int{world.Rank()}))
		if world.Rank() == 1 {
			fmt.Println(members)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1 3 5]
}

// The fake can pose as a product, so a test on a laptop learns what the cluster would refuse.
func ExampleComm_Check() {
	err := ccl.Run(context.Background(), 2, func(_ context.Context, c *ccl.Comm) error {
		x := ccl.Slice(make([]float64, 1024))
		var b ccl.Batch
		b.AllReduce(x, x, ccl.Sum)
		if verdict, err := c.Check(&b); c.Rank() == 0 {
			fmt.Println(verdict, errors.Is(err, ccl.ErrUnsupported))
		}
		return nil
	}, ccl.WithProduct("atlas-a2"))
	if err != nil {
		log.Fatal(err)
	}
	// Output: unsupported true
}

func ExampleComm_Shrink() {
	err := ccl.Run(context.Background(), 3, func(ctx context.Context, c *ccl.Comm) error {
		if c.Rank() == 1 {
			return nil // leaves early
		}
		var failure *ccl.Error
		if err := c.Barrier(ctx); !errors.Is(err, ccl.ErrPeer) || !errors.As(err, &failure) {
			return err
		}
		next, oldRanks, err := c.Shrink(ctx)
		if err != nil {
			return err
		}
		defer next.Close()
		if next.Rank() == 0 {
			fmt.Println("lost", failure.Peers, "and carrying on with", oldRanks)
		}
		return next.Barrier(ctx)
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: lost [1] and carrying on with [0 2]
}

func ExampleComm_Stats() {
	err := ccl.Run(context.Background(), 4, func(ctx context.Context, c *ccl.Comm) error {
		x := ccl.Slice(make([]float32, 1000))
		err := c.AllReduce(ctx, x, x, ccl.Avg)
		for _, s := range c.Stats() {
			if c.Rank() == 0 {
				fmt.Println(s.Op, s.Calls, s.Bytes, s.BusBytes)
			}
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: allreduce 1 4000 6000
}
