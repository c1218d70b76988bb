/* Packs a shard's candidates into a record, and merges all ranks' records into a list: see shard.h. */
#include "cuda/sample/list.cuh"
#include "cuda/sample/plan.cuh"
#include "cuda/sample/race.cuh"

constexpr uint32_t RESIDENT = 2;

/* Per-thread, as are candidates_of() and tokens_in(). */
SLW_DEVICE slw_record_header *header_of(const slw_sample_call &call, size_t rank)
{
    size_t offset = rank * call.records.rank_stride + own_row(call) * slw_record_size(call.records.room);
    return reinterpret_cast<slw_record_header *>(static_cast<uint8_t *>(call.records.data) + offset);
}

SLW_DEVICE slw_candidate *candidates_of(const slw_sample_call &call, size_t rank)
{
    return reinterpret_cast<slw_candidate *>(header_of(call, rank) + 1);
}

/* How many tokens a record represents, counting every tie. */
SLW_DEVICE uint64_t tokens_in(slw_record_header header)
{
    return (uint64_t)header.count + max(header.ties, 1u) - 1;
}

/* Fewer than k tokens score above the shard's k-th highest, so they all fit in the record. Those that tie
 * with it will all get the same probability, so the shard can already tell which of them would win the draw,
 * and sends only that one. */
SLW_DEVICE void pack_candidates(const slw_sample_call &call, const Findings &found, slw_record_header &header)
{
    const Plan &plan = found.plan;
    slw_candidate *candidates = candidates_of(call, 0);
    List list = open_list(call, found);
    float kth = kth_largest(list.values, list.count, plan.k), cut = kth / plan.temperature;
    Race race = {plan.settings, call.vocab, 1, false, nullptr};
    uint32_t ties = 0;
    header.count = with_counters([&](uint32_t *counters) {
        for (uint32_t i = threadIdx.x; i < list.count; i += THREADS) {
            float score = list.values[i] / plan.temperature;
            if (score > cut) {
                candidates[atomicAdd(&counters[0], 1)] = {list.tokens[i], list.values[i]};
            } else if (score == cut) {
                race.enter((uint32_t)list.tokens[i], 1);
                ties++;
            }
        }
    });
    header.ties = (uint32_t)block_sum(ties);
    Runner winner = block_leader(race.best);
    if (header.ties && threadIdx.x == 0)
        candidates[header.count] = {(int32_t)winner.token, kth};
    header.count += header.ties > 0;
}

/* If the shard's peak is a fault (slw_peak_fault()), the record holds the peak and no candidates. Either that
 * is also the row's peak, and the row fails, or it is so low that none of the shard's tokens can be drawn. */
static __global__ void __launch_bounds__(THREADS, RESIDENT) pack_records(const slw_sample_call call)
{
    const Findings &found = shared_copy(own_slot(call).findings);
    bool has_list = !fault_of(found).kind && found.plan.route != Route::greedy;
    if (has_list ? !complete_list(call, found) : blockIdx.x > 0)
        return;

    slw_record_header header = {found.tally.peak_token, found.tally.peak, 0, 0};
    if (has_list)
        pack_candidates(call, found, header);
    for (uint32_t i = header.count + threadIdx.x; i < call.records.room; i += THREADS)
        candidates_of(call, 0)[i] = {};
    if (found.plan.route == Route::none)
        header.count = UINT32_MAX;
    if (threadIdx.x == 0)
        *header_of(call, 0) = header;
}

/* Gives the first rank whose record cannot be part of this row, or NOWHERE. */
SLW_DEVICE uint64_t find_bad_record(const slw_sample_call &call, Route route, uint64_t &total)
{
    uint64_t bad = block_find(call.records.ranks, [&](uint64_t rank) {
        slw_record_header header = *header_of(call, rank);
        bool has_good_peak = fabsf(header.peak_logit) <= FLT_MAX;
        return header.count > call.records.room || (header.ties && !header.count) ||
               (route == Route::greedy && has_good_peak && (uint32_t)header.peak_token >= call.vocab);
    });
    uint64_t own = 0;
    for (uint32_t rank = threadIdx.x; rank < call.records.ranks; rank += THREADS)
        own += tokens_in(*header_of(call, rank));
    total = block_sum(own);
    return bad == NOWHERE && total > call.vocab ? call.records.ranks - 1 : bad;
}

/* Shards ascend with the rank, so the first rank wins a tie. Adding zero turns -0 into +0. */
SLW_DEVICE uint32_t rank_of_peak(const slw_sample_call &call)
{
    uint64_t own = NOWHERE;
    for (uint32_t rank = threadIdx.x; rank < call.records.ranks; rank += THREADS) {
        float peak = header_of(call, rank)->peak_logit;
        own = min(own, (uint64_t)~slw_key(peak < INFINITY ? peak + 0.0f : INFINITY) << 32 | rank);
    }
    return (uint32_t)block_min(own);
}

/* Gives the first rank with an invalid candidate, or NOWHERE. The searches in cuts.cuh are only sure to
 * terminate if every weight is in [0, 1] and one of them is 1, so no candidate may exceed the peak, and one
 * must score as much. */
SLW_DEVICE uint64_t find_bad_candidate(const slw_sample_call &call, float temperature, uint32_t top_rank)
{
    float peak = header_of(call, top_rank)->peak_logit;
    uint32_t room = call.records.room;
    uint64_t bad = NOWHERE;
    bool has_peak = false;
    for (uint32_t i = threadIdx.x; i < call.records.ranks * room; i += THREADS) {
        slw_candidate candidate = candidates_of(call, i / room)[i % room];
        if (i % room >= header_of(call, i / room)->count)
            continue;
        if (!((uint32_t)candidate.token < call.vocab && candidate.logit >= -FLT_MAX &&
              candidate.logit <= peak))
            bad = min(bad, (uint64_t)(i / room));
        has_peak |= candidate.logit / temperature == peak / temperature;
    }
    bad = block_min(bad);
    return __syncthreads_or(has_peak) ? bad : min(bad, (uint64_t)top_rank);
}

/* A candidate that represents ties is listed once for each of them, so that the cuts and sums count
 * them all. */
SLW_DEVICE void list_candidates(const slw_sample_call &call)
{
    float *values = own_scratch(call, LISTED_VALUES);
    int32_t *tokens = own_scratch<int32_t>(call, LISTED_TOKENS);
    uint32_t room = call.records.room;
    uint32_t listed = with_counters([&](uint32_t *counters) {
        for (uint32_t i = threadIdx.x; i < call.records.ranks * room; i += THREADS) {
            slw_candidate candidate = candidates_of(call, i / room)[i % room];
            if (i % room < header_of(call, i / room)->count) {
                uint32_t place = atomicAdd(&counters[0], 1);
                values[place] = candidate.logit, tokens[place] = candidate.token;
            }
        }
    });
    for (uint32_t rank = 0; rank < call.records.ranks; rank++) {
        slw_record_header header = *header_of(call, rank);
        uint32_t copies = max(header.ties, 1u) - 1;
        for (uint32_t i = threadIdx.x; i < copies; i += THREADS) {
            slw_candidate candidate = candidates_of(call, rank)[header.count - 1];
            values[listed + i] = candidate.logit, tokens[listed + i] = candidate.token;
        }
        listed += copies;
    }
}

static __global__ void __launch_bounds__(THREADS, RESIDENT) merge_records(const slw_sample_call call)
{
    __shared__ SharedSettings shared;
    Route route = write_plan(call, shared, read_settings(call, own_row(call), shared), false);
    if (route == Route::none)
        return;

    Findings &found = own_slot(call).findings;
    uint64_t total, bad = find_bad_record(call, route, total);
    uint32_t top_rank = rank_of_peak(call);
    slw_record_header top = *header_of(call, top_rank);
    bool needs_list = route != Route::greedy && !slw_peak_fault(&shared.get(), 0, top.peak_logit).kind;
    if (bad == NOWHERE && needs_list)
        bad = find_bad_candidate(call, shared.get().temperature, top_rank);
    if (threadIdx.x == 0) {
        found.tally.peak = top.peak_logit;
        found.tally.peak_token = top.peak_token;
        found.tally.listed = (uint32_t)total;
        if (bad != NOWHERE) {
            found.plan.route = Route::none;
            found.plan.fault = slw_fault_of(SLW_BAD_RECORD, bad, 0);
        }
    }
    if (bad == NOWHERE && needs_list)
        list_candidates(call);
}

cudaError_t slw_launch_pack(const slw_sample_call *call, cudaStream_t stream)
{
    return launch_blocks(pack_records, call, spread(call, RESIDENT), stream);
}

cudaError_t slw_launch_merge(const slw_sample_call *call, cudaStream_t stream)
{
    return launch_blocks(merge_records, call, {1, call->wave_rows}, stream);
}

cudaError_t slw_load_records(void)
{
    return load_kernels(pack_records, merge_records);
}
