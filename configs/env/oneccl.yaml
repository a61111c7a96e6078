title: oneCCL
source: uxlfoundation/oneCCL, src/common/env of 2021.14, and src/api.cpp of 2022.0 for CCL_PLUGIN
prefixes: [CCL_]
integers: digits
variables:
  - name: CCL_PLUGIN
    about: The plug-in that does the work, which is ONECCL_LEGACY for GPUs, ONECCL_LEGACY_CPU for host memory, or an absolute path.
    type: text
    unset: the one for GPUs; ccl refuses the one for CPUs unless it is named
  - name: CCL_BACKEND
    about: The engine under the plug-in.
    type: choice
    case: any
    values: {native: "", stub: "does nothing, in the builds that have it"}
    default: native
  - name: CCL_LOG_LEVEL
    about: How much oneCCL logs. From info it says which plug-in it chose.
    type: choice
    case: any
    values: {error: "", warn: "", info: "", debug: "", trace: ""}
    default: warn
  - name: CCL_ATL_TRANSPORT
    about: What carries data between hosts, and all data of the CPU plug-in.
    type: choice
    case: any
    values: {ofi: "libfabric, whose provider FI_PROVIDER chooses", mpi: Intel MPI}
    unset: ccl sets it to ofi
  - name: CCL_ATL_SHM
    about: 1 uses libfabric's shared memory within a host.
    type: switch
    default: "0"
  - name: CCL_ATL_HMEM
    about: 1 has the transport read and write GPU memory directly.
    type: switch
    default: "0"
  - name: CCL_OFI_LIBRARY_PATH
    about: The libfabric to load.
    type: path
  - name: CCL_KVS_IFACE
    about: A part of the name of the interface on which rank 0 listens while ranks join.
    type: text
    unset: the first whose name lacks lo
    note: Set it to lo on a machine with no other interface.
  - name: CCL_KVS_CONNECTION_TIMEOUT
    about: The seconds for which a rank tries to reach rank 0 while joining.
    type: integer
    min: 1
    default: "120"
  - name: CCL_PROCESS_LAUNCHER
    about: Whose variables give a rank's place on its host. Without them oneCCL warns, and asks the transport.
    type: choice
    case: any
    values: {hydra: "", torchrun: "LOCAL_RANK and LOCAL_WORLD_SIZE", pmix: "", none: CCL_LOCAL_RANK and CCL_LOCAL_SIZE}
    default: hydra
  - name: CCL_LOCAL_RANK
    about: The rank's place on its host, if the launcher is none.
    type: integer
    min: 0
  - name: CCL_LOCAL_SIZE
    about: The number of ranks on the host, if the launcher is none.
    type: integer
    min: 1
  - name: CCL_WORKER_COUNT
    about: The number of threads that oneCCL starts in each process to move data.
    type: integer
    min: 1
    default: "1"
  - name: CCL_WORKER_AFFINITY
    about: The cores to which those threads are pinned, as auto or a comma list.
    type: text
    default: auto
  - name: CCL_ZE_IPC_EXCHANGE
    about: How the ranks of a host pass each other their handles of GPU memory.
    type: choice
    case: any
    values: {sockets: "", drmfd: "", pidfd: "", none: ""}
    unset: depends on the release
  - name: CCL_OP_SYNC
    about: 1 makes each call wait until it is complete.
    type: switch
    default: "0"
  - name: CCL_ABORT_ON_THROW
    about: 1 ends the process at any error in oneCCL.
    type: switch
    default: "0"
  - name: CCL_ROOT
    about: The installation, as setvars.sh sets it. ccl looks for the library in its lib.
    type: path
  - name: ZE_AFFINITY_MASK
    about: The GPUs that the process sees, as a comma list.
    type: text
    unset: all of them
others: [CCL_ATL_RMA, CCL_MPI_LIBRARY_PATH, CCL_USE_HMEM]

conflicts:
  - when: [CCL_PLUGIN = ONECCL_NULL]
    text: the null plug-in reports success and moves no data, so ccl refuses it
    severity: error
  - when: [CCL_BACKEND = stub]
    text: the stub reports success and moves no data, so ccl refuses it
    severity: error
  - when: [CCL_ABORT_ON_THROW = 1]
    text: an error in oneCCL then ends the process before ccl can report it
  - when: [CCL_LOCAL_RANK set, CCL_PROCESS_LAUNCHER unset]
    text: oneCCL reads it only if CCL_PROCESS_LAUNCHER is none
