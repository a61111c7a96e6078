# The scenarios of section 4.1 of MetaX's MCCL manual. A setting has a value, or else asks for the site's own.
- name: multi-node
  about: Several MetaX machines on an RDMA network.
  caveat: An ordinary network needs no variables. These hide differences between the machines' network settings.
  settings:
    - {name: MCCL_IB_HCA, ask: "the compute NICs, without the storage NICs, as a comma list"}
    - {name: MCCL_NET_GDR_LEVEL, value: SYS}
    - {name: MCCL_CROSS_NIC, value: "1"}
- name: peak-performance
  about: The fastest communication, above all in MCCL's benchmarks.
  caveat: Some of these slow other work down. Weigh them before you use them with a large model.
  settings:
    - {name: FORCE_ACTIVE_WAIT, value: "2", caveat: Less latency for more CPU load.}
    - {name: MCCL_FAST_WRITE_BACK, value: "1", caveat: Better use of the cache; BLAS kernels may slow down.}
    - {name: MCCL_EARLY_WRITE_BACK, value: "15", caveat: Better use of the cache; BLAS kernels may slow down.}
    - {name: MCCL_PCIE_BUFFER_MODE, value: "1", caveat: "Adds the PCIe links, which OAM machines leave off by default."}
    - {name: MCCL_OPTIMIZATION_A2A, value: "1", caveat: Affects only all-to-all in MCCL's benchmarks.}
    - {name: MACA_LAUNCH_MODE, value: "1", caveat: "Skips an L2 flush after each task, about 1 us on a small kernel. MetaX is still validating it."}
- name: arm-cascade
  about: An Arm server with the Cascade topology (Tiangu).
  caveat: For the Balance topology use arm-balance.
  settings:
    - {name: MACA_VISIBLE_DEVICES, value: "0,1,6,7,2,3,4,5"}
    - &numa {name: MCCL_IGNORE_CPU_AFFINITY, value: "1", caveat: "Binds to the cores of the GPU's NUMA node, whatever affinity the job has."}
- name: arm-balance
  about: An Arm server with the Balance topology.
  caveat: For the Cascade topology use arm-cascade.
  settings:
    - {name: MCCL_SHM_DISABLE, value: "1", caveat: The 8 cards of one machine then talk through its NICs.}
    - *numa
- name: heterogeneous
  about: A cluster of MetaX and another vendor's GPUs.
  caveat: MCCL then has at most 32 channels.
  settings:
    - {name: MCCL_EXT_CCL_ENABLE, value: "1"}
    - {name: MCCL_HC_PLUGIN, ask: the path of the plug-in library for the other vendor}
- name: virtualization
  about: MetaX GPUs in a virtual machine.
  caveat: Virtual machines need ACS, which makes PCIe peer-to-peer transfers slow.
  settings:
    - {name: MCCL_PCIE_BUFFER_MODE, value: "0", caveat: Keeps traffic off PCIe.}
    - {name: FORCE_ACTIVE_WAIT, value: "2", caveat: "Polls, for less latency on small messages. With a strong CPU, 3 is possible."}
    - {name: MCCL_TOPO_FILE, ask: the path of the XML file that describes the machine's topology}
- name: c500x
  about: C500X Dragonfly machines with the links between them turned off.
  caveat: Use it once the links have trained.
  settings:
    - {name: MCCL_DISABLE_OPTIC_LINK, value: "1", caveat: "0, the default, turns the links on again."}
- name: qianshi
  about: The device order that gives a Qianshi server its best 8-card performance.
  caveat: It numbers 16 devices, and fits only that server.
  settings:
    - {name: MACA_VISIBLE_DEVICES, value: "0,1,8,9,2,3,10,11,4,5,12,13,6,7,14,15"}
- name: llm-logging
  about: A log of a large model's communication.
  caveat: Every call is logged. MCCL_DEBUG_FILE says where.
  settings:
    - {name: MCCL_DEBUG, value: TRACE}
    - {name: MCCL_DEBUG_SUBSYS, value: ^ALLOC}
