/* A histogram of a row's scores, by their distance below the top one. It bounds where top-k and top-p cut. */
#ifndef SLW_CUDA_SAMPLE_BINS_CUH
#define SLW_CUDA_SAMPLE_BINS_CUH

#include "cuda/sample/slot.cuh"

/* A bin spans 1/32 in score, so its weights are at least exp(-1/32) > NARROWING times the weight at its upper
 * edge. */
constexpr float BINS_PER_UNIT = 32;
constexpr double NARROWING = 0.969;

/* The last bin takes all lower scores. Its count is left at 0, and its total probability is under 2^-22. */
constexpr uint32_t LAST_BIN = BINS - 1;

/* Per-thread, as is bin_of(). */
SLW_DEVICE uint32_t bin_at(float below_top)
{
    return (uint32_t)fminf(-below_top * BINS_PER_UNIT, LAST_BIN);
}

SLW_DEVICE uint32_t bin_of(const Distribution &distribution, float logit)
{
    return bin_at(distribution.below_top(logit));
}

/* Inclusive prefix sums over the bins, in shared memory. Its methods are per-thread. */
struct Histogram {
    /* The low 32 bits count tokens. The high 32 are their mass, in units of 2^-30: the probability that they
     * would have if each lay at its bin's upper edge. */
    const uint64_t *through;

    __device__ uint32_t count(uint32_t bin) const
    {
        return (uint32_t)through[bin];
    }

    __device__ double mass(uint32_t bin) const
    {
        return (double)(uint32_t)(through[bin] >> 32) * 0x1p-30;
    }

    /* A bound on the error of top-p's running total. Each of its float additions rounds by up to 2^-25. The
     * constant covers the uncounted last bin, the truncation of `through` to fixed point, and probabilities
     * that do not sum to exactly 1. */
    __device__ double rounding(uint32_t bin) const
    {
        return count(bin) * 0x1p-25 + 0x1p-18;
    }

    /* Lower and upper bounds on top-p's running total, once it has added every token up to the end
     * of `bin`. */
    __device__ double least_total(uint32_t bin) const
    {
        return fmax(NARROWING * mass(bin), 1 - (mass(LAST_BIN) - mass(bin))) - rounding(bin);
    }

    __device__ double most_total(uint32_t bin) const
    {
        return fmin(mass(bin), 1 - NARROWING * (mass(LAST_BIN) - mass(bin))) + rounding(bin);
    }
};

SLW_DEVICE Histogram read_histogram(const slw_sample_slot &slot, float scale)
{
    constexpr uint32_t EACH = BINS / THREADS;
    __shared__ uint64_t through[BINS];
    uint32_t first = threadIdx.x * EACH;
    uint64_t own[EACH], sum = 0;
#pragma unroll
    for (uint32_t i = 0; i < EACH; i++) {
        uint32_t count = slot.bins[first + i];
        double edge = slw_exp(-(float)(first + i) / BINS_PER_UNIT);
        own[i] = sum += (uint64_t)(count * edge * scale * 0x1p30) << 32 | count;
    }
    uint64_t before = block_scan(sum) - sum;
#pragma unroll
    for (uint32_t i = 0; i < EACH; i++)
        through[first + i] = before + own[i];
    __syncthreads();
    return {through};
}

/* The last bin that can hold a token that survives top-k, or top-p if the row has no top-k. */
SLW_DEVICE uint32_t deepest_bin(Histogram histogram, const Plan &plan)
{
    uint64_t bin = block_find(LAST_BIN, [&](uint64_t each) {
        return plan.k ? histogram.count((uint32_t)each) >= plan.k
                      : histogram.least_total((uint32_t)each) >= plan.settings.top_p;
    });
    /* Include one more bin: after rounding, a probability there may tie with the one at the cut. */
    return bin == NOWHERE ? LAST_BIN : (uint32_t)bin + 1;
}

#endif
