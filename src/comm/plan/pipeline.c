#include "comm/plan/pipeline.h"

#include "comm/plan/algorithm.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"

/* The memory for the arenas of all batches in flight. It is well below the limit of 64 MiB, because the
 * outlines only estimate an arena's size. */
#define ARENA_BUDGET ((size_t)40 << 20)

/* Up to this many ranks, greeting every rank is faster than agreeing along a tree. */
enum { SMALL_MESH = 16 };

/* A tensor in a cast codec could be cut anywhere, but vector code is fastest on whole cache lines. */
enum { CAST_GRANULE = 64 };

static size_t least_common_multiple(size_t a, size_t b)
{
    size_t divisor = a;
    for (size_t rest = b; rest;) {
        size_t next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return a / divisor > SLW_MAX_COUNT / b ? SLW_MAX_COUNT : a / divisor * b;
}

static size_t granule_of(const slw_choice *choice)
{
    size_t a = slw_codec_granule(&choice->codec), b = slw_codec_granule(&choice->intra);
    if (a == 0 || b == 0)
        return 0;
    size_t both = least_common_multiple(a, b);
    return both == 1 ? CAST_GRANULE : both;
}

static size_t message_bytes(const slw_job *job, size_t count)
{
    return slw_round_up(slw_codec_payload_size(&job->choice.partial, count, job->shape.dtype), 16);
}

static size_t arena_bytes(const slw_job *job, const slw_outline *outline, size_t count)
{
    size_t intra =
        outline->intra_pieces ? slw_codec_payload_size(&job->choice.intra, count, job->shape.dtype) : 0;
    return outline->pieces * message_bytes(job, count) + outline->intra_pieces * slw_round_up(intra, 16);
}

/* An outline counts a copy of the payload for each peer. NCCL's all-gather needs no such copies, so the
 * estimate is lowered when that is used. */
static slw_outline outline_in(const slw_pipeline *pipeline, const slw_job *job)
{
    slw_outline outline = slw_job_outline(job, pipeline->layout);
    if (pipeline->allgather_stage == 0)
        outline.pieces = (size_t)pipeline->layout->ranks;
    return outline;
}

static size_t longest_shard(const slw_job *job)
{
    size_t granule = slw_max(job->granule, 1), granules = slw_div_up(job->shape.count, granule);
    return slw_min(slw_div_up(granules, (size_t)job->shards) * granule, job->shape.count);
}

static void cut_job(slw_pipeline *pipeline, slw_job *job)
{
    slw_outline outline = outline_in(pipeline, job);
    job->shards = outline.shards;
    job->granule = granule_of(&job->choice);
    job->chunks = 1;
    job->piece = longest_shard(job);
    /* A send or receive over NCCL is never chunked. Its chunks would have to be issued in step with the
     * peer's other sends and receives, which this rank does not know. */
    bool goes_whole = job->shape.memory == SLW_MEMORY_DEVICE && job->shape.collective == SLW_SENDRECV;
    if (job->granule == 0 || job->piece <= job->granule || goes_whole)
        return;

    /* Work from the size of the whole shard and scale it down. Multiplying up the size of one granule would
     * count the payload's padding once for every granule. */
    size_t granules = slw_div_up(job->piece, job->granule);
    double by_message = (double)pipeline->chunk_bytes / (double)message_bytes(job, job->piece);
    double by_arena = (double)pipeline->arena_bytes / (double)arena_bytes(job, &outline, job->piece);
    double fraction = by_arena < by_message ? by_arena : by_message;
    if (fraction >= 1)
        return;
    pipeline->is_cramped |= by_arena < by_message;
    job->chunks = slw_div_up(granules, slw_max((size_t)(fraction * (double)granules), 1));
    job->piece = slw_div_up(granules, job->chunks) * job->granule;
}

/* Advances `cursor` by one batch, and adds that batch's chunks to `plan` unless it is NULL. A batch holds at
 * most one chunk of each job, so only a job's first and last chunks can share a batch with other jobs. */
static void next_batch(const slw_pipeline *pipeline, slw_cursor *cursor, slw_plan *plan)
{
    size_t messages = 0, arena = 0;
    for (bool first = true; cursor->job < pipeline->job_count; first = false) {
        slw_job *job = &pipeline->jobs[cursor->job];
        if (pipeline->job_count > 1) {
            slw_outline outline = outline_in(pipeline, job);
            messages += message_bytes(job, job->piece);
            arena += arena_bytes(job, &outline, job->piece);
            if (!first && (messages > pipeline->chunk_bytes || arena > pipeline->arena_bytes))
                return;
        }
        if (plan)
            slw_plan_add_chunk(plan, job, cursor->chunk);
        if (++cursor->chunk < job->chunks)
            return;
        *cursor = (slw_cursor){.job = cursor->job + 1};
    }
}

static size_t count_batches(const slw_pipeline *pipeline)
{
    size_t batches = 0;
    for (slw_cursor cursor = {0}; cursor.job < pipeline->job_count; batches++) {
        size_t last = pipeline->jobs[cursor.job].chunks - 1;
        batches += last - cursor.chunk;
        cursor.chunk = last;
        next_batch(pipeline, &cursor, NULL);
    }
    return batches;
}

static size_t most_in_flight(const slw_pipeline *pipeline)
{
    return (pipeline->stages - 1) * pipeline->lag + 1;
}

size_t slw_pipeline_roomy_lag(const slw_job *job, const slw_layout *layout, size_t chunk_bytes)
{
    slw_outline outline = slw_job_outline(job, layout);
    size_t count = slw_max(job->shape.count, 1);
    double arena =
        (double)chunk_bytes * (double)arena_bytes(job, &outline, count) / (double)message_bytes(job, count);
    size_t batches = (size_t)(0.9 * (double)ARENA_BUDGET / arena);
    return batches > 0 ? (batches - 1) / (size_t)(outline.stages - 1) : 0;
}

void slw_pipeline_init(slw_pipeline *pipeline, slw_job *jobs, size_t job_count, const slw_layout *layout)
{
    *pipeline = (slw_pipeline){.jobs = jobs, .job_count = job_count, .layout = layout};
    bool any_mesh = layout->ranks <= SMALL_MESH, all_hear = true;
    for (size_t i = 0; i < job_count; i++) {
        slw_outline outline = slw_job_outline(&jobs[i], layout);
        pipeline->stages = slw_max(pipeline->stages, (size_t)outline.stages);
        pipeline->lag = slw_max(pipeline->lag, (size_t)jobs[i].choice.lag);
        pipeline->chunk_bytes = slw_max(pipeline->chunk_bytes, jobs[i].choice.chunk_bytes);
        any_mesh |= outline.is_mesh;
        bool gathers =
            jobs[i].shape.memory == SLW_MEMORY_DEVICE && outline.ends_in_allgather && layout->ranks > 1;
        int stage = gathers ? outline.stages - 2 : -1;
        pipeline->allgather_stage = i == 0 || stage == pipeline->allgather_stage ? stage : -1;
        all_hear &= outline.hears_from_all;
    }
    pipeline->arena_bytes = ARENA_BUDGET / most_in_flight(pipeline);
    for (size_t i = 0; i < job_count; i++)
        cut_job(pipeline, &jobs[i]);

    pipeline->batches = count_batches(pipeline);
    pipeline->lag = slw_min(pipeline->lag, pipeline->batches - 1);
    pipeline->depth = slw_min(most_in_flight(pipeline), pipeline->batches);
    if (jobs[0].shape.collective == SLW_SENDRECV || (all_hear && pipeline->batches == 1))
        pipeline->agreement = SLW_AGREE_ON_THE_WAY;
    else
        pipeline->agreement = any_mesh ? SLW_AGREE_MESH : SLW_AGREE_BEFORE;
}

slw_status slw_pipeline_build(const slw_pipeline *pipeline, slw_cursor *cursor, int self, slw_plan *plan)
{
    slw_plan_begin(plan, pipeline->layout, self);
    next_batch(pipeline, cursor, plan);
    plan->allgather_stage = pipeline->allgather_stage;
    return slw_plan_finish(plan);
}

slw_status slw_window_open(slw_window *window, const slw_pipeline *pipeline, int self, size_t alignment,
                           slw_plan_visitor *visit, void *context)
{
    while (window->plans.count < pipeline->depth)
        if (!slw_array_push(&window->plans, sizeof(slw_plan)))
            return SLW_ERR_MEMORY;
    window->cursor = (slw_cursor){0};
    window->arena_stride = window->most_operands = 0;
    slw_cursor cursor = {0};
    for (size_t batch = 0; batch < pipeline->batches; batch++) {
        slw_plan *plan = slw_window_plan(window, pipeline, batch);
        SLW_TRY(slw_pipeline_build(pipeline, &cursor, self, plan));
        window->arena_stride = slw_max(window->arena_stride, slw_round_up(plan->arena_size, alignment));
        window->most_operands = slw_max(window->most_operands, plan->most_operands);
        if (visit)
            SLW_TRY(visit(context, plan));
    }
    return SLW_OK;
}

slw_status slw_window_enter(slw_window *window, const slw_pipeline *pipeline, size_t batch)
{
    slw_plan *plan = slw_window_plan(window, pipeline, batch);
    /* If all the batches fit in the window, the plans that slw_window_open() built are still valid. */
    return pipeline->batches > pipeline->depth
               ? slw_pipeline_build(pipeline, &window->cursor, plan->self, plan)
               : SLW_OK;
}

void slw_window_free(slw_window *window)
{
    for (size_t i = 0; i < window->plans.count; i++)
        slw_plan_free(SLW_ITEMS(window->plans, slw_plan) + i);
    slw_buffer_free(&window->plans.buffer);
}

slw_job slw_pipeline_agreement_job(void)
{
    slw_codec none = slw_codec_none();
    return (slw_job){
        .shape = {.collective = SLW_ALLREDUCE},
        .choice = {
            .codec = none, .tensor = none, .intra = none, .partial = none, .algorithm = &slw_algorithm_tree}};
}
