/* Runs plans over NCCL. Messages go on the caller's stream, one NCCL group for each stage of each batch. With
 * several batches the kernels go on a side stream, so that one batch is encoded while another travels.
 *
 * All memory is reserved before anything is enqueued, so a refused call leaves no trace. */
#include "comm/plan/pipeline.h"
#include "core/util.h"
#include "cuda/executor/executor.h"

/* A batch in flight, or a send or receive. */
struct slot {
    slw_plan plan;
    size_t offset;       /* Of its arena. */
    cudaEvent_t arrived; /* The messages of its latest stage. */
};

/* The parts of a call, in the order in which they start. */
enum part { NATIVE, FUSED, PAIRWISE, PARTS };

struct call {
    slw_executor *executor;
    cudaStream_t callers, stream, kernels; /* Often all the same. */
    slw_job *starts[PARTS + 1];
    slw_pipeline pipeline; /* Of the fused jobs. Its slots come before those of the pairwise ones. */
    size_t planned_pairs, arena_size, scratch_size;
};

static enum part part_of(const slw_job *job)
{
    return job->shape.collective == SLW_SENDRECV ? PAIRWISE : job->choice.is_native ? NATIVE : FUSED;
}

static size_t count_of(const struct call *call, enum part part)
{
    return (size_t)(call->starts[part + 1] - call->starts[part]);
}

static struct slot *slot_at(const struct call *call, size_t index)
{
    return SLW_ITEMS(call->executor->slots, struct slot) + index;
}

static char *arena_of(const struct call *call, const struct slot *slot)
{
    return call->executor->work.arenas.data + slot->offset;
}

/* Leaves out the empty jobs. */
static slw_status sort_jobs(struct call *call, const slw_job *jobs, size_t count)
{
    slw_buffer *sorted = &call->executor->jobs;
    SLW_TRY(slw_buffer_reserve(sorted, count * sizeof *jobs, 0));
    slw_job *next = sorted->data;
    for (enum part part = 0; part < PARTS; part++) {
        call->starts[part] = next;
        for (size_t i = 0; i < count; i++)
            if (jobs[i].shape.count > 0 && part_of(&jobs[i]) == part)
                *next++ = jobs[i];
    }
    call->starts[PARTS] = next;
    return SLW_OK;
}

static slw_status reserve_slots(slw_executor *executor, size_t count)
{
    while (executor->slots.count < count) {
        struct slot *slot = slw_array_push(&executor->slots, sizeof *slot);
        if (!slot)
            return SLW_ERR_MEMORY;
        *slot = (struct slot){0};
        SLW_TRY(slw_cuda_make_event(&slot->arrived));
    }
    return SLW_OK;
}

void slw_executor_free_slots(slw_executor *executor)
{
    for (size_t i = 0; i < executor->slots.count; i++) {
        struct slot *slot = SLW_ITEMS(executor->slots, struct slot) + i;
        slw_plan_free(&slot->plan);
        slw_cuda_destroy_event(slot->arrived);
    }
    slw_buffer_free(&executor->slots.buffer);
}

static slw_status add_stage(const struct call *call, const struct slot *slots, size_t count, int stage)
{
    for (const struct slot *slot = slots; slot < slots + count; slot++)
        SLW_TRY(slw_workspace_add(&call->executor->work, &slot->plan, stage, arena_of(call, slot)));
    return SLW_OK;
}

static slw_status rehearse(struct call *call, const struct slot *slots, size_t count, size_t stages)
{
    for (int stage = 0; stage < (int)stages; stage++) {
        SLW_TRY(add_stage(call, slots, count, stage));
        call->scratch_size = slw_max(call->scratch_size, slw_workspace_rehearse(&call->executor->work));
    }
    return SLW_OK;
}

/* Builds every batch once, to learn the largest. If they all have a slot, they stay built. */
static slw_status plan_fused(struct call *call)
{
    const slw_pipeline *pipeline = &call->pipeline;
    size_t stride = 0;
    slw_cursor cursor = {0};
    for (size_t batch = 0; batch < pipeline->batches; batch++) {
        struct slot *slot = slot_at(call, batch % pipeline->depth);
        slot->offset = 0;
        SLW_TRY(slw_pipeline_build(pipeline, &cursor, call->executor->fabric.rank, &slot->plan));
        SLW_TRY(rehearse(call, slot, 1, pipeline->stages));
        stride = slw_max(stride, slw_round_up(slot->plan.arena_size, SLW_CUDA_ALIGNMENT));
    }
    for (size_t i = 0; i < pipeline->depth; i++)
        slot_at(call, i)->offset = i * stride;
    call->arena_size = pipeline->depth * stride;
    return SLW_OK;
}

/* Each has a plan of its own, since the peer may group them otherwise. They reuse the collectives' memory. */
static slw_status plan_pairwise(struct call *call)
{
    const slw_executor *executor = call->executor;
    struct slot *slots = slot_at(call, call->pipeline.depth), *slot = slots;
    size_t size = 0;
    for (slw_job *job = call->starts[PAIRWISE]; job < call->starts[PARTS]; job++) {
        if (job->choice.is_native)
            continue;
        slw_pipeline pipeline;
        slw_pipeline_init(&pipeline, job, 1, &executor->comm->layout);
        SLW_TRY(slw_pipeline_build(&pipeline, &(slw_cursor){0}, executor->fabric.rank, &slot->plan));
        slot->offset = size;
        size += slw_round_up(slot++->plan.arena_size, SLW_CUDA_ALIGNMENT);
    }
    call->arena_size = slw_max(call->arena_size, size);
    call->planned_pairs = (size_t)(slot - slots);
    return rehearse(call, slots, call->planned_pairs, 2);
}

static slw_status prepare(struct call *call)
{
    slw_executor *executor = call->executor;
    slw_workspace *work = &executor->work;
    SLW_TRY(slw_workspace_adopt_residuals(work, call->starts[0],
                                          (size_t)(call->starts[PARTS] - call->starts[0])));
    if (count_of(call, FUSED) > 0)
        slw_pipeline_init(&call->pipeline, call->starts[FUSED], count_of(call, FUSED),
                          &executor->comm->layout);
    SLW_TRY(reserve_slots(executor, call->pipeline.depth + count_of(call, PAIRWISE)));
    SLW_TRY(plan_fused(call));
    SLW_TRY(plan_pairwise(call));

    size_t spare = 0;
    for (const slw_job *job = call->starts[NATIVE]; job < call->starts[NATIVE + 1]; job++)
        spare += slw_native_spare_size(job, executor->fabric.ranks);
    SLW_TRY(slw_pool_reserve(&executor->pool, &executor->realigned, spare, SLW_ON_DEVICE));
    SLW_TRY(slw_pool_reserve(&executor->pool, &work->scratch, call->scratch_size, SLW_ON_DEVICE));
    return slw_pool_reserve(&executor->pool, &work->arenas, call->arena_size, SLW_ON_DEVICE);
}

slw_status slw_executor_post(slw_executor *executor, slw_fabric_call call)
{
    slw_fabric_call *item = slw_array_push(&executor->calls, sizeof *item);
    if (!item)
        return SLW_ERR_MEMORY;
    *item = call;
    return SLW_OK;
}

slw_status slw_executor_flush(slw_executor *executor, cudaStream_t stream)
{
    size_t count = executor->calls.count;
    executor->calls.count = 0;
    return slw_fabric_launch(&executor->fabric, SLW_ITEMS(executor->calls, slw_fabric_call), count, stream);
}

static slw_status post_stage(const struct call *call, const struct slot *slot, int stage)
{
    const slw_plan *plan = &slot->plan;
    char *arena = arena_of(call, slot);
    if (stage == plan->allgather_stage) {
        char *all = arena + plan->allgather_offset;
        size_t size = plan->allgather_stride;
        return slw_executor_post(call->executor,
                                 (slw_fabric_call){SLW_FABRIC_ALLGATHER, all + (size_t)plan->self * size, all,
                                                   size, .dtype = SLW_UINT8});
    }
    for (size_t i = 0; i < plan->messages.count; i++) {
        const slw_message *message = SLW_ITEMS(plan->messages, slw_message) + i;
        char *data = arena + message->offset;
        if (message->stage == stage && message->size > 0)
            SLW_TRY(slw_executor_post(
                call->executor, message->is_send ? slw_fabric_send(data, message->size, message->peer)
                                                 : slw_fabric_recv(data, message->size, message->peer)));
    }
    return SLW_OK;
}

static slw_status hand_over(const struct call *call, cudaStream_t from, cudaStream_t to)
{
    if (from == to)
        return SLW_OK;
    SLW_TRY(slw_cuda_record(call->executor->handover, from));
    return slw_cuda_wait(to, call->executor->handover);
}

/* A slot is free again once its last stage has run, which comes earlier on the kernels' stream. */
static slw_status run_round(const struct call *call, const struct slot *slot, int stage)
{
    bool is_pipelined = call->kernels != call->stream;
    if (is_pipelined && stage > 0)
        SLW_TRY(slw_cuda_wait(call->kernels, slot->arrived));
    SLW_TRY(add_stage(call, slot, 1, stage));
    SLW_TRY(slw_workspace_launch(&call->executor->work, call->kernels));
    if ((size_t)stage + 1 == call->pipeline.stages)
        return SLW_OK;
    SLW_TRY(hand_over(call, call->kernels, call->stream));
    SLW_TRY(post_stage(call, slot, stage));
    SLW_TRY(slw_executor_flush(call->executor, call->stream));
    return is_pipelined ? slw_cuda_record(slot->arrived, call->stream) : SLW_OK;
}

static slw_status run_rounds(const struct call *call)
{
    const slw_pipeline *pipeline = &call->pipeline;
    slw_cursor cursor = {0};
    for (size_t index = 0; index < slw_pipeline_rounds(pipeline); index++) {
        slw_round round;
        if (!slw_pipeline_round(pipeline, index, &round))
            continue;
        struct slot *slot = slot_at(call, round.batch % pipeline->depth);
        if (round.stage == 0 && pipeline->batches > pipeline->depth)
            SLW_TRY(slw_pipeline_build(pipeline, &cursor, call->executor->fabric.rank, &slot->plan));
        SLW_TRY(run_round(call, slot, round.stage));
    }
    return SLW_OK;
}

/* NCCL's own collectives share the group of the first messages. */
static slw_status run_collectives(const struct call *call)
{
    slw_executor *executor = call->executor;
    int ranks = executor->fabric.ranks;
    char *spare = executor->realigned.data;
    for (const slw_job *job = call->starts[NATIVE]; job < call->starts[NATIVE + 1];
         spare += slw_native_spare_size(job++, ranks))
        SLW_TRY(slw_native_post(executor, job, spare, call->stream));

    SLW_TRY(hand_over(call, call->stream, call->kernels));
    slw_status status = slw_timeline_fail(&executor->timeline, run_rounds(call));
    SLW_TRY(hand_over(call, call->kernels, call->stream));
    SLW_TRY(status);
    SLW_TRY(slw_executor_flush(executor, call->stream));

    spare = executor->realigned.data;
    for (const slw_job *job = call->starts[NATIVE]; job < call->starts[NATIVE + 1];
         spare += slw_native_spare_size(job++, ranks))
        SLW_TRY(slw_native_finish(job, ranks, spare, call->stream));
    return SLW_OK;
}

static slw_status run_pairwise(const struct call *call)
{
    if (count_of(call, PAIRWISE) == 0)
        return SLW_OK;
    slw_executor *executor = call->executor;
    const struct slot *slots = slot_at(call, call->pipeline.depth), *slot = slots;
    SLW_TRY(add_stage(call, slots, call->planned_pairs, 0));
    SLW_TRY(slw_workspace_launch(&executor->work, call->stream));
    for (const slw_job *job = call->starts[PAIRWISE]; job < call->starts[PARTS]; job++)
        SLW_TRY(job->choice.is_native ? slw_native_post(executor, job, NULL, call->stream)
                                      : post_stage(call, slot++, 0));
    SLW_TRY(slw_executor_flush(executor, call->stream));
    SLW_TRY(add_stage(call, slots, call->planned_pairs, 1));
    return slw_workspace_launch(&executor->work, call->stream);
}

/* The host may learn of a failure long after it has enqueued the call,
 * so the device decides on the undoing. */
static slw_status undo_if_failed(const struct call *call)
{
    slw_executor *executor = call->executor;
    if (executor->work.saves.count == 0)
        return SLW_OK;
    const int *verdict;
    SLW_TRY(slw_timeline_judge(&executor->timeline, call->stream, &verdict));
    return slw_workspace_restore_residuals(&executor->work, verdict, call->stream);
}

static slw_status enqueue(const struct call *call, unsigned long long capture)
{
    slw_timeline *timeline = &call->executor->timeline;
    SLW_TRY(hand_over(call, call->callers, call->stream));
    SLW_TRY(slw_timeline_begin(timeline, call->stream, capture));
    SLW_TRY(slw_workspace_save_residuals(&call->executor->work, call->stream));
    slw_status status = run_collectives(call);
    status = slw_timeline_fail(timeline, status == SLW_OK ? run_pairwise(call) : status);
    SLW_TRY(undo_if_failed(call));
    SLW_TRY(slw_timeline_end(timeline, call->stream, capture));
    SLW_TRY(hand_over(call, call->stream, call->callers));
    return status;
}

slw_status slw_executor_run(slw_executor *executor, slw_job *jobs, size_t job_count, cudaStream_t stream,
                            unsigned long long capture)
{
    struct call call = {.executor = executor, .callers = stream};
    /* NCCL may launch from a thread of its own, to which that handle means another stream. */
    call.stream = call.kernels = stream == cudaStreamPerThread ? executor->own_stream : stream;
    executor->pool.is_frozen = capture != 0;
    slw_status status = sort_jobs(&call, jobs, job_count);
    if (status == SLW_OK)
        status = prepare(&call);
    executor->pool.is_frozen = false;
    if (status == SLW_ERR_ARG)
        return status;
    if (call.pipeline.depth > 1)
        call.kernels = capture ? executor->captured_side_stream : executor->side_stream;
    SLW_TRY(slw_timeline_fail(&executor->timeline, status == SLW_OK ? enqueue(&call, capture) : status));

    for (const slw_job *job = call.starts[0]; job < call.starts[PARTS]; job++)
        slw_choice_report(&job->choice, job->choice.is_native ? job->choice.wire_bytes : job->wire_bytes,
                          job->report);
    return SLW_OK;
}
