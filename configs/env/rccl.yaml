title: RCCL
source: ROCm/rccl, the parameters in src (October 2024); ROCm/rocm-systems for the newer ones
prefixes: [RCCL_]
inherits: nccl
integers: c
conf: {name: rccl.conf, variable: NCCL_CONF_FILE}
variables:
  - name: RCCL_MSCCL_ENABLE
    about: 1 turns on the MSCCL algorithms.
    type: switch
    unset: ccl sets it to 0
  - name: RCCL_DDA_ENABLE
    about: 1 turns on the DDA kernels of newer releases.
    type: switch
    unset: ccl sets it to 0
  - name: RCCL_DIRECT_REDUCE_SCATTER_DISABLE
    about: 0 turns on the direct ReduceScatter of gfx950.
    type: switch
    unset: ccl sets it to 1
  - name: HSA_NO_SCRATCH_RECLAIM
    about: 1 keeps kernels' scratch memory allocated.
    type: switch
    default: "0"
    note: RCCL of ROCm 7 can refuse to join without it, on gfx942 and gfx950 with older firmware.
  - name: RCCL_MSCCL_FORCE_ENABLE
    about: 1 uses MSCCL also on GPUs where it is off by default.
    type: switch
    default: "0"
  - name: RCCL_MSCCLPP_ENABLE
    about: 1 uses the MSCCL++ kernels.
    type: switch
    unset: depends on the build
  - name: RCCL_MSCCLPP_THRESHOLD
    about: The most bytes for which MSCCL++ is used.
    type: integer
    min: 0
    default: "1048576"
  - name: RCCL_LL128_FORCE_ENABLE
    about: 1 allows the LL128 protocol whatever the topology.
    type: switch
    default: "0"
  - name: RCCL_P2P_NET_DISABLE
    about: 1 keeps point-to-point transfers within a node off the network.
    type: switch
    default: "0"
  - name: RCCL_PIVOT_ALLTOALL_ENABLE
    about: 0 turns off the pivot algorithm for all-to-all.
    type: switch
    default: "1"
  - name: RCCL_MODEL_MATCHING_DISABLE
    about: 1 searches for rings even on a machine for which RCCL has ready ones.
    type: switch
    default: "0"
  - name: RCCL_KERNEL_COLL_TRACE_ENABLE
    about: 1 traces collectives inside the kernels.
    type: switch
    default: "0"
  - name: RCCL_ENABLE_SIGNALHANDLER
    about: 1 has RCCL catch SIGSEGV, SIGBUS, SIGFPE, SIGILL and SIGUSR2.
    type: switch
    default: "0"
others: [RCCL_MSCCLPP_FORCE_ENABLE]

conflicts:
  - when: [RCCL_MSCCL_ENABLE = 1]
    text: MSCCL can hang or give wrong data if only some ranks work in place, and crash when one of several communicators closes
  - when: [RCCL_DDA_ENABLE = 1]
    text: DDA kernels cannot be aborted, so after a peer is lost they hold the device and Close fails
  - when: [RCCL_ENABLE_SIGNALHANDLER = 1]
    text: RCCL's handlers lack SA_ONSTACK, which Go requires, so a signal can crash the program
