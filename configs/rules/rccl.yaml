library: RCCL
releases: [2.17.1, 2.20.5, 2.27.7]
# People know RCCL by the ROCm release that it came with.
release_aliases:
  "5.7": 2.17.1
  "6.0": 2.18.3
  "6.1": 2.18.6
  "6.2": 2.20.5
  "6.4": 2.22.3
  "7.0": 2.26.6
  "7.1": 2.27.7
source: header
sources:
  header: ROCm/rccl, src/nccl.h.in at each ROCm tag
  float8: ROCm/rocm-systems, projects/rccl/src/include/rccl_float8.h
  changelog: ROCm/rocm-systems, projects/rccl/CHANGELOG.md
sets:
  common: [int8, uint8, int32, uint32, int64, uint64, float16, bfloat16, float32, float64]
  float8: [float8e4m3, float8e5m2]

accepts:
  - only: {calls: [allreduce, reduce, broadcast, allgather, reducescatter, gather, scatter, alltoall, alltoallv, send, recv]}
    reason: RCCL has no barrier, and only AllToAllv takes a count for each rank.
    source: header
  - only: {types: [common, float8]}
    reason: RCCL has no 16-bit integers.
    source: header
  - before: 2.20.5
    only: {types: [common]}
    reason: RCCL has 8-bit floats from 2.20.5 (ROCm 6.2).
    source: header
  - for: {calls: [allreduce, reduce, reducescatter]}
    only: {types: [common]}
    reason: RCCL reduces 8-bit floats as OCP on gfx950 but as FNUZ on gfx942, so on the narrower reading it only moves them.
    source: float8
  - since: 2.27.7
    for: {calls: [alltoall, alltoallv]}
    only: {min_ranks: 2}
    reason: RCCL of ROCm 7.2 and 7.11 hangs in either all-to-all on a single GPU.
    source: changelog
