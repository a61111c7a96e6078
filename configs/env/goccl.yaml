title: ccl
source: ccl, docs/environment.md
prefixes: [GOCCL_]
integers: go
variables:
  - name: GOCCL_BACKEND
    option: WithBackend
    about: The backend. A tagged build never falls back to the fake.
    type: backend
    case: any
    values: {fake: ""}
    unset: the first of the build's tagged backends that can run; fake if there is no tag
  - name: GOCCL_LIBRARY
    option: WithLibrary
    about: The vendor library, or a compatible one.
    type: path
    unset: the usual names and folders
  - name: GOCCL_DEVICE
    option: WithDevice
    about: The device ordinal.
    type: integer
    min: 0
    max: 2147483647
    unset: the local rank
  - name: GOCCL_TIMEOUT
    option: WithTimeout
    about: The limit on joining and on each call; 0 is none. An earlier deadline of the context wins, and ccl.LimitCalls sets another limit.
    type: duration
    default: 10m
  - name: GOCCL_HEARTBEAT
    option: WithHeartbeat
    about: The longest silence of a frozen or unreachable rank that is forgiven. All ranks need the same.
    type: duration
    min: 1
    default: 30s
  - name: GOCCL_CHECK
    option: WithCheck
    about: Whether ranks compare each call before a vendor library sees it. If not, a mismatch may hang. The fake always checks. Enqueue on a vendor checks only after the call is on the stream.
    type: toggle
    default: "on"
  - name: GOCCL_TRANSPORT
    option: WithTransport
    about: How ccl's own engine moves data.
    type: choice
    case: any
    values: {auto: shared memory within a host and TCP between hosts, tcp: ""}
    default: auto
  - name: GOCCL_SOCKET_IFNAME
    option: WithSocketIfname
    about: The interfaces for ccl's own connections. Long transfers use them all.
    type: interfaces
    unset: the one that routes to rank 0
  - name: GOCCL_PORTS
    option: WithPorts
    about: The ports that ccl listens on, but for one that the launcher or MASTER_PORT names. A host needs one for each of its ranks, and one more for rank 0.
    type: range
    unset: the system picks them
  - name: GOCCL_ALGO
    option: WithAlgo
    about: The algorithm of ccl's own engine.
    type: choice
    case: any
    values: {auto: "", ordered: "", ring: "", halving-doubling: "", tree: "", bcube: "", halving_doubling: another spelling}
    default: auto
  - name: GOCCL_SCHEDULES
    option: WithSchedules
    about: Your own algorithms for ccl's engine, as files in MSCCL's XML or folders of them, listed as in PATH.
    type: path
    unset: none
  - name: GOCCL_PRODUCT
    option: WithProduct
    about: The product whose rules apply. The fake then behaves as that product.
    type: product
    unset: detected; none on the fake
  - name: GOCCL_RELEASE
    option: WithRelease
    about: The vendor release whose rules apply.
    type: release
    unset: detected; on the fake, the strictest of the product's releases
  - name: GOCCL_WORKLOAD
    option: WithWorkload
    about: The workload for which calls are judged. Package ddp always asks as training.
    type: choice
    case: any
    values: {inference: "", training: ""}
    default: inference
  - name: GOCCL_SCOPE
    option: WithScope
    about: How far apart the ranks are taken to be. With it the fake can pose as several servers.
    type: choice
    case: any
    values: {server: "", supernode: "", cluster: ""}
    unset: detected
  - name: GOCCL_POLICY
    option: WithPolicy
    about: Which verdicts run.
    type: choice
    case: any
    values: {strict: native and composed, vendor: also fallback, portable: "also unsupported, on the host"}
    default: vendor
  - name: GOCCL_TOKEN
    option: WithToken
    about: The secret that each of ccl's connections must prove. The vendor's own are not covered.
    type: text
    unset: made for the job on one host, under an MPI, or with a shared home folder
  - name: GOCCL_TOKEN_FILE
    option: WithTokenFile
    about: A file of up to 64 KiB that holds the token. GOCCL_TOKEN wins over it.
    type: path
  - name: GOCCL_INSECURE
    option: WithInsecure
    about: Whether a job that has no token runs with no secret, open to anyone. It also turns off the default encryption.
    type: toggle
    default: "off"
  - name: GOCCL_ENCRYPT
    option: WithEncrypt
    about: Whether ccl's own connections between hosts use TLS. Set to on with GOCCL_TRANSPORT=tcp, it also covers those within a host.
    type: toggle
    unset: on, unless GOCCL_INSECURE is
  - name: GOCCL_TRACE_DIR
    option: WithTraceDir
    about: The folder for the flight recorder's files.
    type: path
  - name: GOCCL_TRACE_WHEN
    option: WithTraceWhen
    about: When a communicator writes its flight record to GOCCL_TRACE_DIR.
    type: choice
    case: any
    values: {failure: "", close: "also when it is closed"}
    default: failure
  - name: GOCCL_TRACE_SIGNAL
    option: WithTraceSignal
    about: The signal on which every communicator writes its flight record to GOCCL_TRACE_DIR, and goes on.
    type: choice
    case: any
    values: {USR1: "", USR2: "", HUP: "", QUIT: "", SIGUSR1: "", SIGUSR2: "", SIGHUP: "", SIGQUIT: ""}
    unset: none
  - name: GOCCL_NAME
    option: WithName
    about: The communicator's name in the vendor's logs.
    type: name
    unset: made up
  - name: GOCCL_BUFFER_SIZE
    option: WithBufferSize
    about: The size of HCCL's own buffer. Each communicator holds two.
    type: size
    unset: HCCL_BUFFSIZE
  - name: GOCCL_ABORT_DEVICE
    option: WithAbortDevice
    about: Whether a broken communicator on Ascend is aborted even while the process's other communicators have work running, which breaks them too.
    type: toggle
    default: "off"
  - name: GOCCL_ELASTIC_DIR
    about: The folder through which the members of an elastic job agree, unless the program names a store.
    type: path
  - name: GOCCL_LAUNCHER
    about: The launcher whose variables Init believes.
    type: choice
    case: any
    values: {auto: "", none: run alone, torchrun: "", horovod: "", paddle: "", openmpi: "", mvapich: "", pmi: "", pmix: "", flux: "", lsf: "", pbs: "",
      slurm: "", env: RANK and WORLD_SIZE, ascend: "", kubeflow: "", lws: "", indexed-job: "", sagemaker: "", aws-batch: ""}
    default: auto

conflicts:
  - when: [GOCCL_ENCRYPT = on true 1, GOCCL_INSECURE = on true 1, GOCCL_TOKEN unset, GOCCL_TOKEN_FILE unset]
    text: with GOCCL_INSECURE it needs GOCCL_TOKEN, which must then come from ccl run or an option
