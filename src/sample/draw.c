/* The three ways to draw a token: Gumbel, Philox and mt19937. The first two are races (see noise.h), which
 * run in "heats" of up to HEAT tokens. */
#include "core/util.h"
#include "sample/sampler.h"

enum { HEAT = 512 };

typedef struct race {
    const slw_sampler *sampler;
    const slw_distribution *distribution;
    double (*wait)(uint32_t word);
    double best;
    float best_weight, bar;
    int32_t winner;
} race;

/* The `contender` kernel skips the tokens that cannot beat the leader, so only a few need their exact wait,
 * which takes a logarithm. */
static void run_heat(race *state, size_t start, const uint32_t *words, size_t count)
{
    const slw_distribution *distribution = state->distribution;
    const float *weights = state->sampler->values + start;
    for (size_t i = 0;
         (i += state->sampler->kernels.contender(weights + i, words + i, count - i, state->bar)) < count;
         i++) {
        double rank = weights[i] * distribution->scale / state->wait(words[i]);
        if (rank > state->best ||
            (rank == state->best && rank > 0 && distribution->ordered && weights[i] > state->best_weight)) {
            state->best = rank;
            state->best_weight = weights[i];
            state->bar = slw_race_bar(rank / distribution->scale);
            state->winner = distribution->tokens[start + i];
        }
    }
}

int32_t slw_race(slw_sampler *sampler, const slw_distribution *distribution, const slw_sampling *settings,
                 uint32_t stream)
{
    race state = {sampler, distribution, slw_gumbel_wait, .winner = SLW_NO_TOKEN};
    uint32_t words[HEAT], prefix = slw_hash_prefix(settings->seed, settings->position);
    for (size_t start = 0; start < distribution->count; start += HEAT) {
        size_t count = slw_min(HEAT, distribution->count - start);
        sampler->kernels.hash(prefix, stream, distribution->tokens + start, count, words);
        run_heat(&state, start, words, count);
    }
    return state.winner;
}

static int32_t draw_philox(slw_sampler *sampler, const slw_distribution *distribution,
                           const slw_sampling *settings)
{
    race state = {sampler, distribution, slw_philox_wait, .winner = SLW_NO_TOKEN};
    uint32_t words[HEAT];
    uint32_t vocab = (uint32_t)sampler->vocab, span = slw_philox_span(settings, vocab);
    for (size_t start = 0, count; start < distribution->count; start += count) {
        const int32_t *tokens = distribution->tokens + start;
        slw_philox counter = slw_philox_locate(settings, vocab, span, (uint32_t)tokens[0]);
        count = slw_min(HEAT, distribution->count - start);
        while ((size_t)tokens[count - 1] >= counter.first + span)
            count--;
        sampler->kernels.philox(counter, tokens, count, words);
        run_heat(&state, start, words, count);
    }
    return state.winner;
}

static int32_t draw_mt19937(slw_sampler *sampler, const slw_distribution *distribution,
                            slw_mt19937 *generator)
{
    /* With only one candidate, no random number is consumed. Without top-p, every token of the vocabulary
     * counts as a candidate, even if its probability is zero. */
    if (distribution->ordered ? distribution->count == 1 : sampler->vocab == 1)
        return distribution->tokens[0];
    if (distribution->ordered)
        slw_list_sort(sampler, distribution->count);

    const float *weights = sampler->values;
    double uniform = slw_mt19937_uniform(generator), sum = 0, running = 0;
    for (size_t i = 0; i < distribution->count; i++)
        sum += weights[i] * distribution->scale;
    size_t last = 0;
    for (size_t i = 0; i < distribution->count; i++) {
        float p = weights[i] * distribution->scale;
        if (p == 0)
            continue;
        last = i;
        running += p / sum;
        if (running >= uniform)
            break;
    }
    return distribution->tokens[last];
}

int32_t slw_draw_token(slw_sampler *sampler, const slw_distribution *distribution,
                       const slw_sampling *settings)
{
    if (slw_is_greedy(settings))
        return distribution->tokens[0];
    if (settings->draw == SLW_DRAW_MT19937)
        return draw_mt19937(sampler, distribution, settings->generator);
    if (settings->draw == SLW_DRAW_PHILOX)
        return draw_philox(sampler, distribution, settings);
    return slw_race(sampler, distribution, settings, SLW_STREAM_DRAW);
}
