/* A row's state between launches. In every grid, blockIdx.y selects the slot, and blockIdx.x the part of its
 * row. Every function here is per-thread (see block.cuh). */
#ifndef SLW_CUDA_SAMPLE_SLOT_CUH
#define SLW_CUDA_SAMPLE_SLOT_CUH

#include <algorithm>

#include "cuda/sample/logits.cuh"

/* How a row's candidate tokens are found. */
enum class Route : uint32_t {
    none,   /* The settings or the draft lengths are bad. */
    greedy, /* Only the row's peak is needed. */
    listed, /* Top-k. The second launch builds the list, with a threshold from the groups' peaks. */
    binned, /* Top-p alone, or a k too large for that. The third builds it, from a histogram (bins.cuh). */
    open    /* No cut, or only min-p, which depends on the peak alone. No list is needed. */
};

/* Written by the first launch. */
struct Plan {
    slw_sampling settings;
    slw_fault fault;
    slw_fault draft_fault; /* Reported only if the logits have no fault. */
    const float *draft_probs;
    int32_t draft_token;
    Route route;
    /* These three come from the settings, except that SLW_TASK_RANK uses top_count, 1 and 0. */
    uint32_t k; /* 0 without top-k. */
    float temperature, least_weight;
    bool is_edited;
};

/* Written by the second launch. */
struct Tally {
    unsigned long long sum_high, sum_low; /* The weights' slw_exact_sum, in units of 2^-26 and 2^-52. */
    float peak;                           /* The row's first NaN or +Inf, or else its first maximum. */
    int32_t peak_token;                   /* On the listed route, set only if the peak is a fault. */
    uint32_t listed;
};

struct Findings {
    Plan plan;
    Tally tally;
};

/* A token has the probability weight(logit) * scale. Each step rounds as it does in src/sample. */
struct Distribution {
    float temperature, top;
    float low, least_weight; /* Top-k's lowest logit; min-p's lowest weight, if there is no top-p. */
    float first_scale, cut;  /* Top-p's normalisation and its lowest probability. 1 and 0 without it. */
    float scale;

    __device__ float below_top(float logit) const
    {
        return logit / temperature - top;
    }

    __device__ float weight_at(float distance) const
    {
        float weight = slw_exp(distance);
        return weight >= least_weight ? weight : 0;
    }

    __device__ float first_weight(float logit) const
    {
        return logit >= low ? weight_at(below_top(logit)) : 0;
    }

    __device__ float after_top_p(float weight) const
    {
        return weight * first_scale >= cut ? weight * first_scale : 0;
    }

    __device__ float weight(float logit) const
    {
        return after_top_p(first_weight(logit));
    }
};

/* A token's entry in the draw. The highest rank wins: see race.cuh. */
struct Runner {
    double rank;
    float weight;
    uint32_t token : 31;
    uint32_t is_close : 1; /* The runner-up's rank is so near that rounding could swap them. */
};

constexpr uint32_t BINS = 1024, MOST_PARTS = THREADS;

struct slw_sample_slot {
    Findings findings;
    uint32_t arrived, listed;  /* In the third launch: finished blocks, and the list's length. */
    Distribution distribution; /* From SLW_TASK_SCORE, for SLW_TASK_RANK. */
    uint32_t bins[BINS];
    Runner leaders[MOST_PARTS];
};

/* A slot's scratch arrays. Once the list exists the edited logits are no longer needed, so top-p reuses
 * EDITED and SPARE as its two partition buffers. */
enum Scratch { EDITED, SPARE, LISTED_VALUES, LISTED_TOKENS };

SLW_DEVICE slw_sample_slot &own_slot(const slw_sample_call &call)
{
    return call.memory.slots[blockIdx.y];
}

SLW_DEVICE uint32_t own_row(const slw_sample_call &call)
{
    return call.first_row + blockIdx.y;
}

template <typename T = float> SLW_DEVICE T *own_scratch(const slw_sample_call &call, Scratch array)
{
    return reinterpret_cast<T *>(call.memory.scratch) +
           (blockIdx.y * SLW_SCRATCH_ARRAYS + array) * call.memory.pitch;
}

SLW_DEVICE float *own_peaks(const slw_sample_call &call)
{
    return call.memory.peaks + blockIdx.y * (call.memory.pitch / SLW_GROUP);
}

SLW_DEVICE Row own_logits(const slw_sample_call &call, bool is_edited)
{
    if (is_edited)
        return {reinterpret_cast<const uint8_t *>(own_scratch(call, EDITED)), SLW_FLOAT32, call.width};
    Row row = {static_cast<const uint8_t *>(call.logits.data), call.logits.dtype, call.width};
    row.data += own_row(call) * call.logits.stride * row.logit_size();
    return row;
}

/* The distribution before top-k, top-p and normalisation. */
SLW_DEVICE Distribution uncut_distribution(const Plan &plan, float peak)
{
    return {plan.temperature, peak / plan.temperature, -FLT_MAX, plan.least_weight, 1, 0, 1};
}

SLW_DEVICE void add_to_tally(Tally &tally, slw_exact_sum sum)
{
    atomicAdd(&tally.sum_high, (unsigned long long)(sum.high * 0x1p26));
    atomicAdd(&tally.sum_low, (unsigned long long)(long long)(sum.low * 0x1p52));
}

SLW_DEVICE float scale_of(const Tally &tally)
{
    return slw_exact_sum_inverse(
        {(double)tally.sum_high * 0x1p-26, (double)(long long)tally.sum_low * 0x1p-52});
}

/* The row's first fault, in the order in which the CPU sampler checks: settings, logits, draft. */
SLW_DEVICE slw_fault fault_of(const Findings &found)
{
    if (found.plan.route == Route::none)
        return found.plan.fault;
    slw_fault fault = slw_peak_fault(&found.plan.settings, found.tally.peak_token, found.tally.peak);
    return fault.kind ? fault : found.plan.draft_fault;
}

/* Fewer groups than this are not worth a block. */
constexpr uint32_t LEAST_GROUPS = 8;

/* The grid for a wave: each row gets as many blocks as lets the whole grid run at once, given `resident`
 * blocks on each multiprocessor. */
static inline dim3 spread(const slw_sample_call *call, uint32_t resident)
{
    uint32_t useful = (group_count(call->width) + LEAST_GROUPS - 1) / LEAST_GROUPS;
    uint32_t parts = std::min({resident * call->multiprocessors / call->wave_rows, useful, MOST_PARTS});
    return {std::max(parts, 1u), call->wave_rows};
}

#endif
