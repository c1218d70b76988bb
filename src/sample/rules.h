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

/* The draft tokens before a row that its history lacks. They are unchecked, since a row may be edited
 * before the rows above it are. */
typedef struct slw_drafted {
    const int32_t *tokens;
    size_t count;
} slw_drafted;

SLW_PORTABLE bool slw_sets_penalty(const slw_sampling *settings)
{
    return settings->repetition_penalty != 1 || settings->frequency_penalty != 0 ||
           settings->presence_penalty != 0;
}

/* Those of a request's row number `step`, if its draft starts at `first_token`. */
SLW_PORTABLE slw_drafted slw_drafted_before(const slw_drafts *drafts, size_t first_token, size_t step)
{
    slw_drafted drafted = {NULL, 0};
    if (drafts->extend_history && step > 0) {
        drafted.tokens = drafts->tokens + first_token;
        drafted.count = step;
    }
    return drafted;
}

/* The penalties apply to one list of tokens: the history, then the drafted ones. */
SLW_PORTABLE size_t slw_penalised_count(const slw_sampling *settings, slw_drafted drafted)
{
    return slw_sets_penalty(settings) ? settings->history_count + drafted.count : 0;
}

/* A bad draft token reads as token 0. It fails its own row, so the rows after it never count. */
SLW_PORTABLE size_t slw_penalised_token(const slw_sampling *settings, slw_drafted drafted, size_t index,
                                        size_t vocab)
{
    size_t listed = settings->history_count;
    uint32_t token = (uint32_t)(index < listed ? settings->history[index] : drafted.tokens[index - listed]);
    return token < vocab ? token : 0;
}

SLW_PORTABLE bool slw_has_edits(const slw_sampling *settings, slw_drafted drafted)
{
    return settings->bias_count || settings->allowed || slw_penalised_count(settings, drafted);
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

/* What is left of a token's probability `p` once a draft that gave it `q` has been rejected. */
SLW_PORTABLE float slw_residual(float p, float q)
{
    return p > 0 && p > q ? p - q : 0;
}

/* Only the draft's probabilities of tokens that can be drawn are checked. */
SLW_PORTABLE bool slw_spoils_residual(float p, float q)
{
    return p > 0 && !(q >= 0 && q <= 1);
}

#endif
