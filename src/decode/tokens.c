/* Tokens and log-probabilities on the host, the same on every rank. */
#include <string.h>

#include "core/error.h"
#include "decode/worker.h"

static void clear(const slw_worker_output *output, void *data)
{
    for (size_t i = 0; data && i < output->count; i++)
        memcpy((uint32_t *)data + i, &output->blank, sizeof output->blank);
}

static slw_status use_defaults(slw_worker *worker, slw_worker_batch *batch)
{
    SLW_TRY(slw_buffer_reserve(&worker->default_settings, batch->logits.rows * sizeof(slw_sampling), 0));
    slw_sampling *settings = worker->default_settings.data;
    for (size_t row = 0; row < batch->logits.rows; row++) {
        settings[row] = (slw_sampling)SLW_SAMPLING_INIT;
        settings[row].seed = slw_default_seed(worker->seed, worker->draws);
        settings[row].position = row;
    }
    batch->settings = settings;
    return SLW_OK;
}

static slw_status decide_from_logits(slw_sampler *sampler, const slw_worker_batch *batch,
                                     const slw_logits *logits, void *first, void *second)
{
    if (batch->call == SLW_CALL_SAMPLE)
        return slw_sample(sampler, logits, batch->settings, first);
    if (batch->call == SLW_CALL_VERIFY)
        return slw_verify(sampler, logits, batch->settings, batch->drafts, first, second);
    if (batch->call == SLW_CALL_LOGPROBS)
        return slw_logprobs(sampler, logits, batch->settings, batch->tokens, first);
    return slw_top_logprobs(sampler, logits, batch->settings, slw_batch_top_count(batch), first, second);
}

/* Writes the batch's two outputs to `first` and `second`. */
static slw_status decide(slw_worker *worker, const slw_worker_batch *batch, void *first, void *second)
{
    const slw_logits *logits = &batch->logits;
    if (worker->holder >= 0)
        return decide_from_logits(worker->sampler, batch, logits, first, second);
    const slw_row_source *sources = worker->sources.data;
    if (batch->call == SLW_CALL_SAMPLE)
        return slw_sample_sources(worker->sampler, sources, logits->rows, logits->dtype, batch->settings,
                                  first);
    if (batch->call == SLW_CALL_VERIFY)
        return slw_verify_sources(worker->sampler, sources, logits->rows, logits->dtype, batch->settings,
                                  batch->drafts, first, second);
    const void *whole = logits->rows ? sources[0].data : NULL;
    return decide_from_logits(worker->sampler, batch,
                              SLW_LOGITS(.data = whole, .rows = logits->rows, .dtype = logits->dtype), first,
                              second);
}

static slw_status decide_for_all(slw_worker *worker, slw_status status, const slw_worker_batch *batch,
                                 int decider)
{
    slw_exchange *exchange = &worker->results;
    const slw_worker_output *outputs = batch->outputs;
    SLW_TRY(slw_exchange_open(exchange, status, (outputs[0].count + outputs[1].count) * sizeof(uint32_t), 0));
    uint32_t *payload = slw_exchange_payload(exchange, decider);
    uint32_t *parts[SLW_WORKER_OUTPUTS] = {payload, payload + outputs[0].count};
    if (worker->peers.rank == decider) {
        for (size_t i = 0; i < SLW_WORKER_OUTPUTS; i++)
            clear(&outputs[i], parts[i]);
        if (status == SLW_OK)
            status = decide(worker, batch, parts[0], parts[1]);
    }
    status = slw_exchange_run(exchange, status, 0, slw_batch_shape(batch), "their calls or numbers of rows");
    /* A bad row fails the call, but the other rows' results are still delivered. */
    for (size_t i = 0; exchange->complete && i < SLW_WORKER_OUTPUTS; i++)
        if (outputs[i].data)
            memcpy(outputs[i].data, parts[i], outputs[i].count * sizeof *payload);
    return status;
}

slw_status slw_worker_decide(slw_worker *worker, slw_status status, slw_worker_batch *batch)
{
    for (size_t i = 0; i < SLW_WORKER_OUTPUTS; i++)
        clear(&batch->outputs[i], batch->outputs[i].data);
    if (status == SLW_OK && slw_batch_draws(batch) && !batch->settings)
        status = use_defaults(worker, batch);
    worker->draws += slw_batch_draws(batch);
    int decider = worker->holder;
    if (decider < 0)
        SLW_TRY(slw_worker_gather(worker, status, batch, &decider));
    return decider < 0 ? decide(worker, batch, batch->outputs[0].data, batch->outputs[1].data)
                       : decide_for_all(worker, status, batch, decider);
}
