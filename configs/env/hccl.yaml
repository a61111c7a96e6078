title: HCCL
source: cann/hccl 9.2, docs/zh/user_guide/hccl_env and src/common/alg_env_config.cc
prefixes: [HCCL_]
integers: digits
variables:
  - name: HCCL_OP_EXPANSION_MODE
    about: The engine that expands and runs collectives.
    type: mode
    case: exact
    values:
      HOST: the host CPU (Atlas 300I Duo, A2; discouraged on the A3 and gone from it in 9.2)
      HOST_TS: the host CPU and the device's task scheduler (A2, from 8.5)
      AI_CPU: the device's AI CPU (Duo, A3; A2 from 9.2; on the 950 an old name for AICPU_TS)
      AICPU_TS: the AI CPU and the device's scheduler (950)
      AICPU_CacheDisable: the AI CPU without its cache of expanded calls (A3 from 9.2, 950)
      AIV: the vector cores, for inference (A2, A3, 950)
      CCU_MS: the collective unit, through its on-chip buffer (950DT)
      CCU_SCHED: the collective unit as a scheduler (950)
    unset: HOST on the Duo and A2, AI_CPU on the A3, AICPU_TS on the 950
    note: HCCL silently leaves the mode for a call outside its rules; ccl caps --mode shows which. The manual promises the default for an unknown value, but the parser fails.
  - name: HCCL_DETERMINISTIC
    about: Makes reductions repeatable.
    type: choice
    case: any
    values: {"false": "", "true": the same result on every run, strict: also a fixed order of reduction}
    default: "false"
    note: Not on the Atlas 300I Duo. The 950, and the A3 under AI_CPU, are always deterministic. strict covers AllReduce and ReduceScatter (on the A2 also ReduceScatterV) in INF/NaN mode. It needs a symmetric layout on the A2 and A3, and 3 ranks on the A3 and 950; the A3 only sums floats with it, and the 950 moves to AI CPU.
  - name: HCCL_CONNECT_TIMEOUT
    about: Seconds to wait for links to be set up. The real wait is 20 s longer.
    type: integer
    min: 120
    max: 7200
    default: "120"
  - name: HCCL_EXEC_TIMEOUT
    about: Seconds that a device waits for the others in a call; 0 is no limit.
    type: seconds
    min: 0
    max: 2147483647
    default: "1836"
    note: Only AIV takes hundredths; there the default and the ceiling are 1091, and 0 means 1091. The CCU modes go up to 65535. The Atlas 300I Duo takes 1 to 17340, rounded down to a multiple of 68 and at least 68.
  - name: HCCL_BUFFSIZE
    about: Megabytes of shared buffer. Each communicator holds twice as much.
    type: integer
    min: 1
    default: "200"
  - name: HCCL_ALGO
    about: The algorithms between servers (level1) and between supernodes (level2).
    type: levels
    case: exact
    keys:
      level0: [NA]
      level1: [ring, H-D_R, NHR, NHR_V1, NB, AHC, pipeline, pairwise]
      level2: [ring, H-D_R, NHR, NB, pipeline]
    calls: [allreduce, allgather, reducescatter, broadcast, reduce, scatter, alltoall]
    unset: chosen by HCCL
    note: The Ascend 950 has only NHR.
  - name: HCCL_IF_IP
    about: The host address for setting up. It overrides HCCL_SOCKET_IFNAME.
    type: address
  - name: HCCL_SOCKET_IFNAME
    about: The host interfaces for setting up.
    type: interfaces
    unset: the first by name, with docker and lo last
  - name: HCCL_SOCKET_FAMILY
    about: The IP version of the host interface.
    type: choice
    values: {AF_INET: IPv4, AF_INET6: IPv6}
    default: AF_INET
  - name: HCCL_IF_BASE_PORT
    about: The first of the 32 host ports that HCCL uses.
    type: integer
    min: 1024
    max: 65520
    default: "60000"
  - name: HCCL_HOST_SOCKET_PORT_RANGE
    about: The host ports that HCCL uses. It overrides HCCL_IF_BASE_PORT.
    type: ports
  - name: HCCL_NPU_SOCKET_PORT_RANGE
    about: The NPU ports that HCCL uses.
    type: ports
    unset: port 16666
  - name: HCCL_INTRA_PCIE_ENABLE
    about: 1 uses PCIe within a server.
    type: switch
    default: "1"
    note: &intra HCCL_INTRA_PCIE_ENABLE and HCCL_INTRA_ROCE_ENABLE may not both be 1, and neither may be set to 0 alone.
  - name: HCCL_INTRA_ROCE_ENABLE
    about: 1 uses RoCE within a server.
    type: switch
    default: "0"
    note: *intra
  - name: HCCL_INTER_HCCS_DISABLE
    about: The links between the servers of a supernode.
    type: choice
    case: any
    values: {"FALSE": HCCS, "TRUE": RoCE}
    default: "FALSE"
  - name: HCCL_RDMA_TC
    about: The RDMA traffic class.
    type: integer
    min: 0
    max: 255
    step: 4
    default: "132"
  - name: HCCL_RDMA_SL
    about: The RDMA service level.
    type: integer
    min: 0
    max: 7
    default: "4"
  - name: HCCL_RDMA_TIMEOUT
    about: The n of the RDMA retransmission timeout, 4.096 us x 2^n.
    type: integer
    min: 5
    max: 24
    default: "20"
    note: The Atlas A2 and A3 go up to 20 only.
  - name: HCCL_RDMA_RETRY_CNT
    about: How often RDMA retransmits.
    type: integer
    min: 1
    max: 7
    default: "7"
  - name: HCCL_RDMA_QPS_PER_CONNECTION
    about: Queue pairs between two ranks.
    type: integer
    min: 1
    max: 32
    default: "1"
  - name: HCCL_MULTI_QP_THRESHOLD
    about: The fewest kilobytes that each of several queue pairs carries.
    type: integer
    min: 1
    max: 8192
    default: "512"
  - name: HCCL_OP_RETRY_ENABLE
    about: On the Atlas A3, whether a failed call is run again between servers (L1) and between supernodes (L2).
    type: pairs
    case: exact
    ranges: {L0: [0, 1], L1: [0, 1], L2: [0, 1]}
    default: L1:0,L2:0
    note: L0 is accepted and has no effect.
  - name: HCCL_OP_RETRY_PARAMS
    about: On the Atlas A3, the number of retries, and the milliseconds before the first and between them.
    type: pairs
    ranges: {MaxCnt: [1, 10], HoldTime: [0, 60000], IntervalTime: [0, 60000]}
    default: MaxCnt:1,HoldTime:5000,IntervalTime:1000
  - name: HCCL_WHITELIST_DISABLE
    about: 0 checks peers against HCCL_WHITELIST_FILE.
    type: switch
    default: "1"
  - name: HCCL_WHITELIST_FILE
    about: The list of permitted peers.
    type: path
  - name: HCCL_ENTRY_LOG_ENABLE
    about: 1 logs each call, under $HOME/ascend/log.
    type: switch
    default: "0"
  - name: HCCL_DIAGNOSE_ENABLE
    about: 1 keeps detail for diagnosing failures, under $HOME/ascend/log.
    type: switch
    default: "0"
  - name: ASCEND_COREDUMP_SIGNAL
    about: With none, CANN installs no signal handlers to dump its stack.
    type: text
    note: ccl sets it to none if it is unset, and in any case puts Go's handlers back after loading CANN.

conflicts:
  - when: [HCCL_OP_EXPANSION_MODE = AIV, HCCL_DETERMINISTIC = true strict]
    except: [hccl-950]
    text: HCCL_DETERMINISTIC takes priority, so calls may silently leave AIV
  - when: [HCCL_OP_EXPANSION_MODE = AIV CCU_MS CCU_SCHED, HCCL_DETERMINISTIC = strict]
    only: [hccl-950]
    text: HCCL_DETERMINISTIC=strict moves reductions to AI CPU
  - when: [HCCL_DETERMINISTIC = true strict]
    only: [hccl-duo]
    text: the Atlas 300I Duo has no deterministic computing
  - when: [HCCL_BUFFSIZE < 16, HCCL_OP_EXPANSION_MODE = AIV]
    except: [hccl-a3, hccl-950]
    text: below 16, AllReduce on the Atlas A2 silently leaves AIV
  - when: [HCCL_EXEC_TIMEOUT > 1091, HCCL_OP_EXPANSION_MODE = AIV]
    text: under AIV, HCCL waits 1091 s at most
  - when: [HCCL_EXEC_TIMEOUT = 0, HCCL_OP_EXPANSION_MODE = AIV]
    text: under AIV, 0 means 1091 s and not for ever
  - when: [HCCL_EXEC_TIMEOUT > 65535, HCCL_OP_EXPANSION_MODE = CCU_MS CCU_SCHED]
    severity: error
    text: the CCU modes take 0 to 65535
  - when: [HCCL_EXEC_TIMEOUT > 17340]
    only: [hccl-duo]
    severity: error
    text: the Atlas 300I Duo takes 1 to 17340
  - when: [HCCL_EXEC_TIMEOUT < 1]
    only: [hccl-duo]
    severity: error
    text: the Atlas 300I Duo takes 1 to 17340
  - when: [HCCL_RDMA_TIMEOUT > 20]
    only: [hccl-a2, hccl-a3]
    severity: error
    text: the Atlas A2 and A3 take 5 to 20
  - when: [HCCL_RDMA_TIMEOUT > 20]
    except: [hccl-duo, hccl-a2, hccl-a3]
    text: only the Atlas 300I Duo is known to take more than 20
  - when: [HCCL_INTRA_ROCE_ENABLE = 1, HCCL_INTRA_PCIE_ENABLE = 1]
    severity: error
    text: HCCL refuses it together with HCCL_INTRA_PCIE_ENABLE=1
  - when: [HCCL_INTRA_PCIE_ENABLE = 0, HCCL_INTRA_ROCE_ENABLE unset]
    severity: error
    text: HCCL refuses 0 unless HCCL_INTRA_ROCE_ENABLE is set too
  - when: [HCCL_INTRA_ROCE_ENABLE = 0, HCCL_INTRA_PCIE_ENABLE unset]
    severity: error
    text: HCCL refuses 0 unless HCCL_INTRA_PCIE_ENABLE is set too
  - when: [HCCL_SOCKET_IFNAME set, HCCL_IF_IP set]
    text: HCCL_IF_IP overrides it
  - when: [HCCL_IF_BASE_PORT set, HCCL_HOST_SOCKET_PORT_RANGE set]
    text: HCCL_HOST_SOCKET_PORT_RANGE overrides it
  - when: [HCCL_WHITELIST_DISABLE = 0, HCCL_WHITELIST_FILE unset]
    text: there is no HCCL_WHITELIST_FILE to check peers against
