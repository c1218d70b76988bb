/* The third launch of sampling and verification. Every row gets its token as if all the draft tokens before
 * it were accepted. settle.cuh then truncates each request at its first rejection. */
#include "cuda/sample/list.cuh"
#include "cuda/sample/race.cuh"
#include "cuda/sample/settle.cuh"

constexpr uint32_t RESIDENT = 2;

/* One block's result for its row. */
struct Outcome {
    bool is_final; /* True in the one block of each row that has the row's result. */
    int32_t token;
    bool is_spoilt; /* The draft's probability for `token` is not in [0, 1]. */
};

/* Per-thread, as are draft_stands(), draft_logit() and draw_greedily(). */
SLW_DEVICE Outcome outcome_of(Runner winner)
{
    return {true, (int32_t)winner.token, winner.rank == INFINITY};
}

/* Whether the draft token is accepted, if the target gives it the probability `p`. Needs `draft_probs`. */
SLW_DEVICE bool draft_stands(const Plan &plan, float p)
{
    return slw_coin_accepts(slw_hash_prefix(plan.settings.seed, plan.settings.position), p,
                            plan.draft_probs[plan.draft_token]);
}

SLW_DEVICE float draft_logit(const slw_sample_call &call, const Plan &plan)
{
    return plan.draft_probs ? logit_at(own_logits(call, plan.is_edited), (uint32_t)plan.draft_token) : 0;
}

SLW_DEVICE Outcome draw_greedily(const Findings &found)
{
    const Plan &plan = found.plan;
    int32_t token = found.tally.peak_token;
    return {blockIdx.x == 0, token,
            plan.draft_probs && !draft_stands(plan, token == plan.draft_token ? 1 : 0) &&
                slw_spoils_residual(1, plan.draft_probs[token])};
}

SLW_DEVICE Outcome draw_from_list(const slw_sample_call &call, const Findings &found)
{
    const Plan &plan = found.plan;
    float drafted = draft_logit(call, plan);
    List list = open_list(call, found);
    Distribution distribution = distribute(list, found);
    if (plan.draft_probs && draft_stands(plan, distribution.weight(drafted) * distribution.scale))
        return {true, plan.draft_token, false};

    Race race = {plan.settings, call.vocab, distribution.scale, distribution.cut > 0, plan.draft_probs};
    for (uint32_t i = threadIdx.x; i < list.count; i += THREADS)
        race.enter((uint32_t)list.tokens[i], list.values[i]);
    return outcome_of(block_leader(race.best));
}

/* The best runner in this block's part of the row, among the tokens in bins 0 to `deepest`. */
SLW_DEVICE Runner race_own_part(const slw_sample_call &call, const Findings &found,
                                const Distribution &distribution, uint32_t deepest)
{
    const Plan &plan = found.plan;
    Row row = own_logits(call, plan.is_edited);
    Race race = {plan.settings, call.vocab, distribution.scale, false, plan.draft_probs};
    auto weight_of = [&](float logit) {
        return bin_of(distribution, logit) <= deepest ? distribution.weight(logit) : 0;
    };

    /* Enter the likeliest token only to raise `race.bar`, which prunes most others. Its entry is then
     * dropped, since the block whose part holds it will enter it again. */
    race.enter((uint32_t)found.tally.peak_token, distribution.after_top_p(1));
    race.best = {};

    for_groups(
        call, row, own_groups(call), [&](float peak) { return weight_of(peak) > 0; },
        [&](uint32_t group, const float(&run)[RUN]) {
            /* Test each token's hash against the run's highest probability, an upper bound on its own. That
             * rules out nearly all tokens without computing their exponentials. */
            float most = weight_of(run_peak(run)) * distribution.scale;
            bool can_sift = !race.is_philox && !plan.draft_probs;
            uint32_t contenders = 0;
#pragma unroll
            for (uint32_t i = 0; i < RUN; i++) {
                uint32_t word = slw_hash_token(race.prefix, run_index(group, i) | SLW_STREAM_DRAW);
                contenders |= (uint32_t)(run[i] > -INFINITY && (!can_sift || race.can_lead(most, word))) << i;
            }
            for (; contenders; contenders &= contenders - 1) {
                uint32_t token = run_index(group, __ffs((int)contenders) - 1);
                race.enter(token, weight_of(logit_at(row, token)));
            }
        });
    return block_leader(race.best);
}

/* True in the block that arrives last, which gets the row's winner in place of its part's. */
SLW_DEVICE bool join_parts(slw_sample_slot &slot, Runner &best)
{
    if (threadIdx.x == 0)
        slot.leaders[blockIdx.x] = best;
    if (!arrives_last(&slot.arrived, gridDim.x))
        return false;
    best = block_leader(threadIdx.x < gridDim.x ? slot.leaders[threadIdx.x] : Runner{});
    return true;
}

/* The race ran over a superset of the tokens that top-p keeps. This tells whether its winner is certain to
 * win among the exact set too. For that, top-p must be certain to keep it, and its lead must be larger than
 * the rounding error of renormalising. Per-thread. */
SLW_DEVICE bool wins_within_top_p(const slw_sample_call &call, const Plan &plan,
                                  const Distribution &distribution, Histogram histogram, Runner winner)
{
    float logit = logit_at(own_logits(call, plan.is_edited), winner.token);
    uint32_t bin = bin_of(distribution, logit);
    double most_before = histogram.most_total(bin) - distribution.weight(logit);
    return !winner.is_close &&
           (distribution.below_top(logit) == 0 || (bin < LAST_BIN && most_before < plan.settings.top_p));
}

/* Top-p's exact cut is slow, because a single block finds it, but a draw seldom depends on it. So all blocks
 * first race the tokens that the histogram cannot rule out, and the exact cut is found only if that leaves
 * the winner in doubt. Verification against a draft's probabilities needs the target's exact ones, so it
 * always finds the cut. */
SLW_DEVICE Outcome draw_row(const slw_sample_call &call, const Findings &found)
{
    const Plan &plan = found.plan;
    slw_sample_slot &slot = own_slot(call);
    if (plan.route == Route::greedy)
        return draw_greedily(found);

    if (plan.k || (plan.route == Route::binned && plan.draft_probs)) {
        if (!complete_list(call, found))
            return {};
    } else {
        Distribution distribution = uncut_distribution(plan, found.tally.peak);
        Histogram histogram = {};
        uint32_t deepest = LAST_BIN;
        if (plan.route == Route::binned) {
            distribution.first_scale = scale_of(found.tally);
            distribution.cut = slw_least_kept(&plan.settings, distribution.first_scale, 0);
            histogram = read_histogram(slot, distribution.first_scale);
            deepest = deepest_bin(histogram, plan);
        } else {
            distribution.scale = scale_of(found.tally);
            if (plan.draft_probs &&
                draft_stands(plan, distribution.weight(draft_logit(call, plan)) * distribution.scale))
                return {blockIdx.x == 0, plan.draft_token, false};
        }

        Runner winner = race_own_part(call, found, distribution, deepest);
        if (!join_parts(slot, winner))
            return {};
        if (plan.route == Route::open || wins_within_top_p(call, plan, distribution, histogram, winner))
            return outcome_of(winner);
        list_bins(call, found, {0, group_count(call.width)}, deepest);
        __syncthreads();
    }
    return draw_from_list(call, found);
}

static __global__ void __launch_bounds__(THREADS, RESIDENT) draw_rows(const slw_sample_call call)
{
    const Findings &found = shared_copy(own_slot(call).findings);
    Outcome outcome = {blockIdx.x == 0, SLW_NO_TOKEN, false};
    if (!fault_of(found).kind)
        outcome = draw_row(call, found);
    if (!outcome.is_final)
        return;

    if (threadIdx.x == 0)
        call.tokens[own_row(call)] = outcome.is_spoilt ? SLW_NO_TOKEN : outcome.token;
    finish_row(call, outcome.is_spoilt ? slw_fault_of(SLW_BAD_DRAFT_PROBS, (uint64_t)outcome.token,
                                                      found.plan.draft_probs[outcome.token])
                                       : fault_of(found));
}

cudaError_t slw_launch_draw(const slw_sample_call *call, cudaStream_t stream)
{
    return launch_blocks(draw_rows, call, spread(call, RESIDENT), stream);
}

cudaError_t slw_load_draw(void)
{
    return load_kernels(draw_rows);
}
