/* A row's list of candidates. One block turns their logits into probabilities, in the same steps as
 * src/sample. */
#ifndef SLW_CUDA_SAMPLE_LIST_CUH
#define SLW_CUDA_SAMPLE_LIST_CUH

#include "cuda/sample/bins.cuh"
#include "cuda/sample/cuts.cuh"
#include "cuda/sample/groups.cuh"

/* The order of the entries varies between runs, but no sum or tie-break depends on it. Thread t writes only
 * entries t, t + THREADS and so on, so consecutive loops with that stride need no barrier between them. */
struct List {
    float *values; /* Logits at first, and weights after distribute(). */
    const int32_t *tokens;
    uint32_t count;
    float *spare; /* Two arrays of `count`, `pitch` apart. */
    size_t pitch;
};

/* Appends to the list those logits of `groups` that fall in the histogram's bins 0 to `deepest`. */
SLW_DEVICE void list_bins(const slw_sample_call &call, const Findings &found, Groups groups, uint32_t deepest)
{
    Distribution distribution = uncut_distribution(found.plan, found.tally.peak);
    list_logits(call, own_logits(call, found.plan.is_edited), groups, &own_slot(call).listed,
                [=](float logit) { return logit >= -FLT_MAX && bin_of(distribution, logit) <= deepest; });
}

/* Finishes the list of a row that has no fault and is on the listed or binned route. True in exactly one of
 * the row's blocks, which may then call open_list(). */
SLW_DEVICE bool complete_list(const slw_sample_call &call, const Findings &found)
{
    if (found.plan.route == Route::listed)
        return blockIdx.x == 0;
    slw_sample_slot &slot = own_slot(call);
    list_bins(call, found, own_groups(call),
              deepest_bin(read_histogram(slot, scale_of(found.tally)), found.plan));
    return arrives_last(&slot.arrived, gridDim.x);
}

/* A short list is copied to shared memory, because the passes over it are serial and bound by latency. */
SLW_DEVICE List open_list(const slw_sample_call &call, const Findings &found)
{
    constexpr uint32_t SHORT = 1024;
    __shared__ float values[SHORT], spare[2 * SHORT];
    __shared__ int32_t tokens[SHORT];
    List list = {own_scratch(call, LISTED_VALUES), own_scratch<int32_t>(call, LISTED_TOKENS),
                 found.plan.route == Route::listed ? found.tally.listed : __ldcg(&own_slot(call).listed),
                 own_scratch(call, EDITED), call.memory.pitch};
    if (list.count > SHORT)
        return list;
    for (uint32_t i = threadIdx.x; i < list.count; i += THREADS)
        values[i] = list.values[i], tokens[i] = list.tokens[i];
    __syncthreads(); /* Defensive: needed only if a thread reads entries that another one copied. */
    return {values, tokens, list.count, spare, SHORT};
}

/* Replaces each value by change(value). Gives the scale that brings their total to 1. */
template <typename Change> SLW_DEVICE float reweigh(const List &list, Change change)
{
    slw_exact_sum own = {0, 0};
    for (uint32_t i = threadIdx.x; i < list.count; i += THREADS)
        slw_exact_sum_add(&own, list.values[i] = change(list.values[i]));
    return slw_exact_sum_inverse(block_exact_sum(own));
}

/* Turns the list's logits into weights. It may overwrite the edited logits. */
SLW_DEVICE Distribution distribute(const List &list, const Findings &found)
{
    const Plan &plan = found.plan;
    Distribution made = uncut_distribution(plan, found.tally.peak);
    if (plan.k)
        made.low = slw_lowest_tied(kth_largest(list.values, list.count, plan.k), plan.temperature);
    made.scale = reweigh(list, [&](float logit) { return made.first_weight(logit); });
    if (plan.settings.top_p >= 1)
        return made;

    /* Without top-k, top-p normalises over the whole row, including the tokens that were not listed. */
    made.first_scale = plan.k ? made.scale : scale_of(found.tally);
    for (uint32_t i = threadIdx.x; i < list.count; i += THREADS)
        list.spare[i] = list.values[i] * made.first_scale;
    made.cut = slw_least_kept(&plan.settings, made.first_scale,
                              nucleus_cut(list.spare, list.pitch, list.count, plan.settings.top_p));
    made.scale = reweigh(list, [&](float weight) { return made.after_top_p(weight); });
    return made;
}

#endif
