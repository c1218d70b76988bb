/* Creates and destroys communicators. Set-up uses the new communicator's own collectives, planned with a
 * default profile. */
#include "comm/comm.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/cpu.h"
#include "core/hash.h"
#include "core/options.h"
#include "core/process.h"
#include "core/util.h"

static const double default_timeout = 600;

/* What rank 0 decides for all. */
struct settings {
    uint64_t chunk_bytes, intra_chunk_bytes, chunk_is_fixed, has_profile;
};

slw_status slw_comm_share_profile(slw_comm *comm, const slw_profile *profile, int root)
{
    slw_profile shared;
    SLW_TRY(slw_broadcast(profile, &shared, sizeof shared, SLW_UINT8, root, comm, NULL));
    comm->profile = shared;
    slw_selector_forget(&comm->selector);
    return SLW_OK;
}

static slw_status read_timeout(const slw_comm_options *options, double *timeout)
{
    const char *text = getenv("SLW_TIMEOUT");
    double seconds = options->timeout_seconds;
    if (!(seconds >= 0))
        return slw_fail(SLW_ERR_ARG, "timeout_seconds is %g, but must be above 0", seconds);
    if (seconds == 0 && text && *text) {
        char *end;
        seconds = strtod(text, &end);
        if (!(seconds > 0) || (*end && strcmp(end + strspn(end, " "), "s") != 0))
            return slw_fail(SLW_ERR_ARG,
                            "SLW_TIMEOUT is \"%.64s\", but must be a number of seconds above 0, or inf",
                            text);
    }
    if (seconds > 0)
        *timeout = seconds;
    return SLW_OK;
}

static slw_status read_profile(const slw_comm_options *options, slw_profile *profile,
                               struct settings *settings)
{
    const char *path = options->profile_path ? options->profile_path : getenv("SLW_PROFILE");
    settings->has_profile = options->profile || (path && *path);
    if (options->profile) {
        *profile = *options->profile;
    } else if (settings->has_profile) {
        slw_profile *loaded;
        SLW_TRY(slw_profile_load(path, &loaded));
        *profile = *loaded;
        slw_profile_destroy(loaded);
    }
    return SLW_OK;
}

static slw_status read_options(slw_comm *comm, const slw_comm_options *theirs, slw_profile *profile,
                               struct settings *settings, uint64_t *node)
{
    slw_comm_options options = {0};
    SLW_TRY(slw_options_read(theirs, &options, sizeof options, "slw_comm_options"));
    SLW_TRY(read_timeout(&options, &comm->queue.timeout));
    comm->queue.progress.wants_thread = options.progress_thread != 0;
    SLW_TRY(slw_cpu_check());
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    *node = slw_hash_text(0, options.node_name ? options.node_name : host);

    const slw_transport *transport = &comm->transport;
    size_t chunk = options.chunk_bytes ? options.chunk_bytes : transport->chunk_bytes;
    size_t intra_chunk = options.chunk_bytes ? options.chunk_bytes : transport->intra_chunk_bytes;
    *settings = (struct settings){.chunk_bytes = chunk ? slw_min(chunk, SLW_LARGEST_PART) : SLW_DEFAULT_CHUNK,
                                  .intra_chunk_bytes = intra_chunk ? slw_min(intra_chunk, SLW_LARGEST_PART)
                                                                   : SLW_DEFAULT_INTRA_CHUNK,
                                  .chunk_is_fixed = options.chunk_bytes != 0};
    return transport->rank == 0 ? read_profile(&options, profile, settings) : SLW_OK;
}

static slw_status learn_layout(slw_comm *comm, uint64_t *nodes)
{
    int ranks = comm->layout.ranks;
    SLW_TRY(slw_allgather(&nodes[comm->transport.rank], nodes, 1, SLW_INT64, comm, NULL));
    slw_layout layout = {0};
    slw_status status = slw_layout_init(&layout, ranks, nodes, 0);
    slw_status shared = slw_comm_share_status(comm, status);
    if (status != SLW_OK || shared != SLW_OK) {
        slw_layout_free(&layout);
        return shared;
    }
    slw_layout_free(&comm->layout);
    comm->layout = layout;
    slw_selector_forget(&comm->selector);

    comm->site = slw_hash_word((uintptr_t)comm->transport.send, layout.nodes < ranks);
    for (int node = 0; node < layout.nodes; node++)
        comm->site += nodes[slw_node_member(&layout, node, 0)];
    return SLW_OK;
}

static slw_status join(slw_comm *comm, const slw_comm_options *options, slw_device_maker *make,
                       const void *context, uint64_t *nodes)
{
    slw_profile profile = comm->profile;
    struct settings settings = {0};
    slw_status status = read_options(comm, options, &profile, &settings, &nodes[comm->transport.rank]);
    if (make)
        SLW_TRY(make(&comm->host, context, &comm->device));
    SLW_TRY(slw_comm_share_status(comm, status));
    SLW_TRY(learn_layout(comm, nodes));
    SLW_TRY(slw_broadcast(&settings, &settings, sizeof settings, SLW_UINT8, 0, comm, NULL));
    comm->cluster.chunk_bytes = settings.chunk_bytes;
    comm->cluster.intra_chunk_bytes = settings.intra_chunk_bytes;
    comm->cluster.chunk_is_fixed = settings.chunk_is_fixed;
    slw_selector_forget(&comm->selector);
    comm->has_given_profile = settings.has_profile;
    return settings.has_profile ? slw_comm_share_profile(comm, &profile, 0) : slw_comm_probe_once(comm);
}

static slw_status set_up(slw_comm *comm, const slw_comm_options *options, slw_device_maker *make,
                         const void *context)
{
    const slw_transport *transport = &comm->transport;
    if (transport->ranks < 1 || transport->ranks > SLW_MAX_RANKS || transport->rank < 0 ||
        transport->rank >= transport->ranks)
        return slw_fail(SLW_ERR_ARG,
                        "the transport has rank %d of %d, but needs from 1 to %d ranks, counted from 0",
                        transport->rank, transport->ranks, SLW_MAX_RANKS);
    if (!make && (!transport->send || !transport->recv || !transport->wait))
        return slw_fail(SLW_ERR_ARG, "a transport needs send, recv and wait functions");
    slw_profile_init(&comm->profile);
    comm->cluster =
        (slw_cluster){&comm->profile, &comm->layout, SLW_DEFAULT_CHUNK, SLW_DEFAULT_INTRA_CHUNK, false};
    comm->host = (slw_host){comm, &comm->queue, &comm->layout, &comm->queue.timeout, !make};
    SLW_TRY(slw_layout_init(&comm->layout, transport->ranks, NULL, 1));

    slw_buffer nodes = {0};
    SLW_TRY(slw_buffer_reserve(&nodes, (size_t)transport->ranks * sizeof(uint64_t), 0));
    comm->is_silent = true;
    slw_status status = join(comm, options, make, context, nodes.data);
    comm->is_silent = false;
    comm->sequence = 0;
    slw_buffer_free(&nodes);
    return status;
}

static void dispose(slw_queue *queue)
{
    slw_comm *comm = (slw_comm *)((char *)queue - offsetof(slw_comm, queue));
    slw_queue_free(queue);
    if (comm->transport.close)
        comm->transport.close(comm->transport.context, queue->is_unfinished);
    slw_buffer_free(&comm->group.jobs.buffer);
    slw_selector_free(&comm->selector);
    slw_layout_free(&comm->layout);
    free(comm);
}

static void destroy(slw_comm *comm)
{
    slw_group_discard(&comm->group);
    slw_queue_close(&comm->queue);
    if (comm->device.destroy)
        comm->device.destroy(comm->device.context, comm->queue.failure != SLW_OK);
    slw_progress_let_go(&comm->queue);
}

/* The transport is closed if this fails. */
static slw_status create(const slw_transport *transport, const slw_comm_options *options,
                         slw_device_maker *make, const void *context, slw_comm **comm)
{
    slw_comm *fresh = comm ? calloc(1, sizeof *fresh) : NULL;
    if (!fresh) {
        if (transport->close)
            transport->close(transport->context, 0);
        return comm ? slw_fail(SLW_ERR_MEMORY, "cannot allocate a communicator")
                    : slw_fail(SLW_ERR_ARG, "slw_comm_from_transport: comm is NULL");
    }
    fresh->transport = *transport;
    fresh->queue = (slw_queue){.transport = &fresh->transport,
                               .cluster = &fresh->cluster,
                               .device = &fresh->device,
                               .timeout = default_timeout,
                               .process = slw_process(),
                               .dispose = dispose};
    slw_progress_init(&fresh->queue.progress);
    slw_status status = set_up(fresh, options, make, context);
    if (status == SLW_OK)
        *comm = fresh;
    else
        destroy(fresh);
    return status;
}

slw_status slw_comm_from_transport(const slw_transport *transport, const slw_comm_options *options,
                                   slw_comm **comm)
{
    if (comm)
        *comm = NULL;
    SLW_REQUIRE(transport);
    slw_transport table = {0};
    SLW_TRY(slw_options_read(transport, &table, sizeof table, "slw_transport"));
    return create(&table, options, NULL, NULL, comm);
}

static slw_status create_on_device(int rank, int ranks, const slw_comm_options *options,
                                   slw_device_maker *make, const void *context, slw_comm **comm)
{
    return create(&(slw_transport){.rank = rank, .ranks = ranks}, options, make, context, comm);
}

static slw_status attach_device(slw_comm *comm, slw_device_maker *make, const void *context)
{
    SLW_TRY(slw_comm_settle(comm));
    if (comm->device.context)
        return slw_fail(SLW_ERR_ARG, "the communicator has a GPU already");
    uint64_t site = comm->site;
    comm->is_silent = true;
    slw_status status = make(&comm->host, context, &comm->device);
    comm->site = slw_hash_word(site, comm->device.memory);
    if (status == SLW_OK && !comm->has_given_profile)
        status = slw_comm_probe_once(comm);
    comm->is_silent = false;
    if (status != SLW_OK) {
        if (comm->device.context)
            comm->device.destroy(comm->device.context, comm->queue.failure != SLW_OK);
        comm->device = (slw_device){0};
        comm->site = site;
    }
    return status;
}

static const slw_device *device_of(const slw_comm *comm)
{
    return &comm->device;
}

const slw_device_services slw_services = {create_on_device, attach_device,          device_of,
                                          slw_queue_submit, slw_queue_lend_request, slw_queue_check,
                                          slw_queue_drain,  slw_queue_fail,         slw_progress_help};

void slw_comm_destroy(slw_comm *comm)
{
    if (comm && !slw_queue_is_inherited(&comm->queue))
        destroy(comm);
}

slw_status slw_comm_check_ungrouped(const slw_comm *comm, const char *what)
{
    return comm->group.depth > 0 ? slw_fail(SLW_ERR_ARG, "%s inside a group", what) : SLW_OK;
}

slw_status slw_comm_settle(slw_comm *comm)
{
    SLW_REQUIRE(comm);
    SLW_TRY(slw_comm_check_ungrouped(comm, "the profile cannot change"));
    return slw_queue_drain(&comm->queue);
}

slw_status slw_comm_set_profile(slw_comm *comm, const slw_profile *profile)
{
    SLW_TRY(slw_comm_settle(comm));
    comm->is_silent = true;
    bool is_missing = comm->transport.rank == 0 && !profile;
    slw_status status =
        slw_comm_share_status(comm, is_missing ? slw_fail(SLW_ERR_ARG, "the profile is NULL") : SLW_OK);
    if (status == SLW_OK)
        status = slw_comm_share_profile(comm, profile, 0);
    comm->has_given_profile |= status == SLW_OK;
    comm->is_silent = false;
    return status;
}

int slw_comm_rank(const slw_comm *comm)
{
    return comm ? comm->transport.rank : -1;
}

int slw_comm_ranks(const slw_comm *comm)
{
    return comm ? comm->layout.ranks : 0;
}

int slw_comm_nodes(const slw_comm *comm)
{
    return comm ? comm->layout.nodes : 0;
}

const slw_profile *slw_comm_profile(const slw_comm *comm)
{
    return comm ? &comm->profile : NULL;
}
