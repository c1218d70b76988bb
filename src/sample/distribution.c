/* From edited logits to the probabilities that a draw uses. */
#include "sample/sampler.h"

static slw_status find_top(slw_sampler *sampler, const slw_row *row, size_t *index, float *logit)
{
    *index = slw_row_scan(sampler, row);
    if (*index == row->count)
        return slw_fail(SLW_ERR_ARG, "no token is allowed: every logit is -inf or masked");
    *logit = slw_logit_at(row->logits, row->dtype, *index);
    if (!(*logit < INFINITY))
        return slw_fail(SLW_ERR_ARG, "the logit of token %d is %s", row->tokens[*index],
                        isnan(*logit) ? "NaN" : "+inf");
    return SLW_OK;
}

/* Top-p and min-p, which both keep the probabilities that reach some value. */
static void cut_tail(slw_sampler *sampler, const slw_sampling *settings, slw_distribution *out)
{
    const slw_sample_kernels *kernels = sampler->kernels;
    float *values = sampler->values;
    out->ordered = settings->top_p < 1;
    float cut = out->ordered ? slw_nucleus_cut(sampler, out->count, out->scale, settings->top_p) : 0;

    /* The likeliest token's weight is 1, so its probability is the scale. */
    cut = fmaxf(fmaxf(cut, settings->min_p * out->scale), FLT_TRUE_MIN);
    kernels->scale(values, out->count, out->scale, values);
    out->count = kernels->collect(values, SLW_FLOAT32, out->tokens, out->count, cut, values, sampler->tokens);
    out->tokens = sampler->tokens;
    out->scale = slw_sum_inverse(kernels->sum(values, out->count));
    out->norm *= out->scale;
    out->is_cut = true;
}

slw_status slw_row_distribution(slw_sampler *sampler, const slw_row *row, const slw_sampling *settings,
                                slw_distribution *distribution)
{
    size_t index;
    float logit, temperature = settings->temperature, bar;
    SLW_TRY(find_top(sampler, row, &index, &logit));
    if (slw_is_greedy(settings)) {
        sampler->tokens[0] = row->tokens[index];
        sampler->values[0] = 1;
        *distribution = (slw_distribution){sampler->tokens, 1, .scale = 1, .is_cut = true};
        return SLW_OK;
    }
    float top = logit / temperature;
    if (isinf(top))
        return slw_fail(SLW_ERR_ARG, "the logit of token %d is %g, which overflows at temperature %g",
                        row->tokens[index], logit, temperature);

    slw_row list = *row;
    bool has_top_k = slw_has_top_k(settings, sampler->vocab);
    if (has_top_k)
        list = (slw_row){sampler->values, SLW_FLOAT32, sampler->tokens,
                         slw_row_select(sampler, row, (size_t)settings->top_k, temperature, &bar)};
    sampler->kernels->exponentiate(list.logits, list.dtype, list.count, temperature, top, sampler->values);
    float scale = slw_sum_inverse(sampler->kernels->sum(sampler->values, list.count));
    *distribution =
        (slw_distribution){list.tokens, list.count, scale, .is_cut = has_top_k, .top = top, .norm = scale};
    if (settings->top_p < 1 || settings->min_p > 0)
        cut_tail(sampler, settings, distribution);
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
