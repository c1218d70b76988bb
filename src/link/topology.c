#include "link/topology.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/error.h"
#include "core/file.h"
#include "core/options.h"
#include "link/profile.h"
#include "link/units.h"

static slw_status build(const char *xml, const char *synthetic, slw_topology **topology)
{
    slw_topology *made = calloc(1, sizeof *made);
    if (!made)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for a topology", sizeof *made);
    slw_status status = slw_hwloc_read(made, xml, synthetic);
    if (status == SLW_OK)
        *topology = made;
    else
        slw_topology_destroy(made);
    return status;
}

/* access() respects a device cgroup, and unlike open() it does not wake the GPU. */
static bool may_open_gpu(const char *root, const char *bus_id)
{
    static const char key[] = "Device Minor:";
    char path[PATH_MAX], line[128];
    snprintf(path, sizeof path, "%s/proc/driver/nvidia/gpus/%s/information", root, bus_id);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    long minor = -1;
    while (minor < 0 && fgets(line, sizeof line, file))
        if (strncmp(line, key, sizeof key - 1) == 0)
            minor = strtol(line + sizeof key - 1, NULL, 10);
    fclose(file);
    snprintf(path, sizeof path, "%s/dev/nvidia%ld", root, minor);
    return access(path, R_OK | W_OK) == 0;
}

void slw_topology_drop_hidden_gpus(slw_topology *topology, const char *root)
{
    slw_device_list *gpus = &topology->devices[SLW_PCI_GPU];
    int kept = 0;
    for (int i = 0; i < gpus->count; i++)
        if (may_open_gpu(root, gpus->at[i].pci.bus_id))
            gpus->at[kept++] = gpus->at[i];
    if (kept > 0)
        gpus->count = kept;
}

slw_status slw_topology_detect(slw_topology **topology)
{
    SLW_REQUIRE(topology);
    *topology = NULL;
    SLW_TRY(build(NULL, NULL, topology));
    slw_topology_drop_hidden_gpus(*topology, "");
    return SLW_OK;
}

slw_status slw_topology_parse(const char *xml, size_t size, slw_topology **topology)
{
    SLW_REQUIRE(topology);
    *topology = NULL;
    SLW_REQUIRE(xml);
    if (size > SLW_TOPOLOGY_MAX_BYTES)
        return slw_fail(SLW_ERR_FORMAT, "the XML has %zu bytes, but the limit is %d", size,
                        SLW_TOPOLOGY_MAX_BYTES);
    char *plain = malloc(size + 1);
    if (!plain)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for XML", size + 1);
    /* hwloc's built-in reader takes neither a byte-order mark, nor carriage returns, nor a leading space. */
    size_t length = 0;
    for (size_t i = size >= 3 && memcmp(xml, "\xef\xbb\xbf", 3) == 0 ? 3 : 0; i < size; i++)
        if (xml[i] != '\r' && (length > 0 || !strchr(" \t\n", xml[i])))
            plain[length++] = xml[i];
    plain[length] = 0;
    /* hwloc's reader can also read past the end of a truncated file, so require the closing tag. */
    slw_status status = strstr(plain, "</topology>")
                            ? build(plain, NULL, topology)
                            : slw_fail(SLW_ERR_FORMAT, "this is not the whole of a UTF-8 file from `lstopo "
                                                       "node.xml`, which ends with </topology>");
    free(plain);
    return status;
}

slw_status slw_topology_load(const char *path, slw_topology **topology)
{
    SLW_REQUIRE(topology);
    *topology = NULL;
    SLW_REQUIRE(path);
    char *xml;
    size_t size;
    SLW_TRY(slw_file_read(path, SLW_TOPOLOGY_MAX_BYTES, &xml, &size));
    slw_status status = slw_topology_parse(xml, size, topology);
    free(xml);
    return status == SLW_ERR_FORMAT ? slw_fail(status, "%s: %s", path, slw_last_error()) : status;
}

/* The CPUs in an hwloc synthetic description: the product of each level's count. A count stands outside
 * brackets, at the start or after a colon or a space. */
static double count_cpus(const char *description)
{
    double cpus = 1;
    int nesting = 0;
    for (const char *c = description; *c; c++) {
        nesting += (*c == '(' || *c == '[') - (*c == ')' || *c == ']');
        if (nesting <= 0 && *c != ' ' && (c == description || c[-1] == ':' || c[-1] == ' '))
            cpus *= fmax(1, (double)strtoul(c, NULL, 0));
    }
    return cpus;
}

slw_status slw_topology_synthesize(const char *description, slw_topology **topology)
{
    SLW_REQUIRE(topology);
    *topology = NULL;
    SLW_REQUIRE(description);
    if (count_cpus(description) > SLW_TOPOLOGY_MAX_CPUS)
        return slw_fail(SLW_ERR_FORMAT, "\"%.200s\" has %g CPUs, but the limit is %d", description,
                        count_cpus(description), SLW_TOPOLOGY_MAX_CPUS);
    return build(NULL, description, topology);
}

void slw_topology_destroy(slw_topology *topology)
{
    if (topology)
        slw_hwloc_release(topology);
    free(topology);
}

slw_status slw_topology_get_info(const slw_topology *topology, slw_topology_info *info)
{
    SLW_REQUIRE(topology);
    SLW_REQUIRE(info);
    SLW_TRY(slw_options_check(info, "slw_topology_info"));
    slw_topology_info found = {sizeof found, topology->package_count, topology->core_count,
                               topology->devices[SLW_PCI_GPU].count, topology->devices[SLW_PCI_NIC].count};
    slw_options_write(info, &found, sizeof found);
    return SLW_OK;
}

static slw_status check_kind(slw_pci_kind kind)
{
    if (kind != SLW_PCI_GPU && kind != SLW_PCI_NIC)
        return slw_fail(SLW_ERR_ARG, "%d is not a kind of device", (int)kind);
    return SLW_OK;
}

static slw_status check_index(const slw_topology *topology, slw_pci_kind kind, int index)
{
    if (index < 0 || index >= topology->devices[kind].count)
        return slw_fail(SLW_ERR_ARG, "there is no %s %d; the node has %d",
                        kind == SLW_PCI_GPU ? "GPU" : "NIC", index, topology->devices[kind].count);
    return SLW_OK;
}

slw_status slw_topology_get_device(const slw_topology *topology, slw_pci_kind kind, int index,
                                   slw_pci_device *device)
{
    SLW_REQUIRE(topology);
    SLW_REQUIRE(device);
    SLW_TRY(slw_options_check(device, "slw_pci_device"));
    SLW_TRY(check_kind(kind));
    SLW_TRY(check_index(topology, kind, index));
    slw_options_write(device, &topology->devices[kind].at[index].pci, sizeof *device);
    return SLW_OK;
}

slw_status slw_topology_keep(slw_topology *topology, slw_pci_kind kind, const int *indices, int count)
{
    SLW_REQUIRE(topology);
    SLW_TRY(check_kind(kind));
    if (count < 0 || (count > 0 && !indices))
        return slw_fail(SLW_ERR_ARG, "cannot keep %d devices%s", count, indices ? "" : " from a NULL list");
    bool listed[SLW_TOPOLOGY_MAX_DEVICES] = {0};
    for (int i = 0; i < count; i++) {
        SLW_TRY(check_index(topology, kind, indices[i]));
        if (listed[indices[i]])
            return slw_fail(SLW_ERR_ARG, "device %d is listed twice", indices[i]);
        listed[indices[i]] = true;
    }
    slw_device_list *kept = calloc(1, sizeof *kept);
    if (!kept)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for a list of devices", sizeof *kept);
    for (; kept->count < count; kept->count++)
        kept->at[kept->count] = topology->devices[kind].at[indices[kept->count]];
    topology->devices[kind] = *kept;
    free(kept);
    return SLW_OK;
}

bool slw_topology_has_rdma(const slw_topology *topology)
{
    const slw_device_list *nics = &topology->devices[SLW_PCI_NIC];
    for (int i = 0; i < nics->count; i++)
        if (nics->at[i].pci.rdma_port)
            return true;
    return false;
}

static double slowest_gpu(const slw_device_list *gpus)
{
    double slowest = 0;
    for (int i = 0; i < gpus->count; i++)
        if (gpus->at[i].pci.bandwidth > 0 && (slowest == 0 || gpus->at[i].pci.bandwidth < slowest))
            slowest = gpus->at[i].pci.bandwidth;
    return slowest;
}

/* With RDMA, the cards' bandwidths add up, but the PCI functions of one card share its slot and count once.
 * TCP uses only one interface. */
static double network_bandwidth(const slw_device_list *nics, bool rdma)
{
    double total = 0;
    for (int i = 0; i < nics->count; i++) {
        bool counts = nics->at[i].pci.rdma_port;
        for (int j = 0; j < i; j++)
            counts &= !(nics->at[j].pci.rdma_port && nics->at[j].address >> 8 == nics->at[i].address >> 8);
        if (!rdma)
            total = fmax(total, nics->at[i].pci.bandwidth);
        else if (counts)
            total += nics->at[i].pci.bandwidth;
    }
    return total;
}

static void guess_link(slw_profile *profile, slw_link_class link_class, slw_link link, double bandwidth)
{
    link.bandwidth = slw_round_digits(bandwidth, 3);
    if (bandwidth > 0)
        profile->links[link_class] = link;
}

slw_status slw_topology_guess_profile(const slw_topology *topology, slw_profile **profile)
{
    SLW_REQUIRE(profile);
    *profile = NULL;
    SLW_REQUIRE(topology);
    slw_profile guess;
    slw_profile_init(&guess);
    SLW_TRY(slw_profile_set_description(&guess, NULL, "A first guess from PCIe speeds, not measured"));
    guess.links[SLW_LINK_INTRA_NODE] = slw_profile_link_or_default(NULL, SLW_LINK_INTRA_NODE);

    const slw_device_list *gpus = &topology->devices[SLW_PCI_GPU];
    guess_link(&guess, SLW_LINK_HOST_DEVICE, slw_profile_link_or_default(NULL, SLW_LINK_HOST_DEVICE),
               slowest_gpu(gpus));
    if (gpus->count > 1)
        guess_link(&guess, SLW_LINK_DEVICE_DEVICE, slw_profile_link_or_default(NULL, SLW_LINK_DEVICE_DEVICE),
                   slowest_gpu(gpus));

    bool rdma = slw_topology_has_rdma(topology);
    slw_link network = rdma ? (slw_link){sizeof network, .latency = 3e-6, .overhead = 0.5e-6}
                            : slw_profile_link_or_default(NULL, SLW_LINK_INTER_NODE);
    /* The bandwidth is that of the PCIe slot, which is usually somewhat faster than the card's network
     * ports. */
    network.rate = 0.7;
    guess_link(&guess, SLW_LINK_INTER_NODE, network,
               network_bandwidth(&topology->devices[SLW_PCI_NIC], rdma));
    return slw_profile_copy(&guess, profile);
}
