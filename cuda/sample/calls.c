/* Checks a call's arguments, and launches its kernels. */
#include "core/options.h"
#include "core/util.h"
#include "cuda/executor/machine.h"
#include "cuda/sample/sampler.h"
#include "cuda/sample/shard.h"
#include "sample/arguments.h"

static slw_status check_reach(const slw_cuda_sampler *sampler, const char *what, const void *pointer)
{
    return slw_cuda_check_reach(sampler->device, "sampler", what, pointer);
}

static slw_status launch_wave(const slw_sample_call *call, cudaStream_t stream)
{
    static cudaError_t (*const last_launches[])(const slw_sample_call *,
                                                cudaStream_t) = {[SLW_TASK_DRAW] = slw_launch_draw,
                                                                 [SLW_TASK_PACK] = slw_launch_pack,
                                                                 [SLW_TASK_SCORE] = slw_launch_score,
                                                                 [SLW_TASK_RANK] = slw_launch_rank};
    const char *action = "launch the sampler";
    if (call->drafts.lengths && call->first_row == 0)
        SLW_TRY_CUDA(slw_launch_locate(call, stream), action);
    if (call->records.ranks) {
        SLW_TRY_CUDA(slw_launch_merge(call, stream), action);
    } else {
        SLW_TRY_CUDA(slw_launch_peaks(call, stream), action);
        SLW_TRY_CUDA(slw_launch_sift(call, stream), action);
    }
    return slw_cuda_status(last_launches[call->task](call, stream), action);
}

static slw_status launch(const slw_cuda_sampler *sampler, const slw_sample_call *call, cudaStream_t stream)
{
    SLW_TRY(check_reach(sampler, "the logits", call->logits.data));
    SLW_TRY(check_reach(sampler, "the settings", call->settings));
    SLW_TRY(check_reach(sampler, "the drafts' lengths", call->drafts.lengths));
    SLW_TRY(check_reach(sampler, "the drafts' tokens", call->drafts.tokens));
    SLW_TRY(check_reach(sampler, "the drafts' probabilities", call->drafts.probs));
    SLW_TRY(check_reach(sampler, "the records", call->records.data));
    SLW_TRY(check_reach(sampler, "the tokens", call->asked ? call->asked : call->tokens));
    SLW_TRY(check_reach(sampler, "the counts", call->counts));
    SLW_TRY(check_reach(sampler, "the log-probabilities", call->logprobs));

    for (size_t row = 0; row < call->logits.rows; row += sampler->slots) {
        slw_sample_call wave = *call;
        wave.first_row = (uint32_t)row;
        wave.wave_rows = (uint32_t)slw_min(call->logits.rows - row, sampler->slots);
        SLW_TRY(launch_wave(&wave, stream));
        if (wave.top_count) {
            wave.task = SLW_TASK_RANK;
            SLW_TRY(launch_wave(&wave, stream));
        }
    }
    return SLW_OK;
}

static slw_status enqueue(const slw_cuda_sampler *sampler, const slw_sample_call *call, cudaStream_t stream)
{
    SLW_RETURN_ON_DEVICE(sampler->device, launch(sampler, call, stream));
}

/* `logits` has already been validated, and each of its rows has `width` values. */
static slw_status describe(const slw_cuda_sampler *sampler, slw_sample_task task, slw_logits logits,
                           size_t width, const slw_sampling *settings, slw_sample_call *call)
{
    *call = (slw_sample_call){.task = task,
                              .memory = sampler->memory,
                              .multiprocessors = (uint32_t)sampler->multiprocessors,
                              .vocab = (uint32_t)sampler->vocab,
                              .width = (uint32_t)width,
                              .logits = logits,
                              .settings = settings,
                              .defaults = SLW_SAMPLING_INIT};
    if (logits.rows > sampler->max_rows)
        return slw_fail(SLW_ERR_ARG, "there are %zu rows of logits, but the sampler was made for %zu",
                        logits.rows, sampler->max_rows);
    return SLW_OK;
}

static slw_status describe_whole(const slw_cuda_sampler *sampler, slw_sample_task task,
                                 const slw_logits *theirs, const slw_sampling *settings,
                                 slw_sample_call *call)
{
    if (!sampler)
        return slw_fail(SLW_ERR_ARG, "sampler is NULL");
    slw_logits logits;
    SLW_TRY(slw_logits_read(theirs, sampler->vocab, &logits));
    return describe(sampler, task, logits, sampler->vocab, settings, call);
}

static slw_status draw(const slw_cuda_sampler *sampler, slw_sample_call *call, int32_t *tokens,
                       int32_t *counts, cudaStream_t stream)
{
    if (!call->logits.rows)
        return SLW_OK;
    if (!tokens || (call->drafts.requests && !counts))
        return slw_fail(SLW_ERR_ARG, "%s is NULL", tokens ? "counts" : "tokens");
    call->tokens = tokens;
    call->counts = call->drafts.requests ? counts : NULL;
    return enqueue(sampler, call, stream);
}

slw_status slw_cuda_sample(slw_cuda_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                           int32_t *tokens, void *stream)
{
    slw_sample_call call;
    SLW_TRY(describe_whole(sampler, SLW_TASK_DRAW, logits, settings, &call));
    return draw(sampler, &call, tokens, NULL, stream);
}

slw_status slw_cuda_verify(slw_cuda_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                           const slw_drafts *drafts, int32_t *tokens, int32_t *counts, void *stream)
{
    slw_sample_call call;
    SLW_TRY(describe_whole(sampler, SLW_TASK_DRAW, logits, settings, &call));
    SLW_TRY(slw_drafts_read(drafts, call.logits.rows, &call.drafts));
    return draw(sampler, &call, tokens, counts, stream);
}

slw_status slw_cuda_logprobs(slw_cuda_sampler *sampler, const slw_logits *logits,
                             const slw_sampling *settings, const int32_t *tokens, float *logprobs,
                             void *stream)
{
    slw_sample_call call;
    SLW_TRY(describe_whole(sampler, SLW_TASK_SCORE, logits, settings, &call));
    if (!call.logits.rows)
        return SLW_OK;
    SLW_REQUIRE(tokens);
    SLW_REQUIRE(logprobs);
    call.asked = tokens;
    call.logprobs = logprobs;
    return enqueue(sampler, &call, stream);
}

slw_status slw_cuda_top_logprobs(slw_cuda_sampler *sampler, const slw_logits *logits,
                                 const slw_sampling *settings, size_t count, int32_t *tokens, float *logprobs,
                                 void *stream)
{
    slw_sample_call call;
    SLW_TRY(describe_whole(sampler, SLW_TASK_SCORE, logits, settings, &call));
    if (count > SLW_CUDA_MAX_TOP_LOGPROBS)
        return slw_fail(SLW_ERR_ARG, "count is %zu, but a GPU lists at most %d tokens of a row", count,
                        SLW_CUDA_MAX_TOP_LOGPROBS);
    if (!call.logits.rows || !count)
        return SLW_OK;
    SLW_REQUIRE(tokens);
    SLW_REQUIRE(logprobs);
    call.top_count = (uint32_t)count;
    call.tokens = tokens;
    call.logprobs = logprobs;
    return enqueue(sampler, &call, stream);
}

size_t slw_cuda_record_size(size_t room)
{
    return slw_record_size(room);
}

static slw_status use_records(slw_sample_call *call, const void *records, size_t room,
                              const slw_drafts *drafts)
{
    if (room < 1 || room > SLW_MAX_VOCAB)
        return slw_fail(SLW_ERR_ARG, "a record is to hold %zu candidates, but must hold 1 to %d", room,
                        SLW_MAX_VOCAB);
    if ((call->logits.rows && !records) || (uintptr_t)records % sizeof(slw_candidate))
        return slw_fail(SLW_ERR_ARG, "the records are at %p, but must be aligned to 8 bytes and not NULL",
                        records);
    call->records = (slw_sample_records){.data = (void *)records, .room = (uint32_t)room};
    if (drafts)
        SLW_TRY(slw_drafts_read(drafts, call->logits.rows, &call->drafts));
    if (call->drafts.probs)
        return slw_fail(SLW_ERR_ARG, "drafts with probabilities need all the logits, not candidates");
    return SLW_OK;
}

static slw_status read_shard(const slw_logits *theirs, size_t count, slw_logits *ours)
{
    if (count || !theirs)
        return slw_logits_read(theirs, count, ours);
    slw_logits given = {0};
    SLW_TRY(slw_options_read(theirs, &given, sizeof given, "slw_logits"));
    *ours = (slw_logits){.rows = given.rows};
    return SLW_OK;
}

slw_status slw_cuda_shard_pack(slw_cuda_sampler *sampler, const slw_logits *shard, size_t first, size_t count,
                               const slw_sampling *settings, const slw_drafts *drafts, size_t room,
                               void *records, void *stream)
{
    SLW_REQUIRE(sampler);
    if (first > sampler->vocab || count > sampler->vocab - first)
        return slw_fail(SLW_ERR_ARG, "a shard has %zu tokens from %zu on, but the vocabulary has %zu", count,
                        first, sampler->vocab);
    slw_logits logits;
    slw_sample_call call;
    SLW_TRY(read_shard(shard, count, &logits));
    SLW_TRY(describe(sampler, SLW_TASK_PACK, logits, count, settings, &call));
    SLW_TRY(use_records(&call, records, room, drafts));
    call.first_token = (uint32_t)first;
    return enqueue(sampler, &call, stream);
}

slw_status slw_cuda_shard_decide(slw_cuda_sampler *sampler, const void *records, size_t ranks,
                                 size_t rank_stride, size_t rows, size_t room, const slw_sampling *settings,
                                 const slw_drafts *drafts, int32_t *tokens, int32_t *counts, void *stream)
{
    SLW_REQUIRE(sampler);
    slw_sample_call call;
    SLW_TRY(describe(sampler, SLW_TASK_DRAW, (slw_logits){.rows = rows}, 0, settings, &call));
    SLW_TRY(use_records(&call, records, room, drafts));
    if (ranks < 1 || ranks > INT32_MAX / room)
        return slw_fail(SLW_ERR_ARG, "there are %zu ranks, but records of %zu candidates allow 1 to %zu",
                        ranks, room, INT32_MAX / room);
    if (rank_stride % sizeof(slw_candidate) || rank_stride < rows * slw_record_size(room))
        return slw_fail(SLW_ERR_ARG,
                        "ranks' records are %zu bytes apart, but need a multiple of 8 from %zu on",
                        rank_stride, rows * slw_record_size(room));
    call.records.ranks = (uint32_t)ranks;
    call.records.rank_stride = rank_stride;
    return draw(sampler, &call, tokens, counts, stream);
}
