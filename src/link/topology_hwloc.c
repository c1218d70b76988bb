#include <errno.h>
#include <hwloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/util.h"
#include "link/topology.h"

#if HWLOC_API_VERSION < 0x00020100
#error "slimwire needs hwloc 2.1 or later; to build without it, pass -DSLW_WITH_HWLOC=OFF"
#endif

enum { PCI_VENDOR_NVIDIA = 0x10de, PCI_CLASS_DISPLAY = 0x03, MAX_RDMA_PORTS = 8 };

/* If hwloc reports no cores, hardware threads are used instead. */
static hwloc_obj_t core_at(hwloc_topology_t hwloc, int index)
{
    return hwloc_get_obj_by_depth(hwloc, hwloc_get_type_or_below_depth(hwloc, HWLOC_OBJ_CORE),
                                  (unsigned)index);
}

/* The cores under an object are consecutive in logical order. */
static slw_core_range cores_under(const slw_topology *topology, hwloc_obj_t object)
{
    slw_core_range range = {0};
    for (hwloc_obj_t core = core_at(topology->hwloc, 0); core; core = core->next_cousin)
        if (object->cpuset && hwloc_bitmap_intersects(core->cpuset, object->cpuset) && range.count++ == 0)
            range.first = (int)core->logical_index;
    return range;
}

static void read_packages(slw_topology *topology)
{
    int covered = 0;
    hwloc_obj_t package = NULL;
    while ((package = hwloc_get_next_obj_by_type(topology->hwloc, HWLOC_OBJ_PACKAGE, package))) {
        slw_core_range range = cores_under(topology, package);
        if (range.count > 0 && range.first == covered) {
            topology->packages[topology->package_count++] = range;
            covered += range.count;
        }
    }
    if (covered != topology->core_count) {
        topology->packages[0] = (slw_core_range){0, topology->core_count};
        topology->package_count = 1;
    }
}

/* State 4 is IBV_PORT_ACTIVE. A device that lists no ports is taken to have one. */
static int active_port(hwloc_obj_t device)
{
    for (int port = 1; port <= MAX_RDMA_PORTS; port++) {
        char key[24];
        snprintf(key, sizeof key, "Port%dState", port);
        const char *state = hwloc_obj_get_info_by_name(device, key);
        if (state ? strcmp(state, "4") == 0 : port == 1)
            return port;
    }
    return 0;
}

static bool read_nic_names(hwloc_obj_t object, slw_pci_device *nic)
{
    for (hwloc_obj_t child = object->io_first_child; child; child = child->next_sibling) {
        if (child->type != HWLOC_OBJ_OS_DEVICE || !child->name)
            continue;
        if (child->attr->osdev.type == HWLOC_OBJ_OSDEV_NETWORK && !*nic->netdev)
            snprintf(nic->netdev, sizeof nic->netdev, "%s", child->name);
        if (child->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS && !nic->rdma_port) {
            nic->rdma_port = active_port(child);
            snprintf(nic->name, sizeof nic->name, "%s", child->name);
        }
    }
    if (!nic->rdma_port)
        memcpy(nic->name, nic->netdev, sizeof nic->netdev);
    return *nic->name;
}

/* hwloc gives GB/s, and 0 where it does not know. */
static double link_speed(hwloc_obj_t object)
{
    if (object->type == HWLOC_OBJ_PCI_DEVICE)
        return object->attr->pcidev.linkspeed * 1e9;
    if (object->type == HWLOC_OBJ_BRIDGE && object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI)
        return object->attr->bridge.upstream.pci.linkspeed * 1e9;
    return 0;
}

static void locate(const slw_topology *topology, hwloc_obj_t object, slw_node_device *device)
{
    const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
    snprintf(device->pci.bus_id, sizeof device->pci.bus_id, "%04x:%02x:%02x.%x", (unsigned)pci->domain,
             pci->bus, pci->dev, pci->func);
    device->address =
        (uint64_t)pci->domain << 24 | (uint64_t)pci->bus << 16 | (uint64_t)pci->dev << 8 | pci->func;

    int depth = 0;
    for (hwloc_obj_t up = object; up; up = up->parent)
        depth++;
    device->depth = depth < SLW_TOPOLOGY_MAX_DEPTH ? depth : SLW_TOPOLOGY_MAX_DEPTH;
    for (hwloc_obj_t up = object; up; up = up->parent) {
        if (--depth < device->depth)
            device->path[depth] = up;
        double speed = link_speed(up);
        if (speed > 0 && speed < 1e15 && (device->pci.bandwidth == 0 || speed < device->pci.bandwidth))
            device->pci.bandwidth = speed;
        /* Use the nearest ancestor that has cores, since a cgroup may leave the device's own package with
         * none. */
        if (device->pci.core_count == 0) {
            slw_core_range near = cores_under(topology, up);
            device->pci.first_core = near.first;
            device->pci.core_count = near.count;
        }
    }
}

static int by_address(const void *a, const void *b)
{
    uint64_t left = ((const slw_node_device *)a)->address, right = ((const slw_node_device *)b)->address;
    return (left > right) - (left < right);
}

static void read_devices(slw_topology *topology)
{
    for (hwloc_obj_t object = NULL; (object = hwloc_get_next_pcidev(topology->hwloc, object));) {
        slw_node_device device = {.pci.struct_size = sizeof device.pci};
        bool is_gpu = object->attr->pcidev.vendor_id == PCI_VENDOR_NVIDIA &&
                      object->attr->pcidev.class_id >> 8 == PCI_CLASS_DISPLAY;
        slw_device_list *list = &topology->devices[is_gpu ? SLW_PCI_GPU : SLW_PCI_NIC];
        if (list->count == SLW_TOPOLOGY_MAX_DEVICES || !(is_gpu || read_nic_names(object, &device.pci)))
            continue;
        locate(topology, object, &device);
        list->at[list->count++] = device;
    }
    for (size_t kind = 0; kind < SLW_COUNT_OF(topology->devices); kind++)
        qsort(topology->devices[kind].at, (size_t)topology->devices[kind].count, sizeof(slw_node_device),
              by_address);
}

slw_status slw_hwloc_read(slw_topology *topology, const char *xml, const char *synthetic)
{
    if (hwloc_topology_init(&topology->hwloc) != 0)
        return slw_fail(SLW_ERR_MEMORY, "cannot start hwloc: %s", strerror(errno));
    hwloc_topology_t hwloc = topology->hwloc;
    hwloc_topology_set_io_types_filter(hwloc, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    /* These would start GPU drivers, connect to displays or rebind the thread,
     * and add nothing that we use. */
    static const char *const unwanted[] = {"cuda", "nvml", "rsmi", "levelzero", "opencl", "gl", "x86"};
    for (size_t i = 0; i < SLW_COUNT_OF(unwanted); i++)
        hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);

    if (synthetic && hwloc_topology_set_synthetic(hwloc, synthetic) != 0)
        return slw_fail(SLW_ERR_FORMAT,
                        "\"%.200s\" is not a synthetic topology such as \"package:2 core:16 pu:2\"",
                        synthetic);
    if ((xml && hwloc_topology_set_xmlbuffer(hwloc, xml, (int)strlen(xml) + 1) != 0) ||
        hwloc_topology_load(hwloc) != 0)
        return xml ? slw_fail(SLW_ERR_FORMAT, "this XML is damaged, or too new for hwloc " HWLOC_VERSION)
                   : slw_fail(SLW_ERR_UNSUPPORTED, "hwloc cannot build the topology: %s", strerror(errno));

    topology->core_count =
        (int)hwloc_get_nbobjs_by_depth(hwloc, hwloc_get_type_or_below_depth(hwloc, HWLOC_OBJ_CORE));
    if (topology->core_count < 1 || topology->core_count > SLW_TOPOLOGY_MAX_CPUS)
        return slw_fail(SLW_ERR_FORMAT, "the topology has %d cores, but must have from 1 to %d",
                        topology->core_count, SLW_TOPOLOGY_MAX_CPUS);
    read_packages(topology);
    read_devices(topology);
    return SLW_OK;
}

void slw_hwloc_release(slw_topology *topology)
{
    if (topology->hwloc)
        hwloc_topology_destroy(topology->hwloc);
}

static slw_status make_cpuset(const slw_topology *topology, slw_core_range cores, hwloc_bitmap_t *set)
{
    *set = hwloc_bitmap_alloc();
    bool failed = !*set;
    for (int i = 0; i < cores.count && !failed; i++)
        failed = hwloc_bitmap_or(*set, *set, core_at(topology->hwloc, cores.first + i)->cpuset) != 0;
    if (!failed)
        return SLW_OK;
    hwloc_bitmap_free(*set);
    return slw_fail(SLW_ERR_MEMORY, "cannot allocate memory for a set of CPUs");
}

slw_status slw_hwloc_cpu_list(const slw_topology *topology, slw_core_range cores, char *text, size_t capacity,
                              size_t *length)
{
    hwloc_bitmap_t set;
    SLW_TRY(make_cpuset(topology, cores, &set));
    *length = (size_t)hwloc_bitmap_list_snprintf(NULL, 0, set);
    if (text && *length < capacity)
        hwloc_bitmap_list_snprintf(text, capacity, set);
    hwloc_bitmap_free(set);
    if (text && *length >= capacity)
        return slw_fail(SLW_ERR_ARG, "the list of CPUs needs %zu bytes, but capacity is %zu", *length + 1,
                        capacity);
    return SLW_OK;
}

slw_status slw_hwloc_bind(const slw_topology *topology, slw_core_range cores)
{
    if (!hwloc_topology_is_thissystem(topology->hwloc))
        return slw_fail(SLW_ERR_ARG, "cannot bind to cores of a topology that is not this node's");
    hwloc_bitmap_t set;
    SLW_TRY(make_cpuset(topology, cores, &set));
    int error = hwloc_set_cpubind(topology->hwloc, set, HWLOC_CPUBIND_PROCESS) != 0 ? errno : 0;
    hwloc_bitmap_free(set);
    if (error)
        return slw_fail(SLW_ERR_UNSUPPORTED, "cannot bind to cores %d to %d: %s", cores.first,
                        cores.first + cores.count - 1, strerror(error));
    return SLW_OK;
}
