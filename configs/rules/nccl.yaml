library: NCCL
releases: [2.10.3, 2.24.3, 2.28.3]
source: header
sources:
  header: NVIDIA/nccl, src/nccl.h.in at each release tag
  enqueue: NVIDIA/nccl, src/enqueue.cc
sets:
  classic: [allreduce, reduce, broadcast, allgather, reducescatter, send, recv]
  common: [int8, uint8, int32, uint32, int64, uint64, float16, bfloat16, float32, float64]
  float8: [float8e4m3, float8e5m2]

accepts:
  - only: {calls: [classic, gather, scatter, alltoall]}
    reason: NCCL has no barrier and no call with a count for each rank.
    source: header
  - before: 2.28.3
    only: {calls: [classic]}
    reason: NCCL has Gather, Scatter and AlltoAll from 2.28.3.
    source: header
  - only: {types: [common, float8]}
    reason: NCCL has no 16-bit integers.
    source: header
  - before: 2.24.3
    only: {types: [common]}
    reason: NCCL has 8-bit floats from 2.24.3.
    source: header
  - since: 2.24.3
    for: {types: [float8], ops: [avg]}
    only: {calls: []}
    reason: NCCL multiplies by 1/n rounded to the type, which for 8-bit floats is up to 6% off on three ranks.
    source: enqueue
  - since: 2.24.3
    for: {types: [float8], ops: [sum, prod, max, min]}
    reason: Reducing 8-bit floats needs a GPU of compute capability 9.0 or later.
    source: enqueue
