library: CANN
releases: ["8.1", "8.5", "9.2"]
source: api
sources:
  table: Huawei, CANN 8.1.RC1 environment variable reference, HCCL_OP_EXPANSION_MODE
  table85: Huawei, CANN 8.5 environment variable reference, HCCL_OP_EXPANSION_MODE
  guide: cann/hccl 9.2, docs/zh/user_guide/hccl_env
  api: cann/hccl 9.2, docs/zh/api_ref/comm_op_interface
  code: cann/hcomm, all_reduce_operator.cc and hccl_communicator_host.cc
sets:
  reductions: [allreduce, reduce, reducescatter, reducescatterv]
  moves: [broadcast, allgather, allgatherv, scatter, alltoalls, send, recv]
  alltoalls: [alltoall, alltoallv, alltoallvc]
  reducible: [int8, int16, int32, float16, float32, bfloat16]
  narrow: [reducible, uint8, uint16, uint32]
  wide: [narrow, int64, uint64, float64]

accepts:
  - only: {calls: [reductions, moves, barrier]}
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
    only: {types: [reducible, int64]}
    reason: The Atlas A3 reduces only int8, int16, int32, int64, float16, float32 and bfloat16.
    source: api
  - for: {calls: [reducescatterv]}
    only: {ops: [sum, max, min]}
    reason: On the Atlas A3, ReduceScatterV has no products.
    source: api
  - only: {types: [wide]}
    reason: The Atlas A3 has no 8-bit floats.
    source: api
  - since: "8.5"
    for: {calls: [allgatherv, reducescatterv]}
    only: {scopes: [server]}
    reason: The API pages keep AllGatherV and ReduceScatterV within one server while the user guide does not; this is the narrower reading.
    source: api
  - before: "8.5"
    for: {calls: [allgatherv, reducescatterv], scopes: [supernode, cluster]}
    reason: The 8.1 table has every call across supernodes and wins, though later API pages keep this one within a server.
    source: table
  - before: "8.5"
    for: {calls: [alltoallvc]}
    reason: The 8.1 table lists AlltoAllVC and wins, though the 8.1 header lacks it; ccl composes it if the library has no such function.
    source: table

modes: # the first is the default
  - name: AI_CPU
    source: table
    rules: &aicpu
      - for: {calls: [allreduce, reduce, reducescatter]}
        only: {types: [reducible], ops: [sum, max, min]}
        reason: AI_CPU reduces only int8, int16, int32, float16, float32 and bfloat16, by sum, max or min.
        source: table
      - since: "8.5"
        for: {calls: [reducescatterv]}
        only: {types: [reducible]}
        reason: From 8.5, AI_CPU's limit on types covers ReduceScatterV too, which rules out int64.
        source: table85
  - name: AICPU_CacheDisable
    since: "9.2"
    source: guide
    rules: *aicpu
  - name: AIV
    source: table
    rules:
      - only: {workloads: [inference]}
        reason: AIV is for inference only.
        source: table
      - since: "9.2"
        for: {deterministic: true}
        only: {calls: [allreduce, reducescatter], max_bytes: 8388608}
        reason: HCCL_DETERMINISTIC overrides AIV, except for AllReduce and ReduceScatter of up to about 8 MiB.
        source: guide
      - before: "9.2"
        for: {deterministic: true}
        reason: This release's table lets HCCL_DETERMINISTIC override AIV only on the Atlas A2; the 9.2 guide says it of the A3 too.
        source: table
      - before: "9.2"
        only: {calls: [allreduce, reducescatter, allgather, alltoalls]}
        reason: On the Atlas A3, AIV runs only AllReduce, ReduceScatter, AllGather and AlltoAll(V, VC).
        source: table
      - since: "9.2"
        only: {calls: [allreduce, reducescatter, allgather, alltoalls, broadcast]}
        reason: On the Atlas A3, AIV runs only AllReduce, Broadcast, ReduceScatter, AllGather and AlltoAll(V, VC).
        source: guide
      - for: {calls: [reductions]}
        only: {types: [reducible], ops: [sum, max, min]}
        reason: AIV reduces only int8, int16, int32, float16, float32 and bfloat16, by sum, max or min.
        source: table
      - before: "9.2"
        only: {types: [narrow]}
        reason: AIV moves no 64-bit types.
        source: table
      - since: "9.2"
        only: {types: [narrow]}
        reason: The variable's page lets AIV move 64-bit types but the HcclCommConfig page does not; this is the narrower reading.
        source: guide
      - before: "9.2"
        for: {calls: [allreduce, reducescatter, allgather]}
        only: {scopes: [server]}
        reason: On the Atlas A3, AIV runs AllReduce, ReduceScatter and AllGather within one server only.
        source: table
      - only: {scopes: [server, supernode]}
        reason: AIV does not reach beyond one supernode.
        source: table
      - since: "8.5"
        for: {calls: [allreduce], scopes: [server]}
        only: {max_bytes_per_rank: 1048576}
        reason: Within a server the source keeps AllReduce on AIV up to 1 MiB a rank, and the manual gives no figure; this is the narrower reading.
        source: code
      - before: "8.5"
        for: {calls: [allreduce]}
        reason: The 8.1 table sets no size limit and wins, though later source leaves AIV above 1 MiB a rank.
        source: table
      - since: "9.2"
        for: {calls: [allreduce, reducescatter, allgather, broadcast, alltoall]}
        reason: Large messages may move to AI_CPU, at a size that Huawei does not fix.
        source: guide
      - since: "9.2"
        for: {calls: [alltoalls]}
        reason: AIV is advised up to 1 MB for each pair of ranks.
        source: guide
      - since: "9.2"
        reason: The layout must be symmetric, and only one communicator at a time may use AIV.
        source: guide
  - name: HOST
    before: "9.2"
    discouraged: true
    source: table
    rules:
      - reason: HOST is discouraged on the Atlas A3, where its behaviour is unpredictable.
        source: table
