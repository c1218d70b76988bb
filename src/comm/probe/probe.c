/* Puts a measured profile together, and remembers it for the process's later communicators. */
#include "comm/probe/probe.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>

#include "core/hash.h"

static const double default_seconds = 0.5;

enum { REMEMBERED = 8 };

static struct {
    pthread_mutex_t lock;
    size_t added;
    uint64_t sites[REMEMBERED];
    slw_profile profiles[REMEMBERED];
} memory = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The key of the profile cache. Over NCCL it includes the number of ranks, since timings of whole calls are
 * valid only for that number. */
static uint64_t site_of(const slw_comm *comm)
{
    return slw_hash_word(comm->site,
                         comm->device.memory == SLW_MEMORY_DEVICE ? (uint64_t)comm->layout.ranks : 0);
}

static size_t find(uint64_t site)
{
    size_t i = 0;
    while (i < REMEMBERED && (i >= memory.added || memory.sites[i] != site))
        i++;
    return i;
}

static void remember(const slw_comm *comm)
{
    pthread_mutex_lock(&memory.lock);
    size_t i = find(site_of(comm));
    if (i == REMEMBERED)
        i = memory.added++ % REMEMBERED;
    memory.sites[i] = site_of(comm);
    memory.profiles[i] = comm->profile;
    pthread_mutex_unlock(&memory.lock);
}

static bool recall(const slw_comm *comm, slw_profile *profile)
{
    pthread_mutex_lock(&memory.lock);
    size_t i = find(site_of(comm));
    if (i < REMEMBERED)
        *profile = memory.profiles[i];
    pthread_mutex_unlock(&memory.lock);
    return i < REMEMBERED;
}

/* Times whole calls, planned with the profile that was just measured. Any chunk size that the caller fixed is
 * ignored, since later communicators will reuse these timings. */
static slw_status time_calls(slw_comm *comm, double seconds, slw_profile *profile)
{
    bool chunk_is_fixed = comm->cluster.chunk_is_fixed;
    comm->cluster.chunk_is_fixed = false;
    slw_status status = comm->device.time_calls(comm->device.context, seconds, profile);
    comm->cluster.chunk_is_fixed = chunk_is_fixed;
    slw_selector_forget(&comm->selector);
    SLW_TRY(status);
    return slw_comm_share_profile(comm, profile, 0);
}

static slw_status measure(slw_comm *comm, double seconds, slw_link_evidence *evidence)
{
    const slw_layout *layout = &comm->layout;
    slw_profile profile;
    slw_profile_init(&profile);
    snprintf(profile.source, sizeof profile.source, "measured by slimwire %s on %d rank%s of %d node%s",
             slw_version(), layout->ranks, layout->ranks == 1 ? "" : "s", layout->nodes,
             layout->nodes == 1 ? "" : "s");
    bool has_transport = comm->transport.send != NULL;
    if (has_transport && layout->nodes > 1)
        SLW_TRY(slw_probe_link(comm, SLW_LINK_INTER_NODE, 0.4 * seconds, &profile.links[SLW_LINK_INTER_NODE],
                               &evidence[SLW_LINK_INTER_NODE]));
    if (has_transport && layout->nodes < layout->ranks)
        SLW_TRY(slw_probe_link(comm, SLW_LINK_INTRA_NODE, 0.2 * seconds, &profile.links[SLW_LINK_INTRA_NODE],
                               &evidence[SLW_LINK_INTRA_NODE]));
    /* One rank has no link, and no choice to make. */
    if (has_transport && layout->ranks > 1)
        SLW_TRY(slw_probe_codecs(comm, 0.3 * seconds, &profile.cpu));
    else if (layout->ranks == 1)
        profile.links[SLW_LINK_INTRA_NODE] = slw_profile_link_or_default(NULL, SLW_LINK_INTRA_NODE);
    if (comm->device.probe)
        SLW_TRY(comm->device.probe(comm->device.context, 0.3 * seconds, &profile));
    SLW_TRY(slw_comm_share_profile(comm, &profile, 0));
    if (comm->device.memory == SLW_MEMORY_DEVICE && layout->ranks > 1)
        SLW_TRY(time_calls(comm, 0.2 * seconds, &profile));
    remember(comm);
    return SLW_OK;
}

slw_status slw_comm_probe_once(slw_comm *comm)
{
    slw_profile profile;
    int32_t holder = recall(comm, &profile) ? comm->transport.rank : comm->layout.ranks;
    SLW_TRY(slw_allreduce(&holder, &holder, 1, SLW_INT32, SLW_MIN, comm, NULL));
    if (holder == comm->layout.ranks)
        return measure(comm, default_seconds, (slw_link_evidence[SLW_LINK_CLASS_COUNT]){0});
    SLW_TRY(slw_comm_share_profile(comm, &profile, holder));
    remember(comm);
    return SLW_OK;
}

static slw_status measure_as_asked(slw_comm *comm, double seconds, slw_link_evidence *evidence)
{
    bool is_valid = seconds >= 0 && seconds <= 3600;
    SLW_TRY(slw_comm_share_status(
        comm, is_valid ? SLW_OK
                       : slw_fail(SLW_ERR_ARG, "a probe of %g s was asked for, but it takes from 0 to 3600",
                                  seconds)));
    SLW_TRY(slw_broadcast(&seconds, &seconds, 1, SLW_FLOAT64, 0, comm, NULL));
    return measure(comm, seconds > 0 ? seconds : default_seconds, evidence);
}

slw_status slw_probe_comm(slw_comm *comm, double seconds, slw_link_evidence evidence[SLW_LINK_CLASS_COUNT])
{
    SLW_TRY(slw_comm_settle(comm));
    comm->is_silent = true;
    slw_status status = measure_as_asked(comm, seconds, evidence);
    comm->is_silent = false;
    return status;
}

slw_status slw_comm_probe(slw_comm *comm, double seconds)
{
    return slw_probe_comm(comm, seconds, (slw_link_evidence[SLW_LINK_CLASS_COUNT]){0});
}
