/* A histogram of a row's scores, by their distance below the top one. It bounds where top-k and top-p cut. */
#ifndef SLW_CUDA_SAMPLE_BINS_CUH
#define SLW_CUDA_SAMPLE_BINS_CUH

#include "cuda/sample/slot.cuh"

/* A bin is 1/32 wide, so no weight in it is below NARROWING times that of its upper edge. */
constexpr float BINS_PER_UNIT = 32;
constexpr double NARROWING = 0.969;

/* The last bin takes all that is left, and is never counted. Its whole probability is under 2^-22. */
constexpr uint32_t LAST_BIN = BINS - 1;

/* For any one thread, as is the next. */
SLW_DEVICE uint32_t bin_at(float below_top)
{
    return (uint32_t)fminf(-below_top * BINS_PER_UNIT, LAST_BIN);
}

SLW_DEVICE uint32_t bin_of(const Distribution &distribution, float logit)
{
    return bin_at(distribution.below_top(logit));
}

/* Running totals over the bins, in shared memory. Each function is for any one thread. */
struct Histogram {
    /* The count of tokens, and above it their probability in units of 2^-30 if all lay at their bins' upper
     * edges. */
    const uint64_t *through;

    __device__ uint32_t count(uint32_t bin) const
    {
        return (uint32_t)through[bin];
    }

    __device__ double mass(uint32_t bin) const
    {
        return (double)(uint32_t)(through[bin] >> 32) * 0x1p-30;
    }

    /* Each of top-p's additions rounds by up to 2^-25. The constant covers the last bin, the units of
     * `through`, and probabilities that do not quite sum to 1. */
    __device__ double rounding(uint32_t bin) const
    {
        return count(bin) * 0x1p-25 + 0x1p-18;
    }

    /* Bounds on top-p's float total, once it has added every token up to the end of `bin`. */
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

/* No token beyond this bin is kept: by top-k if the row has it, and otherwise by top-p. */
SLW_DEVICE uint32_t deepest_bin(Histogram histogram, const Plan &plan)
{
    uint64_t bin = block_find(LAST_BIN, [&](uint64_t each) {
        return plan.k ? histogram.count((uint32_t)each) >= plan.k
                      : histogram.least_total((uint32_t)each) >= plan.settings.top_p;
    });
    /* A token in the next bin may have a probability that rounds to the same as that at the cut. */
    return bin == NOWHERE ? LAST_BIN : (uint32_t)bin + 1;
}

#endif
