/* Runs plans over NCCL. Messages go on the caller's stream, one NCCL group for each stage of each batch. With
 * several batches the kernels go on a side stream, so that one batch is encoded while another travels.
 *
 * The first call of a shape is planned and recorded as a script (script.h). That call and all later ones then
 * run from the script. All memory is reserved before anything is enqueued, so a refused call leaves no
 * trace. */
#include "core/util.h"
#include "cuda/executor/executor.h"
#include "cuda/executor/move.h"

/* A call's jobs fall into three parts, which start in this order: collectives that go to NCCL whole,
 * collectives that run plans and are fused into batches, and sends and receives. */
enum part { NATIVE, FUSED, PAIRWISE, PARTS };

/* If a call has sends or receives that are not native, its script starts with their two scenes: encoding
 * before the transfer, and decoding after it. */
enum { BEFORE_PAIRS, AFTER_PAIRS, PAIR_SCENES };

/* A call with more batches than this, or more steps, operands and messages in all, is recorded one round at a
 * time and not cached. Its script would take megabytes, and it is long enough for the GPU's work to hide the
 * planning. */
enum { MOST_KEPT_BATCHES = 256, LONGEST_SCRIPT = 1 << 14 };

/* A send has one message, at the start of its arena. Its header (seals.h) goes just before the arena. */
enum { HEADER_ROOM = SLW_CUDA_ALIGNMENT, HEADER_SIZE = sizeof(((slw_seal *)0)->own) };

struct call {
    slw_executor *executor;
    /* The caller's stream, NCCL's, and the kernels'. Often all the same. */
    cudaStream_t callers, stream, kernels;
    slw_job *starts[PARTS + 1];
    slw_pipeline pipeline; /* Of the fused jobs. */
    slw_script *script;
    size_t planned_pairs, arena_size, scratch_size, length;
};

static enum part part_of(const slw_job *job)
{
    return job->shape.collective == SLW_SENDRECV ? PAIRWISE : job->choice.is_native ? NATIVE : FUSED;
}

static size_t count_of(const struct call *call, enum part part)
{
    return (size_t)(call->starts[part + 1] - call->starts[part]);
}

/* Copies the jobs, ordered by part, and leaves out the empty ones. */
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

static slw_status rehearse(void *context, const slw_plan *plan)
{
    struct call *call = context;
    slw_workspace *work = &call->executor->work;
    call->length += plan->steps.count + plan->operands.count + plan->messages.count;
    for (int stage = 0; stage < plan->stages; stage++) {
        SLW_TRY(slw_workspace_add(work, plan, stage, work->arenas.data));
        call->scratch_size = slw_max(call->scratch_size, slw_workspace_rehearse(work));
    }
    return SLW_OK;
}

static slw_status plan_fused(struct call *call)
{
    slw_executor *executor = call->executor;
    slw_pipeline_init(&call->pipeline, call->starts[FUSED], count_of(call, FUSED), executor->host->layout);
    while (executor->arrivals.count < call->pipeline.depth) {
        cudaEvent_t *event = (cudaEvent_t *)slw_array_push(&executor->arrivals, sizeof(cudaEvent_t));
        SLW_TRY(event ? slw_cuda_make_event(event) : SLW_ERR_MEMORY);
    }
    SLW_TRY(slw_window_open(&executor->window, &call->pipeline, executor->nccl.rank, SLW_CUDA_ALIGNMENT,
                            rehearse, call));
    call->arena_size = call->pipeline.depth * executor->window.arena_stride;
    return SLW_OK;
}

static slw_plan *pair_at(const struct call *call, size_t index)
{
    return SLW_ITEMS(call->executor->pairs.plans, slw_plan) + index;
}

static size_t room_of(const slw_plan *plan)
{
    return HEADER_ROOM + slw_round_up(plan->arena_size, SLW_CUDA_ALIGNMENT);
}

/* Each send or receive has a plan of its own, since the peer may group its calls differently. */
static slw_status plan_pairwise(struct call *call)
{
    slw_executor *executor = call->executor;
    size_t size = 0, planned = 0;
    for (slw_job *job = call->starts[PAIRWISE]; job < call->starts[PARTS]; job++) {
        if (job->choice.is_native)
            continue;
        if (planned == executor->pairs.plans.count &&
            !slw_array_push(&executor->pairs.plans, sizeof(slw_plan)))
            return SLW_ERR_MEMORY;
        slw_plan *plan = pair_at(call, planned++);
        slw_pipeline pipeline;
        slw_pipeline_init(&pipeline, job, 1, executor->host->layout);
        SLW_TRY(slw_pipeline_build(&pipeline, &(slw_cursor){0}, executor->nccl.rank, plan));
        size += room_of(plan);
    }
    call->arena_size = slw_max(call->arena_size, size);
    for (int stage = 0; stage < 2; stage++) {
        for (size_t i = 0; i < planned; i++)
            SLW_TRY(slw_workspace_add(&executor->work, pair_at(call, i), stage, executor->work.arenas.data));
        call->scratch_size = slw_max(call->scratch_size, slw_workspace_rehearse(&executor->work));
    }
    return SLW_OK;
}

/* The arenas of the sends and receives are contiguous. They reuse the memory of the collectives, which run
 * before them. */
static slw_status record_pairs(const struct call *call, int stage)
{
    slw_script *script = call->script;
    slw_workspace *work = &call->executor->work;
    char *arena = work->arenas.data + HEADER_ROOM;
    const slw_plan *plan = pair_at(call, 0);
    for (const slw_job *job = call->starts[PAIRWISE]; job < call->starts[PARTS]; job++) {
        if (job->choice.is_native)
            continue;
        size_t before = script->messages.count;
        SLW_TRY(slw_script_add_steps(script, work, call->starts[FUSED], plan, stage, arena));
        SLW_TRY(slw_script_add_messages(script, plan, stage, arena));
        SLW_ITEMS(script->jobs, slw_script_job)
        [job - call->starts[FUSED]].message_count += script->messages.count - before;
        arena += room_of(plan++);
    }
    return slw_script_end_scene(script, work);
}

static slw_status record_round(const struct call *call, slw_round round)
{
    slw_executor *executor = call->executor;
    const slw_plan *plan = slw_window_plan(&executor->window, &call->pipeline, round.batch);
    char *arena =
        executor->work.arenas.data + round.batch % call->pipeline.depth * executor->window.arena_stride;
    if (round.stage == 0)
        SLW_TRY(slw_window_enter(&executor->window, &call->pipeline, round.batch));
    SLW_TRY(
        slw_script_add_steps(call->script, &executor->work, call->starts[FUSED], plan, round.stage, arena));
    SLW_TRY(slw_script_add_messages(call->script, plan, round.stage, arena));
    return slw_script_end_scene(call->script, &executor->work);
}

static size_t scripted_jobs(const struct call *call)
{
    return count_of(call, FUSED) + count_of(call, PAIRWISE);
}

static bool is_too_long(const struct call *call)
{
    return call->length > LONGEST_SCRIPT || call->pipeline.batches > MOST_KEPT_BATCHES;
}

static slw_status record(struct call *call, uint64_t key)
{
    slw_scripts *scripts = &call->executor->scripts;
    slw_script *script = call->script = &scripts->draft;
    slw_script_cut(script, 0);
    script->pipeline = call->pipeline;
    SLW_TRY(slw_buffer_reserve(&script->jobs.buffer, scripted_jobs(call) * sizeof(slw_script_job), 0));
    for (size_t i = 0; i < scripted_jobs(call); i++)
        SLW_ITEMS(script->jobs, slw_script_job)[i] = (slw_script_job){call->starts[FUSED][i].wire_bytes, 0};
    for (int stage = 0; stage < PAIR_SCENES && call->planned_pairs > 0; stage++)
        SLW_TRY(record_pairs(call, stage));
    if (is_too_long(call))
        return SLW_OK;

    slw_round round;
    for (size_t index = 0; index < slw_pipeline_rounds(&call->pipeline); index++)
        if (slw_pipeline_round(&call->pipeline, index, &round))
            SLW_TRY(record_round(call, round));
    call->script = slw_scripts_keep_draft(scripts, key);
    return SLW_OK;
}

static slw_status find_script(struct call *call)
{
    slw_executor *executor = call->executor;
    slw_workspace *work = &executor->work;
    uint64_t key = slw_script_key(call->starts[FUSED], scripted_jobs(call));
    call->script = slw_scripts_find(&executor->scripts, key);
    if (call->script) {
        call->pipeline = call->script->pipeline;
        for (size_t i = 0; i < scripted_jobs(call); i++)
            call->starts[FUSED][i].wire_bytes = SLW_ITEMS(call->script->jobs, slw_script_job)[i].wire_bytes;
        return SLW_OK;
    }
    if (count_of(call, FUSED) > 0)
        SLW_TRY(plan_fused(call));
    SLW_TRY(plan_pairwise(call));
    SLW_TRY(slw_pool_reserve(work->pool, &work->scratch, call->scratch_size, SLW_ON_DEVICE));
    SLW_TRY(slw_pool_reserve(work->pool, &work->arenas, call->arena_size, SLW_ON_DEVICE));
    return record(call, key);
}

static slw_status prepare(struct call *call)
{
    slw_executor *executor = call->executor;
    SLW_TRY(slw_workspace_adopt_residuals(&executor->work, call->starts[0],
                                          (size_t)(call->starts[PARTS] - call->starts[0])));
    size_t spare = slw_native_spare_size(call->starts[NATIVE], count_of(call, NATIVE), executor->nccl.ranks);
    SLW_TRY(slw_pool_reserve(&executor->pool, &executor->realigned, spare, SLW_ON_DEVICE));
    for (const slw_job *job = call->starts[PAIRWISE]; job < call->starts[PARTS]; job++)
        call->planned_pairs += !job->choice.is_native;
    return count_of(call, FUSED) + call->planned_pairs > 0 ? find_script(call) : SLW_OK;
}

slw_status slw_executor_post(slw_executor *executor, slw_nccl_call call)
{
    slw_nccl_call *item = slw_array_push(&executor->calls, sizeof *item);
    if (!item)
        return SLW_ERR_MEMORY;
    *item = call;
    return SLW_OK;
}

slw_status slw_executor_flush(slw_executor *executor, cudaStream_t stream)
{
    size_t count = executor->calls.count;
    executor->calls.count = 0;
    return slw_nccl_launch(&executor->nccl, SLW_ITEMS(executor->calls, slw_nccl_call), count, stream);
}

static slw_status launch(const struct call *call, size_t scene, cudaStream_t stream)
{
    return slw_script_launch(call->script, scene, call->starts[FUSED], &call->executor->work, stream);
}

static slw_status hand_over(const struct call *call, cudaStream_t from, cudaStream_t to)
{
    if (from == to)
        return SLW_OK;
    SLW_TRY(slw_cuda_record(call->executor->handover, from));
    return slw_cuda_wait(to, call->executor->handover);
}

/* Reusing an arena needs no wait: the last stage of its previous batch is earlier on the kernels' stream. */
static slw_status run_round(const struct call *call, slw_round round, size_t scene)
{
    slw_executor *executor = call->executor;
    cudaEvent_t arrived = SLW_ITEMS(executor->arrivals, cudaEvent_t)[round.batch % call->pipeline.depth];
    bool is_pipelined = call->kernels != call->stream;
    if (round.stage > 0 && is_pipelined)
        SLW_TRY(slw_cuda_wait(call->kernels, arrived));
    SLW_TRY(launch(call, scene, call->kernels));
    if ((size_t)round.stage + 1 == call->pipeline.stages)
        return SLW_OK;
    SLW_TRY(hand_over(call, call->kernels, call->stream));
    size_t count;
    const slw_nccl_call *messages = slw_script_messages(call->script, scene, &count);
    for (size_t i = 0; i < count; i++)
        SLW_TRY(slw_executor_post(executor, messages[i]));
    SLW_TRY(slw_executor_flush(executor, call->stream));
    return is_pipelined ? slw_cuda_record(arrived, call->stream) : SLW_OK;
}

static slw_status run_rounds(const struct call *call)
{
    slw_round round;
    size_t scene = call->planned_pairs > 0 ? PAIR_SCENES : 0;
    for (size_t index = 0; index < slw_pipeline_rounds(&call->pipeline); index++) {
        if (!slw_pipeline_round(&call->pipeline, index, &round))
            continue;
        if (is_too_long(call)) {
            slw_script_cut(call->script, scene);
            SLW_TRY(record_round(call, round));
        }
        SLW_TRY(run_round(call, round, scene));
        scene += !is_too_long(call);
    }
    return SLW_OK;
}

static bool is_sealed(const struct call *call)
{
    return call->executor->tracker.signals.seal_count > 0;
}

/* The seal's all-reduce and the native collectives join the NCCL group of the first round, if there is
 * one. */
static slw_status run_collectives(const struct call *call)
{
    slw_executor *executor = call->executor;
    if (is_sealed(call) && call->starts[PAIRWISE] > call->starts[0]) {
        uint64_t *heard = executor->tracker.signals.seals->heard;
        SLW_TRY(slw_executor_post(
            executor, (slw_nccl_call){SLW_NCCL_ALLREDUCE, heard, heard, 2, SLW_INT64, .op = SLW_MAX}));
    }
    SLW_TRY(slw_native_post(executor, call->starts[NATIVE], count_of(call, NATIVE), call->stream));
    SLW_TRY(hand_over(call, call->stream, call->kernels));
    slw_status status = slw_tracker_fail(&executor->tracker, run_rounds(call));
    SLW_TRY(hand_over(call, call->kernels, call->stream));
    SLW_TRY(status);
    SLW_TRY(slw_executor_flush(executor, call->stream));
    return slw_native_finish(executor, call->starts[NATIVE], count_of(call, NATIVE), call->stream);
}

static slw_nccl_call with_header(slw_nccl_call message)
{
    size_t size = HEADER_SIZE + message.count;
    return message.kind == SLW_NCCL_SEND
               ? slw_nccl_send((const char *)message.send - HEADER_SIZE, size, message.peer)
               : slw_nccl_recv((char *)message.recv - HEADER_SIZE, size, message.peer);
}

/* Copies each send's signature from its seal into its header, or each received header into its seal. */
static slw_status copy_headers(const struct call *call, slw_nccl_kind kind)
{
    if (!is_sealed(call) || call->planned_pairs == 0)
        return SLW_OK;
    slw_executor *executor = call->executor;
    size_t count, copied = 0;
    const slw_nccl_call *messages = slw_script_messages(call->script, BEFORE_PAIRS, &count);
    slw_seal *seals = executor->tracker.signals.seals + (call->starts[PAIRWISE] > call->starts[0]);
    SLW_TRY(slw_buffer_reserve(&executor->header_moves, count * sizeof(slw_move), 0));
    slw_move *moves = executor->header_moves.data;
    for (size_t i = 0; i < count; i++) {
        slw_nccl_call message = with_header(messages[i]);
        if (message.kind == kind)
            moves[copied++] = kind == SLW_NCCL_SEND
                                  ? (slw_move){(void *)message.send, seals[i].own, HEADER_SIZE}
                                  : (slw_move){seals[i].heard, message.recv, HEADER_SIZE};
    }
    return slw_cuda_move(moves, copied, NULL, call->stream);
}

/* NCCL matches the messages to one peer in order, so native and encoded ones are posted in the caller's
 * order. */
static slw_status run_pairwise(const struct call *call)
{
    slw_executor *executor = call->executor;
    if (call->planned_pairs > 0)
        SLW_TRY(launch(call, BEFORE_PAIRS, call->stream));
    SLW_TRY(copy_headers(call, SLW_NCCL_SEND));
    size_t posted = 0;
    for (const slw_job *job = call->starts[PAIRWISE]; job < call->starts[PARTS]; job++) {
        if (job->choice.is_native) {
            SLW_TRY(slw_native_post(executor, job, 1, call->stream));
            continue;
        }
        const slw_nccl_call *messages = slw_script_messages(call->script, BEFORE_PAIRS, &(size_t){0});
        size_t count = SLW_ITEMS(call->script->jobs, slw_script_job)[job - call->starts[FUSED]].message_count;
        for (; count > 0; count--, posted++)
            SLW_TRY(slw_executor_post(executor,
                                      is_sealed(call) ? with_header(messages[posted]) : messages[posted]));
    }
    SLW_TRY(slw_executor_flush(executor, call->stream));
    SLW_TRY(copy_headers(call, SLW_NCCL_RECV));
    return call->planned_pairs > 0 ? launch(call, AFTER_PAIRS, call->stream) : SLW_OK;
}

/* The host may learn of a failure long after it has enqueued the call, so the undo is always enqueued, and
 * the device decides whether to run it. */
static slw_status undo_if_failed(const struct call *call, unsigned long long capture)
{
    slw_executor *executor = call->executor;
    size_t count = executor->work.restores.count;
    /* A captured call's seals are checked by its last pulse. */
    if (count == 0 && !(executor->tracker.judges_all && is_sealed(call) && !capture))
        return SLW_OK;
    const int *verdict;
    SLW_TRY(slw_tracker_judge(&executor->tracker, call->stream, capture, &verdict));
    return slw_cuda_move(SLW_ITEMS(executor->work.restores, slw_move), count, verdict, call->stream);
}

static slw_status enqueue(const struct call *call, unsigned long long capture)
{
    slw_tracker *tracker = &call->executor->tracker;
    SLW_TRY(hand_over(call, call->callers, call->stream));
    SLW_TRY(slw_tracker_begin(tracker, call->stream, capture));
    SLW_TRY(slw_workspace_begin(&call->executor->work, call->stream));
    slw_status status = run_collectives(call);
    status = slw_tracker_fail(tracker, status == SLW_OK ? run_pairwise(call) : status);
    SLW_TRY(status == SLW_OK ? undo_if_failed(call, capture)
                             : slw_workspace_undo(&call->executor->work, call->stream));
    SLW_TRY(slw_tracker_end(tracker, call->stream, capture));
    SLW_TRY(hand_over(call, call->stream, call->callers));
    return status;
}

slw_status slw_executor_run(slw_executor *executor, slw_job *jobs, size_t job_count, cudaStream_t stream,
                            unsigned long long capture)
{
    struct call call = {.executor = executor, .callers = stream};
    /* A non-blocking NCCL communicator may launch from its own thread, where cudaStreamPerThread would name a
     * different stream. */
    call.stream = call.kernels = stream == cudaStreamPerThread ? executor->own_stream : stream;
    executor->pool.is_frozen = capture != 0;
    slw_status status = sort_jobs(&call, jobs, job_count);
    if (status == SLW_OK)
        status = prepare(&call);
    if (status == SLW_OK && executor->checks != SLW_CHECK_NOTHING) {
        slw_sealed_call sealed = {call.starts[0], (size_t)(call.starts[PARTS] - call.starts[0]),
                                  executor->sequence};
        status = slw_tracker_seal(&executor->tracker, &executor->pool, sealed, capture != 0);
    }
    executor->pool.is_frozen = false;
    if (status == SLW_ERR_ARG)
        return status;
    if (call.pipeline.depth > 1)
        call.kernels = capture ? executor->captured_side_stream : executor->side_stream;
    SLW_TRY(slw_tracker_fail(&executor->tracker, status == SLW_OK ? enqueue(&call, capture) : status));

    for (const slw_job *job = call.starts[0]; job < call.starts[PARTS]; job++)
        slw_choice_report(&job->choice, job->choice.is_native ? job->choice.wire_bytes : job->wire_bytes,
                          job->report);
    return SLW_OK;
}
