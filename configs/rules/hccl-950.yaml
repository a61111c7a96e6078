library: CANN
releases: ["9.2"]
source: api
sources:
  guide: cann/hccl 9.2, docs/zh/user_guide/hccl_env
  api: cann/hccl 9.2, docs/zh/api_ref/comm_op_interface
  code: cann/hccl 9.2, the selectors in src/ops
sets:
  reductions: [allreduce, reduce, reducescatter, reducescatterv]
  moves: [broadcast, allgather, allgatherv, scatter, alltoalls, send, recv]
  alltoalls: [alltoall, alltoallv, alltoallvc]
  reducible: [int8, int16, int32, float16, float32, bfloat16]

accepts:
  - for: {calls: [barrier]}
    only: {calls: []}
    reason: ccl calls HcclBarrier on no product, since on the Atlas A2 and A3 it can ignore HCCL_EXEC_TIMEOUT.
    source: code
  - only: {calls: [reductions, moves]}
    reason: HCCL has no Gather.
    source: api
  - only: {ops: [sum, prod, max, min]}
    reason: HCCL has no average.
    source: api
  - for: {ops: [prod]}
    only: {types: [int8, int32, int64, uint64, float16, float32, float64]}
    reason: HCCL has no product of int16, bfloat16, 8-bit floats or unsigned types below 64 bits.
    source: api
  - for: {calls: [reductions]}
    only: {types: [reducible, int64, uint64, float64]}
    reason: The Ascend 950 reduces neither 8-bit floats nor uint8, uint16 and uint32.
    source: api
  - for: {calls: [reducescatterv]}
    only: {types: [reducible, int64]}
    reason: On the Ascend 950, ReduceScatterV has neither uint64 nor float64.
    source: api

modes: # the first is the default
  - name: AICPU_TS
    aliases: [AI_CPU]
    source: guide
  - name: AICPU_CacheDisable
    source: guide
  - name: AIV
    source: guide
    rules:
      - only: {workloads: [inference]}
        reason: AIV is for inference only.
        source: guide
      - for: {calls: [alltoallvc, send, recv]}
        only: {calls: []}
        reason: Huawei's pages disagree on whether AIV runs AlltoAllVC, Send and Recv; this is the narrower reading.
        source: guide
      - only: {calls: [allreduce, reduce, reducescatter, broadcast, scatter, allgather, alltoall, alltoallv]}
        reason: On the Ascend 950, AIV runs neither AllGatherV nor ReduceScatterV.
        source: guide
      - for: {calls: [reductions]}
        only: {types: [reducible, int64], ops: [sum, max, min]}
        reason: On the Ascend 950, AIV has no products, and reduces neither uint64 nor float64.
        source: guide
      - only: {scopes: [server]}
        reason: Huawei's pages limit AIV to one server or to one supernode; this is the narrower reading.
        source: guide
      - reason: The layout must be symmetric, and only one communicator at a time may use AIV.
        source: guide
  - name: CCU_MS
    products: [ascend-950dt]
    source: guide
    rules:
      - for: {calls: [allgatherv, reducescatterv]}
        only: {calls: []}
        reason: Huawei's pages disagree on whether CCU_MS runs AllGatherV and ReduceScatterV; this is the narrower reading.
        source: guide
      - only: {calls: [allreduce, reduce, reducescatter, broadcast, allgather]}
        reason: CCU_MS runs only AllReduce, Reduce, ReduceScatter, Broadcast and AllGather.
        source: guide
      - only: {scopes: [server]}
        reason: CCU_MS works within one server only.
        source: guide
      - for: {calls: [reductions]}
        only: {types: [int16, int32, float16, float32, bfloat16], ops: [sum, max, min]}
        reason: CCU_MS reduces only int16, int32, float16, float32 and bfloat16, by sum, max or min.
        source: guide
      - &apart
        for: {calls: [allreduce, reducescatter]}
        only: {in_place: false}
        reason: The source keeps in-place AllReduce and ReduceScatter off the CCU, though the manual does not; this is the narrower reading.
        source: code
      - &shared
        reason: The CCU serves one process a device, and HCCL uses AI CPU when its resources run out.
        source: guide
  - name: CCU_SCHED
    source: guide
    rules:
      - for: {calls: [send, recv]}
        only: {calls: []}
        reason: CCU_SCHED runs no Send or Recv.
        source: guide
      - for: {calls: [reducescatterv]}
        only: {calls: []}
        reason: Huawei's pages disagree on whether CCU_SCHED runs ReduceScatterV; this is the narrower reading.
        source: guide
      - only: {scopes: [server, supernode]}
        reason: CCU_SCHED does not reach beyond one supernode.
        source: guide
      - for: {calls: [allgatherv]}
        only: {scopes: [server]}
        reason: CCU_SCHED runs AllGatherV within one server only.
        source: guide
      - for: {calls: [reductions]}
        only: {types: [int16, int32, float16, float32, bfloat16], ops: [sum, max, min]}
        reason: The source keeps products, 64-bit types and (on most topologies) int8 off CCU_SCHED; this is the narrower reading.
        source: code
      - *apart
      - for: {calls: [reductions]}
        reason: Large reductions move to AI CPU, at a size that Huawei does not fix.
        source: guide
      - *shared
