#include "sample/batch.h"

#include <stdio.h>

#include "core/dtype.h"
#include "core/options.h"

slw_status slw_check_logit_dtype(slw_dtype dtype)
{
    if (dtype != SLW_FLOAT32 && dtype != SLW_FLOAT16 && dtype != SLW_BFLOAT16)
        return slw_fail(SLW_ERR_ARG, "logits are %s, but must be float32, float16 or bfloat16",
                        slw_dtype_name(dtype));
    return SLW_OK;
}

slw_status slw_logits_read(const slw_logits *theirs, size_t vocab, slw_logits *ours)
{
    *ours = (slw_logits){0};
    if (!theirs)
        return slw_fail(SLW_ERR_ARG, "logits is NULL");
    SLW_TRY(slw_options_read(theirs, ours, sizeof *ours, "slw_logits"));
    SLW_TRY(slw_check_logit_dtype(ours->dtype));
    if (!ours->stride)
        ours->stride = vocab;
    if (ours->stride < vocab)
        return slw_fail(SLW_ERR_ARG, "the logits' stride is %zu, but a row has %zu", ours->stride, vocab);
    if (ours->rows > SLW_MAX_COUNT / ours->stride)
        return slw_fail(SLW_ERR_ARG, "%zu rows of %zu logits are more than any machine holds", ours->rows,
                        ours->stride);
    if (ours->rows && !ours->data)
        return slw_fail(SLW_ERR_ARG, "the logits have %zu rows, but their data is NULL", ours->rows);
    return SLW_OK;
}

slw_status slw_batch_open(slw_batch *batch, slw_sampler *sampler, const slw_logits *logits,
                          const slw_sampling *settings)
{
    if (!sampler)
        return slw_fail(SLW_ERR_ARG, "sampler is NULL");
    *batch = (slw_batch){.sampler = sampler, .settings = settings};
    return slw_logits_read(logits, sampler->vocab, &batch->logits);
}

slw_batch slw_batch_of_sources(slw_sampler *sampler, const slw_row_source *sources, size_t rows,
                               slw_dtype dtype, const slw_sampling *settings)
{
    return (slw_batch){.sampler = sampler,
                       .logits = {.rows = rows, .dtype = dtype},
                       .sources = sources,
                       .settings = settings};
}

slw_status slw_batch_load(slw_batch *batch, size_t index, slw_batch_row *row)
{
    slw_sampler *sampler = batch->sampler;
    const slw_logits *logits = &batch->logits;
    SLW_TRY(slw_sampling_read(batch->settings, index, sampler->vocab, &row->settings));
    if (batch->sources && batch->sources[index].ranks) {
        float rest;
        SLW_TRY(
            slw_row_merge(sampler, &batch->sources[index], logits->dtype, &row->settings, &row->row, &rest));
    } else {
        const void *data = batch->sources
                               ? batch->sources[index].data
                               : slw_logit_address(logits->data, logits->dtype, index * logits->stride);
        row->row = slw_row_edit(sampler, data, logits->dtype, 0, sampler->vocab, &row->settings);
    }
    return slw_row_distribution(sampler, &row->row, &row->settings, &row->distribution);
}

bool slw_batch_note(slw_batch *batch, size_t index, slw_status status)
{
    if (status != SLW_OK && batch->failures++ == 0) {
        batch->status = status;
        snprintf(batch->first_failure, sizeof batch->first_failure, "row %zu: %s", index, slw_last_error());
    }
    return status == SLW_OK;
}

slw_status slw_batch_close(const slw_batch *batch)
{
    if (batch->failures > 1)
        return slw_fail(batch->status, "%s (the first of %zu bad rows)", batch->first_failure,
                        batch->failures);
    return batch->failures ? slw_fail(batch->status, "%s", batch->first_failure) : SLW_OK;
}

void slw_batch_generators(const slw_batch *batch, size_t first, size_t count, void (*action)(slw_mt19937 *))
{
    for (size_t row = first; row < first + count; row++) {
        slw_sampling settings;
        if (slw_sampling_copy(batch->settings, row, &settings) == SLW_OK &&
            settings.draw == SLW_DRAW_MT19937 && settings.generator)
            action(settings.generator);
    }
}
