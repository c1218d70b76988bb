/* What a row's settings mean, for both C and CUDA. */
#ifndef SLW_SAMPLE_RULES_H
#define SLW_SAMPLE_RULES_H

#include <slimwire/sample.h>

#include "sample/arith.h"

SLW_PORTABLE bool slw_is_greedy(const slw_sampling *settings)
{
    return settings->temperature <= 1e-5f || settings->top_k == 1;
}

SLW_PORTABLE bool slw_has_top_k(const slw_sampling *settings, size_t vocab)
{
    return settings->top_k > 0 && (size_t)settings->top_k < vocab;
}

SLW_PORTABLE bool slw_has_penalties(const slw_sampling *settings)
{
    return settings->history_count && (settings->repetition_penalty != 1 ||
                                       settings->frequency_penalty != 0 || settings->presence_penalty != 0);
}

SLW_PORTABLE bool slw_has_edits(const slw_sampling *settings)
{
    return settings->bias_count || settings->allowed || slw_has_penalties(settings);
}

SLW_PORTABLE bool slw_shares_noise(const slw_sampling *a, const slw_sampling *b)
{
    return a->seed == b->seed && a->position == b->position && !slw_is_greedy(a) && !slw_is_greedy(b);
}

SLW_PORTABLE bool slw_is_allowed(const uint32_t *allowed, size_t token)
{
    return allowed[token / 32] >> token % 32 & 1;
}

/* The logit of a token that is in the history `times` times, which is not zero. */
SLW_PORTABLE float slw_penalise(const slw_sampling *settings, float logit, uint32_t times)
{
    logit = logit > 0 ? logit / settings->repetition_penalty : logit * settings->repetition_penalty;
    return logit - ((float)times * settings->frequency_penalty + settings->presence_penalty);
}

/* Min-p can cut before the first sum, unless top-p must see the mass that it drops. */
SLW_PORTABLE bool slw_min_p_goes_first(const slw_sampling *settings)
{
    return settings->min_p > 0 && settings->top_p >= 1;
}

/* Min-p drops every logit below this, in a row whose highest is `peak`. The margin covers any rounding. */
SLW_PORTABLE float slw_min_p_bar(const slw_sampling *settings, float peak)
{
    return slw_lowest_logit(peak, settings->temperature, peak / settings->temperature,
                            (float)slw_ln(settings->min_p) - 1);
}

/* The least value that stays, if the likeliest token has `most` and top-p stopped at `cut`. Never zero. */
SLW_PORTABLE float slw_least_kept(const slw_sampling *settings, float most, float cut)
{
    return fmaxf(fmaxf(cut, settings->min_p * most), 0x1p-149f);
}

/* The first of the real-valued fields and top_k that is out of range. */
typedef enum slw_bad_field {
    SLW_FIELDS_OK,
    SLW_BAD_TEMPERATURE,
    SLW_BAD_TOP_K,
    SLW_BAD_TOP_P,
    SLW_BAD_MIN_P,
    SLW_BAD_REPETITION,
    SLW_BAD_FREQUENCY,
    SLW_BAD_PRESENCE
} slw_bad_field;

SLW_PORTABLE slw_bad_field slw_find_bad_field(const slw_sampling *settings)
{
    if (!(settings->temperature >= 0 && settings->temperature <= FLT_MAX))
        return SLW_BAD_TEMPERATURE;
    if (settings->top_k < 0)
        return SLW_BAD_TOP_K;
    if (!(settings->top_p > 0))
        return SLW_BAD_TOP_P;
    if (!(settings->min_p >= 0 && settings->min_p <= 1))
        return SLW_BAD_MIN_P;
    if (!(settings->repetition_penalty > 0 && settings->repetition_penalty <= FLT_MAX))
        return SLW_BAD_REPETITION;
    if (!(fabsf(settings->frequency_penalty) <= FLT_MAX))
        return SLW_BAD_FREQUENCY;
    return fabsf(settings->presence_penalty) <= FLT_MAX ? SLW_FIELDS_OK : SLW_BAD_PRESENCE;
}

#endif
