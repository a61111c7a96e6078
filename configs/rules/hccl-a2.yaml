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
    reason: The Atlas A2 reduces only int8, int16, int32, int64, float16, float32 and bfloat16.
    source: api
  - for: {calls: [reducescatterv]}
    only: {types: [reducible], ops: [sum, max, min]}
    reason: On the Atlas A2, ReduceScatterV has neither int64 nor products.
    source: api
  - only: {types: [wide]}
    reason: The Atlas A2 has no 8-bit floats.
    source: api
  - for: {calls: [reductions], types: [int64]}
    reason: The Atlas A2 reduces int64 more slowly than other types.
    source: api
  - for: {calls: [allgatherv, reducescatterv]}
    reason: The ranks must be laid out symmetrically.
    source: api
  - before: "8.5"
    for: {calls: [alltoallvc]}
    reason: The 8.1 table lists AlltoAllVC and wins, though the 8.1 header lacks it; ccl composes it if the library has no such function.
    source: table

modes: # the first is the default
  - name: HOST
    source: table
  - name: HOST_TS
    since: "8.5"
    source: table85
  - name: AI_CPU
    since: "9.2"
    source: guide
    rules:
      - only: {calls: [allgather, alltoalls]}
        reason: On the Atlas A2, AI_CPU runs only AllGather, AlltoAll, AlltoAllV and AlltoAllVC.
        source: guide
  - name: AIV
    source: table
    rules:
      - only: {workloads: [inference]}
        reason: AIV is for inference only.
        source: table
      - before: "8.5"
        only: {deterministic: false}
        reason: HCCL_DETERMINISTIC=true overrides AIV on the Atlas A2.
        source: table
      - since: "8.5"
        for: {calls: [reductions], deterministic: true}
        only: {calls: [allreduce, reducescatter], scopes: [server], max_ranks: 8, max_bytes: 8388608}
        reason: HCCL_DETERMINISTIC=true takes reductions out of AIV, except AllReduce and ReduceScatter of up to 8 MiB on at most 8 cards of one server.
        source: code
      - before: "8.5"
        products: [atlas-200t-a2-box16, atlas-a2]
        only: {scopes: [server]}
        reason: On the Atlas 200T A2 Box16, AIV does not reach beyond one chassis.
        source: table
      - before: "8.5"
        only: {calls: [allreduce, reducescatter, reducescatterv, allgather, allgatherv, alltoalls]}
        reason: On the Atlas A2, AIV runs only AllReduce, ReduceScatter(V), AllGather(V) and AlltoAll(V, VC).
        source: table
      - since: "8.5"
        only: {calls: [allreduce, reducescatter, reducescatterv, allgather, allgatherv, alltoalls, broadcast]}
        reason: On the Atlas A2, AIV runs only AllReduce, Broadcast, ReduceScatter(V), AllGather(V) and AlltoAll(V, VC).
        source: table85
      - for: {calls: [reductions]}
        only: {types: [reducible]}
        reason: AIV reduces only int8, int16, int32, float16, float32 and bfloat16.
        source: table
      - for: {calls: [allreduce, reducescatter]}
        only: {ops: [sum, max, min]}
        reason: AIV reduces only by sum, max and min.
        source: table
      - before: "9.2"
        for: {calls: [allgather, alltoalls, broadcast]}
        only: {types: [narrow]}
        reason: AIV moves no 64-bit types in this call.
        source: table
      - before: "8.5"
        for: {calls: [allgatherv], types: [int64, uint64, float64]}
        reason: The 8.1 table allows 64-bit types here and wins, though the source sends them the ordinary way.
        source: table
      - since: "8.5"
        before: "9.2"
        for: {calls: [allgatherv]}
        only: {types: [narrow]}
        reason: The manual allows AIV 64-bit types in AllGatherV but the source does not; this is the narrower reading.
        source: code
      - for: {calls: [alltoallv, alltoallvc]}
        only: {scopes: [server]}
        reason: On the Atlas A2, AIV runs AlltoAllV and AlltoAllVC within one server only.
        source: table
      - for: {calls: [allgather, alltoall, reducescatter], graphs: [dynamic, static]}
        only: {scopes: [server]}
        reason: In a graph, AIV runs AllGather, AlltoAll and ReduceScatter within one server only.
        source: table
      - before: "8.5"
        products: [atlas-200t-a2-box16, atlas-a2]
        for: {calls: [allgatherv, reducescatterv]}
        only: {calls: []}
        reason: AIV runs AllGatherV and ReduceScatterV on the Atlas 800T A2 and 900 A2 PoD, not on the Box16.
        source: table
      - for: {calls: [allgatherv, reducescatterv]}
        only: {scopes: [server], graphs: [none]}
        reason: AIV runs AllGatherV and ReduceScatterV only within one server and in single-op mode.
        source: table
      - since: "8.5"
        for: {calls: [broadcast]}
        only: {scopes: [server], graphs: [none], max_ranks: 8}
        reason: AIV runs Broadcast only in single-op mode, on at most 8 cards of one server.
        source: table85
      - since: "9.2"
        for: {calls: [broadcast]}
        only: {max_bytes: 4294967296}
        reason: AIV runs Broadcast only up to 4 GiB.
        source: code
      # The source goes by whether all ranks are in one HCCS mesh. A mesh has 8 cards, and the Box16 has two.
      - since: "8.5"
        for: {calls: [allgatherv, reducescatterv, alltoallv, alltoallvc]}
        only: &mesh {scopes: [server], max_ranks: 8}
        reason: AIV runs the V forms only on at most 8 cards of one server.
        source: code
      - since: "8.5"
        for: {calls: [allgather, alltoall, reducescatter], graphs: [dynamic, static]}
        only: *mesh
        reason: In a graph, AIV runs AllGather, AlltoAll and ReduceScatter only on at most 8 cards of one server.
        source: code
      - since: "8.5"
        for: {calls: [allgather, reducescatter]}
        only: {max_bytes_per_rank: 268435456}
        reason: AIV runs AllGather and ReduceScatter only up to 256 MiB a rank.
        source: code
      - since: "8.5"
        for: {calls: [allgatherv, reducescatterv]}
        only: {max_bytes: 268435456}
        reason: AIV runs AllGatherV and ReduceScatterV only while no rank's part exceeds 256 MiB, which is certain up to 256 MiB in all.
        source: code
      - since: "8.5"
        for: {calls: [allgather, reducescatter]}
        unless: *mesh
        only: {max_bytes: 16777216, max_bytes_per_rank: 131072}
        reason: Beyond 8 cards of one server, AIV runs AllGather and ReduceScatter up to 16 MiB in all and 128 KiB a rank (256 KiB on 2^n servers); this is the narrower reading.
        source: code
      - since: "8.5"
        for: {calls: [alltoall]}
        unless: *mesh
        only: {max_ranks: 64, max_bytes_per_rank: 194560}
        reason: Beyond 8 cards of one server, AIV runs AlltoAll up to 190 KiB for each pair of ranks, on at most 64 cards.
        source: code
      - since: "8.5"
        for: {calls: [allreduce]}
        unless: *mesh
        only: {max_bytes: 16777216}
        reason: Beyond 8 cards of one server, AIV runs AllReduce up to 16 MiB.
        source: code
      - since: "8.5"
        unless: *mesh
        reason: Every server must have the same number of ranks, and for AlltoAll there may be at most 8 servers, where a Box16 counts as two.
        source: code
      - since: "8.5"
        products: [atlas-200t-a2-box16, atlas-a2]
        for: *mesh
        reason: On a Box16, ranks in both halves count as ranks on two servers.
        source: code
      - before: "8.5"
        for: {calls: [allreduce], scopes: [supernode, cluster]}
        reason: The 8.1 table sets no size limit and wins, though later source leaves AIV above 16 MiB across servers.
        source: table
      - since: "8.5"
        reason: HCCL's buffer must have at least 16 MiB.
        source: code
      - since: "9.2"
        reason: The layout must be symmetric, and only one communicator at a time may use AIV.
        source: guide
