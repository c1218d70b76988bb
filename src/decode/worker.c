/* The worker's handle, and the ranks' agreement on its settings. */
#include "decode/worker.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/comm.h"
#include "core/error.h"
#include "core/options.h"
#include "core/util.h"

struct introduction {
    uint64_t vocab, width, dtype, shard, seed, gpu_rows;
};

static slw_status price_activations(slw_worker *worker, const slw_worker_options *options)
{
    const struct {
        const char *name;
        slw_collective collective;
        int64_t times;
    } transfers[] = {{"gathers_per_step", SLW_ALLGATHER, options->gathers_per_step},
                     {"sends_per_step", SLW_SENDRECV, options->sends_per_step},
                     {"allreduces_per_step", SLW_ALLREDUCE, options->allreduces_per_step}};
    const slw_comm *comm = worker->peers.comm;
    const slw_profile *profile = slw_comm_profile(comm);
    int nodes = slw_comm_nodes(comm);
    slw_query query =
        *SLW_QUERY(.collective = SLW_ALLGATHER, .count = options->width, .dtype = options->dtype,
                   .nodes = nodes, .ranks_per_node = (worker->peers.ranks + nodes - 1) / nodes,
                   .codec = options->codec, .token_width = options->width,
                   .on_device = options->gpu_rows > 0 && comm->device.memory == SLW_MEMORY_DEVICE);
    /* Check the type and codec now, during creation, when a failure is shared with all ranks. */
    SLW_TRY(slw_explain(profile, &query, NULL, NULL, NULL));
    for (size_t i = 0; i < SLW_COUNT_OF(transfers); i++) {
        int64_t times = transfers[i].times;
        if (times < 0 || times > INT_MAX)
            return slw_fail(SLW_ERR_ARG, "%s is %" PRId64 ", but must be from 0 to %d", transfers[i].name,
                            times, INT_MAX);
        if (times > 0 && options->width == 0)
            return slw_fail(SLW_ERR_ARG, "width is 0, so the step's %s cannot be priced", transfers[i].name);
        query.collective = transfers[i].collective;
        if (times > 0 && worker->peers.ranks > 1)
            SLW_TRY(slw_scheduler_add_transfer(worker->scheduler, profile, &query, (int)times));
    }
    return SLW_OK;
}

static slw_status find_gpu(slw_worker *worker, const slw_worker_options *options)
{
    worker->gpu_rows = options->gpu_rows;
    worker->gpu_ops = worker->peers.comm->device.worker_ops;
    if (!worker->gpu_ops)
        return slw_fail(
            SLW_ERR_ARG,
            "the worker is to run on a GPU, but its communicator has none; see slw_comm_attach_cuda()");
    if (options->gpu_rows > SLW_WORKER_MAX_ROWS)
        return slw_fail(SLW_ERR_ARG, "gpu_rows is %zu, but the limit is %d", options->gpu_rows,
                        SLW_WORKER_MAX_ROWS);
    return slw_check_vocab(options->vocab);
}

static slw_status set_up(slw_worker *worker, const slw_worker_options *given, struct introduction *own)
{
    slw_worker_options options = {0};
    SLW_TRY(slw_options_read(given, &options, sizeof options, "slw_worker_options"));
    SLW_TRY(options.gpu_rows ? find_gpu(worker, &options)
                             : slw_sampler_create(options.vocab, &worker->sampler));
    if (options.shard > options.vocab)
        return slw_fail(SLW_ERR_ARG, "shard is %zu, but vocab is only %zu", options.shard, options.vocab);
    SLW_TRY(slw_scheduler_create(options.scheduler, &worker->scheduler));
    SLW_TRY(price_activations(worker, &options));
    if (options.seed == 0 && worker->peers.rank == 0 && getentropy(&options.seed, sizeof options.seed) != 0)
        return slw_fail(SLW_ERR_UNSUPPORTED, "cannot get a random seed: %s; set one", strerror(errno));

    worker->vocab = options.vocab;
    worker->width = options.width;
    worker->dtype = options.dtype;
    worker->codec = strdup(options.codec ? options.codec : "none");
    worker->starts = calloc((size_t)worker->peers.ranks + 1, sizeof *worker->starts);
    if (!worker->codec || !worker->starts)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate a worker");
    *own = (struct introduction){options.vocab, options.width, options.dtype,
                                 options.shard, options.seed,  options.gpu_rows};
    return SLW_OK;
}

static slw_status check_alike(const struct introduction *first, const struct introduction *other, int rank)
{
    if (other->gpu_rows != first->gpu_rows)
        return slw_fail(SLW_ERR_MISMATCH, "gpu_rows is %" PRIu64 " on rank 0, but %" PRIu64 " on rank %d",
                        first->gpu_rows, other->gpu_rows, rank);
    if (other->vocab == first->vocab && other->width == first->width && other->dtype == first->dtype)
        return SLW_OK;
    return slw_fail(SLW_ERR_MISMATCH,
                    "rank 0 has vocab %" PRIu64 " and activations of %" PRIu64
                    " %s, but rank %d has vocab %" PRIu64 " and activations of %" PRIu64 " %s",
                    first->vocab, first->width, slw_dtype_name((slw_dtype)first->dtype), rank, other->vocab,
                    other->width, slw_dtype_name((slw_dtype)other->dtype));
}

static slw_status meet(slw_worker *worker, const struct introduction *own)
{
    slw_exchange *exchange = &worker->results;
    SLW_TRY(slw_exchange_open(exchange, SLW_OK, sizeof *own, 0));
    memcpy(slw_exchange_payload(exchange, worker->peers.rank), own, sizeof *own);
    SLW_TRY(slw_exchange_run(exchange, SLW_OK, own->shard == own->vocab, SLW_CALL_CREATE, "their calls"));

    const struct introduction *first = slw_exchange_payload(exchange, 0);
    bool sharded = false;
    for (int rank = 0; rank < worker->peers.ranks; rank++) {
        const struct introduction *other = slw_exchange_payload(exchange, rank);
        SLW_TRY(check_alike(first, other, rank));
        worker->starts[rank + 1] = worker->starts[rank] + other->shard;
        worker->widest_shard = slw_max(worker->widest_shard, other->shard);
        sharded |= other->shard > 0 && other->shard < other->vocab;
    }
    size_t total = worker->starts[worker->peers.ranks];
    if (sharded && total != worker->vocab)
        return slw_fail(SLW_ERR_ARG, "the ranks' shards add up to %zu, but vocab is %zu", total,
                        worker->vocab);
    worker->holder = sharded ? -1 : exchange->claimant;
    worker->seed = first->seed;
    worker->peers.bytes = worker->peers.exchanges = 0;
    return SLW_OK;
}

slw_status slw_worker_create(slw_comm *comm, const slw_worker_options *options, slw_worker **worker)
{
    if (worker)
        *worker = NULL;
    SLW_REQUIRE(comm);
    slw_peers peers = {.comm = comm, .rank = slw_comm_rank(comm), .ranks = slw_comm_ranks(comm)};
    slw_worker *made = worker ? calloc(1, sizeof *made) : NULL;
    if (!made)
        return slw_agree(&peers, worker ? slw_fail(SLW_ERR_MEMORY, "cannot allocate a worker")
                                        : slw_fail(SLW_ERR_ARG, "slw_worker_create: worker is NULL"));
    made->peers = peers;
    made->candidates.peers = made->overflow.peers = made->results.peers = &made->peers;
    struct introduction own = {0};
    slw_status status = slw_agree(&peers, set_up(made, options, &own));
    if (status == SLW_OK)
        status = meet(made, &own);
    if (status == SLW_OK && made->gpu_ops)
        status = slw_agree(&peers, made->gpu_ops->create(made, &made->gpu));
    if (status == SLW_OK)
        *worker = made;
    else
        slw_worker_destroy(made);
    return status;
}

void slw_worker_destroy(slw_worker *worker)
{
    if (!worker)
        return;
    if (worker->gpu)
        worker->gpu_ops->destroy(worker->gpu);
    slw_scheduler_destroy(worker->scheduler);
    slw_sampler_destroy(worker->sampler);
    free(worker->starts);
    free(worker->codec);
    slw_buffer_free(&worker->candidates.memory);
    slw_buffer_free(&worker->overflow.memory);
    slw_buffer_free(&worker->results.memory);
    slw_buffer_free(&worker->sources);
    slw_buffer_free(&worker->drafted);
    slw_buffer_free(&worker->default_settings);
    free(worker);
}

uint64_t slw_worker_seed(const slw_worker *worker)
{
    return worker->seed;
}

uint64_t slw_worker_sequence_seed(const slw_worker *worker, uint64_t sequence)
{
    return slw_digest_word(worker->seed, sequence);
}

slw_scheduler *slw_worker_scheduler(slw_worker *worker)
{
    return worker->scheduler;
}

slw_status slw_worker_set_stream(slw_worker *worker, void *stream)
{
    SLW_REQUIRE(worker);
    worker->stream = stream;
    return SLW_OK;
}

slw_status slw_worker_set_top_k_limit(slw_worker *worker, size_t limit)
{
    SLW_REQUIRE(worker);
    worker->top_k_limit = slw_min(limit, worker->vocab);
    return SLW_OK;
}

slw_status slw_worker_synchronize(slw_worker *worker)
{
    SLW_REQUIRE(worker);
    return worker->gpu ? worker->gpu_ops->synchronize(worker->gpu) : SLW_OK;
}

slw_status slw_worker_get_stats(const slw_worker *worker, slw_worker_stats *stats)
{
    SLW_REQUIRE(worker);
    SLW_REQUIRE(stats);
    SLW_TRY(slw_options_check(stats, "slw_worker_stats"));
    slw_worker_stats ours = {.activation_bytes = worker->activation_bytes,
                             .decision_bytes = worker->peers.bytes,
                             .exchanges = worker->peers.exchanges};
    slw_options_write(stats, &ours, sizeof ours);
    return SLW_OK;
}
