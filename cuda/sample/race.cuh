/* The draw, as an exponential race (the Gumbel-max trick). Each token gets a random, exponentially
 * distributed wait, its rank is its probability divided by that wait, and the highest rank wins. See
 * sample/noise.h. */
#ifndef SLW_CUDA_SAMPLE_RACE_CUH
#define SLW_CUDA_SAMPLE_RACE_CUH

#include "cuda/sample/slot.cuh"
#include "sample/noise.h"

/* The better of two runners. Per-thread. */
SLW_DEVICE Runner leader(Runner a, Runner b)
{
    bool a_leads = a.rank != b.rank       ? a.rank > b.rank
                   : a.weight != b.weight ? a.weight > b.weight
                                          : a.token < b.token;
    Runner first = a_leads ? a : b;
    first.is_close |= (a_leads ? b.rank : a.rank) >= first.rank * (1 - 0x1p-20);
    return first;
}

SLW_DEVICE Runner block_leader(Runner own)
{
    return block_reduce(own, [](Runner a, Runner b) { return leader(a, b); });
}

/* One thread's share of a race. Its methods are per-thread.
 *
 * After a draft is rejected, tokens race with their residual probabilities, max(p - q, 0). The CPU sampler's
 * two special cases are encoded in the rank, so that one reduction handles them too:
 *
 * - If every residual is zero, the draw falls back to p. So a token with no residual races with p, but with
 *   its rank scaled down so far that any token with a residual beats it.
 * - An invalid q is an error. Such a token gets an infinite rank, so the first of them wins and
 * is reported. */
struct Race {
    const slw_sampling &settings;
    uint32_t vocab;
    float scale;
    bool is_ordered;          /* Top-p ran, so the likelier token wins a tie. */
    const float *draft_probs; /* Of the rejected draft, or null. */

    bool is_philox = settings.draw == SLW_DRAW_PHILOX && !draft_probs;
    uint32_t prefix = slw_hash_prefix(settings.seed, settings.position);
    uint32_t span = is_philox ? slw_philox_span(&settings, vocab) : 0;
    Runner best = {};
    float bar = 0; /* From the best rank so far. can_lead() uses it to skip most tokens' logarithms. */

    __device__ bool can_lead(float p, uint32_t word) const
    {
        return p > bar * slw_least_wait(word);
    }

    __device__ __forceinline__ void enter(uint32_t token, float weight)
    {
        float p = weight * scale;
        double handicap = 1;
        if (p == 0)
            return;
        if (draft_probs) {
            float q = draft_probs[token], rest = slw_residual(p, q);
            if (slw_spoils_residual(p, q)) {
                best = leader(best, {INFINITY, 0, token, 0});
                return;
            }
            handicap = rest > 0 ? 1 : 0x1p-400;
            p = rest > 0 ? rest : p;
        }
        uint32_t word =
            is_philox ? slw_philox_word(slw_philox_locate(&settings, vocab, span, token), token)
                      : slw_hash_token(prefix, token | (draft_probs ? SLW_STREAM_REDRAW : SLW_STREAM_DRAW));
        if (!can_lead(p, word))
            return;
        double rank = p / (is_philox ? slw_philox_wait(word) : slw_gumbel_wait(word)) * handicap;
        best = leader(best, {rank, is_ordered && !draft_probs ? weight : 0, token, 0});
        bar = fmaxf(bar, slw_race_bar(best.rank));
    }
};

#endif
