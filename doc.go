// Package ccl is collective communication for Go: all-reduce and its kin on NVIDIA (NCCL), AMD (RCCL),
// Huawei Ascend (HCCL) and MetaX (MCCL) accelerators, and on CPUs.
//
// A program is n ranks, each with a [Comm] from [Init], [Join] or [Run]. All ranks call the same collectives in
// the same order. The build tags nccl, rccl, mccl, hccl and gloo add a vendor's backend. With none, the program
// runs on "fake", which is pure Go, needs no hardware, and is as strict as the strictest vendor.
//
// # Buffers
//
// A [Buffer] is a Go slice or device memory. Go slices work on every backend, and ranks may differ in which they
// use. Go memory is never touched after the call, or [Work.Wait], has returned. Device buffers must be idle at
// the call, except in [Comm.Enqueue]; after a failure they stay in use until [Comm.Close] returns nil.
//
// Lengths are exact and count elements. Empty buffers are valid. A buffer that only the root needs is ignored on
// other ranks. A call is in place when dst is src (AllReduce, Reduce), or when the smaller buffer is this rank's
// own part of the larger (the gathers and scatters). Any other overlap with a written buffer is [ErrInvalid].
//
// # Order
//
// Calls on one Comm run one after another, in the order issued, and so do a rank's calls on communicators that
// were split from each other. A blocking call made while another goroutine is inside one gets [ErrInvalid].
// Send waits for its Recv, so exchanges and messages to oneself go in one [Batch].
//
// # Numbers
//
// Where ccl computes, integers wrap, and their Avg is the wrapped sum divided by the number of ranks, truncated
// toward zero. Every rank gets the same bits, and a NaN on any rank gives NaN, also in Min and Max. The "ordered"
// algorithm, which is the default on one host, folds in rank order, carries 8- and 16-bit floats in float32,
// and rounds once to nearest even. Float8 saturates. Vendors keep their own order, rounding and NaN rules.
//
// # Failure
//
// No call hangs or goes wrong in silence: ranks compare each call, a dead rank is noticed, and a late one is
// named. Every error is an [*Error]. [ErrInvalid] and [ErrUnsupported] leave the Comm usable; any other failure
// of a call breaks it, and [Comm.Shrink] makes a new one from the survivors.
package ccl
