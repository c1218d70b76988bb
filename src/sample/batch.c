#include "sample/batch.h"

#include <stdio.h>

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

slw_status slw_batch_load_after(slw_batch *batch, size_t index, slw_drafted drafted, slw_batch_row *row)
{
    slw_sampler *sampler = batch->sampler;
    const slw_logits *logits = &batch->logits;
    SLW_TRY(slw_sampling_read(batch->settings, index, sampler->vocab, &row->settings));
    if (batch->sources && batch->sources[index].ranks) {
        float rest;
        SLW_TRY(slw_row_merge(sampler, &batch->sources[index], logits->dtype, &row->settings, drafted,
                              &row->row, &rest));
    } else {
        const void *data = batch->sources
                               ? batch->sources[index].data
                               : slw_logit_address(logits->data, logits->dtype, index * logits->stride);
        row->row = slw_row_edit(sampler, data, logits->dtype, 0, sampler->vocab, &row->settings, drafted);
    }
    return slw_row_distribution(sampler, &row->row, &row->settings, &row->distribution);
}

bool slw_batch_note(slw_batch *batch, size_t index, slw_status status)
{
    if (status != SLW_OK && batch->failures++ == 0) {
        batch->status = status;
        snprintf(batch->first_failure, sizeof batch->first_failure, "%s", slw_last_error());
        batch->first_bad_row = index;
    }
    return status == SLW_OK;
}

slw_status slw_batch_close(const slw_batch *batch)
{
    if (!batch->failures)
        return SLW_OK;
    return slw_fail_rows(batch->status, batch->first_bad_row, batch->first_failure, batch->failures);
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
