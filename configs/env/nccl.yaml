title: NCCL
source: NVIDIA/nccl 2.30, docs/userguide/source/env.rst and src
prefixes: [NCCL_]
integers: c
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
others: [NCCL_ENV_PLUGIN, NCCL_LL_BUFFSIZE, NCCL_NVB_DISABLE, NCCL_PAT_ENABLE]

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
