/* Checks a row's settings and draft, and prepares its slot. One block does so for each row. */
#ifndef SLW_CUDA_SAMPLE_PLAN_CUH
#define SLW_CUDA_SAMPLE_PLAN_CUH

#include "cuda/sample/settings.cuh"
#include "cuda/sample/slot.cuh"

/* Per-thread, as are k_of() and route_of(). */
SLW_DEVICE bool has_bad_lengths(const slw_sample_call &call)
{
    return call.drafts.lengths && call.memory.lengths_fault->kind;
}

SLW_DEVICE uint32_t k_of(const slw_sample_call &call, const slw_sampling &settings)
{
    if (call.task == SLW_TASK_RANK)
        return call.top_count;
    return slw_has_top_k(&settings, call.vocab) ? (uint32_t)settings.top_k : 0;
}

SLW_DEVICE Route route_of(const slw_sample_call &call, const slw_sampling &settings)
{
    uint32_t k = k_of(call, settings), groups = group_count(call.width);
    if (call.task != SLW_TASK_RANK && slw_is_greedy(&settings))
        return Route::greedy;
    if (!k)
        return settings.top_p < 1 ? Route::binned : Route::open;
    /* While k is at most 3/4 of the groups, fewer than 2k randomly ordered logits are expected to reach the
     * k-th highest group peak. A short row is cheap to list even if all of it does. */
    return 4 * k <= 3 * groups || groups <= LEAST_GROUPS ? Route::listed : Route::binned;
}

struct Draft {
    int32_t token;
    const float *probs;
};

/* Leaves `draft` as it is if the row has none. */
SLW_DEVICE slw_fault find_draft(const slw_sample_call &call, const slw_sampling &settings, Draft &draft)
{
    __shared__ SharedSettings previous;
    uint32_t row = own_row(call), request = call.memory.requests[row],
             step = row - call.memory.starts[request];
    if (step && !copy_settings(call, row - 1, previous).kind && slw_shares_noise(&previous.get(), &settings))
        return slw_fault_of(SLW_SHARED_NOISE, settings.position, 0);
    if (step == (uint32_t)call.drafts.lengths[request])
        return {};
    size_t index = row - request;
    draft = {call.drafts.tokens[index], call.drafts.probs ? call.drafts.probs + index * call.vocab : nullptr};
    return slw_draft_fault(draft.token, draft.probs, call.vocab);
}

/* Writes the slot's Plan and resets its counters. `fault` is the result of read_settings(). Every thread gets
 * the route as the result, because no barrier follows the writes. */
SLW_DEVICE Route write_plan(const slw_sample_call &call, const SharedSettings &shared, slw_fault fault,
                            bool is_edited)
{
    const slw_sampling &settings = shared.get();
    slw_sample_slot &slot = own_slot(call);
    Plan &plan = slot.findings.plan;
    if (!fault.kind)
        fault = has_bad_lengths(call) ? *call.memory.lengths_fault : check_items(settings, call.vocab);
    if (!fault.kind && call.records.room && !slw_is_greedy(&settings) &&
        !(k_of(call, settings) && k_of(call, settings) <= call.records.room))
        fault = slw_fault_of(SLW_NEEDS_ALL_LOGITS, call.records.room, settings.top_k);

    Route route = fault.kind ? Route::none : route_of(call, settings);
    if (threadIdx.x == 0) {
        plan.fault = fault;
        plan.route = route;
        slot.findings.tally = {};
        slot.arrived = slot.listed = 0;
        if (blockIdx.y == 0)
            *call.memory.finished = 0;
    }
    if (fault.kind)
        return route;

    Draft draft = {};
    slw_fault draft_fault = call.counts ? find_draft(call, settings, draft) : slw_fault{};
    for (uint32_t bin = threadIdx.x; route == Route::binned && bin < BINS; bin += THREADS)
        slot.bins[bin] = 0;
    if (threadIdx.x < sizeof shared / sizeof *shared.words)
        reinterpret_cast<uint64_t *>(&plan.settings)[threadIdx.x] = shared.words[threadIdx.x];
    if (threadIdx.x == 0) {
        bool ranks = call.task == SLW_TASK_RANK;
        plan.draft_fault = draft_fault;
        plan.draft_probs = draft.probs;
        plan.draft_token = draft.token;
        plan.k = k_of(call, settings);
        plan.temperature = ranks ? 1 : settings.temperature;
        plan.least_weight = !ranks && slw_min_p_goes_first(&settings) ? settings.min_p : 0;
        plan.is_edited = is_edited;
    }
    return route;
}

#endif
