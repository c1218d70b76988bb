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

/* The draft tokens that precede a row and are not in its history. They may be invalid, because a row may be
 * edited before the earlier rows, which check them, have been processed. */
typedef struct slw_drafted {
    const int32_t *tokens;
    size_t count;
} slw_drafted;

SLW_PORTABLE bool slw_sets_penalty(const slw_sampling *settings)
{
    return settings->repetition_penalty != 1 || settings->frequency_penalty != 0 ||
           settings->presence_penalty != 0;
}

/* The slw_drafted for row `step` of a request whose draft starts at drafts->tokens[first_token]. */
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

/* An invalid draft token is read as token 0. That is harmless: it fails its own row, so the results of the
 * request's later rows are discarded. */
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

/* Applies the penalties to the logit of a token that occurs `times` times in the history, at least once. */
SLW_PORTABLE float slw_penalise(const slw_sampling *settings, float logit, uint32_t times)
{
    logit = logit > 0 ? logit / settings->repetition_penalty : logit * settings->repetition_penalty;
    return logit - ((float)times * settings->frequency_penalty + settings->presence_penalty);
}

/* Min-p can be applied before the weights are first summed, unless top-p is on: top-p's probabilities must be
 * normalised over the tokens that min-p would drop too. */
SLW_PORTABLE bool slw_min_p_goes_first(const slw_sampling *settings)
{
    return settings->min_p > 0 && settings->top_p >= 1;
}

/* A conservative threshold: in a row whose highest logit is `peak`, min-p drops every logit below it.
 * Subtracting 1 from the logarithm leaves a margin for any rounding. */
SLW_PORTABLE float slw_min_p_bar(const slw_sampling *settings, float peak)
{
    return slw_lowest_logit(peak, settings->temperature, peak / settings->temperature,
                            (float)slw_ln(settings->min_p) - 1);
}

/* The smallest probability that survives top-p and min-p, given that the likeliest token has `most` and top-p
 * stopped at `cut`. Never zero. */
SLW_PORTABLE float slw_least_kept(const slw_sampling *settings, float most, float cut)
{
    return fmaxf(fmaxf(cut, settings->min_p * most), 0x1p-149f);
}

/* max(p - q, 0): a token's weight in the redraw after a rejection, if the target gives it `p` and the draft
 * `q`. */
SLW_PORTABLE float slw_residual(float p, float q)
{
    return p > 0 && p > q ? p - q : 0;
}

/* Whether the draft's probability `q` is invalid. It is checked only for tokens that the target can draw. */
SLW_PORTABLE bool slw_spoils_residual(float p, float q)
{
    return p > 0 && !(q >= 0 && q <= 1);
}

#endif
