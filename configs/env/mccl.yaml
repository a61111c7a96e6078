title: MCCL
source: MetaX, MCCL manual, chapter 4 (environment variables)
prefixes: [MCCL_, MACA_]
integers: c
variables:
  # Function
  - name: MCCL_DISABLE_OPTIC_LINK
    about: 1 turns off the MetaXLink connections between C500X machines, in software.
    type: switch
    default: "0"
    note: Use it once those links have trained; traffic then behaves as if they never had.
  - name: MCCL_FAST_WRITE_BACK
    about: Fast write-back of cache lines at MCCL's memory barriers. Any value but -2 turns it on, 0 too.
    type: integer
    values: {-2: "off"}
    default: "-2"
  - name: MCCL_EARLY_WRITE_BACK
    about: The amount of data above which the L2 cache is written back.
    type: integer
    values: {-2: no write-back}
    default: "-2"
  - name: MCCL_GROUP_WRITE_BACK
    about: Whether channels form groups that share one memory barrier. The sense is reversed.
    type: choice
    values: {0: grouped, 1: not grouped}
    default: "1"
  - name: MCCL_DISABLE_MULTI_NODE_FABRIC
    about: 1 leaves the optical links between two Dragonfly machines unused.
    type: switch
    default: "0"
  - name: MCCL_BUFFSIZE
    about: Bytes of buffer between each pair of GPUs under the Simple protocol, best a power of two.
    type: integer
    min: 1
    values: {-2: the default}
    default: "8388608"
  - name: MCCL_DISABLE_CACHEABLE_BUFFER
    about: Whether the RWK buffer is used.
    type: choice
    values: {0: not used, 1: used}
    default: "0"
    note: These are the manual's meanings, although the name suggests the opposite.
  - name: MCCL_THRESHOLD_TO_USE_CACHEABLE_BUFFER
    about: Bytes above which the Simple protocol uses the RWK buffer, best a power of two.
    type: integer
    min: 0
    values: {-1: "134217728 (128 MiB), or 536870912 (512 MiB) on a Dragonfly node"}
    default: "-1"
  - name: MCCL_THRESHOLD_TO_USE_CACHEABLE_BUFFER_P2P
    about: Bytes above which Simple point-to-point transfers use the RWK buffer, best a power of two.
    type: integer
    min: 0
    values: {-1: 134217728 (128 MiB)}
    default: "-1"
  - name: MCCL_PCIE_BUFFER_MODE
    about: Which links carry traffic between cards.
    type: choice
    values: {-1: chosen from the topology, 0: MetaXLink first, 1: MetaXLink and PCIe, 2: PCIe only}
    default: "-1"
  - name: MCCL_TUNING_MODEL
    about: The latency and bandwidth model by which algorithms are chosen.
    type: choice
    values: {5: advised for one node, 6: advised for several nodes}
    default: "5"
  - name: MCCL_PROTO
    about: The protocols that MCCL may use.
    type: list
    case: any
    values: {LL: "", LL128: "", Simple: ""}
    default: LL,LL128,Simple
    note: The default holds where the platform has all three. Set it only to rule out a suspect protocol; LL128 can corrupt data on a platform that lacks it.
  - name: MCCL_ALGO
    about: The algorithms that MCCL may use.
    type: list
    case: any
    values: {Tree: "", Ring: "", Collnet: "", CollnetDirect: "", CollnetChain: ""}
    default: Tree,Ring,CollnetDirect,CollnetChain
  - name: MCCL_DMABUF_ENABLE
    about: 1 registers GPU Direct RDMA buffers through Linux dma-buf.
    type: switch
    default: "1"
    note: It turns itself off if the kernel or a driver lacks dma-buf.
  - name: MCCL_EXT_CCL_ENABLE
    about: 1 allows training together with other vendors' GPUs.
    type: switch
    default: "0"
  - name: MCCL_HC_PLUGIN
    about: The plug-in library through which MetaX GPUs talk to another vendor's.
    type: path
    default: /opt/maca/libmxccl.so
  - name: MCCL_RINGS
    about: Rings of your own, over fixed GPU numbers.
    type: rings

  # Performance
  - name: MCCL_ENABLE_FC
    about: 1 allows the FC algorithm.
    type: switch
    default: "1"
  - name: MCCL_ENABLE_FC8_OAM
    about: 1 allows the FC algorithm on the 8-card OAM topology.
    type: switch
    default: "1"
  - name: MCCL_FC_BYTE_LIMIT
    about: The most bytes for which the FC algorithm is used.
    type: unsigned
    default: "4294967296"
  - name: MCCL_FC_MAX_BLOCKS
    about: The most blocks that the FC algorithm uses.
    type: integer
    min: 1
    values: {0: chosen by the algorithm}
    default: "32"
  - name: MCCL_FC_DISABLE_REMOTE_READ
    about: 1 turns off the remote-read form of the FC algorithm.
    type: switch
    default: "1"
  - name: MCCL_FC_BYTE_LIMIT_DRAGONFLY
    about: The most bytes for which the layered FC algorithm is used on Dragonfly.
    type: unsigned
    default: "2097152"
  - name: MCCL_FC_MTLK_BLOCKS
    about: The most blocks for the MetaXLink stage of the layered FC8 algorithm.
    type: unsigned
    values: {0: chosen by the algorithm}
    default: "0"
  - name: MCCL_LIMIT_RING_LL_THREADTHRESHOLDS
    about: 1 applies the thread threshold limit to the Ring algorithm under the LL protocol.
    type: switch
    default: "1"
  - name: MCCL_CROSS_NIC
    about: Whether one ring or tree may use different NICs on different nodes.
    type: choice
    values:
      0: the same NIC, for networks with a switch for each rail and slow links between rails
      1: any NIC, for networks where all NICs meet at one switch
      2: the same NIC, unless another is faster
    default: "2"
    note: It has no effect with one NIC. Even under 0, nodes with different sets of GPUs may cross NICs.
  - name: MCCL_MIN_NCHANNELS
    aliases: [MCCL_MIN_NRINGS]
    about: The fewest channels that MCCL uses. More channels take more GPU blocks.
    type: integer
    clamp: [0, 64]
    values: {-2: the default}
    default: "2"
    note: In a heterogeneous topology the ceiling is 32.
  - name: MCCL_MAX_NCHANNELS
    aliases: [MCCL_MAX_NRINGS]
    about: The most channels that MCCL uses. Fewer channels take fewer GPU blocks.
    type: integer
    min: 1
    clamp: [0, 64]
    values: {-2: the default}
    default: "32"
    note: In a heterogeneous topology the ceiling is 32. A larger MCCL_MIN_NCHANNELS wins.
  - name: MCCL_RING_TP8_MODE
    about: Declares a Dragonfly TP8 topology and picks a built-in set of rings.
    type: choice
    values:
      0: no built-in rings
      1: 8 optical rings
      2: 8 optical and 3 PCIe rings
      3: 16 optical, 6 RC and 8 RoCE rings
      4: 16 optical and 6 RC rings
    default: "0"
  - name: MCCL_NET_DISABLE_INTRA
    about: 0 lets traffic within a node prefer the NIC where that beats P2P and shared memory.
    type: switch
    default: "1"
  - name: MCCL_PXN_DISABLE
    about: 1 turns off PXN, which reaches a distant NIC over MetaXLink and another GPU.
    type: switch
    default: "0"
  - name: MCCL_MIN_P2P_NCHANNELS
    about: The fewest channels for point-to-point transfers.
    type: integer
    default: "1"
  - name: MCCL_MAX_P2P_NCHANNELS
    about: The most channels for point-to-point transfers.
    type: integer
    default: "64"
  - name: MCCL_P2P_NCHANNELS
    about: The number of channels for point-to-point transfers.
    type: integer
    default: "12"
  - name: MCCL_TUNING_FILE
    about: A tuning configuration to read.
    type: path
    default: /opt/maca/etc/tuning.cfg
  - name: MCCL_TOPO_FILE
    about: An XML description of all or part of the topology, read before detection.
    type: path
    default: /var/run/metax/topo.xml
    note: The default is read only if it exists.
  - name: MCCL_TOPO_DUMP_FILE
    about: Where the detected topology is written, as XML. An existing file is overwritten.
    type: path
    unset: the same as MCCL_TOPO_FILE
  - name: MCCL_P2P_DISABLE
    about: 1 turns off peer-to-peer transfers over PCIe and MetaXLink.
    type: switch
    default: "0"
  - name: MCCL_P2P_LEVEL
    about: The greatest distance between two GPUs at which they use peer-to-peer transfers.
    type: level
    values: &levels
      LOC: never
      MetaXLink: joined by MetaXLink
      PIX: on one PCI switch
      PXB: joined by PCI switches
      PHB: on one NUMA node, through the CPU
      SYS: also across NUMA nodes
    unset: chosen from the machine
    note: &legacy The legacy integers are 0 LOC, 1 PIX, 2 PXB, 3 PHB and 4 or more SYS; MetaXLink has none. Prefer the names, as the numbers may change.
  - name: MCCL_DF16_RINGS
    about: The base rings of the 16-card Dragonfly topology, by device id.
    type: rings
    members: 16
    default: "0 4 7 3 6 2 1 5 15 11 8 12 9 13 14 10|3 7 4 0 5 1 2 6 12 8 11 15 10 14 13 9|4 3 0 7 2 5 6 1 11 12 15 8 13 10 9 14|7 0 3 4 1 6 5 2 8 15 12 11 14 9 10 13|10 14 13 9 8 11 15 5 1 2 6 3 7 4 0|9 13 14 10 15 11 8 12 6 2 1 5 0 7 3|14 9 10 13 8 15 12 11 1 6 5 2 7 0 3 4|13 10 9 14 11 12 15 8 2 5 6 1 4 3 0 7"
    note: In the manual's default, two rings have only 15 members; ring 5 lacks GPU 12 and ring 6 lacks GPU 4. It is recorded here as printed.
  - name: MCCL_IGNORE_CPU_AFFINITY
    about: 1 ignores the job's CPU affinity and follows the GPU's alone.
    type: switch
    default: "0"
  - name: MCCL_RUNTIME_CONNECT
    about: Which algorithms get buffers.
    type: choice
    values: {0: all of them, 1: only those in use}
    default: "1"
  - name: MCCL_HFC_EP4_KERNEL_LIMIT
    about: The largest AlltoAll among 4 machines of one card each, on a Dragonfly switch, that takes the ep4 kernel and not send/recv.
    type: integer
    min: 0
    default: "524288"
  - name: MCCL_HFC_EP8_KERNEL_LIMIT
    about: The largest AlltoAll among 8 machines of one card each, on a Dragonfly switch, that takes the ep8 kernel and not send/recv.
    type: integer
    min: 0
    default: "524288"

  # Network
  - name: MCCL_SHM_DISABLE
    about: 1 turns off shared memory, so that CPU sockets talk over the network.
    type: switch
    default: "0"
  - name: MCCL_IB_GID_INDEX
    about: The GID index under RoCE.
    type: integer
    min: -1
    default: "-1"
  - name: MCCL_IB_DISABLE
    about: 1 uses IP sockets in place of InfiniBand and RoCE.
    type: switch
    default: "0"
  - name: MCCL_SOCKET_FAMILY
    about: Keeps MCCL to one IP version.
    type: choice
    values: {AF_INET: IPv4, AF_INET6: IPv6}
  - name: MCCL_SOCKET_IFNAME
    about: The IP interfaces to use.
    type: interfaces
  - name: MCCL_IB_HCA
    about: The RDMA adapters to use.
    type: adapters
    members: 1
  - name: MCCL_NET_GDR_LEVEL
    about: The greatest distance between a GPU and a NIC at which they use GPU Direct RDMA.
    type: level
    values: *levels
    unset: chosen from the machine
    note: *legacy

  # Debugging
  - name: MCCL_DEBUG
    about: How much MCCL logs. Each level includes those before it.
    type: choice
    case: any
    values:
      0: the same as NONE
      NONE: nothing
      VERSION: the library's version
      WARN: errors
      INFO: debugging detail
      ABORT: fatal errors
      TRACE: every function call
    default: "0"
  - name: MCCL_DEBUG_SUBSYS
    about: The parts of MCCL that log.
    type: list
    case: any
    values:
      0: none
      INIT: start-up
      COLL: collectives
      P2P: peer-to-peer transport
      SHM: shared-memory transport
      NET: network transport
      GRAPH: topology detection and search
      TUNING: choice of algorithm and protocol
      ENV: environment variables
      ALLOC: memory allocation
      CALL: function calls
      DATA: the data transferred
      ALL: everything
    default: "0"
  - name: MCCL_DEBUG_FILE
    about: The log file, in whose name %h is the host and %p the process id.
    type: path
    unset: $HOME/mxlog/mccl.PID.TIMESTAMP.log

  # User-mode driver
  - name: FORCE_ACTIVE_WAIT
    about: How the host CPU waits for an event or a stream.
    type: choice
    values:
      -1: yields where it can, which lowers the load with many streams
      0: blocks
      1: spins gently
      2: spins hard
      3: spins hardest
    default: "0"
  - name: MACA_LAUNCH_BLOCKING
    about: Makes kernel launches synchronous, for debugging.
    type: choice
    values: {0: asynchronous, 1: synchronous, 2: synchronous with a sleep between kernels}
    default: "0"
  - name: MACA_VISIBLE_DEVICES
    about: The GPUs that the program sees, in order.
    type: devices
    unset: all
    note: mx-smi shows the node ids and mx-smi -L the UUIDs. Socket ids exist only on Dragonfly servers, as mgpu_id under /sys/class/mxcd/mxcd/layout/nodes.
  - name: MACA_DEVICE_ORDER
    about: How GPUs are numbered.
    type: choice
    values: {FASTEST_FIRST: from the fastest to the slowest, PCI_BUS_ID: by ascending PCI bus id}
    default: FASTEST_FIRST
  - name: MXLOG_LEVEL
    about: How much the MXMACA user-mode driver logs.
    type: choice
    values: {verbose: "", debug: "", info: "", warn: "", err: "", critical: "", "off": ""}
    default: err
    note: A debug build of the driver defaults to debug.
  - name: MACA_LAUNCH_MODE
    about: Which caches are flushed after each GPU task.
    type: choice
    values: {0: L1 and L2, 1: L1 but not VL1S, 2: SL1 but neither VL1 nor L2}
    default: "0"
    note: MetaX is still validating this, and plans to make 1 the default.
  - name: MACA_MPS_MODE
    about: Whether processes share the GPU's hardware queues.
    type: choice
    values: {0: each process keeps the queues that it gets, 1: processes may share a queue}
    default: "0"
  - name: MACA_DIRECT_DISPATCH
    about: Which thread hands a stream's tasks to the hardware.
    type: choice
    values: {0: an extra thread for each stream, 1: "the application's own, which costs less CPU with many streams"}
    default: "0"
    note: MetaX plans to make 1 the default.

  # Tools
  - name: MX_TRACER_ENABLED_MCPTI
    about: Whether the MCCL tests time MCCL's kernels.
    type: choice
    values: {"ON": "", "OFF": ""}
    default: "OFF"
  - name: MCCL_OPTIMIZATION_A2A
    about: 1 makes the MCCL tests call mcclAllToAll for all-to-all.
    type: switch
    default: "0"
  - name: P2P_MODE
    about: The directions that TransferBench measures.
    type: choice
    values: {0: one way, 1: one way and both ways}
    default: "0"
others: [MCCL_LL_BUFFSIZE]

conflicts:
  - when: [MCCL_MIN_NCHANNELS > MCCL_MAX_NCHANNELS]
    text: the minimum is above MCCL_MAX_NCHANNELS, so MCCL raises the maximum to it
  - when: [MCCL_MIN_P2P_NCHANNELS > MCCL_MAX_P2P_NCHANNELS]
    text: the minimum is above MCCL_MAX_P2P_NCHANNELS
  - when: [MCCL_MIN_NCHANNELS > 32, MCCL_EXT_CCL_ENABLE = 1]
    text: in a heterogeneous topology (MCCL_EXT_CCL_ENABLE=1) MCCL clamps it to 32
  - when: [MCCL_MAX_NCHANNELS > 32, MCCL_EXT_CCL_ENABLE = 1]
    text: in a heterogeneous topology (MCCL_EXT_CCL_ENABLE=1) MCCL clamps it to 32
  - when: [MCCL_P2P_LEVEL = MetaXLink PIX PXB PHB SYS, MCCL_P2P_DISABLE = 1]
    text: it has no effect, since MCCL_P2P_DISABLE=1 turns peer-to-peer transfers off
