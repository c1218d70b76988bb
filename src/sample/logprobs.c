/* Log-probabilities come from the scores, so that they stay finite where a probability underflows. */
#include "core/float_mode.h"
#include "core/util.h"
#include "sample/batch.h"

static float logprob(const slw_batch_row *row, int32_t token)
{
    if (slw_is_greedy(&row->settings))
        return 0;
    float score = slw_logit_at(row->row.logits, row->row.dtype, (size_t)token) / row->settings.temperature;
    return (float)fmin(0, (double)score - row->distribution.top + slw_ln(row->distribution.norm));
}

static slw_status token_logprob(slw_batch *batch, size_t index, int32_t token, float *result)
{
    slw_batch_row row;
    SLW_TRY(slw_batch_load(batch, index, &row));
    SLW_TRY(slw_check_token("the token", token, batch->sampler->vocab));
    bool dropped = row.distribution.is_cut && slw_probability(batch->sampler, &row.distribution, token) == 0;
    *result = dropped ? -INFINITY : logprob(&row, token);
    return SLW_OK;
}

slw_status slw_logprobs(slw_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                        const int32_t *tokens, float *logprobs)
{
    SLW_DEFAULT_FLOAT_MODE();
    slw_batch batch;
    SLW_TRY(slw_batch_open(&batch, sampler, logits, settings));
    if (!batch.logits.rows)
        return SLW_OK;
    SLW_REQUIRE(tokens);
    SLW_REQUIRE(logprobs);
    for (size_t i = 0; i < batch.logits.rows; i++)
        if (!slw_batch_note(&batch, i, token_logprob(&batch, i, tokens[i], &logprobs[i])))
            logprobs[i] = NAN;
    return slw_batch_close(&batch);
}

/* Puts the likeliest tokens, up to `count`, at the start of the sampler's list, and returns their number.
 * Top-k, top-p and min-p all keep the highest logits, so limiting the count excludes the tokens that they
 * dropped. */
static size_t list_likeliest(slw_sampler *sampler, const slw_batch_row *row, size_t count)
{
    if (row->distribution.is_cut)
        count =
            slw_min(count, sampler->kernels.count(sampler->values, row->distribution.count, FLT_TRUE_MIN));
    float bar;
    size_t listed = slw_row_select(sampler, &row->row, count, 1, &bar);
    slw_list_sort(sampler, listed);
    return slw_min(count, listed);
}

slw_status slw_top_logprobs(slw_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                            size_t count, int32_t *tokens, float *logprobs)
{
    SLW_DEFAULT_FLOAT_MODE();
    slw_batch batch;
    SLW_TRY(slw_batch_open(&batch, sampler, logits, settings));
    if (!batch.logits.rows || !count)
        return SLW_OK;
    SLW_REQUIRE(tokens);
    SLW_REQUIRE(logprobs);
    for (size_t i = 0; i < batch.logits.rows; i++) {
        slw_batch_row row;
        bool good = slw_batch_note(&batch, i, slw_batch_load(&batch, i, &row));
        size_t listed = good ? list_likeliest(sampler, &row, count) : 0;
        for (size_t j = 0; j < count; j++) {
            *tokens++ = j < listed ? sampler->tokens[j] : SLW_NO_TOKEN;
            *logprobs++ = j < listed ? logprob(&row, sampler->tokens[j]) : -INFINITY;
        }
    }
    return slw_batch_close(&batch);
}
