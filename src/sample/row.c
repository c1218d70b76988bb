/* Bias, penalties and the mask. */
#include "sample/sampler.h"

void slw_row_adjust(slw_sampler *sampler, size_t first, size_t count, const slw_sampling *settings,
                    slw_drafted drafted)
{
    for (size_t i = 0; i < settings->bias_count; i++) {
        size_t token = (size_t)settings->bias_tokens[i];
        if (token - first < count)
            sampler->edited[token] += settings->bias_values[i];
    }
    size_t penalised = slw_penalised_count(settings, drafted), vocab = sampler->vocab;
    for (size_t i = 0; i < penalised; i++)
        sampler->repeats[slw_penalised_token(settings, drafted, i, vocab)]++;
    for (size_t i = 0; i < penalised; i++) {
        size_t token = slw_penalised_token(settings, drafted, i, vocab);
        if (sampler->repeats[token] && token - first < count)
            sampler->edited[token] = slw_penalise(settings, sampler->edited[token], sampler->repeats[token]);
        sampler->repeats[token] = 0;
    }
}

slw_row slw_row_edit(slw_sampler *sampler, const void *logits, slw_dtype dtype, size_t first, size_t count,
                     const slw_sampling *settings, slw_drafted drafted)
{
    if (!count || !slw_has_edits(settings, drafted))
        return (slw_row){logits, dtype, sampler->every_token + first, count};
    float *edited = sampler->edited + first;
    sampler->kernels.widen(logits, dtype, count, edited);
    slw_row_adjust(sampler, first, count, settings, drafted);
    if (settings->allowed)
        sampler->kernels.mask(edited, first, count, settings->allowed);
    return (slw_row){edited, SLW_FLOAT32, sampler->every_token + first, count};
}
