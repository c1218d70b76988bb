/* Sampling and verification, with the same tokens on every rank. */
#include <string.h>

#include "core/error.h"
#include "core/options.h"
#include "decode/worker.h"

enum { MAX_ROWS = 1 << 24 };

struct outputs {
    int32_t *tokens, *counts;
    size_t rows, requests;
};

static void clear(const struct outputs *outputs)
{
    for (size_t row = 0; outputs->tokens && row < outputs->rows; row++)
        outputs->tokens[row] = SLW_NO_TOKEN;
    for (size_t r = 0; outputs->counts && r < outputs->requests; r++)
        outputs->counts[r] = 0;
}

/* Reads what fixes the size of the call's messages. On failure the batch has no rows. */
static slw_status read_shape(const slw_worker *worker, const slw_logits *given, slw_worker_batch *batch)
{
    if (!given)
        return slw_fail(SLW_ERR_ARG, "logits is NULL; a rank that has none must still set rows");
    slw_logits logits = {0};
    SLW_TRY(slw_options_read(given, &logits, sizeof logits, "slw_logits"));
    if (logits.rows > MAX_ROWS)
        return slw_fail(SLW_ERR_ARG, "%zu rows are more than the limit of %d", logits.rows, MAX_ROWS);
    if (worker->holder < 0)
        SLW_TRY(slw_check_logit_dtype(logits.dtype));
    batch->logits = logits;
    return SLW_OK;
}

static slw_status read_drafts(const slw_drafts *given, slw_drafts *ours)
{
    if (!given)
        return slw_fail(SLW_ERR_ARG, "drafts is NULL; a rank that has none must still set requests");
    slw_drafts drafts = {0};
    SLW_TRY(slw_options_read(given, &drafts, sizeof drafts, "slw_drafts"));
    if (drafts.requests > MAX_ROWS)
        return slw_fail(SLW_ERR_ARG, "%zu requests are more than the limit of %d", drafts.requests, MAX_ROWS);
    *ours = drafts;
    return SLW_OK;
}

static slw_status check_shard(const slw_worker *worker, slw_logits *logits)
{
    size_t count = worker->starts[worker->peers.rank + 1] - worker->starts[worker->peers.rank];
    if (logits->stride == 0)
        logits->stride = count;
    if (logits->stride < count)
        return slw_fail(SLW_ERR_ARG, "the stride of the logits is %zu, but this rank's shard has %zu",
                        logits->stride, count);
    if (!logits->data && count > 0 && logits->rows > 0)
        return slw_fail(SLW_ERR_ARG, "this rank's shard has %zu logits a row, but their data is NULL", count);
    return SLW_OK;
}

static slw_status use_defaults(slw_worker *worker, slw_worker_batch *batch)
{
    SLW_TRY(slw_buffer_reserve(&worker->default_settings, batch->logits.rows * sizeof(slw_sampling), 0));
    slw_sampling *settings = worker->default_settings.data;
    for (size_t row = 0; row < batch->logits.rows; row++) {
        settings[row] = (slw_sampling)SLW_SAMPLING_INIT;
        /* Counts down, to stay clear of the caller's sequence numbers. */
        settings[row].seed = slw_worker_sequence_seed(worker, ~worker->draws);
        settings[row].position = row;
    }
    batch->settings = settings;
    return SLW_OK;
}

static slw_status prepare(slw_worker *worker, slw_worker_batch *batch, const struct outputs *outputs)
{
    if ((outputs->rows > 0 && !outputs->tokens) || (outputs->requests > 0 && !outputs->counts))
        return slw_fail(SLW_ERR_ARG, "there are %zu rows, but %s is NULL", outputs->rows,
                        outputs->tokens ? "counts" : "tokens");
    if (worker->holder < 0)
        SLW_TRY(check_shard(worker, &batch->logits));
    return batch->settings ? SLW_OK : use_defaults(worker, batch);
}

static slw_status decide(slw_worker *worker, const slw_worker_batch *batch, const struct outputs *outputs)
{
    const slw_logits *logits = &batch->logits;
    if (worker->holder >= 0)
        return batch->drafts ? slw_verify(worker->sampler, logits, batch->settings, batch->drafts,
                                          outputs->tokens, outputs->counts)
                             : slw_sample(worker->sampler, logits, batch->settings, outputs->tokens);
    const slw_row_source *sources = worker->sources.data;
    return batch->drafts
               ? slw_verify_sources(worker->sampler, sources, logits->rows, logits->dtype, batch->settings,
                                    batch->drafts, outputs->tokens, outputs->counts)
               : slw_sample_sources(worker->sampler, sources, logits->rows, logits->dtype, batch->settings,
                                    outputs->tokens);
}

static slw_status decide_for_all(slw_worker *worker, slw_status status, const slw_worker_batch *batch,
                                 int decider, const struct outputs *outputs)
{
    slw_exchange *exchange = &worker->results;
    size_t rows = outputs->rows, requests = outputs->requests;
    SLW_TRY(slw_exchange_open(exchange, status, (rows + requests) * sizeof(int32_t), 0));
    int32_t *payload = slw_exchange_payload(exchange, decider);
    if (worker->peers.rank == decider) {
        struct outputs own = {payload, payload + rows, rows, requests};
        clear(&own);
        if (status == SLW_OK)
            status = decide(worker, batch, &own);
    }
    uint64_t digest =
        slw_digest_word(batch->drafts ? SLW_CALL_VERIFY : SLW_CALL_SAMPLE, rows * MAX_ROWS + requests);
    status = slw_exchange_run(exchange, status, 0, digest, "their calls or numbers of rows");
    /* A bad row fails the call, but the other rows stand. */
    if (exchange->complete && outputs->tokens)
        memcpy(outputs->tokens, payload, rows * sizeof *payload);
    if (exchange->complete && outputs->counts)
        memcpy(outputs->counts, payload + rows, requests * sizeof *payload);
    return status;
}

static slw_status draw(slw_worker *worker, slw_status status, slw_worker_batch *batch, int32_t *tokens,
                       int32_t *counts)
{
    struct outputs outputs = {tokens, counts, batch->logits.rows,
                              batch->drafts ? batch->drafts->requests : 0};
    clear(&outputs);
    if (status == SLW_OK)
        status = prepare(worker, batch, &outputs);
    worker->draws++;
    int decider = worker->holder;
    if (decider < 0)
        SLW_TRY(slw_worker_gather(worker, status, batch, &decider));
    return decider < 0 ? decide(worker, batch, &outputs)
                       : decide_for_all(worker, status, batch, decider, &outputs);
}

slw_status slw_worker_sample(slw_worker *worker, const slw_logits *logits, const slw_sampling *settings,
                             int32_t *tokens)
{
    SLW_REQUIRE(worker);
    slw_worker_batch batch = {.settings = settings};
    slw_status status = read_shape(worker, logits, &batch);
    return draw(worker, status, &batch, tokens, NULL);
}

slw_status slw_worker_verify(slw_worker *worker, const slw_logits *logits, const slw_sampling *settings,
                             const slw_drafts *drafts, int32_t *tokens, int32_t *counts)
{
    SLW_REQUIRE(worker);
    slw_drafts own_drafts = {0};
    slw_worker_batch batch = {.settings = settings, .drafts = &own_drafts};
    slw_status status = read_shape(worker, logits, &batch);
    if (status == SLW_OK)
        status = read_drafts(drafts, &own_drafts);
    return draw(worker, status, &batch, tokens, counts);
}
