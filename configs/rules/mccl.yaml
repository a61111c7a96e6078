library: MCCL
releases: [2.16.5]
source: header
sources:
  header: MetaX, mccl.h 2.16.5

accepts:
  - only: {calls: [allreduce, reduce, broadcast, allgather, reducescatter, gather, scatter, alltoall, alltoallv, send, recv]}
    reason: MCCL has no barrier, and only AllToAllv takes a count for each rank.
    source: header
  - only: {types: [int8, uint8, int32, uint32, int64, uint64, float16, bfloat16, float32, float64]}
    reason: MCCL has no 16-bit integers and no 8-bit floats.
    source: header
