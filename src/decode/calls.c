/* The public calls on logits: each is checked, and then run on the host or enqueued on the GPU. */
#include <math.h>

#include "core/error.h"
#include "core/half.h"
#include "core/options.h"
#include "decode/worker.h"

static slw_status check_rows(const slw_worker *worker, size_t count, const char *what)
{
    if (worker->gpu && count > worker->gpu_rows)
        return slw_fail(SLW_ERR_ARG, "there are %zu %s, but the worker was made for %zu rows on its GPU",
                        count, what, worker->gpu_rows);
    if (count > SLW_WORKER_MAX_ROWS)
        return slw_fail(SLW_ERR_ARG, "%zu %s are more than the limit of %d", count, what,
                        SLW_WORKER_MAX_ROWS);
    return SLW_OK;
}

/* Reads the logits' descriptor, which determines the size of the call's messages. On failure the batch has no
 * rows. */
static slw_status read_shape(const slw_worker *worker, const slw_logits *given, slw_worker_batch *batch)
{
    if (!given)
        return slw_fail(SLW_ERR_ARG, "logits is NULL; a rank that has none must still set rows");
    slw_logits logits = {0};
    SLW_TRY(slw_options_read(given, &logits, sizeof logits, "slw_logits"));
    SLW_TRY(check_rows(worker, logits.rows, "rows"));
    if (worker->holder < 0)
        SLW_TRY(slw_check_logit_dtype(logits.dtype));
    batch->logits = logits;
    return SLW_OK;
}

static slw_status read_drafts(const slw_worker *worker, const slw_drafts *given, slw_drafts *ours)
{
    if (!given)
        return slw_fail(SLW_ERR_ARG, "drafts is NULL; a rank that has none must still set requests");
    slw_drafts drafts = {0};
    SLW_TRY(slw_options_read(given, &drafts, sizeof drafts, "slw_drafts"));
    SLW_TRY(check_rows(worker, drafts.requests, "requests"));
    *ours = drafts;
    return SLW_OK;
}

static slw_status check_shard(const slw_worker *worker, slw_logits *logits)
{
    size_t count = slw_worker_shard(worker, worker->peers.rank);
    if (logits->stride == 0)
        logits->stride = count;
    if (logits->stride < count)
        return slw_fail(SLW_ERR_ARG, "the stride of the logits is %zu, but this rank's shard has %zu",
                        logits->stride, count);
    if (!logits->data && count > 0 && logits->rows > 0)
        return slw_fail(SLW_ERR_ARG, "this rank's shard has %zu logits a row, but their data is NULL", count);
    return SLW_OK;
}

static slw_status check_arrays(const slw_worker *worker, slw_worker_batch *batch)
{
    size_t rows = batch->logits.rows;
    for (size_t i = 0; i < SLW_WORKER_OUTPUTS; i++)
        if (batch->outputs[i].count > 0 && !batch->outputs[i].data)
            return slw_fail(SLW_ERR_ARG, "there are %zu rows, but %s are NULL", rows, batch->outputs[i].name);
    if (worker->holder >= 0)
        return SLW_OK;
    if (batch->call == SLW_CALL_LOGPROBS && rows > 0 && !batch->tokens)
        return slw_fail(SLW_ERR_ARG, "there are %zu rows, but the tokens are NULL", rows);
    return check_shard(worker, &batch->logits);
}

static slw_status run(slw_worker *worker, slw_status status, slw_worker_batch *batch)
{
    if (status == SLW_OK)
        status = check_arrays(worker, batch);
    if (!worker->gpu)
        return slw_worker_decide(worker, status, batch);
    SLW_TRY(slw_peers_check(&worker->peers));
    return worker->gpu_ops->run(worker->gpu, status, batch);
}

static slw_worker_output token_output(int32_t *tokens, size_t count)
{
    return (slw_worker_output){"the tokens", tokens, count, (uint32_t)SLW_NO_TOKEN};
}

slw_status slw_worker_sample(slw_worker *worker, const slw_logits *logits, const slw_sampling *settings,
                             int32_t *tokens)
{
    SLW_REQUIRE(worker);
    slw_worker_batch batch = {SLW_CALL_SAMPLE, .settings = settings};
    slw_status status = read_shape(worker, logits, &batch);
    batch.outputs[0] = token_output(tokens, batch.logits.rows);
    return run(worker, status, &batch);
}

slw_status slw_worker_verify(slw_worker *worker, const slw_logits *logits, const slw_sampling *settings,
                             const slw_drafts *drafts, int32_t *tokens, int32_t *counts)
{
    SLW_REQUIRE(worker);
    slw_drafts own_drafts = {0};
    slw_worker_batch batch = {SLW_CALL_VERIFY, .settings = settings, .drafts = &own_drafts};
    slw_status status = read_shape(worker, logits, &batch);
    if (status == SLW_OK)
        status = read_drafts(worker, drafts, &own_drafts);
    batch.outputs[0] = token_output(tokens, batch.logits.rows);
    batch.outputs[1] = (slw_worker_output){"the counts", counts, own_drafts.requests, 0};
    return run(worker, status, &batch);
}

slw_status slw_worker_logprobs(slw_worker *worker, const slw_logits *logits, const slw_sampling *settings,
                               const int32_t *tokens, float *logprobs)
{
    SLW_REQUIRE(worker);
    slw_worker_batch batch = {SLW_CALL_LOGPROBS, .settings = settings, .tokens = tokens};
    slw_status status = read_shape(worker, logits, &batch);
    batch.outputs[0] =
        (slw_worker_output){"the log-probabilities", logprobs, batch.logits.rows, slw_float_bits(NAN)};
    return run(worker, status, &batch);
}

slw_status slw_worker_top_logprobs(slw_worker *worker, const slw_logits *logits, const slw_sampling *settings,
                                   size_t count, int32_t *tokens, float *logprobs)
{
    SLW_REQUIRE(worker);
    slw_worker_batch batch = {SLW_CALL_TOP_LOGPROBS, .settings = settings};
    slw_status status =
        count <= SLW_WORKER_MAX_TOP
            ? read_shape(worker, logits, &batch)
            : slw_fail(SLW_ERR_ARG, "count is %zu, but a worker lists at most %d tokens a row", count,
                       SLW_WORKER_MAX_TOP);
    size_t total = batch.logits.rows * count;
    batch.outputs[0] = token_output(tokens, total);
    batch.outputs[1] =
        (slw_worker_output){"the log-probabilities", logprobs, total, slw_float_bits(-INFINITY)};
    return run(worker, status, &batch);
}
