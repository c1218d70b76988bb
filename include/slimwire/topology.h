/** @file
 *  A node's cores, GPUs and NICs, and where each rank belongs among them.
 *
 *  A rank is fastest on the cores, GPU and NIC that are near one another in the PCIe tree. A topology is that
 *  tree as hwloc sees it, on this node or a saved one. Each rank works out the same layout from it, with no
 *  communication. `slimwire bind` does this for any program:
 *
 *  ```c
 *  slw_placement place = SLW_PLACEMENT_INIT;
 *  slw_pci_device gpu = SLW_PCI_DEVICE_INIT;
 *  slw_topology_detect(&node);
 *  slw_topology_place(node, local_rank, local_ranks, &place);
 *  slw_topology_bind(node, &place);
 *  if (place.gpu >= 0 && slw_topology_get_device(node, SLW_PCI_GPU, place.gpu, &gpu) == SLW_OK)
 *      cudaDeviceGetByPCIBusId(&device, gpu.bus_id);
 *  ```
 *
 *  In a build without hwloc, the constructors give SLW_ERR_UNSUPPORTED. */
#ifndef SLIMWIRE_TOPOLOGY_H
#define SLIMWIRE_TOPOLOGY_H

#include <slimwire/link.h>

SLW_BEGIN_DECLS

typedef struct slw_topology slw_topology;

enum { SLW_TOPOLOGY_MAX_BYTES = 1 << 24, SLW_TOPOLOGY_MAX_CPUS = 8192, SLW_TOPOLOGY_MAX_RANKS = 4096 };

/** This node, with the cores and GPUs that the process's cgroup or container allows, whatever its binding. */
SLW_API slw_status slw_topology_detect(slw_topology **topology);

/** A node from the XML that `lstopo node.xml` writes. hwloc reads it, and assumes that it is not hostile. */
SLW_API slw_status slw_topology_parse(const char *xml, size_t size, slw_topology **topology);
SLW_API slw_status slw_topology_load(const char *path, slw_topology **topology);

/** A node without devices, from hwloc's synthetic description, such as "package:2 core:16 pu:2". */
SLW_API slw_status slw_topology_synthesize(const char *description, slw_topology **topology);

SLW_API void slw_topology_destroy(slw_topology *topology);

/** Start it as SLW_TOPOLOGY_INFO_INIT. */
typedef struct slw_topology_info {
    size_t struct_size;
    int packages SLW_ZERO;
    int cores SLW_ZERO;
    int gpus SLW_ZERO; /**< NVIDIA GPUs. */
    int nics SLW_ZERO;
} slw_topology_info;

#define SLW_TOPOLOGY_INFO_INIT {.struct_size = sizeof(slw_topology_info)}

SLW_API slw_status slw_topology_get_info(const slw_topology *topology, slw_topology_info *info);

typedef enum slw_pci_kind { SLW_PCI_GPU = 0, SLW_PCI_NIC = 1 } slw_pci_kind;

/** Start it as SLW_PCI_DEVICE_INIT. */
typedef struct slw_pci_device {
    size_t struct_size;
    char bus_id[24] SLW_ZERO; /**< "0000:3b:00.0", as cudaDeviceGetByPCIBusId() takes it. */
    char name[64] SLW_ZERO;   /**< A NIC's RDMA device if it has an active port, or else its interface. */
    char netdev[32] SLW_ZERO; /**< A NIC's network interface, if it has one. */
    int rdma_port SLW_ZERO;   /**< The first active RDMA port, or 0. */
    int first_core SLW_ZERO;  /**< The cores near it, in hwloc's logical order. */
    int core_count SLW_ZERO;
    /** Bytes a second each way on its slowest PCIe link to the CPU. 0 if unknown. */
    double bandwidth SLW_ZERO;
} slw_pci_device;

#define SLW_PCI_DEVICE_INIT {.struct_size = sizeof(slw_pci_device)}

/** Each kind is numbered from 0 by bus id, which for GPUs is the order of nvidia-smi. */
SLW_API slw_status slw_topology_get_device(const slw_topology *topology, slw_pci_kind kind, int index,
                                           slw_pci_device *device);

/** Keeps only the `count` devices of this kind at `indices`, and numbers them from 0 in that order. */
SLW_API slw_status slw_topology_keep(slw_topology *topology, slw_pci_kind kind, const int *indices,
                                     int count);

/** Start it as SLW_PLACEMENT_INIT. */
typedef struct slw_placement {
    size_t struct_size;
    int package SLW_ZERO;    /**< The package that holds its cores, or -1 if they span several. */
    int first_core SLW_ZERO; /**< In hwloc's logical order. */
    int core_count SLW_ZERO;
    int gpu SLW_ZERO; /**< An index for slw_topology_get_device(), or -1 if there is none. */
    int nic SLW_ZERO; /**< The same. */
} slw_placement;

#define SLW_PLACEMENT_INIT {.struct_size = sizeof(slw_placement)}

/** Places `local_rank`, one of the node's `local_ranks`. Each rank works out the same layout by itself.
 *
 *  Rank i gets GPU i; with more ranks than GPUs, neighbours share one. Ranks divide the cores near their
 *  GPUs, or without GPUs the packages, and share a core only if the node has more ranks than cores. Each gets
 *  the least used of its nearest NICs, among those with RDMA if there are any. */
SLW_API slw_status slw_topology_place(const slw_topology *topology, int local_rank, int local_ranks,
                                      slw_placement *placement);

/** Writes the operating system's numbers for a placement's CPUs, as `taskset -c` takes them: "0-7,64-71".
 *  `*length` gets their length without the zero byte, even if `capacity` is too small, which is an error
 *  unless `text` is NULL. */
SLW_API slw_status slw_topology_cpu_list(const slw_topology *topology, const slw_placement *placement,
                                         char *text, size_t capacity, size_t *length);

/** Binds every thread of this process to a placement's cores.
 *  @return SLW_ERR_ARG if the topology is not this node's, SLW_ERR_UNSUPPORTED if the system refuses. */
SLW_API slw_status slw_topology_bind(const slw_topology *topology, const slw_placement *placement);

typedef enum slw_proximity {
    SLW_PROXIMITY_SAME_PACKAGE = 0,
    SLW_PROXIMITY_SAME_NODE = 1,
    SLW_PROXIMITY_OTHER_NODE = 2
} slw_proximity;

/** What two ranks of a job share, if each node is like this one and holds `local_ranks` consecutive ranks. */
SLW_API slw_status slw_topology_proximity(const slw_topology *topology, int rank, int peer, int local_ranks,
                                          slw_proximity *proximity);

/** A first guess at a profile, from PCIe speeds. It sees neither NVLink nor the cable behind a NIC. */
SLW_API slw_status slw_topology_guess_profile(const slw_topology *topology, slw_profile **profile);

SLW_END_DECLS

#endif
