/* The steps of a radix selection, for a team of a warp or a thread block. Each step decides the next digit of
 * the k-th largest key, from a histogram of the keys that agree with the digits so far. */
#ifndef SLW_CUDA_KERNELS_RADIX_CUH
#define SLW_CUDA_KERNELS_RADIX_CUH

#include "cuda/kernels/sum.cuh"

constexpr int KEY_BITS = 31;

template <int TEAM> constexpr int DIGIT_BITS = TEAM == SLW_WARP ? 8 : 11;
static_assert(1 << DIGIT_BITS<SLW_WARP> == SLW_WARP * SLW_BINS_PER_THREAD);
static_assert(1 << DIGIT_BITS<SLW_THREADS> == SLW_BINS &&
              SLW_RADIX_LEVELS * DIGIT_BITS<SLW_THREADS> >= KEY_BITS);

/* How many low bits of the threshold are still undecided before step `level`. */
template <int TEAM> SLW_DEVICE int open_bits(int level)
{
    return larger(KEY_BITS - level * DIGIT_BITS<TEAM>, 0);
}

SLW_DEVICE uint32_t key_of(float value)
{
    return smaller<uint32_t>(slw_magnitude_bits(value), SLW_INFINITY_BITS + 1);
}

/* The sums that may be kept from one segment, in the order of their positions. */
struct Candidates {
    const float *sums;
    const uint32_t *offsets;
    uint32_t count;
    uint64_t span, start; /* The segment's start within its span. */
};

SLW_DEVICE uint32_t *block_bins()
{
    __shared__ uint32_t bins[SLW_BINS];
    return bins;
}

SLW_DEVICE slw_threshold *team_thresholds()
{
    __shared__ slw_threshold thresholds[SLW_WARPS];
    return thresholds;
}

template <int TEAM> SLW_DEVICE uint32_t *team_bins()
{
    return block_bins() + threadIdx.x / TEAM * TEAM * SLW_BINS_PER_THREAD;
}

template <int TEAM> SLW_DEVICE void clear_bins()
{
#pragma unroll
    for (int i = 0; i < SLW_BINS_PER_THREAD; i++)
        team_bins<TEAM>()[i * TEAM + threadIdx.x % TEAM] = 0;
    team_sync<TEAM>();
}

template <int TEAM> SLW_DEVICE void count_key(uint32_t key, uint32_t threshold, int level)
{
    uint32_t rest = key ^ threshold;
    if (rest >> open_bits<TEAM>(level) == 0)
        atomicAdd(&team_bins<TEAM>()[rest >> open_bits<TEAM>(level + 1)], 1u);
}

template <int TEAM>
SLW_DEVICE void count_candidates(const slw_kernel_job &job, const Candidates &candidates, uint32_t threshold,
                                 int level)
{
    for (uint32_t i = threadIdx.x % TEAM; i < candidates.count; i += TEAM)
        count_key<TEAM>(key_of(quotient_of(job, candidates.sums[i])), threshold, level);
}

/* Decides digit `level`. Thread 0 looks at the highest bins. */
template <int TEAM, typename Count>
SLW_DEVICE slw_threshold narrow(slw_threshold from, const Count *bins, int level)
{
    uint32_t top = (TEAM - threadIdx.x % TEAM) * SLW_BINS_PER_THREAD - 1;
    Count own = 0, total;
#pragma unroll
    for (int i = 0; i < SLW_BINS_PER_THREAD; i++)
        own += bins[top - i];
    Count above = team_scan<TEAM>(own, total);

    slw_threshold &shared = team_thresholds()[threadIdx.x / TEAM];
    if (above < from.wanted && from.wanted <= above + own) {
        while (above + bins[top] < from.wanted)
            above += bins[top--];
        shared = {from.wanted - above, from.key | top << open_bits<TEAM>(level + 1)};
    }
    team_sync<TEAM>();
    return shared;
}

/* Appends the candidates above the threshold, and the earliest ties, to the span's kept values. `above` and
 * `tied` count such keys in the earlier segments. A candidate that is not kept leaves its whole sum as its
 * residual. */
template <int TEAM>
SLW_DEVICE void keep_candidates(const slw_kernel_job &job, const Candidates &candidates,
                                slw_threshold threshold, uint64_t above, uint64_t tied)
{
    constexpr int EACH = 4;
    constexpr uint32_t ABOVE = 1, TIED = 1 << 16; /* Two 16-bit counts in a word, so one scan does both. */
    uint64_t first_kept = candidates.span * job.sparse.full.kept;
    for (uint32_t done = 0; done < candidates.count; done += TEAM * EACH) {
        uint32_t first = done + threadIdx.x % TEAM * EACH, kinds[EACH], own = 0, total;
        float sums[EACH];
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            bool exists = first + i < candidates.count;
            sums[i] = exists ? candidates.sums[first + i] : 0;
            uint32_t key = key_of(quotient_of(job, sums[i]));
            kinds[i] = !exists || key < threshold.key ? 0 : key > threshold.key ? ABOVE : TIED;
            own += kinds[i];
        }
        uint32_t before = team_scan<TEAM>(own, total);
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            if (first + i >= candidates.count)
                break;
            uint64_t index =
                candidates.start + (candidates.offsets ? candidates.offsets[first + i] : first + i);
            uint64_t ties = tied + before / TIED;
            if (kinds[i] == ABOVE || (kinds[i] == TIED && ties < threshold.wanted)) {
                uint64_t rank = first_kept + above + before % TIED + smaller(ties, threshold.wanted);
                job.kept_sums[rank] = sums[i];
                job.kept_indices[rank] = index;
            } else {
                settle_residual(job, candidates.span * job.sparse.full.count + index, sums[i]);
            }
            before += kinds[i];
        }
        above += total % TIED, tied += total / TIED;
    }
}

#endif
