package ccl

import "context"

// Pair returns a communicator of this rank and peer, in the order of their ranks. Only those two call it, from any
// goroutine, with one key that they have not used on c before. Its calls are in no order with those of any other
// communicator, so a message can wait on it while collectives go on. It has the settings of c but memory of its own,
// outlives c, and needs its own Close, under [Run] too. On an accelerator it is [ErrUnsupported].
func (c *Comm) Pair(ctx context.Context, peer, key int) (*Comm, error) {
	if c.absent() {
		return nil, errAbsent("Pair")
	}
	pair, err := c.c.Pair(ctx, peer, key)
	if err != nil {
		return nil, c.wrap("Pair", err)
	}
	return c.derive(pair), nil
}
