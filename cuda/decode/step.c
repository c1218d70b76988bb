/* Enqueues one call on logits. What it enqueues depends only on arguments in host memory, never on the values
 * of logits, settings or drafts, so that a graph can replay it. */
#include <stdio.h>

#include "cuda/decode/worker.h"
#include "cuda/executor/machine.h"
#include "cuda/sample/shard.h"

static const char launching[] = "launch the worker's kernels";

struct call {
    slw_gpu_worker *gpu;
    slw_worker *worker;
    slw_gpu_step step;
    const slw_sampling *settings; /* For the sampler: the caller's, or the defaults. */
    /* Candidates sent for each row (the top-k limit), or 0 if whole logits are sent. */
    size_t room;
    size_t pitch; /* The bytes from one row to the next in a message of shards. */
    char refusal[SLW_ERROR_CAPACITY];
};

/* Records this rank's first failure. The rank still joins the all-gathers, so that its peers do not hang. */
static void note(struct call *call, slw_status status)
{
    if (status == SLW_OK || call->step.status != SLW_OK)
        return;
    call->step.status = status;
    snprintf(call->refusal, sizeof call->refusal, "%s", slw_last_error());
}

static bool has_work(const struct call *call)
{
    return call->step.status == SLW_OK && call->gpu->sampler && call->step.batch.logits.rows > 0;
}

static slw_status check_reach(const struct call *call, const char *what, const void *pointer)
{
    return slw_cuda_check_reach(call->gpu->device, "worker", what, pointer);
}

/* An output that the GPU cannot access fails the call, and is dropped so that no kernel writes to it. */
static void check_outputs(struct call *call)
{
    for (size_t i = 0; i < SLW_WORKER_OUTPUTS; i++) {
        slw_worker_output *output = &call->step.batch.outputs[i];
        slw_status status = check_reach(call, output->name, output->count ? output->data : NULL);
        if (status != SLW_OK)
            output->data = NULL;
        note(call, status);
    }
}

/* The sampler checks its own arguments, but with sharded logits other kernels read them before it runs. */
static slw_status check_sharded_inputs(struct call *call)
{
    const slw_worker_batch *batch = &call->step.batch;
    slw_drafts *drafts = &call->step.drafts;
    if (batch->drafts)
        SLW_TRY(slw_drafts_read(batch->drafts, batch->logits.rows, drafts));
    if (batch->logits.rows == 0)
        return SLW_OK;
    if (drafts->probs && call->worker->top_k_limit)
        return slw_fail(SLW_ERR_ARG, "the drafts have probabilities, which need whole rows of logits; set a "
                                     "top-k limit of 0 on every rank");
    if (slw_worker_shard(call->worker, call->worker->peers.rank) > 0)
        SLW_TRY(check_reach(call, "the logits", batch->logits.data));
    SLW_TRY(check_reach(call, "the settings", batch->settings));
    SLW_TRY(check_reach(call, "the tokens", batch->tokens));
    SLW_TRY(check_reach(call, "the drafts' lengths", drafts->lengths));
    SLW_TRY(check_reach(call, "the drafts' tokens", drafts->tokens));
    return check_reach(call, "the drafts' probabilities", drafts->probs);
}

static void plan_shards(struct call *call)
{
    const slw_worker *worker = call->worker;
    slw_gpu_step *step = &call->step;
    const slw_logits *logits = &step->batch.logits;
    size_t limit = step->draws ? worker->top_k_limit : 0;
    call->pitch = slw_row_pitch(worker->widest_shard, logits->dtype);
    if (limit > 0 && slw_cuda_record_size(limit) < call->pitch) {
        call->room = limit;
        call->pitch = slw_cuda_record_size(limit);
    }
    step->shards = (slw_messages){call->gpu->shards, slw_shards_stride(logits->rows, call->pitch), true};
    uint64_t digest = slw_digest_word(slw_digest_word(step->results_digest, logits->dtype), limit);
    step->shards_digest = slw_digest_word(digest, step->drafts.extend_history != 0);
    /* Any one rank may hold the drafts' probabilities, and the other hosts cannot tell, so a verification
     * from whole rows always exchanges its results. */
    step->results.travels = step->batch.drafts && limit == 0;
    step->claims = step->drafts.probs != NULL;
}

static void plan(struct call *call, slw_status status, const slw_worker_batch *batch)
{
    slw_gpu_worker *gpu = call->gpu;
    const slw_worker *worker = call->worker;
    slw_gpu_step *step = &call->step;
    *step = (slw_gpu_step){
        .batch = *batch,
        .defaults = SLW_SAMPLING_INIT,
        .rank = (uint32_t)worker->peers.rank,
        .ranks = (uint32_t)worker->peers.ranks,
        .vocab = (uint32_t)worker->vocab,
        .claims = worker->holder == worker->peers.rank,
        .draws = slw_batch_draws(batch),
        .results_digest = slw_batch_shape(batch),
        .results = {gpu->results, slw_results_stride(batch->outputs[0].count + batch->outputs[1].count),
                    worker->peers.ranks > 1},
        .seed = worker->seed,
        .draw_count = gpu->draw_count,
        .report = gpu->sampler ? slw_cuda_sampler_report(gpu->sampler) : NULL,
        .verdict = gpu->verdict,
    };
    note(call, status);
    check_outputs(call);
    if (worker->holder < 0 && step->status == SLW_OK)
        note(call, check_sharded_inputs(call));
    if (worker->holder < 0)
        plan_shards(call);
    if (step->draws && !batch->settings && has_work(call))
        step->default_settings = gpu->default_settings;
    call->settings = batch->settings ? batch->settings : step->default_settings;
}

static char *message_of(const slw_messages *messages, uint32_t rank)
{
    return messages->data + rank * messages->stride;
}

static slw_status exchange(const struct call *call, const slw_messages *messages)
{
    slw_peers *peers = &call->worker->peers;
    slw_report report = SLW_REPORT_INIT;
    SLW_TRY(slw_allgather(message_of(messages, call->step.rank), messages->data, messages->stride, SLW_UINT8,
                          peers->comm, SLW_CALL(.stream = call->worker->stream, .report = &report)));
    peers->bytes += report.wire_bytes;
    peers->exchanges++;
    return SLW_OK;
}

static char *shard_rows_of(const struct call *call, uint32_t rank)
{
    return message_of(&call->step.shards, rank) + slw_shards_offset(call->step.batch.logits.rows);
}

static slw_status copy_shards(const struct call *call, slw_shard_copy copy)
{
    const slw_logits *logits = &call->step.batch.logits;
    copy.rows = (uint32_t)logits->rows;
    copy.value_size = (uint32_t)slw_dtype_size(logits->dtype);
    copy.widest = (uint32_t)call->worker->widest_shard;
    return slw_cuda_status(slw_launch_copy_shards(&copy, call->worker->stream), launching);
}

static slw_status pack(const struct call *call)
{
    const slw_worker *worker = call->worker;
    const slw_worker_batch *batch = &call->step.batch;
    int rank = worker->peers.rank;
    char *rows = shard_rows_of(call, call->step.rank);
    if (call->room)
        return slw_cuda_shard_pack(call->gpu->sampler, &batch->logits, worker->starts[rank],
                                   slw_worker_shard(worker, rank), call->settings, batch->drafts, call->room,
                                   rows, worker->stream);
    return copy_shards(call, (slw_shard_copy){rows, batch->logits.data, call->pitch,
                                              batch->logits.stride * slw_dtype_size(batch->logits.dtype),
                                              .starts = call->gpu->starts + rank, .parts = 1});
}

static slw_status decide_from_logits(const struct call *call, const slw_logits *logits, void *first,
                                     void *second)
{
    const slw_worker_batch *batch = &call->step.batch;
    slw_cuda_sampler *sampler = call->gpu->sampler;
    void *stream = call->worker->stream;
    if (batch->call == SLW_CALL_SAMPLE)
        return slw_cuda_sample(sampler, logits, call->settings, first, stream);
    if (batch->call == SLW_CALL_VERIFY)
        return slw_cuda_verify(sampler, logits, call->settings, batch->drafts, first, second, stream);
    if (batch->call == SLW_CALL_LOGPROBS)
        return slw_cuda_logprobs(sampler, logits, call->settings, batch->tokens, first, stream);
    return slw_cuda_top_logprobs(sampler, logits, call->settings, slw_batch_top_count(batch), first, second,
                                 stream);
}

/* Leaves the outputs in this rank's message of results. */
static slw_status decide(const struct call *call)
{
    const slw_gpu_step *step = &call->step;
    const slw_worker_batch *batch = &step->batch;
    const slw_logits *logits = &batch->logits;
    int32_t *first = (void *)(message_of(&step->results, step->rank) + sizeof(slw_envelope));
    int32_t *second = batch->outputs[1].count ? first + batch->outputs[0].count : NULL;
    if (!step->shards.travels)
        return decide_from_logits(call, logits, first, second);
    if (call->room)
        return slw_cuda_shard_decide(call->gpu->sampler, shard_rows_of(call, 0), step->ranks,
                                     step->shards.stride, logits->rows, call->room, call->settings,
                                     batch->drafts, first, second, call->worker->stream);
    size_t pitch = slw_row_pitch(step->vocab, logits->dtype);
    SLW_TRY(
        copy_shards(call, (slw_shard_copy){call->gpu->whole_rows, shard_rows_of(call, 0), pitch, call->pitch,
                                           step->shards.stride, call->gpu->starts, .parts = step->ranks}));
    return decide_from_logits(call,
                              SLW_LOGITS(.data = call->gpu->whole_rows, .rows = logits->rows,
                                         .dtype = logits->dtype,
                                         .stride = pitch / slw_dtype_size(logits->dtype)),
                              first, second);
}

static slw_status enqueue(struct call *call)
{
    const slw_gpu_step *step = &call->step;
    cudaStream_t stream = call->worker->stream;
    if (step->shards.travels || step->default_settings)
        SLW_TRY_CUDA(slw_launch_open(step, stream), launching);
    if (step->shards.travels && has_work(call))
        SLW_TRY(pack(call));
    if (step->shards.travels)
        SLW_TRY(exchange(call, &step->shards));
    if (has_work(call))
        note(call, decide(call));
    if (step->results.travels) {
        SLW_TRY_CUDA(slw_launch_seal(step, stream), launching);
        SLW_TRY(exchange(call, &step->results));
    }
    return slw_cuda_status(slw_launch_close(step, stream), launching);
}

slw_status slw_gpu_step_enqueue(slw_gpu_worker *gpu, slw_status status, const slw_worker_batch *batch)
{
    struct call call = {gpu, .worker = gpu->worker};
    plan(&call, status, batch);
    status = enqueue(&call);
    if (call.step.status == SLW_OK)
        return status;
    /* A rank that refused the call may have exchanged messages of the wrong size. So if the communicator
     * failed too, the refusal is the likely cause, and is reported first. */
    return status == SLW_OK ? slw_fail(call.step.status, "%s", call.refusal)
                            : slw_fail(status, "%s; and then: %s", call.refusal, slw_last_error());
}
