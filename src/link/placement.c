/* Assigns a node's cores, GPUs and NICs to its ranks.
 *
 * The ranks are divided into groups: one for each GPU in use or, without GPUs, one for each CPU package. A
 * group's *home* is the range of cores near its GPU or in its package. Groups with the same home divide it
 * between them. */
#include <limits.h>

#include "core/error.h"
#include "core/options.h"
#include "link/topology.h"

typedef struct layout {
    const slw_topology *topology;
    int ranks, groups;
    bool by_gpu;
    bool use_homes; /* Otherwise the ranks divide the whole node. */
} layout;

static int group_of(const layout *node, int rank)
{
    return (int)((int64_t)rank * node->groups / node->ranks);
}

static int first_rank(const layout *node, int group)
{
    return (int)(((int64_t)group * node->ranks + node->groups - 1) / node->groups);
}

static slw_core_range cores_near(const slw_node_device *device)
{
    return (slw_core_range){device->pci.first_core, device->pci.core_count};
}

static slw_core_range home(const layout *node, int group)
{
    return node->by_gpu ? cores_near(&node->topology->devices[SLW_PCI_GPU].at[group])
                        : node->topology->packages[group];
}

static bool same(slw_core_range a, slw_core_range b)
{
    return a.first == b.first && a.count == b.count;
}

static bool overlap(slw_core_range a, slw_core_range b)
{
    return a.first < b.first + b.count && b.first < a.first + a.count;
}

static int group_size(const layout *node, int group)
{
    return first_rank(node, group + 1) - first_rank(node, group);
}

/* How many ranks of the other groups before `end` have the same home as `group`. */
static int neighbours(const layout *node, int group, int end)
{
    int count = 0;
    for (int other = 0; other < end; other++)
        if (other != group && same(home(node, other), home(node, group)))
            count += group_size(node, other);
    return count;
}

static int residents(const layout *node, int group)
{
    return group_size(node, group) + neighbours(node, group, node->groups);
}

/* Homes are used only if every rank still gets a core of its own: each home has enough cores, and no two
 * partly overlap. */
static bool homes_are_usable(const layout *node)
{
    for (int group = 0; group < node->groups; group++) {
        slw_core_range cores = home(node, group);
        if (residents(node, group) > cores.count)
            return false;
        for (int other = 0; other < group; other++)
            if (overlap(cores, home(node, other)) && !same(cores, home(node, other)))
                return false;
    }
    return true;
}

static layout lay_out(const slw_topology *topology, int ranks)
{
    int gpus = topology->devices[SLW_PCI_GPU].count, groups = gpus ? gpus : topology->package_count;
    layout node = {topology, ranks, .groups = groups < ranks ? groups : ranks, .by_gpu = gpus > 0};
    node.use_homes = (node.by_gpu || ranks >= groups) && homes_are_usable(&node);
    return node;
}

static slw_core_range share(slw_core_range cores, int index, int count)
{
    int first = (int)((int64_t)cores.count * index / count);
    int end = (int)((int64_t)cores.count * (index + 1) / count);
    return (slw_core_range){cores.first + first, end > first ? end - first : 1};
}

static slw_core_range cores_of(const layout *node, int rank)
{
    if (!node->use_homes)
        return share((slw_core_range){0, node->topology->core_count}, rank, node->ranks);
    int group = group_of(node, rank);
    int index = neighbours(node, group, group) + rank - first_rank(node, group);
    return share(home(node, group), index, residents(node, group));
}

static int package_of(const slw_topology *topology, slw_core_range cores)
{
    for (int i = 0; i < topology->package_count; i++) {
        slw_core_range package = topology->packages[i];
        if (cores.first >= package.first && cores.first + cores.count <= package.first + package.count)
            return i;
    }
    return -1;
}

/* Scores how near a NIC is to a rank; higher is nearer. A GPU is nearest to the NICs behind its own PCIe
 * switch. */
static int nearness(const layout *node, int rank, slw_core_range cores, const slw_node_device *nic)
{
    if (!node->by_gpu) {
        int package = package_of(node->topology, cores);
        return overlap(cores, cores_near(nic)) +
               (package < 0 || overlap(node->topology->packages[package], cores_near(nic)));
    }
    const slw_node_device *gpu = &node->topology->devices[SLW_PCI_GPU].at[group_of(node, rank)];
    int shared = 0;
    while (shared < gpu->depth && shared < nic->depth && gpu->path[shared] == nic->path[shared])
        shared++;
    return shared;
}

/* Replays the choices of the ranks before `rank`, to know how much each NIC is used. */
static int nic_of(const layout *node, int rank)
{
    const slw_device_list *nics = &node->topology->devices[SLW_PCI_NIC];
    bool rdma = slw_topology_has_rdma(node->topology);
    int users[SLW_TOPOLOGY_MAX_DEVICES] = {0}, best = -1;
    for (int chooser = 0; chooser <= rank && nics->count > 0; chooser++) {
        slw_core_range cores = cores_of(node, chooser);
        int best_nearness = INT_MIN;
        best = 0;
        for (int i = 0; i < nics->count; i++) {
            int near = rdma && !nics->at[i].pci.rdma_port ? -1 : nearness(node, chooser, cores, &nics->at[i]);
            if (near > best_nearness || (near == best_nearness && users[i] < users[best])) {
                best = i;
                best_nearness = near;
            }
        }
        users[best]++;
    }
    return best;
}

static slw_status check_ranks(int local_ranks)
{
    if (local_ranks < 1 || local_ranks > SLW_TOPOLOGY_MAX_RANKS)
        return slw_fail(SLW_ERR_ARG, "a node has %d ranks, but must have from 1 to %d", local_ranks,
                        SLW_TOPOLOGY_MAX_RANKS);
    return SLW_OK;
}

slw_status slw_topology_place(const slw_topology *topology, int local_rank, int local_ranks,
                              slw_placement *placement)
{
    SLW_REQUIRE(topology);
    SLW_REQUIRE(placement);
    SLW_TRY(slw_options_check(placement, "slw_placement"));
    SLW_TRY(check_ranks(local_ranks));
    if (local_rank < 0 || local_rank >= local_ranks)
        return slw_fail(SLW_ERR_ARG, "the local rank is %d, but must be from 0 to %d", local_rank,
                        local_ranks - 1);
    layout node = lay_out(topology, local_ranks);
    slw_core_range cores = cores_of(&node, local_rank);
    slw_placement found = {.struct_size = sizeof found,
                           .package = package_of(topology, cores),
                           .first_core = cores.first,
                           .core_count = cores.count,
                           .gpu = node.by_gpu ? group_of(&node, local_rank) : -1,
                           .nic = nic_of(&node, local_rank)};
    slw_options_write(placement, &found, sizeof found);
    return SLW_OK;
}

slw_status slw_topology_proximity(const slw_topology *topology, int rank, int peer, int local_ranks,
                                  slw_proximity *proximity)
{
    SLW_REQUIRE(topology);
    SLW_REQUIRE(proximity);
    SLW_TRY(check_ranks(local_ranks));
    if (rank < 0 || peer < 0)
        return slw_fail(SLW_ERR_ARG, "the ranks are %d and %d, but cannot be negative", rank, peer);
    layout node = lay_out(topology, local_ranks);
    int package = package_of(topology, cores_of(&node, rank % local_ranks));
    if (rank / local_ranks != peer / local_ranks)
        *proximity = SLW_PROXIMITY_OTHER_NODE;
    else if (package >= 0 && package == package_of(topology, cores_of(&node, peer % local_ranks)))
        *proximity = SLW_PROXIMITY_SAME_PACKAGE;
    else
        *proximity = SLW_PROXIMITY_SAME_NODE;
    return SLW_OK;
}

static slw_status read_cores(const slw_topology *topology, const slw_placement *placement,
                             slw_core_range *cores)
{
    slw_placement given = {0};
    SLW_TRY(slw_options_read(placement, &given, sizeof given, "slw_placement"));
    if (given.first_core < 0 || given.core_count < 1 ||
        given.core_count > topology->core_count - given.first_core)
        return slw_fail(SLW_ERR_ARG, "the placement has %d cores from core %d, but the node has %d",
                        given.core_count, given.first_core, topology->core_count);
    *cores = (slw_core_range){given.first_core, given.core_count};
    return SLW_OK;
}

slw_status slw_topology_cpu_list(const slw_topology *topology, const slw_placement *placement, char *text,
                                 size_t capacity, size_t *length)
{
    SLW_REQUIRE(topology);
    SLW_REQUIRE(placement);
    SLW_REQUIRE(length);
    slw_core_range cores;
    SLW_TRY(read_cores(topology, placement, &cores));
    return slw_hwloc_cpu_list(topology, cores, text, capacity, length);
}

slw_status slw_topology_bind(const slw_topology *topology, const slw_placement *placement)
{
    SLW_REQUIRE(topology);
    SLW_REQUIRE(placement);
    slw_core_range cores;
    SLW_TRY(read_cores(topology, placement, &cores));
    return slw_hwloc_bind(topology, cores);
}
