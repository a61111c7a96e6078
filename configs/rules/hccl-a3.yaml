library: CANN
releases: ["8.1", "8.5", "9.2"]
source: api
sources:
  table: Huawei, CANN 8.1.RC1 environment variable reference, HCCL_OP_EXPANSION_MODE
  table85: Huawei, CANN 8.5 environment variable reference, HCCL_OP_EXPANSION_MODE
  guide: cann/hccl 9.2, docs/zh/user_guide/hccl_env
  api: cann/hccl 9.2, docs/zh/api_ref/comm_op_interface
  code: cann/hcomm 8.5 and 9.2, the *_operator.cc that choose algorithms and hccl_communicator_host.cc
sets:
  reductions: [allreduce, reduce, reducescatter, reducescatterv]
  moves: [broadcast, allgather, allgatherv, scatter, alltoalls, send, recv]
  alltoalls: [alltoall, alltoallv, alltoallvc]
  reducible: [int8, int16, int32, float16, float32, bfloat16]
  narrow: [reducible, uint8, uint16, uint32]
  wide: [narrow, int64, uint64, float64]

accepts:
  - for: {calls: [barrier]}
    only: {calls: []}
    reason: HcclBarrier is itself an AllReduce, but one that can ignore HCCL_EXEC_TIMEOUT, so ccl does not call it.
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
    reason: Beyond one server, HCCL's AllGatherV and ReduceScatterV fail unless all servers and supernodes have equal shares of the ranks.
    source: code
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
      - before: "8.5"
        for: {deterministic: true}
        reason: The 8.1 table lets HCCL_DETERMINISTIC override AIV only on the Atlas A2 and wins, though later source limits the size of reductions.
        source: table
      - before: "8.5"
        only: {calls: [allreduce, reducescatter, allgather, alltoalls]}
        reason: On the Atlas A3, AIV runs only AllReduce, ReduceScatter, AllGather and AlltoAll(V, VC).
        source: table
      - since: "8.5"
        only: {calls: [allreduce, reducescatter, allgather, alltoalls, broadcast]}
        reason: On the Atlas A3, AIV runs only AllReduce, Broadcast, ReduceScatter, AllGather and AlltoAll(V, VC).
        source: code
      - for: {calls: [reductions]}
        only: {types: [reducible], ops: [sum, max, min]}
        reason: AIV reduces only int8, int16, int32, float16, float32 and bfloat16, by sum, max or min.
        source: table
      - before: "9.2"
        only: {types: [narrow]}
        reason: AIV moves no 64-bit types.
        source: table
      - before: "8.5"
        for: {calls: [allreduce, reducescatter, allgather]}
        only: {scopes: [server]}
        reason: On the Atlas A3, AIV runs AllReduce, ReduceScatter and AllGather within one server only.
        source: table
      - only: {scopes: [server, supernode]}
        reason: AIV does not reach beyond one supernode.
        source: table
      - before: "8.5"
        for: {calls: [allreduce, reducescatter, allgather, alltoall]}
        reason: The 8.1 table sets no size limit and wins, though later source leaves AIV above 512 KiB to 1 MiB a rank.
        source: table
      - since: "8.5"
        for: {calls: [allreduce], max_ranks: 8}
        unless: &plain {scopes: [server], deterministic: false}
        only: {max_bytes: 524288}
        reason: Across servers or with HCCL_DETERMINISTIC, AIV runs AllReduce on at most 8 ranks only up to 512 KiB.
        source: code
      - since: "8.5"
        for: {calls: [allreduce]}
        unless: *plain
        only: {max_bytes: 8388607}
        reason: Across servers or with HCCL_DETERMINISTIC, AIV runs AllReduce only below 8 MiB.
        source: code
      - since: "8.5"
        for: {calls: [reducescatter], deterministic: true}
        only: {max_bytes: 8388607}
        reason: With HCCL_DETERMINISTIC, AIV runs ReduceScatter only below 8 MiB in all.
        source: code
      - since: "8.5"
        for: {calls: [allreduce, reducescatter], scopes: [server], deterministic: false, graphs: [none]}
        only: {max_bytes_per_rank: 1048576}
        reason: Within a server, AIV runs AllReduce and ReduceScatter up to 1 MiB a rank in single-op mode.
        source: code
      - since: "8.5"
        for: {calls: [allgather, alltoall], scopes: [server], graphs: [none]}
        only: {max_bytes_per_rank: 524288}
        reason: Within a server, AIV runs AllGather up to 512 KiB a rank, and AlltoAll up to 512 KiB a pair, in single-op mode.
        source: code
      - since: "8.5"
        for: {calls: [allreduce, reducescatter, allgather], scopes: [server]}
        unless: &ordered {calls: [reductions], deterministic: true}
        only: {max_bytes_per_rank: 4194304}
        reason: Within a server, AIV runs AllReduce, ReduceScatter and AllGather up to 4 MiB a rank in a graph.
        source: code
      - since: "8.5"
        for: {calls: [allgather], scopes: [supernode], min_ranks: 17}
        only: {max_bytes_per_rank: 32768}
        reason: Across servers, AIV runs AllGather on more than 16 ranks up to 32 KiB a rank.
        source: code
      - since: "8.5"
        for: {calls: [reducescatter], scopes: [supernode], min_ranks: 17, deterministic: false}
        only: {max_bytes_per_rank: 131072}
        reason: Across servers, AIV runs ReduceScatter on more than 16 ranks up to 128 KiB a rank.
        source: code
      - since: "8.5"
        for: {calls: [allgather, reducescatter], scopes: [supernode], min_ranks: 7}
        unless: *ordered
        only: {max_bytes_per_rank: 524288}
        reason: Across servers, AIV runs AllGather and ReduceScatter on more than 6 ranks up to 512 KiB a rank.
        source: code
      - since: "8.5"
        for: {calls: [allgather, reducescatter], scopes: [supernode]}
        unless: *ordered
        only: {max_bytes_per_rank: 1048576}
        reason: Across servers, AIV runs AllGather and ReduceScatter up to 1 MiB a rank.
        source: code
      - since: "8.5"
        before: "9.2"
        for: {calls: [broadcast]}
        only: {scopes: [server], graphs: [none], max_ranks: 8}
        reason: AIV runs Broadcast only in single-op mode, on at most 8 ranks of one server.
        source: code
      - since: "9.2"
        for: {calls: [broadcast], scopes: [supernode], graphs: [none], max_ranks: 8}
        only: {max_bytes: 524288}
        reason: Across servers, AIV runs Broadcast on at most 8 ranks up to 512 KiB in single-op mode.
        source: code
      - since: "9.2"
        for: {calls: [broadcast], scopes: [supernode], graphs: [none]}
        only: {max_bytes: 1048576}
        reason: Across servers, AIV runs Broadcast up to 1 MiB in single-op mode.
        source: code
      - since: "9.2"
        for: {calls: [broadcast], graphs: [dynamic, static]}
        only: {max_bytes: 16777216}
        reason: In a graph, AIV runs Broadcast up to 16 MiB.
        source: code
      - since: "9.2"
        for: {calls: [broadcast]}
        only: {max_bytes: 4294967296}
        reason: AIV runs Broadcast only up to 4 GiB.
        source: code
      - since: "8.5"
        for: {calls: [broadcast]}
        reason: HCCL's buffer must have at least 16 MiB.
        source: code
      - since: "8.5"
        for: {calls: [alltoalls]}
        reason: HCCL's buffer must have at least 8 MiB.
        source: code
      - since: "8.5"
        for: {scopes: [supernode]}
        reason: Every server must have the same number of ranks, and HCCS must not be turned off between servers.
        source: code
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
