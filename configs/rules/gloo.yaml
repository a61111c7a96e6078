library: Gloo
releases: [0.5.0]
source: headers
sources:
  headers: pytorch/gloo, the headers of version 0.5.0 at commit 5b14351, which is Debian 12's

accepts:
  - only: {calls: [allreduce, reduce, broadcast, allgather, allgatherv, gather, scatter, alltoall, alltoallv, send, recv, barrier]}
    reason: Gloo's function interface has no ReduceScatter and no all-to-all from a matrix of counts.
    source: headers
  - only: {types: [int8, uint8, int16, uint16, int32, uint32, int64, uint64, float16, float32, float64]}
    reason: Gloo has no bfloat16 and no 8-bit floats.
    source: headers
  - only: {ops: [sum, prod, max, min]}
    reason: Gloo has no average.
    source: headers
