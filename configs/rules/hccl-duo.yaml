library: CANN
releases: ["8.1", "8.5", "9.2"]
source: api
sources:
  table: Huawei, CANN 8.1.RC1 environment variable reference, HCCL_OP_EXPANSION_MODE
  api: cann/hccl 9.2, docs/zh/api_ref/comm_op_interface
  code: cann/hcomm 8.5 and 9.2, the *_operator.cc that choose algorithms and hccl_communicator_host.cc

accepts:
  - only: {scopes: [server]}
    reason: The Atlas 300I Duo communicates within one server only.
    source: api
  - only: {calls: [allreduce, reducescatter, reducescatterv, allgather, allgatherv, alltoall, alltoallv, send, recv]}
    reason: The Atlas 300I Duo has only AllReduce, ReduceScatter(V), AllGather(V), AlltoAll(V), and Send and Recv in batches.
    source: api
  - for: {calls: [send, recv]}
    reason: ccl sends and receives through HcclBatchSendRecv, which the Atlas 300I Duo has, though it lacks HcclSend and HcclRecv.
    source: code
  - only: {ops: [sum, prod, max, min]}
    reason: HCCL has no average.
    source: api
  - for: {calls: [allreduce, reducescatter]}
    only: {types: [int8, int16, int32, float16, float32]}
    reason: The Atlas 300I Duo reduces only int8, int16, int32, float16 and float32.
    source: api
  - for: {types: [int16]}
    only: {ops: [sum]}
    reason: The Atlas 300I Duo reduces int16 only by sum.
    source: api
  - for: {calls: [reducescatterv]}
    only: {types: [int16, float16, float32], ops: [sum]}
    reason: On the Atlas 300I Duo, ReduceScatterV only sums int16, float16 and float32.
    source: api
  - only: {types: [int8, uint8, int16, uint16, int32, uint32, int64, uint64, float16, float32, float64]}
    reason: The Atlas 300I Duo has no bfloat16 and no 8-bit floats.
    source: api
  - for: {calls: [allgather, reducescatter]}
    only: {max_ranks: 32}
    reason: On the Atlas 300I Duo, AllGather and ReduceScatter take at most 32 NPUs.
    source: api
  - for: {calls: [allgatherv, reducescatterv, alltoall, alltoallv]}
    only: {max_ranks: 4}
    reason: On the Atlas 300I Duo, AlltoAll and the V forms take at most 4 NPUs (two cards).
    source: api

modes: # the first is the default
  - name: HOST
    source: table
  - name: AI_CPU
    source: table
    rules:
      - only: {calls: [allreduce]}
        reason: On the Atlas 300I Duo, AI_CPU runs only AllReduce.
        source: table
      - only: {graphs: [none, dynamic]}
        reason: On the Atlas 300I Duo, AI_CPU does not apply to static-shape graphs.
        source: table
      - since: "8.5"
        only: {types: [int16, float16, float32], ops: [sum]}
        reason: The source uses AI_CPU only to sum int16, float16 and float32, a narrower reading than the manual's.
        source: code
      - reason: AI_CPU allows a single communicator on one server, and turns off profiling of communication.
        source: table
      - before: "8.5"
        reason: The 8.1 table admits every AllReduce and wins, though later source keeps only sums of int16, float16 and float32 on AI_CPU.
        source: table
