/* Loops over a row that use the groups' peaks to skip most of its logits. */
#ifndef SLW_CUDA_SAMPLE_GROUPS_CUH
#define SLW_CUDA_SAMPLE_GROUPS_CUH

#include "cuda/sample/slot.cuh"

struct Groups {
    uint32_t first, end;
};

/* This block's part of the row. Per-thread. */
SLW_DEVICE Groups own_groups(const slw_sample_call &call)
{
    uint32_t count = group_count(call.width);
    return {blockIdx.x * count / gridDim.x, (blockIdx.x + 1) * count / gridDim.x};
}

/* Calls visit(group, run) for each group whose peak passes `matters`. Those groups are first compacted into
 * shared memory, so that the teams load them in parallel even when they are sparse. All lanes of a warp call
 * `visit` together, so it may use shuffles: a team with no group left gets a dummy one that is all -Inf. */
template <typename Test, typename Visit>
SLW_DEVICE void for_groups(const slw_sample_call &call, Row row, Groups groups, Test matters, Visit visit)
{
    constexpr uint32_t CHUNK = 4 * THREADS, TEAMS_IN_WARP = LANES / TEAM;
    __shared__ uint32_t picked[CHUNK];
    const float *peaks = own_peaks(call);
#pragma unroll 1
    for (uint32_t first = groups.first; first < groups.end; first += CHUNK) {
        uint32_t count = with_counters([&](uint32_t *counters) {
#pragma unroll 1
            for (uint32_t group = first + threadIdx.x; group < min(first + CHUNK, groups.end);
                 group += THREADS)
                if (matters(peaks[group]))
                    picked[atomicAdd(&counters[0], 1)] = group;
        });
#pragma unroll 1
        for (uint32_t i = threadIdx.x / TEAM; i - i % TEAMS_IN_WARP < count; i += TEAMS) {
            uint32_t group = i < count ? picked[i] : group_count(row.count);
            float run[RUN];
            unpack_run(row, group, load_run(row, group), run);
            visit(group, run);
        }
    }
}

/* Adds the logits that pass `keeps` to the slot's list, whose length is `*listed`, in no fixed order.
 * `keeps` also filters the groups' peaks, so it must be monotonic in the logit. It must reject -Inf. */
template <typename Test>
SLW_DEVICE void list_logits(const slw_sample_call &call, Row row, Groups groups, uint32_t *listed, Test keeps)
{
    float *values = own_scratch(call, LISTED_VALUES);
    int32_t *tokens = own_scratch<int32_t>(call, LISTED_TOKENS);
    for_groups(call, row, groups, keeps, [&](uint32_t group, const float(&run)[RUN]) {
        uint32_t kept = 0;
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            kept |= (uint32_t)keeps(run[i]) << i;

        /* One atomic operation for each warp, because all blocks of the row share the counter. */
        uint32_t own = __popc(kept), through = warp_scan(own), place = 0;
        if (threadIdx.x % LANES == LANES - 1 && through)
            place = atomicAdd(listed, through);
        place = __shfl_sync(ALL_LANES, place, LANES - 1) + through - own;
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            if (kept >> i & 1) {
                values[place] = run[i];
                tokens[place++] = (int32_t)(call.first_token + run_index(group, i));
            }
    });
}

#endif
