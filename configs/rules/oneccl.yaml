library: oneCCL
releases: [2021.17.0]
source: api
sources:
  api: uxlfoundation/oneCCL, include/oneapi/ccl.h and ccl/v2/types.h of 2021.17 and 2022.0
  plugins: uxlfoundation/oneCCL, plugins/legacy and plugins/legacy_cpu
  engine: uxlfoundation/oneCCL 2021.14, src/coll and src/comp

accepts:
  - for: {calls: [reduce]}
    only: {calls: []}
    reason: oneCCL's Reduce needs an output buffer on every rank.
    source: engine
  - only: {calls: [allreduce, broadcast, allgather, reducescatter, alltoall, send, recv]}
    reason: oneCCL's C interface has no Gather and no barrier, and up to 2022.0 no Scatter and no call with a count for each rank.
    source: api
  - only: {types: [int8, uint8, int32, uint32, int64, uint64, float16, bfloat16, float32, float64]}
    reason: oneCCL has no 16-bit integers and no 8-bit floats.
    source: api
  - only: {ops: [sum, prod, max, min]}
    reason: oneCCL averages only on GPUs, and there only in some of its algorithms.
    source: plugins
  - products: [intel-cpu]
    for: {calls: [allreduce, reducescatter], types: [float16]}
    only: {calls: []}
    reason: oneCCL ends the process when it reduces float16 on a CPU, or in a build, that lacks the instructions.
    source: engine
