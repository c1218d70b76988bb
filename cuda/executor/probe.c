/* Times the GPU's links, its kernels and whole calls, on all ranks at once. Sizes grow until they fill their
 * share of the time, so a slow link takes no longer to measure than a fast one. */
#include <math.h>

#include "comm/probe/codecs.h"
#include "core/util.h"
#include "cuda/executor/executor.h"
#include "cuda/kernels/combine.h"
#include "link/units.h"

/* LARGEST is more than a GPU's cache holds. */
enum { TINY = 64, SMALLEST = 16 << 10, LARGEST = 64 << 20, PATTERN = 256 << 10 };

struct probe {
    slw_executor *executor;
    slw_pool pool;
    slw_area input, output, payload, scratch, pinned;
    size_t size;        /* In bytes. */
    int next, previous; /* Neighbours in the ring being timed, or -1. */
    slw_codec codec;
    slw_probe_kind kind;
    const char *call_codec;
    double enqueue; /* The shortest host time seen for enqueuing one piece of work. */
};

typedef slw_status enqueuer(struct probe *probe, cudaStream_t stream);

static slw_status cross_bus(struct probe *probe, cudaStream_t stream)
{
    return slw_cuda_copy(probe->pinned.data, probe->input.data, probe->size, stream);
}

static slw_status pass_on(struct probe *probe, cudaStream_t stream)
{
    slw_nccl_call calls[] = {slw_nccl_send(probe->input.data, probe->size, probe->next),
                             slw_nccl_recv(probe->output.data, probe->size, probe->previous)};
    return slw_nccl_launch(&probe->executor->nccl, calls, probe->next < 0 ? 0 : 2, stream);
}

static slw_status combine(struct probe *probe, cudaStream_t stream)
{
    slw_probe_work work;
    slw_probe_work_init(&work, &probe->codec, probe->kind, probe->size / sizeof(float),
                        probe->kind == SLW_PROBE_ENCODE ? probe->input.data : probe->output.data,
                        probe->payload.data);
    SLW_TRY(slw_pool_reserve(&probe->pool, &probe->scratch,
                             slw_cuda_combine_scratch_size(&work.combination, 1), SLW_ON_DEVICE));
    return slw_cuda_combine(&work.combination, 1, probe->scratch.data, probe->scratch.capacity, stream);
}

static slw_status allreduce(struct probe *probe, cudaStream_t stream)
{
    return slw_allreduce(probe->input.data, probe->output.data, probe->size / sizeof(float), SLW_FLOAT32,
                         SLW_SUM, probe->executor->host->comm,
                         SLW_CALL(.codec = probe->call_codec, .stream = stream));
}

/* Measures the slowest rank's time for `repeats` runs in a row. */
static slw_status time_repeats(struct probe *probe, enqueuer *enqueue, size_t repeats, double *seconds)
{
    slw_executor *executor = probe->executor;
    /* The probe also launches NCCL directly, which must be ordered and watched like any call. */
    SLW_TRY(
        slw_tracker_fail(&executor->tracker, slw_tracker_begin(&executor->tracker, executor->own_stream, 0)));
    double start = slw_now();
    for (size_t i = 0; i < repeats; i++)
        SLW_TRY(slw_tracker_fail(&executor->tracker, enqueue(probe, executor->own_stream)));
    double times[2] = {slw_now() - start};
    SLW_TRY(slw_tracker_synchronize(&executor->tracker, executor->own_stream));
    times[1] = fmax(slw_now() - start, 1e-9);
    SLW_TRY(slw_allreduce(times, times, 2, SLW_FLOAT64, SLW_MAX, executor->host->comm, NULL));
    probe->enqueue = fmin(probe->enqueue, times[0] / (double)repeats);
    *seconds = times[1];
    return SLW_OK;
}

/* The first run loads kernels and connects ranks, so it does not count. */
static slw_status time_work(struct probe *probe, enqueuer *enqueue, double budget, double *best)
{
    double seconds, spent = 0;
    SLW_TRY(time_repeats(probe, enqueue, 1, &seconds));
    *best = INFINITY;
    for (size_t repeats = 1; spent <= budget; repeats *= seconds < budget / 8 ? 4 : 1) {
        SLW_TRY(time_repeats(probe, enqueue, repeats, &seconds));
        *best = fmin(*best, seconds / (double)repeats);
        spent += seconds;
    }
    return SLW_OK;
}

static slw_status reserve_here(struct probe *probe, bool pinned)
{
    SLW_TRY(slw_pool_reserve(&probe->pool, &probe->input, probe->size, SLW_ON_DEVICE));
    SLW_TRY(slw_pool_reserve(&probe->pool, &probe->output, probe->size, SLW_ON_DEVICE));
    SLW_TRY(slw_pool_reserve(&probe->pool, &probe->payload, probe->size, SLW_ON_DEVICE));
    return slw_pool_reserve(&probe->pool, &probe->pinned, pinned ? probe->size : PATTERN, SLW_PINNED);
}

/* Sets `*least` to the time of a TINY run, which is all latency. Then grows `probe->size` until a run takes a
 * 16th of `budget` longer than that. */
static slw_status find_size(struct probe *probe, enqueuer *enqueue, double budget, double *least)
{
    probe->enqueue = INFINITY;
    for (probe->size = TINY;; probe->size = slw_max(4 * probe->size, SMALLEST)) {
        double seconds;
        SLW_TRY(
            slw_comm_share_status(probe->executor->host->comm, reserve_here(probe, enqueue == cross_bus)));
        SLW_TRY(time_work(probe, enqueue, probe->size == TINY ? budget / 4 : 0, &seconds));
        if (probe->size == TINY)
            *least = seconds;
        else if (probe->size >= LARGEST || seconds - *least > budget / 16)
            return SLW_OK;
    }
}

static double beyond(double seconds, double least)
{
    return fmax(seconds - least, seconds / 4);
}

/* `lanes` transfers share the link at once. The link's CPU costs stay as the host measured them. */
static slw_status time_link(struct probe *probe, enqueuer *enqueue, double budget, int lanes, slw_link *link)
{
    double latency = 0, seconds;
    SLW_TRY(find_size(probe, enqueue, budget, &latency));
    SLW_TRY(time_work(probe, enqueue, budget / 2, &seconds));
    link->struct_size = sizeof *link;
    link->latency = slw_round_digits(latency, 3);
    link->bandwidth = slw_round_digits(lanes * (double)probe->size / beyond(seconds, latency), 4);
    link->rate = 1;
    return SLW_OK;
}

static slw_status time_nccl(struct probe *probe, double budget, slw_profile *profile)
{
    const slw_layout *layout = probe->executor->host->layout;
    int self = probe->executor->nccl.rank;
    int nodes = layout->nodes, node = layout->node_of[self];
    int size = slw_node_size(layout, node), local = layout->local_of[self];
    if (nodes < layout->ranks) {
        probe->next = size > 1 ? slw_node_member(layout, node, (local + 1) % size) : -1;
        probe->previous = slw_node_member(layout, node, (local + size - 1) % size);
        SLW_TRY(time_link(probe, pass_on, budget, 1, &profile->links[SLW_LINK_DEVICE_DEVICE]));
    }
    if (nodes == 1)
        return SLW_OK;

    /* Each GPU may have a NIC of its own, so there are as many rings as every node has ranks for. */
    int lanes = size;
    for (int other = 0; other < nodes; other++)
        lanes = slw_node_size(layout, other) < lanes ? slw_node_size(layout, other) : lanes;
    probe->next = probe->previous = -1;
    if (local < lanes) {
        probe->next = slw_node_member(layout, (node + 1) % nodes, local);
        probe->previous = slw_node_member(layout, (node + nodes - 1) % nodes, local);
    }
    return time_link(probe, pass_on, budget, lanes, &profile->links[SLW_LINK_INTER_NODE]);
}

static slw_status fill_input(struct probe *probe, cudaStream_t stream)
{
    size_t filled = slw_min(probe->size, PATTERN);
    slw_probe_fill((float *)probe->pinned.data, filled / sizeof(float));
    SLW_TRY(slw_cuda_copy(probe->input.data, probe->pinned.data, filled, stream));
    for (; filled < probe->size; filled *= 2)
        SLW_TRY(slw_cuda_copy(probe->input.data + filled, probe->input.data,
                              slw_min(filled, probe->size - filled), stream));
    return SLW_OK;
}

static slw_status time_kernels(struct probe *probe, double budget, slw_processor *gpu)
{
    double each = budget / (SLW_NAMED_CODECS * SLW_PROBE_KINDS + 1), launch = 0, seconds;
    probe->codec = slw_codec_float32();
    probe->kind = SLW_PROBE_ENCODE;
    SLW_TRY(find_size(probe, combine, each, &launch));
    SLW_TRY(time_repeats(probe, fill_input, 1, &seconds));

    slw_probe_times times;
    for (size_t i = 0; i < SLW_NAMED_CODECS; i++) {
        probe->codec = slw_probe_codec(i);
        for (probe->kind = 0; probe->kind < SLW_PROBE_KINDS; probe->kind++) {
            SLW_TRY(time_work(probe, combine, each, &seconds));
            times[i][probe->kind] = beyond(seconds, launch) * sizeof(float) / (double)probe->size;
        }
    }
    gpu->launch_seconds = slw_round_digits(launch, 3);
    slw_probe_set_speeds(gpu, times);
    return SLW_OK;
}

static slw_status time_all(struct probe *probe, double seconds, slw_profile *profile)
{
    slw_executor *executor = probe->executor;
    SLW_TRY(slw_tracker_synchronize(&executor->tracker, executor->own_stream));
    SLW_TRY(time_link(probe, cross_bus, 0.15 * seconds, 1, &profile->links[SLW_LINK_HOST_DEVICE]));
    bool has_groups = executor->memory == SLW_MEMORY_DEVICE && executor->nccl.ranks > 1;
    if (has_groups) {
        SLW_TRY(time_nccl(probe, 0.3 * seconds, profile));
        profile->nccl.group_enqueue = slw_round_digits(probe->enqueue, 3);
    }
    SLW_TRY(time_kernels(probe, 0.25 * seconds, &profile->gpu));
    if (has_groups)
        profile->nccl.kernel_enqueue = slw_round_digits(probe->enqueue, 3);
    return SLW_OK;
}

slw_status slw_executor_probe(slw_executor *executor, double seconds, slw_profile *profile)
{
    struct probe probe = {.executor = executor};
    slw_status status = time_all(&probe, seconds, profile);
    slw_pool_free(&probe.pool, executor->tracker.has_failed ? SLW_ON_DEVICE | SLW_PINNED : 0);
    return status;
}

static slw_status time_size(struct probe *probe, double budget, slw_timing *timing)
{
    SLW_TRY(slw_comm_share_status(probe->executor->host->comm, reserve_here(probe, false)));
    SLW_TRY(time_repeats(probe, fill_input, 1, &(double){0}));
    probe->call_codec = "none";
    SLW_TRY(time_work(probe, allreduce, budget, &timing->nccl));
    probe->call_codec = SLW_TIMED_CODEC;
    SLW_TRY(time_work(probe, allreduce, budget, &timing->compressed));
    *timing = (slw_timing){(double)probe->size, slw_round_digits(timing->nccl, 3),
                           slw_round_digits(timing->compressed, 3)};
    return SLW_OK;
}

/* The last timing is extrapolated to all larger calls. So sizes keep growing, even past the time budget,
 * until at least one of the two calls is limited by bandwidth rather than latency. */
static slw_status time_sizes(struct probe *probe, double seconds, slw_nccl_costs *costs)
{
    enum { SIZES = 7, GROWTH = 8 };
    _Static_assert(SMALLEST << 2 * (SIZES - 1) == LARGEST && SIZES - 1 < SLW_PROFILE_MAX_TIMINGS,
                   "sizes grow by 4");
    double each = seconds / (2 * SIZES);
    const slw_timing *first = costs->timings;
    costs->ranks = probe->executor->host->layout->ranks;
    costs->nodes = probe->executor->host->layout->nodes;
    for (probe->size = SMALLEST; probe->size <= LARGEST; probe->size *= 4) {
        slw_timing *last = &costs->timings[costs->timing_count++];
        SLW_TRY(time_size(probe, each / 2, last));
        bool has_grown = last->nccl >= GROWTH * first->nccl || last->compressed >= GROWTH * first->compressed;
        if (has_grown && fmax(last->nccl, last->compressed) > each)
            break;
    }
    return SLW_OK;
}

/* The timed calls take their arenas from a temporary pool, so that a communicator that makes only small calls
 * does not keep the memory of large ones. They keep their seals, as real calls do, but skip the greetings of
 * SLW_CHECK=1, which would make each wait for its peers. */
slw_status slw_executor_time_calls(slw_executor *executor, double seconds, slw_profile *profile)
{
    struct probe probe = {.executor = executor};
    slw_workspace *work = &executor->work;
    slw_area arenas = work->arenas, scratch = work->scratch, undo = work->undo;
    slw_checks checks = executor->checks;
    work->pool = &probe.pool;
    executor->checks = checks == SLW_CHECK_GREETINGS ? SLW_CHECK_SEALS : checks;

    slw_status status = time_sizes(&probe, seconds, &profile->nccl);

    executor->checks = checks;
    work->pool = &executor->pool;
    work->arenas = arenas, work->scratch = scratch, work->undo = undo;
    slw_scripts_free(&executor->scripts);
    slw_pool_free(&probe.pool, executor->tracker.has_failed ? SLW_ON_DEVICE | SLW_PINNED : 0);
    return status;
}
