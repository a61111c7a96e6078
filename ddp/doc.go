// Package ddp is data-parallel training for any framework: every rank holds the same model, computes gradients on its
// own share of each batch, and applies their average.
//
// [New] compares the ranks' tensors and gives all of them rank 0's weights. After each backward pass,
// [Model.Average] replaces the gradients with those of the whole batch. A loop that gets its gradients one by one
// can overlap the two with [Model.Begin], [Model.Ready] and [Model.Wait]. A [Sampler] deals out the batches.
//
// Unless it says that it is local, each function that communicates is a collective: all ranks call it, in the same
// order. Everything works on every backend and product, and counts as the workload "training".
//
// Errors match ccl's sentinels or [ErrStopped]. Where this package finds that ranks disagree, every rank gets
// [ccl.ErrMismatch] and the communicator stays usable.
//
// The modules ddpgomlx and ddpgorgonia, below this package, do all of this for their frameworks.
package ddp
