# The vendors' backends, in order of preference, each with its products. README.md describes the keys.
- backend: nccl
  pci: {vendor: NVIDIA, id: "0x10de", classes: ["0x03"]}
  # The library refuses two ranks on one device, unless it takes them for different hosts.
  share_device: &as-hosts {NCCL_HOSTID: ccl-rank-$RANK, NCCL_SOCKET_IFNAME: lo, NCCL_IB_DISABLE: "1", NCCL_RAS_ENABLE: "0"}
  products:
    - {name: nvidia, title: NVIDIA GPUs, rules: nccl}

- backend: rccl
  pci: {vendor: AMD, id: "0x1002", classes: ["0x03", "0x12"]}
  share_device: *as-hosts
  products:
    - {name: amd, title: AMD GPUs, rules: rccl}

- backend: mccl
  pci: {vendor: MetaX, id: "0x9999", classes: ["0x03", "0x0b40", "0x12"]}
  products:
    - {name: metax, title: MetaX GPUs, rules: mccl}

- backend: hccl
  pci: {vendor: Huawei, id: "0x19e5", classes: ["0x12"]} # its display devices are management controllers
  rank_table: true
  products:
    - {name: atlas-300i-duo, title: Atlas 300I Duo, rules: hccl-duo}
    - {name: atlas-800t-a2, title: Atlas 800T A2, rules: hccl-a2}
    - {name: atlas-900-a2-pod, title: Atlas 900 A2 PoD, rules: hccl-a2}
    - {name: atlas-200t-a2-box16, title: Atlas 200T A2 Box16, rules: hccl-a2}
    - {name: atlas-a2, title: What the three Atlas A2 products share, rules: hccl-a2}
    - {name: atlas-a3, title: Atlas A3, rules: hccl-a3}
    - {name: ascend-950pr, title: Ascend 950PR, rules: hccl-950}
    - {name: ascend-950dt, title: Ascend 950DT, rules: hccl-950}

- backend: oneccl
  # The devices are Data Center GPU Max and Arc A and B. Most of Intel's others are the graphics inside a processor.
  pci: {vendor: Intel, id: "0x8086", classes: ["0x03"], devices: ["0x0bd", "0x0b6", "0x56a", "0xe20", "0xe21", "0xe22"]}
  products:
    - {name: intel, title: Intel GPUs, rules: oneccl}
    - {name: intel-cpu, title: CPUs under oneCCL, rules: oneccl}

- backend: gloo
  products:
    - {name: gloo, title: CPUs under Gloo, rules: gloo}
