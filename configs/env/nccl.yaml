title: NCCL
source: NVIDIA/nccl 2.30, docs/userguide/source/env.rst and src
prefixes: [NCCL_]
integers: c
conf: {name: nccl.conf, variable: NCCL_CONF_FILE}
variables:
  - name: NCCL_DEBUG
    about: How much NCCL logs.
    type: choice
    case: any
    values: {NONE: nothing, VERSION: the library's version, WARN: errors, INFO: debugging detail, ABORT: "", TRACE: every call}
    unset: nothing
  - name: NCCL_DEBUG_SUBSYS
    about: The parts of NCCL that log at level INFO.
    type: list
    case: any
    values: {INIT: "", COLL: "", P2P: "", SHM: "", NET: "", GRAPH: "", TUNING: "", ENV: "", ALLOC: "", ALLOC_HOST: "", CALL: "",
      PROXY: "", NVLS: "", BOOTSTRAP: "", REG: "", PROFILE: "", RAS: "", DESTROY: "", ALL: ""}
    default: INIT,BOOTSTRAP,ENV
  - name: NCCL_DEBUG_FILE
    about: The log file, in whose name %h is the host and %p the process id.
    type: path
    unset: standard output
  - name: NCCL_SOCKET_IFNAME
    about: The IP interfaces to use.
    type: interfaces
    unset: those named ib* first, with docker and lo last
  - name: NCCL_SOCKET_FAMILY
    about: Keeps NCCL to one IP version.
    type: choice
    case: exact
    values: {AF_INET: IPv4, AF_INET6: IPv6}
  - name: NCCL_SOCKET_NTHREADS
    about: Helper threads for each socket connection.
    type: integer
    min: 1
    max: 16
    unset: 1, or more on some clouds
    note: &sockets NCCL_SOCKET_NTHREADS times NCCL_NSOCKS_PERTHREAD may be at most 64.
  - name: NCCL_NSOCKS_PERTHREAD
    about: Sockets for each helper thread.
    type: integer
    min: 1
    max: 64
    unset: 1, or 8 on AWS
    note: *sockets
  - name: NCCL_NET
    about: The network to use, which is IB, Socket or a plug-in's name.
    type: text
  - name: NCCL_NET_PLUGIN
    about: The network plug-in, by suffix or file name, or none.
    type: text
  - name: NCCL_CROSS_NIC
    about: Whether one ring or tree may use different NICs on different nodes.
    type: choice
    values: {0: the same NIC, 1: any NIC, 2: the same NIC unless another is faster}
    default: "2"
  - name: NCCL_IB_DISABLE
    about: 1 uses IP sockets in place of InfiniBand and RoCE.
    type: switch
    default: "0"
  - name: NCCL_IB_HCA
    about: The RDMA adapters to use.
    type: adapters
    members: 3
    note: Without = the name mlx5_1 also matches mlx5_10. Recent releases take a rail and a plane after the port.
  - name: NCCL_IB_GID_INDEX
    about: The GID index under RoCE.
    type: integer
    min: -1
    default: "-1"
  - name: NCCL_IB_TIMEOUT
    about: The n of the InfiniBand timeout, 4.096 us x 2^n. With 0, or 32 and more, there is none.
    type: integer
    min: 0
    default: "20"
    note: The default was 18 from 2.14 to 2.22, and 14 before.
  - name: NCCL_IB_RETRY_CNT
    about: How often InfiniBand retransmits.
    type: integer
    min: 0
    max: 7
    default: "7"
  - name: NCCL_IB_SL
    about: The InfiniBand service level.
    type: integer
    min: -1
    max: 15
    default: "0"
  - name: NCCL_IB_TC
    about: The InfiniBand traffic class.
    type: integer
    min: -1
    max: 255
    default: "0"
  - name: NCCL_IB_QPS_PER_CONNECTION
    about: Queue pairs between two ranks.
    type: integer
    min: 1
    max: 128
    default: "1"
  - name: NCCL_IB_PCI_RELAXED_ORDERING
    about: Relaxed PCI ordering for InfiniBand.
    type: choice
    values: {0: "off", 1: required, 2: where available}
    default: "2"
  - name: NCCL_NET_GDR_LEVEL
    about: The greatest distance between a GPU and a NIC at which they use GPU Direct RDMA.
    type: level
    case: exact
    values: &levels
      LOC: never
      NVL: joined by NVLink
      XGMI: joined by XGMI (RCCL only)
      NVB: joined by NVLink through another GPU
      C2C: joined by a chip-to-chip link
      PIX: on one PCI switch
      PXB: joined by PCI switches
      P2C: joined by a chip-to-chip link and PCI
      PXN: joined through another GPU and PCI
      PHB: on one NUMA node, through the CPU
      SYS: also across NUMA nodes
    unset: chosen from the machine
    note: &legacy The legacy integers are 0 LOC, 1 PIX, 2 PXB, 3 PHB and 4 or more SYS. Prefer the names.
  - name: NCCL_NET_GDR_READ
    about: 1 also sends with GPU Direct RDMA.
    type: switch
    unset: 1 on NVLink platforms, else 0
  - name: NCCL_DMABUF_ENABLE
    about: 1 registers GPU Direct RDMA buffers through Linux dma-buf.
    type: switch
    default: "1"
  - name: NCCL_P2P_DISABLE
    about: 1 turns off peer-to-peer transfers between GPUs.
    type: switch
    default: "0"
  - name: NCCL_P2P_LEVEL
    about: The greatest distance between two GPUs at which they use peer-to-peer transfers.
    type: level
    case: exact
    values: *levels
    unset: chosen from the machine
    note: *legacy
  - name: NCCL_SHM_DISABLE
    about: 1 turns off the shared-memory transport.
    type: switch
    default: "0"
  - name: NCCL_PXN_DISABLE
    about: 1 stops a GPU from reaching a distant NIC through another GPU.
    type: switch
    default: "0"
  - name: NCCL_ALGO
    about: The algorithms that NCCL may use.
    type: list
    case: any
    values: {Ring: "", Tree: "", Collnet: up to 2.13, CollnetChain: from 2.14, CollnetDirect: from 2.14, NVLS: from 2.17, NVLSTree: from 2.18, PAT: from 2.23}
    calls: &calls [allreduce, allgather, reducescatter, broadcast, reduce]
    unset: chosen by NCCL
    note: Lists for single calls need 2.24.
  - name: NCCL_PROTO
    about: The protocols that NCCL may use.
    type: list
    case: any
    values: {LL: "", LL128: "", Simple: ""}
    calls: *calls
    unset: all that the platform has
    note: Lists for single calls need 2.24.
  - name: NCCL_BUFFSIZE
    about: Bytes of buffer between each pair of GPUs, best a power of two.
    type: integer
    min: 1
    values: {-2: the default}
    default: "4194304"
  - name: NCCL_NTHREADS
    about: GPU threads in each block.
    type: choice
    values: {64: "", 128: "", 256: "", 512: ""}
    unset: 512, or 256 on older GPUs
  - name: NCCL_MIN_NCHANNELS
    aliases: [NCCL_MIN_NRINGS]
    about: The fewest channels that NCCL uses.
    type: integer
    min: 0
    values: {-2: the default}
    unset: chosen from the machine
  - name: NCCL_MAX_NCHANNELS
    aliases: [NCCL_MAX_NRINGS]
    about: The most channels that NCCL uses.
    type: integer
    min: 1
    values: {-2: the default}
    unset: chosen from the machine
  - name: NCCL_MIN_CTAS
    about: The fewest thread blocks that a kernel uses.
    type: integer
    min: 1
    clamp: [0, 64]
  - name: NCCL_MAX_CTAS
    about: The most thread blocks that a kernel uses.
    type: integer
    min: 1
    clamp: [0, 64]
  - name: NCCL_NVLS_ENABLE
    about: Reduction in the NVLink switch.
    type: choice
    values: {0: "off", 1: "on", 2: where available}
    default: "2"
  - name: NCCL_MNNVL_ENABLE
    about: NVLink between nodes.
    type: choice
    values: {0: "off", 1: required, 2: where available}
  - name: NCCL_COLLNET_ENABLE
    about: 1 uses the CollNet plug-in, which reduces in the network.
    type: switch
    default: "0"
  - name: NCCL_CUMEM_ENABLE
    about: 1 allocates device memory with the cuMem functions.
    type: switch
    unset: on where available, from 2.19
  - name: NCCL_CUMEM_HOST_ENABLE
    about: 1 allocates host memory with the cuMem functions.
    type: switch
    unset: on where available, from 2.24
  - name: NCCL_RUNTIME_CONNECT
    about: 0 connects peers at start-up, not at their first call.
    type: switch
    default: "1"
  - name: NCCL_TOPO_FILE
    about: An XML description of the topology, read before detection.
    type: path
  - name: NCCL_TOPO_DUMP_FILE
    about: Where the detected topology is written, as XML.
    type: path
  - name: NCCL_IGNORE_CPU_AFFINITY
    about: 1 ignores the job's CPU affinity and follows the GPU's alone.
    type: switch
    default: "0"
  - name: NCCL_CHECK_POINTERS
    about: 1 checks the buffers of every call, at a cost in latency.
    type: switch
    default: "0"
  - name: NCCL_COMM_BLOCKING
    about: 1 makes every communicator blocking and 0 none, whatever the program asks for.
    type: switch
  - name: NCCL_COMM_SPLIT_SHARE_RESOURCES
    about: 1 lets a split communicator share its parent's resources.
    type: switch
    default: "0"
    note: They would share one abort flag too, so with it ccl makes each child from a new id, which shares nothing.
  - name: NCCL_LAUNCH_ORDER_IMPLICIT
    about: 1 makes the communicators of one GPU run in the order of their launches. From 2.26.
    type: switch
    default: "0"
  - name: NCCL_RAS_ENABLE
    about: 0 turns off the status service, which listens on port 28028.
    type: switch
    default: "1"
  - name: NCCL_HOSTID
    about: Replaces the host's identity. Ranks with different values pass as separate hosts.
    type: text
  - name: NCCL_MULTI_RANK_GPU_ENABLE
    about: 1 lets ranks share a GPU. Experimental, from 2.30.3.
    type: switch
    default: "0"
  - name: NCCL_PROXY_DUMP_SIGNAL
    about: The signal on which NCCL prints the state of its proxy thread.
    type: integer
    min: -1
  - name: NCCL_CONF_FILE
    about: The file of settings that NCCL reads in place of ~/.nccl.conf. From 2.23.
    type: path
    unset: .nccl.conf in the home folder
  - name: NCCL_DEBUG_TIMESTAMP_FORMAT
    about: The strftime pattern of the time in log lines, where %3f gives milliseconds and _ a space. From 2.26.
    type: text
    unset: date and time in square brackets
  - name: NCCL_DEBUG_TIMESTAMP_LEVELS
    about: The levels whose log lines begin with the time. From 2.26.
    type: list
    case: any
    values: {VERSION: "", WARN: "", INFO: "", ABORT: "", TRACE: "", ALL: ""}
    default: WARN
  - name: NCCL_SET_THREAD_NAME
    about: 1 names NCCL's threads, for debuggers and profilers.
    type: choice
    case: any
    values: {0: "", 1: "", "false": "", "true": "", F: "", T: ""}
    default: "0"
    note: Older releases read only the numbers.
  - name: NCCL_SOCKET_MAGIC
    about: The number with which NCCL's transport sockets greet each other. One for each job keeps jobs on shared hosts apart.
    type: unsigned
    unset: built in
  - name: NCCL_SOCKET_RETRY_CNT
    about: How often a refused or timed-out connection is tried again. From 2.24.
    type: integer
    min: 0
    default: "34"
  - name: NCCL_SOCKET_RETRY_SLEEP_MSEC
    about: Milliseconds before the first new try of a connection. The nth waits n times as long. From 2.24.
    type: integer
    min: 0
    default: "100"
  - name: NCCL_SOCKET_POLL_TIMEOUT_MSEC
    about: Milliseconds for which a socket may sleep in poll during start-up. With 0 it spins. From 2.28.
    type: integer
    min: 0
    default: "0"
  - name: NCCL_OOB_NET_ENABLE
    about: 1 runs the all-gather of start-up over NCCL's data network. From 2.23.
    type: switch
    default: "0"
  - name: NCCL_OOB_NET_IFNAME
    about: The adapter or interface for NCCL_OOB_NET_ENABLE. The first match is used.
    type: adapters
    members: 1
  - name: NCCL_UID_STAGGER_THRESHOLD
    about: The number of ranks for one unique id above which they take turns to contact its root. From 2.23.
    type: integer
    min: 1
    default: "256"
  - name: NCCL_UID_STAGGER_RATE
    about: Messages a second that the root gets while ranks take turns. From 2.23.
    type: integer
    min: 1
    default: "7000"
  - name: NCCL_TUNER_PLUGIN
    about: The plug-in that chooses algorithms, by suffix or file name, or none.
    type: text
    unset: libnccl-tuner.so, or else the network plug-in
  - name: NCCL_PROFILER_PLUGIN
    about: The profiler plug-in, by suffix or file name, or none. STATIC_PLUGIN looks in the program itself.
    type: text
    unset: libnccl-profiler.so, if there is one
  - name: NCCL_ENV_PLUGIN
    about: The plug-in that supplies NCCL's settings, by suffix or file name, or none. From 2.28.
    type: text
    unset: libnccl-env.so, if there is one
  - name: NCCL_IB_ADDR_FAMILY
    about: The IP version of the GID that NCCL picks when NCCL_IB_GID_INDEX is unset. From 2.21.
    type: choice
    case: exact
    values: {AF_INET: IPv4, AF_INET6: IPv6}
    default: AF_INET
  - name: NCCL_IB_ADDR_RANGE
    about: The subnet of the GID that NCCL picks when NCCL_IB_GID_INDEX is unset. From 2.21.
    type: subnet
    unset: any
  - name: NCCL_IB_ROCE_VERSION_NUM
    about: The RoCE version of the GID that NCCL picks when NCCL_IB_GID_INDEX is unset. From 2.21.
    type: choice
    values: {1: "", 2: ""}
    default: "2"
  - name: NCCL_IB_FIFO_TC
    about: The InfiniBand traffic class of the short messages that return credits. From 2.22.3.
    type: integer
    min: -1
    max: 255
    unset: NCCL_IB_TC
  - name: NCCL_IB_RETURN_ASYNC_EVENTS
    about: 1 stops InfiniBand transfers after a fatal event of the adapter. With 0 it is only logged. From 2.23.
    type: switch
    default: "1"
  - name: NCCL_IB_ADAPTIVE_ROUTING
    about: 1 sends in a way that lets switches route adaptively. NCCL_IB_SL must name a level that has it.
    type: choice
    values: {-2: the default, 0: "off", 1: "on"}
    unset: 1 on InfiniBand, 0 on RoCE
  - name: NCCL_IB_AR_THRESHOLD
    about: The size in bytes above which data goes in a message of its own, which can be routed adaptively.
    type: integer
    min: 0
    values: {-2: the default}
    default: "8192"
  - name: NCCL_IB_OOO_RQ
    about: 1 lets a queue pair use its posted receives in any order. From 2.30.
    type: switch
    default: "0"
  - name: NCCL_IB_SPLIT_DATA_ON_QPS
    about: 1 divides each message among a connection's queue pairs. With 0 they take turns.
    type: switch
    default: "0"
    note: The default was 1 in 2.18 and 2.19.
  - name: NCCL_IB_ECE_ENABLE
    about: 1 lets adapters agree on features such as congestion control as they connect (ECE). From 2.23.
    type: switch
    default: "1"
  - name: NCCL_IB_MERGE_NICS
    about: 1 treats the two ports of one adapter as one device. From 2.20.
    type: switch
    default: "1"
  - name: NCCL_IB_CUDA_SUPPORT
    about: 1 forced GPU Direct RDMA and 0 forbade it, before 2.4.
    type: switch
  - name: NCCL_NET_MERGE_POLICY
    about: Which nearby adapters may become one device. From 2.30.5.
    type: choice
    case: any
    values: {ALL: any, RAIL: those of one rail}
    default: ALL
  - name: NCCL_NETDEVS_POLICY
    about: How many of its NICs each GPU uses. AUTO shares them out within the communicator. From 2.28.
    type: quota
    case: any
    values: {AUTO: "", ALL: ""}
    default: AUTO
  - name: NCCL_NET_GDR_C2C
    about: 1 uses GPU Direct RDMA with a NIC on a CPU that has a chip-to-chip link to the GPU, whatever NCCL_NET_GDR_LEVEL says.
    type: switch
    default: "1"
    note: It came in 2.26, with the default 0.
  - name: NCCL_NET_SHARED_BUFFERS
    about: 1 gives all peers on other nodes one pool of buffers for Send and Recv, which saves memory.
    type: choice
    values: {-2: the default, 0: "off", 1: "on"}
    default: "1"
  - name: NCCL_NET_SHARED_COMMS
    about: 1 lets transfers that pass through another GPU share connections.
    type: switch
    default: "1"
  - name: NCCL_IGNORE_NET_MISMATCH
    about: 0 makes joining fail when ranks see different numbers of NICs. From 2.30.
    type: switch
    default: "1"
  - name: NCCL_IGNORE_COLLNET_MISMATCH
    about: 1 lets ranks join that see different numbers of CollNet devices. From 2.30.
    type: switch
    default: "0"
  - name: NCCL_COLLNET_NODE_THRESHOLD
    about: The fewest nodes on which CollNet is used.
    type: integer
    min: 0
    default: "2"
  - name: NCCL_P2P_DIRECT_DISABLE
    about: 1 keeps the GPUs of one process from reading and writing each other's user buffers.
    type: switch
    default: "0"
  - name: NCCL_P2P_NET_CHUNKSIZE
    about: Bytes in each network message of a Send or Recv, best a power of two.
    type: integer
    min: 1
    default: "131072"
  - name: NCCL_P2P_LL_THRESHOLD
    about: The most bytes for which Send and Recv use the LL protocol.
    type: integer
    min: 0
    default: "16384"
  - name: NCCL_P2P_PXN_LEVEL
    about: When Send and Recv reach a NIC through another GPU.
    type: choice
    values: {0: never, 1: when no PCI switch leads to that NIC, 2: always}
    default: "2"
  - name: NCCL_ALLOC_P2P_NET_LL_BUFFERS
    about: 1 gives each network connection of Send and Recv its own LL buffers, for lower latency and more memory.
    type: switch
    default: "0"
  - name: NCCL_PXN_C2C
    about: 1 lets a GPU reach a NIC through a GPU that has a chip-to-chip link on the way to it.
    type: switch
    default: "1"
    note: It came in 2.27, with the default 0.
  - name: NCCL_NVB_DISABLE
    about: 1 stops two GPUs of a node from using NVLink through a third.
    type: switch
    default: "0"
  - name: NCCL_MNNVL_UUID
    about: Replaces both halves of the NVLink fabric's id. From 2.25.
    type: integer
    unset: from the Fabric Manager
  - name: NCCL_MNNVL_CLIQUE_ID
    about: Replaces the id of the NVLink clique. Only ranks with the same one use NVLink between nodes. From 2.25.
    type: integer
    unset: from the Fabric Manager
  - name: NCCL_CTA_POLICY
    about: How sparingly kernels use thread blocks. The names need 2.29, and the numbers 2.27.
    type: flags
    case: any
    values: {DEFAULT: or 0, EFFICIENCY: or 1, ZERO: or 2}
    default: DEFAULT
  - name: NCCL_CGA_CLUSTER_SIZE
    about: Thread blocks in each cluster of a kernel, on sm90 and later. It overrides the program's choice.
    type: integer
    min: 0
    max: 8
    unset: chosen by NCCL
  - name: NCCL_MEM_SYNC_DOMAIN
    about: The memory synchronization domain of NCCL's kernels, on sm90 and later.
    type: choice
    values: {0: that of other kernels, 1: the remote one}
    default: "1"
  - name: NCCL_SET_STACK_SIZE
    about: 1 sets CUDA's stack size at start-up to what the largest kernel needs, so that loading one cannot hang.
    type: switch
    default: "0"
  - name: NCCL_LAUNCH_MODE
    about: How a process with several GPUs launches kernels. Deprecated since 2.9.
    type: choice
    case: any
    values: {PARALLEL: one by one, GROUP: as a cooperative group}
    default: PARALLEL
  - name: NCCL_LAUNCH_RACE_FATAL
    about: 1 makes it an error when two threads are seen to launch on one GPU at once. From 2.26.
    type: switch
    default: "1"
  - name: NCCL_LOCAL_REGISTER
    about: 0 makes ncclCommRegister do nothing. From 2.19.
    type: switch
    default: "1"
  - name: NCCL_GRAPH_REGISTER
    about: 1 registers the buffers of calls that a CUDA graph captures, which can save copies.
    type: switch
    default: "1"
  - name: NCCL_LEGACY_CUDA_REGISTER
    about: 1 also registers buffers from cudaMalloc, at the risk of a hang. From 2.24.
    type: switch
    default: "0"
  - name: NCCL_WIN_ENABLE
    about: 0 turns off the registration of memory as windows. From 2.27.
    type: switch
    default: "1"
  - name: NCCL_GRAPH_MIXING_SUPPORT
    about: 1 lets a communicator's calls be outstanding in several CUDA graphs, or in one and outside it, at once.
    type: switch
    default: "1"
  - name: NCCL_GRAPH_STREAM_ORDERING
    about: 0 leaves it to the program to keep captured kernels on one GPU from overlapping. From 2.30.
    type: switch
    default: "1"
  - name: NCCL_SYM_GIN_KERNELS_ENABLE
    about: 0 turns off the symmetric kernels in which the GPU itself drives the network. From 2.29.
    type: switch
    default: "1"
  - name: NCCL_IPC_USE_ABSTRACT_SOCKET
    about: 0 passes memory handles over sockets in the file system, which containers with separate networks can share. From 2.29.
    type: switch
    default: "1"
  - name: NCCL_CHECK_MODE
    about: How thoroughly each call's arguments are checked. From 2.29.7.
    type: choice
    case: any
    values: {DEFAULT: no further checks, DEBUG_LOCAL: on each rank, DEBUG_GLOBAL: also between ranks}
    default: DEFAULT
  - name: NCCL_CHECKS_DISABLE
    about: 1 skipped the checks of each call's arguments. Deprecated since 2.2.12, for NCCL_CHECK_POINTERS.
    type: switch
    default: "0"
  - name: NCCL_RAS_ADDR
    about: Where the status service listens. Jobs that share a host each need their own. From 2.24.
    type: endpoint
    default: localhost:28028
  - name: NCCL_RAS_TIMEOUT_FACTOR
    about: Multiplies all of the status service's time limits. From 2.24.
    type: integer
    min: 1
    default: "1"
  - name: NCCL_SINGLE_RING_THRESHOLD
    about: The size in bytes below which one ring was used, before 2.3.
    type: integer
  - name: NCCL_LL_THRESHOLD
    about: The size in bytes below which the LL protocol was used, before 2.5.
    type: integer
  - name: NCCL_TREE_THRESHOLD
    about: The size in bytes below which trees were used, in 2.4.
    type: integer
undocumented:
  integer: [
    NCCL_ALLGATHERV_ENABLE, NCCL_CHUNK_SIZE, NCCL_COMM_SHRINK_SHARE_RESOURCES, NCCL_CONNECT_ROUND_MAX_PEERS, NCCL_DEV_API_JIT,
    NCCL_DISABLE_MEM_MANAGER, NCCL_ELASTIC_BUFFER_REGISTER, NCCL_ENABLE_VERSION_CHECK, NCCL_GDAKI_USE_RELIABLE_DB,
    NCCL_GDRCOPY_ENABLE, NCCL_GDRCOPY_FIFO_ENABLE, NCCL_GDRCOPY_FLUSH_ENABLE, NCCL_GDRCOPY_SYNC_ENABLE, NCCL_GDR_FLUSH_DISABLE,
    NCCL_GIN_ENABLE, NCCL_GIN_ERROR_QUERY_SEC, NCCL_GIN_GDAKI_MAX_DEST_RD_ATOMIC, NCCL_GIN_GDAKI_MAX_QP_RD_ATOMIC,
    NCCL_GIN_GDAKI_NIC_HANDLER, NCCL_GIN_GDAKI_QP_DEPTH, NCCL_GIN_IB_TC, NCCL_GIN_NCONNECTIONS, NCCL_GIN_PLUGIN_REF_COUNT,
    NCCL_GIN_PROXY_QUEUE_SIZE, NCCL_GIN_TYPE, NCCL_GRAPH_DUMP_FILE_RANK, NCCL_GRAPH_HELPER_DISABLE, NCCL_GROUP_CUDA_STREAM,
    NCCL_IB_DATA_DIRECT, NCCL_IB_DEVICE_PCI_ORDER, NCCL_IB_MERGE_VFS, NCCL_IB_MQP_RETRY_ALL, NCCL_IB_MQP_RETRY_CNT,
    NCCL_IB_MQP_RETRY_SLEEP_MSEC, NCCL_IB_PKEY, NCCL_IB_PREPOST_RECEIVE_WORK_REQUESTS, NCCL_IB_QUERY_PORT_SPEED,
    NCCL_IB_RECEIVER_SIDE_MATCHING_SCHEME, NCCL_IB_RESILIENCY_PORT_FAILOVER, NCCL_IB_RESILIENCY_PORT_FAILOVER_MAX_ATTEMPTS,
    NCCL_IB_RESILIENCY_PORT_FAILOVER_PROBE_DELAY, NCCL_IB_RESILIENCY_PORT_RECOVERY, NCCL_IB_RESILIENCY_PORT_RECOVERY_ACK_TIMEOUT,
    NCCL_IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_BATCH_INTERVAL, NCCL_IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_BATCH_SIZE,
    NCCL_IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_SEQUENCE_SIZE, NCCL_IB_RESILIENCY_PORT_RECOVERY_ALIVE_MSG_TIMEOUT,
    NCCL_IB_RESILIENCY_PORT_RECOVERY_ATTEMPTS_MAX, NCCL_IB_RESILIENCY_PORT_RECOVERY_START_DELAY, NCCL_IB_ROUTABLE_FLID_GID_INDEX,
    NCCL_IB_SUBNET_AWARE_ROUTING, NCCL_IB_SUBNET_PREFIX_LEN, NCCL_IB_USE_INLINE, NCCL_IB_WARN_RAIL_LOCAL,
    NCCL_IGNORE_DISABLED_P2P, NCCL_L1_SHARED_MEMORY_CARVEOUT, NCCL_LL128_BUFFSIZE, NCCL_LL128_C2C, NCCL_LL128_NTHREADS,
    NCCL_LL_BUFFSIZE, NCCL_LSA_TEAM_SIZE, NCCL_MAX_P2P_NCHANNELS, NCCL_MIN_P2P_NCHANNELS, NCCL_MLOPART_RDMA_ENABLE,
    NCCL_MNNVL_CROSS_CLIQUE, NCCL_MNNVL_RAIL_PER_HOST, NCCL_MNNVL_SCATTER_NETS_ENABLE, NCCL_MULTI_SEGMENT_REGISTER,
    NCCL_NCHANNELS_PER_NET_PEER, NCCL_NET_DISABLE_INTRA, NCCL_NET_FORCE_FLUSH, NCCL_NET_GDR_MLOPART,
    NCCL_NET_OPTIONAL_RECV_COMPLETION, NCCL_NET_OVERHEAD, NCCL_NET_PLUGIN_REF_COUNT, NCCL_NUM_RMA_CTX, NCCL_NVB_PRECONNECT,
    NCCL_NVLINK_UTIL_CENTRIC_SCHED_ENABLE, NCCL_NVLSTREE_MAX_CHUNKSIZE, NCCL_NVLS_CHUNKSIZE, NCCL_NVLS_NCHANNELS,
    NCCL_NVTX_DISABLE, NCCL_P2P_EPOCH_ENABLE, NCCL_P2P_MAX_PEERS, NCCL_P2P_NVL_CHUNKSIZE, NCCL_P2P_PCI_CHUNKSIZE,
    NCCL_P2P_PER_CHANNEL_NET_BW, NCCL_P2P_READ_ENABLE, NCCL_P2P_SCHEDULE_GROUP_SIZE, NCCL_P2P_USE_CUDA_MEMCPY, NCCL_PAT_ENABLE,
    NCCL_PROGRESS_APPENDOP_FREQ, NCCL_PROXY_APPEND_BATCH_SIZE, NCCL_REPORT_CONNECT_PROGRESS, NCCL_RMA_DISABLE,
    NCCL_RMA_PLUGIN_REF_COUNT, NCCL_RMA_PROXY_DUMP_SIGNAL, NCCL_RMA_PROXY_QUEUE_SIZE, NCCL_SET_CPU_STACK_SIZE,
    NCCL_SHADOW_MEMPOOL_MAX_SIZE, NCCL_SHM_LOCALITY, NCCL_SINGLE_PROC_MEM_REG_ENABLE, NCCL_SOCKET_INLINE,
    NCCL_SOCKET_MIN_TASKSIZE, NCCL_SOCKET_RCVBUF, NCCL_SOCKET_SNDBUF, NCCL_SYM_CE_THRESHOLD, NCCL_SYM_CTAS, NCCL_SYM_NOWIN_ENABLE,
    NCCL_SYM_REUSE_SYSMEM_HANDLES, NCCL_SYM_RS_GIN_CHUNK_SIZE, NCCL_SYM_TMA_ENABLE, NCCL_TOPO_DUMP_FILE_RANK,
    NCCL_TOPO_SPLIT_MLOPART, NCCL_UNPACK_DOUBLE_NCHANNELS, NCCL_WIN_STRIDE, NCCL_WORK_ARGS_BYTES, NCCL_WORK_FIFO_BYTES]
  text: [
    NCCL_COMM_ID, NCCL_GIN_PLUGIN, NCCL_GRAPH_DUMP_FILE, NCCL_GRAPH_FILE, NCCL_IBVERBS_LIB, NCCL_NET_FORCE_MERGE,
    NCCL_NET_MERGE_LEVEL, NCCL_NO_CACHE, NCCL_PARAM_DUMP_ALL, NCCL_PROXY_CPUSET, NCCL_RMA_PLUGIN, NCCL_SYM_KERNEL,
    NCCL_THREAD_THRESHOLDS, NCCL_WARN_ENABLE_DEBUG_INFO]

conflicts:
  - when: [NCCL_MIN_NCHANNELS > NCCL_MAX_NCHANNELS]
    text: the minimum is above NCCL_MAX_NCHANNELS
  - when: [NCCL_MIN_CTAS > NCCL_MAX_CTAS]
    text: the minimum is above NCCL_MAX_CTAS
  - when: [NCCL_P2P_LEVEL = NVL XGMI PIX PXB PHB SYS, NCCL_P2P_DISABLE = 1]
    text: it has no effect, since NCCL_P2P_DISABLE=1 turns peer-to-peer transfers off
  - when: [NCCL_COMM_BLOCKING = 1]
    text: ccl chooses the mode itself; before NCCL 2.22 and RCCL 2.26, a blocking call that waits for a lost peer cannot be aborted
  - when: [NCCL_COMM_BLOCKING = 0]
    text: ccl chooses the mode itself; from NCCL 2.23, a non-blocking communicator starts a thread for every call
  - when: [NCCL_PROXY_DUMP_SIGNAL > 0]
    text: NCCL then installs a signal handler that can crash a Go program
  - when: [NCCL_GRAPH_STREAM_ORDERING = 0, NCCL_GRAPH_MIXING_SUPPORT = 1]
    text: NCCL does not support this together with NCCL_GRAPH_MIXING_SUPPORT=1
