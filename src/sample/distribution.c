/* From edited logits to the probabilities that a draw uses. */
#include "sample/sampler.h"

static void cut_nucleus(slw_sampler *sampler, const slw_sampling *settings, slw_distribution *out)
{
    const slw_sample_kernels *kernels = &sampler->kernels;
    float *values = sampler->values;
    float cut = slw_least_kept(settings, out->scale,
                               slw_nucleus_cut(sampler, out->count, out->scale, settings->top_p));
    kernels->scale(values, out->count, out->scale, values);
    out->count = kernels->collect(values, SLW_FLOAT32, out->tokens, out->count, cut, values, sampler->tokens);
    out->tokens = sampler->tokens;
    out->scale = slw_exact_sum_inverse(kernels->sum(values, out->count));
    out->norm *= out->scale;
    out->is_cut = out->ordered = true;
}

/* The logits that survive top-k and min-p's conservative threshold. Only these need an exponential. */
static slw_row shortlist(slw_sampler *sampler, const slw_row *row, const slw_sampling *settings, float peak)
{
    slw_row list = *row;
    if (slw_has_top_k(settings, sampler->vocab)) {
        float bar;
        size_t count = slw_row_select(sampler, row, (size_t)settings->top_k, settings->temperature, &bar);
        list = (slw_row){sampler->values, SLW_FLOAT32, sampler->tokens, count};
    }
    if (slw_min_p_goes_first(settings)) {
        size_t count =
            sampler->kernels.collect(list.logits, list.dtype, list.tokens, list.count,
                                     slw_min_p_bar(settings, peak), sampler->values, sampler->tokens);
        list = (slw_row){sampler->values, SLW_FLOAT32, sampler->tokens, count};
    }
    return list;
}

slw_status slw_row_distribution(slw_sampler *sampler, const slw_row *row, const slw_sampling *settings,
                                slw_distribution *distribution)
{
    size_t index = slw_row_scan(sampler, row);
    if (index == row->count)
        return slw_fault_status(slw_fault_of(SLW_NOTHING_ALLOWED, 0, 0), sampler->vocab);
    float logit = slw_logit_at(row->logits, row->dtype, index), temperature = settings->temperature;
    SLW_TRY(slw_fault_status(slw_peak_fault(settings, row->tokens[index], logit), sampler->vocab));
    if (slw_is_greedy(settings)) {
        sampler->tokens[0] = row->tokens[index];
        sampler->values[0] = 1;
        *distribution = (slw_distribution){sampler->tokens, 1, .scale = 1, .is_cut = true};
        return SLW_OK;
    }

    float top = logit / temperature;
    slw_row list = shortlist(sampler, row, settings, logit);
    sampler->kernels.exponentiate(list.logits, list.dtype, list.count, temperature, top, sampler->values);
    if (slw_min_p_goes_first(settings))
        list.count = sampler->kernels.collect(sampler->values, SLW_FLOAT32, list.tokens, list.count,
                                              settings->min_p, sampler->values, sampler->tokens);
    float scale = slw_exact_sum_inverse(sampler->kernels.sum(sampler->values, list.count));
    *distribution = (slw_distribution){list.tokens, list.count,   scale, .is_cut = list.tokens != row->tokens,
                                       .top = top,  .norm = scale};
    if (settings->top_p < 1)
        cut_nucleus(sampler, settings, distribution);
    return SLW_OK;
}

float slw_probability(const slw_sampler *sampler, const slw_distribution *distribution, int32_t token)
{
    size_t low = 0, high = distribution->count - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (distribution->tokens[middle] < token)
            low = middle + 1;
        else
            high = middle;
    }
    return distribution->tokens[low] == token ? sampler->values[low] * distribution->scale : 0;
}
