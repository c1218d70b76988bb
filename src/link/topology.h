/* A topology as plain tables. Only topology_hwloc.c, or topology_absent.c in its place, knows hwloc. */
#ifndef SLW_LINK_TOPOLOGY_H
#define SLW_LINK_TOPOLOGY_H

#include <stdbool.h>

#include <slimwire/topology.h>

enum { SLW_TOPOLOGY_MAX_DEVICES = 256, SLW_TOPOLOGY_MAX_DEPTH = 24 };

typedef struct slw_core_range {
    int first, count;
} slw_core_range;

typedef struct slw_node_device {
    slw_pci_device pci;
    uint64_t address; /* Domain, bus, device and function, a byte for each of the last three. */
    int depth;
    /* Its path in hwloc's tree, from the machine down. The pointers are only compared, never followed. */
    const void *path[SLW_TOPOLOGY_MAX_DEPTH];
} slw_node_device;

/* Devices past the limit, such as hundreds of virtual functions, are left out. */
typedef struct slw_device_list {
    int count;
    slw_node_device at[SLW_TOPOLOGY_MAX_DEVICES];
} slw_device_list;

struct slw_topology {
    struct hwloc_topology *hwloc;
    int core_count, package_count;
    slw_core_range packages[SLW_TOPOLOGY_MAX_CPUS];
    slw_device_list devices[2]; /* By slw_pci_kind. */
};

/* Fills a zeroed topology from one of two zero-terminated texts or, if both are NULL, from this node. */
slw_status slw_hwloc_read(slw_topology *topology, const char *xml, const char *synthetic);
void slw_hwloc_release(slw_topology *topology);

slw_status slw_hwloc_cpu_list(const slw_topology *topology, slw_core_range cores, char *text, size_t capacity,
                              size_t *length);
slw_status slw_hwloc_bind(const slw_topology *topology, slw_core_range cores);

/* Removes the GPUs that this process may not open, since CUDA does not number them although the PCI bus lists
 * them. Reads /proc and /dev under `root`. If no GPU can be opened, the driver may not have started yet, so
 * all are kept. */
void slw_topology_drop_hidden_gpus(slw_topology *topology, const char *root);

bool slw_topology_has_rdma(const slw_topology *topology);

#endif
