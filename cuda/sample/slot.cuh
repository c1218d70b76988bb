/* What one launch leaves about a row for the next. blockIdx.y is the slot, and blockIdx.x a part of its row.
 */
#ifndef SLW_CUDA_SAMPLE_SLOT_CUH
#define SLW_CUDA_SAMPLE_SLOT_CUH

#include <algorithm>

#include "cuda/sample/logits.cuh"

enum class Route : uint32_t {
    none,   /* The settings or the lengths are bad. */
    greedy, /* The peak is all that matters. */
    listed, /* Top-k. The second launch lists the candidates, by the groups' peaks. */
    binned, /* Top-p, or a k too large for the peaks to bound. The third lists them, by a histogram. */
    open    /* Whether a token stays depends on the peak alone, so there is no list. */
};

/* From the first launch. */
struct Plan {
    slw_sampling settings;
    slw_fault fault;
    slw_fault draft_fault; /* It counts only if the logits are good. */
    const float *draft_probs;
    int32_t draft_token;
    Route route;
    uint32_t k; /* 0 without top-k. With the next two, it follows the settings unless the task is to rank. */
    float temperature, least_weight;
    bool is_edited;
};

/* From the second. */
struct Tally {
    unsigned long long sum_high, sum_low; /* An slw_exact_sum, in units of 2^-26 and 2^-52. */
    float peak;                           /* The row's first NaN or +Inf, or else its first maximum. */
    int32_t peak_token;                   /* Not found for a good row on the listed route. */
    uint32_t listed;
};

struct Findings {
    Plan plan;
    Tally tally;
};

/* A token has the probability weight(logit) * scale. The steps and their rounding are src/sample's. */
struct Distribution {
    float temperature, top;
    float low, least_weight; /* The cuts of top-k, and of min-p without top-p. */
    float first_scale, cut;  /* 1 and 0, unless top-p has run. */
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

/* A token in the draw: see race.cuh. */
struct Runner {
    double rank;
    float weight;
    uint32_t token : 31;
    uint32_t is_close : 1; /* Another came so near that rounding could swap them. */
};

constexpr uint32_t BINS = 1024, MOST_PARTS = THREADS;

struct slw_sample_slot {
    Findings findings;
    uint32_t arrived, listed;  /* The third launch's counters. */
    Distribution distribution; /* From SLW_TASK_SCORE, for SLW_TASK_RANK. */
    uint32_t bins[BINS];
    Runner leaders[MOST_PARTS];
};

/* The edited logits are not needed once there is a list, so top-p takes the first two arrays for itself. */
enum Scratch { EDITED, SPARE, LISTED_VALUES, LISTED_TOKENS };

/* The functions from here on are for any one thread. */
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

/* Before top-k, top-p and the sum. */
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

/* In the host's order. */
SLW_DEVICE slw_fault fault_of(const Findings &found)
{
    if (found.plan.route == Route::none)
        return found.plan.fault;
    slw_fault fault = slw_peak_fault(&found.plan.settings, found.tally.peak_token, found.tally.peak);
    return fault.kind ? fault : found.plan.draft_fault;
}

/* Fewer groups than this are not worth a block. */
constexpr uint32_t LEAST_GROUPS = 8;

/* Cuts each row into as many parts as can all run at once, with `resident` blocks on a multiprocessor. */
static inline dim3 spread(const slw_sample_call *call, uint32_t resident)
{
    uint32_t useful = (group_count(call->width) + LEAST_GROUPS - 1) / LEAST_GROUPS;
    uint32_t parts = std::min({resident * call->multiprocessors / call->wave_rows, useful, MOST_PARTS});
    return {std::max(parts, 1u), call->wave_rows};
}

#endif
