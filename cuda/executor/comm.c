/* The three ways to create a communicator with a GPU, and the functions that wait for it and close it. */
#include <slimwire/cuda.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/hash.h"
#include "core/options.h"
#include "cuda/executor/executor.h"

/* In seconds. It applies until the communicator's own timeout has been read from its options. */
static const double first_timeout = 600;

static slw_status require_nccl(void)
{
    int devices;
    SLW_TRY(slw_cuda_device_count(&devices));
    return slw_nccl_load();
}

/* All ranks use the strictest SLW_CHECK that any of them has, since checks add messages. */
static slw_status agree_on_checks(slw_comm *comm, slw_checks *checks)
{
    const char *text = getenv("SLW_CHECK");
    bool is_set = text && *text, is_on = is_set && strcmp(text, "1") == 0,
         is_off = is_set && strcmp(text, "0") == 0;
    SLW_TRY(slw_comm_share_status(
        comm, !is_set || is_on || is_off
                  ? SLW_OK
                  : slw_fail(SLW_ERR_ARG, "SLW_CHECK is \"%.64s\", but must be 0 or 1", text)));
    int32_t most = is_on ? SLW_CHECK_GREETINGS : is_off ? SLW_CHECK_NOTHING : SLW_CHECK_SEALS;
    SLW_TRY(slw_allreduce(&most, &most, 1, SLW_INT32, SLW_MAX, comm, NULL));
    *checks = most == SLW_CHECK_SEALS && slw_comm_ranks(comm) == 1 ? SLW_CHECK_NOTHING : (slw_checks)most;
    return SLW_OK;
}

/* Call this once `executor->nccl` is open. */
static slw_status start_watching(slw_executor *executor)
{
    slw_order_join(&executor->tracker.order, executor->device);
    return slw_watchdog_start(&executor->watchdog, &executor->tracker);
}

/* Either a borrowed NCCL communicator, or the rank and unique id from which to create one. */
struct way_in {
    slw_nccl nccl;
    const slw_unique_id *id;
};

static slw_status make_sole_device(const slw_host *host, const void *context, slw_device *device)
{
    const struct way_in *way = context;
    SLW_TRY(slw_executor_create(host, SLW_MEMORY_DEVICE, device));
    slw_executor *executor = device->context;
    executor->nccl = way->nccl;
    executor->nccl.timeout = *host->timeout;
    if (way->id)
        SLW_TRY(slw_nccl_create(&executor->nccl, way->id));
    SLW_TRY(start_watching(executor));
    return agree_on_checks(host->comm, &executor->checks);
}

slw_status slw_comm_from_nccl(struct ncclComm *nccl, const slw_comm_options *options, slw_comm **comm)
{
    SLW_REQUIRE(comm);
    *comm = NULL;
    SLW_TRY(require_nccl());
    SLW_REQUIRE(nccl);
    struct way_in way = {0};
    SLW_TRY(slw_nccl_borrow(&way.nccl, nccl, first_timeout));
    SLW_RETURN_ON_DEVICE(way.nccl.device, slw_services.create(way.nccl.rank, way.nccl.ranks, options,
                                                              make_sole_device, &way, comm));
}

slw_status slw_unique_id_create(slw_unique_id *id)
{
    SLW_REQUIRE(id);
    SLW_TRY(require_nccl());
    return slw_nccl_make_id(id);
}

slw_status slw_comm_from_unique_id(const slw_unique_id *id, int rank, int ranks,
                                   const slw_comm_options *options, slw_comm **comm)
{
    SLW_REQUIRE(comm);
    *comm = NULL;
    SLW_REQUIRE(id);
    if (ranks < 1 || ranks > SLW_MAX_RANKS || rank < 0 || rank >= ranks)
        return slw_fail(SLW_ERR_ARG,
                        "the rank is %d of %d, but there must be from 1 to %d ranks, counted from 0", rank,
                        ranks, SLW_MAX_RANKS);
    SLW_TRY(require_nccl());
    return slw_services.create(rank, ranks, options, make_sole_device,
                               &(struct way_in){{.rank = rank, .ranks = ranks}, id}, comm);
}

/* What each rank tells the others before any of them joins NCCL. */
struct offer {
    uint64_t gpu;
    int32_t transport, has_nccl;
};

static slw_status take_gpu(const slw_host *host, const slw_cuda_options *theirs, struct offer *offer)
{
    slw_cuda_options options = {0};
    SLW_TRY(slw_options_read(theirs, &options, sizeof options, "slw_cuda_options"));
    if ((unsigned)options.transport > SLW_CUDA_STAGED)
        return slw_fail(SLW_ERR_ARG, "transport %d is not an slw_cuda_transport", (int)options.transport);
    const slw_layout *layout = host->layout;
    int self = slw_comm_rank(host->comm), device;
    SLW_TRY(slw_cuda_device_count(&device));
    if (!options.use_current_device) {
        SLW_TRY(slw_cuda_near_device(layout->local_of[self], slw_node_size(layout, layout->node_of[self]),
                                     &device));
        SLW_TRY_CUDA(cudaSetDevice(device), "change the current device");
    }
    char name[256] = "", bus_id[32];
    gethostname(name, sizeof name - 1);
    SLW_TRY_CUDA(cudaGetDevice(&device), "tell the current device");
    SLW_TRY_CUDA(cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, device), "tell where a GPU is");
    /* When NCCL tests whether ranks share a GPU, it identifies the host by NCCL_HOSTID if that is set. */
    offer->gpu = slw_hash_text(slw_hash_text(slw_hash_text(0, name), getenv("NCCL_HOSTID")), bus_id);
    offer->transport = (int32_t)options.transport;
    offer->has_nccl = options.transport != SLW_CUDA_STAGED && slw_nccl_load() == SLW_OK;
    return options.transport == SLW_CUDA_NCCL ? slw_nccl_load() : SLW_OK;
}

static slw_status choose_memory(slw_comm *comm, struct offer *offers, slw_memory *memory)
{
    int self = slw_comm_rank(comm);
    SLW_TRY(slw_allgather(&offers[self], offers, sizeof *offers, SLW_UINT8, comm, NULL));
    int32_t can_join = offers[self].has_nccl;
    slw_status status = SLW_OK;
    for (int peer = 0; peer < slw_comm_ranks(comm); peer++) {
        bool shares = peer != self && offers[peer].gpu == offers[self].gpu;
        can_join &= !shares;
        if (offers[peer].transport != offers[self].transport)
            status = slw_fail(SLW_ERR_MISMATCH, "rank %d asks for transport %d, but rank %d for %d", self,
                              offers[self].transport, peer, offers[peer].transport);
        else if (shares && offers[self].transport == SLW_CUDA_NCCL)
            status = slw_fail(SLW_ERR_UNSUPPORTED,
                              "ranks %d and %d share a GPU, which NCCL does not allow; start fewer ranks on "
                              "the node, or use SLW_CUDA_STAGED",
                              self, peer);
    }
    SLW_TRY(slw_comm_share_status(comm, status));
    SLW_TRY(slw_allreduce(&can_join, &can_join, 1, SLW_INT32, SLW_MIN, comm, NULL));
    *memory = can_join ? SLW_MEMORY_DEVICE : SLW_MEMORY_STAGED;
    return SLW_OK;
}

static slw_status join_nccl(slw_comm *comm, slw_executor *executor)
{
    slw_unique_id id = {{0}};
    int self = slw_comm_rank(comm);
    SLW_TRY(agree_on_checks(comm, &executor->checks));
    SLW_TRY(slw_comm_share_status(comm, self == 0 ? slw_nccl_make_id(&id) : SLW_OK));
    SLW_TRY(slw_broadcast(&id, &id, sizeof id, SLW_UINT8, 0, comm, NULL));
    executor->nccl =
        (slw_nccl){.rank = self, .ranks = slw_comm_ranks(comm), .timeout = *executor->host->timeout};
    slw_status status = slw_nccl_create(&executor->nccl, &id);
    return slw_comm_share_status(comm, status == SLW_OK ? start_watching(executor) : status);
}

static slw_status make_added_device(const slw_host *host, const void *options, slw_device *device)
{
    slw_comm *comm = host->comm;
    slw_buffer offers = {0};
    slw_memory memory = SLW_MEMORY_STAGED;
    slw_status status = slw_buffer_reserve(&offers, (size_t)slw_comm_ranks(comm) * sizeof(struct offer), 0);
    if (status == SLW_OK)
        status = take_gpu(host, options, (struct offer *)offers.data + slw_comm_rank(comm));
    status = slw_comm_share_status(comm, status);
    if (status == SLW_OK)
        status = choose_memory(comm, offers.data, &memory);
    slw_buffer_free(&offers);
    SLW_TRY(status);
    SLW_TRY(slw_comm_share_status(comm, slw_executor_create(host, memory, device)));
    return memory == SLW_MEMORY_DEVICE ? join_nccl(comm, device->context) : SLW_OK;
}

slw_status slw_comm_attach_cuda(slw_comm *comm, const slw_cuda_options *options)
{
    return slw_services.attach(comm, make_added_device, options);
}

static slw_status find_executor(const slw_comm *comm, slw_executor **executor)
{
    *executor = comm ? slw_services.device_of(comm)->context : NULL;
    if (!*executor)
        return slw_fail(SLW_ERR_ARG, "the communicator %s",
                        comm ? "has no GPU; see slw_comm_attach_cuda()" : "is NULL");
    return SLW_OK;
}

slw_status slw_comm_get_cuda_info(const slw_comm *comm, slw_cuda_info *info)
{
    SLW_REQUIRE(info);
    SLW_TRY(slw_options_check(info, "slw_cuda_info"));
    slw_executor *executor;
    SLW_TRY(find_executor(comm, &executor));
    slw_cuda_info full = {.device = executor->device,
                          .transport =
                              executor->memory == SLW_MEMORY_DEVICE ? SLW_CUDA_NCCL : SLW_CUDA_STAGED};
    slw_options_write(info, &full, sizeof full);
    return SLW_OK;
}

static slw_status synchronize(slw_executor *executor, cudaStream_t stream)
{
    unsigned long long capture;
    SLW_TRY(slw_cuda_capture_of(stream, &capture));
    if (capture)
        return slw_fail(SLW_ERR_ARG,
                        "slw_comm_synchronize() cannot wait for a stream that is being captured");
    SLW_TRY(slw_services.drain(executor->host->queue));
    return slw_tracker_synchronize(&executor->tracker, stream);
}

slw_status slw_comm_synchronize(slw_comm *comm, void *stream)
{
    slw_executor *executor;
    SLW_TRY(find_executor(comm, &executor));
    SLW_RETURN_ON_DEVICE(executor->device, synchronize(executor, stream));
}

/* False for a staged communicator, in a forked child, and once a failure has been reported. */
static bool has_calls_to_end(const slw_executor *executor)
{
    return executor->memory == SLW_MEMORY_DEVICE && slw_services.check(executor->host->queue) == SLW_OK;
}

slw_status slw_comm_finish(slw_comm *comm)
{
    slw_executor *executor;
    SLW_TRY(find_executor(comm, &executor));
    if (!has_calls_to_end(executor))
        return SLW_OK;
    slw_tracker *tracker = &executor->tracker;
    SLW_RETURN_ON_DEVICE(executor->device, slw_tracker_fail(tracker, slw_tracker_finish(tracker, INFINITY)));
}

slw_status slw_comm_abort(slw_comm *comm)
{
    slw_executor *executor;
    SLW_TRY(find_executor(comm, &executor));
    if (has_calls_to_end(executor))
        slw_tracker_abort(&executor->tracker);
    return SLW_OK;
}
