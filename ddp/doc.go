// Package ddp is data-parallel training for any framework: every rank holds the same model, computes gradients on its
// own share of each batch, and applies their average.
//
// [New] compares the ranks' tensors and gives all of them rank 0's weights. After each backward pass,
// [Model.Average] replaces the gradients with those of the whole batch. A loop that gets its gradients one by one
// can overlap the two with [Model.Begin], [Model.Ready] and [Model.Wait]. A [Sampler] deals out the batches.
//
// [Model.Accumulate] joins several backward passes into a step, [Model.Clip] limits the gradient's norm, and [Evaluate]
// measures a data set. [Model.Owned] and [Model.Update] shard the optimizer's state. [Save] and [Load] keep checkpoints
// that any number of ranks can resume. [Model.SetStream] reduces gradients on the device, behind the caller's work.
//
// Unless it says that it is local, each function that communicates is a collective: all ranks call it, in the same
// order. Everything works on every backend and product, and counts as the workload "training".
//
// Errors match ccl's sentinels, [ErrStopped] or [ErrCheckpoint]; see also [Load]. Where this package finds that ranks
// disagree, every rank gets [ccl.ErrMismatch] and the communicator stays usable.
//
// The modules ddpgomlx and ddpgorgonia, below this package, do all of this for their frameworks.
package ddp
