/* Stands in for topology_hwloc.c in a build without hwloc. */
#include "core/error.h"
#include "link/topology.h"

static slw_status fail_absent(void)
{
    return slw_fail(SLW_ERR_UNSUPPORTED, "topologies need hwloc, but this slimwire was built without it");
}

slw_status slw_hwloc_read(slw_topology *topology, const char *xml, const char *synthetic)
{
    (void)topology, (void)xml, (void)synthetic;
    return fail_absent();
}

void slw_hwloc_release(slw_topology *topology)
{
    (void)topology;
}

slw_status slw_hwloc_cpu_list(const slw_topology *topology, slw_core_range cores, char *text, size_t capacity,
                              size_t *length)
{
    (void)topology, (void)cores, (void)text, (void)capacity, (void)length;
    return fail_absent();
}

slw_status slw_hwloc_bind(const slw_topology *topology, slw_core_range cores)
{
    (void)topology, (void)cores;
    return fail_absent();
}
