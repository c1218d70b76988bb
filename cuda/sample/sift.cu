/* The second launch. Every block of a row reduces the groups' peaks to the row's peak. Then, for its own
 * part, it either lists the top-k candidates or sums the weights. */
#include "cuda/sample/bins.cuh"
#include "cuda/sample/cuts.cuh"
#include "cuda/sample/groups.cuh"

constexpr uint32_t RESIDENT = 3;

/* Packs a peak and its group so that the minimum word is the first group with the highest peak. Adding zero
 * turns -0 into +0, so that they tie. */
SLW_DEVICE uint64_t peak_word(float peak, uint32_t group)
{
    return (uint64_t)~slw_key(peak + 0.0f) << 32 | group;
}

SLW_DEVICE float peak_in(uint64_t word)
{
    return slw_key_value(~(uint32_t)(word >> 32));
}

/* Finds a threshold that the `own` values of at least k threads reach, and preferably of at most 1.25k. Gives
 * -FLT_MAX if there is none. As on the CPU, the search steps down from the peak in doubling steps before it
 * bisects. */
SLW_DEVICE float reached_by_threads(float own, float peak, uint32_t k)
{
    uint32_t low = slw_key(-FLT_MAX), high = slw_key(peak), key = slw_key(own);
    for (uint32_t step = 1 << 22; low < high; step = 2 * min(step, 1u << 30)) {
        uint32_t middle = high - min((high - low) / 2, step), reaching = __syncthreads_count(key >= middle);
        low = reaching < k ? low : middle;
        high = reaching < k ? middle - 1 : high;
        if (reaching >= k && reaching - k <= k / 4)
            break;
    }
    return slw_key_value(low);
}

/* If k group peaks reach a value, so do at least k logits, which makes it a lower bound on top-k's cut. `own`
 * is the highest of the group peaks that this thread read. */
SLW_DEVICE void list_top_k(const slw_sample_call &call, const Plan &plan, Row row, float own, float peak)
{
    float bound = plan.k <= THREADS / 2 ? reached_by_threads(own, peak, plan.k)
                                        : kth_largest(own_peaks(call), group_count(row.count), plan.k);
    float low = slw_lowest_tied(bound, plan.temperature);
    list_logits(call, row, own_groups(call), &own_slot(call).findings.tally.listed,
                [=](float logit) { return logit >= low; });
}

SLW_DEVICE void weigh(const slw_sample_call &call, const Plan &plan, Row row, float peak)
{
    __shared__ uint32_t bins[BINS];
    bool is_binned = plan.route == Route::binned;
    for (uint32_t bin = threadIdx.x; bin < BINS; bin += THREADS)
        bins[bin] = 0;

    Distribution distribution = uncut_distribution(plan, peak);
    slw_exact_sum sum = {0, 0};
    for_groups(
        call, row, own_groups(call), [&](float logit) { return distribution.first_weight(logit) > 0; },
        [&](uint32_t, const float(&run)[RUN]) {
            /* Exact division compiles to code with a branch. Doing all the divisions first leaves the
             * exponentials in straight-line code, where their long dependency chains overlap. */
            float below_top[RUN];
#pragma unroll
            for (uint32_t i = 0; i < RUN; i++)
                below_top[i] = distribution.below_top(run[i]);
#pragma unroll
            for (uint32_t i = 0; i < RUN; i++)
                slw_exact_sum_add(&sum, distribution.weight_at(below_top[i]));
#pragma unroll
            for (uint32_t i = 0; i < RUN; i++)
                if (is_binned && bin_at(below_top[i]) < LAST_BIN)
                    atomicAdd(&bins[bin_at(below_top[i])], 1);
        });

    slw_sample_slot &slot = own_slot(call);
    sum = block_exact_sum(sum);
    if (threadIdx.x == 0)
        add_to_tally(slot.findings.tally, sum);
    for (uint32_t bin = threadIdx.x; is_binned && bin < BINS; bin += THREADS)
        if (bins[bin])
            atomicAdd(&slot.bins[bin], bins[bin]);
}

/* Records in the tally the group's first logit that equals `peak` or is NaN, and its token. */
SLW_DEVICE void find_peak_token(const slw_sample_call &call, Row row, uint32_t group, float peak)
{
    uint32_t index = group * SLW_GROUP + threadIdx.x;
    bool exists = threadIdx.x < SLW_GROUP && index < row.count;
    float logit = exists ? logit_at(row, index) : -INFINITY;
    if (threadIdx.x == block_min(logit < peak ? NOWHERE : threadIdx.x)) {
        Tally &tally = own_slot(call).findings.tally;
        tally.peak = logit;
        tally.peak_token = (int32_t)(call.first_token + index);
    }
}

static __global__ void __launch_bounds__(THREADS, RESIDENT) sift_rows(const slw_sample_call call)
{
    const float *peaks = own_peaks(call);
    uint64_t own = peak_word(-INFINITY, 0);
#pragma unroll 4
    for (uint32_t group = threadIdx.x; group < group_count(call.width); group += THREADS)
        own = min(own, peak_word(peaks[group], group));
    const Plan &plan = shared_copy(own_slot(call).findings.plan);
    if (plan.route == Route::none || (plan.route == Route::greedy && blockIdx.x > 0))
        return;

    uint64_t best = block_min(own);
    float peak = peak_in(best);
    Row row = own_logits(call, plan.is_edited);
    bool is_good = !slw_peak_fault(&plan.settings, 0, peak).kind;
    if (is_good && plan.route == Route::listed) {
        if (blockIdx.x == 0 && threadIdx.x == 0)
            own_slot(call).findings.tally.peak = peak;
        list_top_k(call, plan, row, peak_in(own), peak);
        return;
    }
    if (blockIdx.x == 0)
        find_peak_token(call, row, (uint32_t)best, peak);
    if (is_good && plan.route != Route::greedy)
        weigh(call, plan, row, peak);
}

cudaError_t slw_launch_sift(const slw_sample_call *call, cudaStream_t stream)
{
    return launch_blocks(sift_rows, call, spread(call, RESIDENT), stream);
}

cudaError_t slw_load_sift(void)
{
    return load_kernels(sift_rows);
}
