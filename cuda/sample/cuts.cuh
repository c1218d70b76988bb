/* Where top-k and top-p cut. Neither depends on the order of the values. */
#ifndef SLW_CUDA_SAMPLE_CUTS_CUH
#define SLW_CUDA_SAMPLE_CUTS_CUH

#include "cuda/sample/block.cuh"

/* By radix selection. It is at least -FLT_MAX, which it also is if there are fewer than k values. */
SLW_DEVICE float kth_largest(const float *values, uint32_t count, uint32_t k)
{
    constexpr uint32_t BITS = 8, BINS = 1 << BITS;
    __shared__ uint32_t bins[BINS], chosen_digit, chosen_above;
    if (count < k)
        return -FLT_MAX;

    uint32_t prefix = 0;
#pragma unroll 1
    for (int shift = 32 - BITS; shift >= 0; shift -= BITS) {
        if (threadIdx.x < BINS)
            bins[threadIdx.x] = 0;
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < count; i += THREADS) {
            uint32_t digit = (slw_key(values[i]) ^ prefix) >> shift;
            if (digit < BINS)
                atomicAdd(&bins[digit], 1);
        }
        __syncthreads();
        if (threadIdx.x < BINS && bins[threadIdx.x]) {
            uint32_t above = 0;
            for (uint32_t digit = threadIdx.x + 1; digit < BINS; digit++)
                above += bins[digit];
            if (above < k && k <= above + bins[threadIdx.x])
                chosen_digit = threadIdx.x, chosen_above = above;
        }
        __syncthreads();
        prefix |= chosen_digit << shift;
        k -= chosen_above;
    }
    return fmaxf(slw_key_value(prefix), -FLT_MAX);
}

/* So few probabilities are sorted, not split. */
constexpr uint32_t FEW = 256;

SLW_DEVICE const float *sort_few(const float *values, uint32_t count)
{
    __shared__ float given[FEW], sorted[FEW];
    if (threadIdx.x < count)
        given[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    if (threadIdx.x < count) {
        float own = given[threadIdx.x];
        uint32_t place = 0;
        for (uint32_t i = 0; i < count; i++)
            place += given[i] > own || (given[i] == own && i < threadIdx.x);
        sorted[place] = own;
    }
    __syncthreads();
    return sorted;
}

SLW_DEVICE float add_in_order(float &total, float top_p, const float *values, uint32_t count)
{
    __shared__ float new_total, cut;
    if (threadIdx.x == 0) {
        new_total = total;
        cut = slw_add_in_order(&new_total, top_p, values, count);
    }
    __syncthreads();
    total = new_total;
    return cut;
}

SLW_DEVICE slw_survey survey_of(const float *values, uint32_t count, float total)
{
    slw_survey own = {INFINITY, 0, 0, false};
    for (uint32_t i = threadIdx.x; i < count; i += THREADS)
        slw_survey_add(&own, total, values[i]);
    return block_reduce(own, [](slw_survey a, slw_survey b) {
        return slw_survey{fminf(a.least, b.least), fmaxf(a.most, b.most), a.gain + b.gain,
                          a.halfway || b.halfway};
    });
}

/* Copies the values above `pivot` to the front of `to` and the others to its back. Counts the former. */
SLW_DEVICE uint32_t split(const float *values, uint32_t count, float pivot, float *to)
{
    return with_counters([&](uint32_t *counters) {
        for (uint32_t i = threadIdx.x; i < count; i += THREADS) {
            float value = values[i];
            if (value > pivot)
                to[atomicAdd(&counters[0], 1)] = value;
            else
                to[count - 1 - atomicAdd(&counters[1], 1)] = value;
        }
    });
}

/* slw_nucleus_cut(), for the probabilities in `spare`. Each split moves a part to or from `spare + pitch`,
 * but it keeps its range, so the parts lie in descending order and each starts where the last one ended. */
SLW_DEVICE float nucleus_cut(float *spare, size_t pitch, uint32_t count, float top_p)
{
    struct Part {
        uint32_t end, side;
    };
    __shared__ Part waiting[1 + 32]; /* After the first split, each decides a bit of the keys. */
    Part part = {count, 0};
    uint32_t start = 0, depth = 0;
    float total = 0;
    for (bool is_first = true;; is_first = false) {
        const float *values = spare + part.side * pitch + start;
        uint32_t size = part.end - start;
        slw_survey survey = size > FEW ? survey_of(values, size, total) : slw_survey{};
        if (size > FEW && slw_survey_is_short(survey, total, top_p)) {
            total += survey.gain;
        } else if (survey.least < survey.most) {
            part.side ^= 1;
            if (threadIdx.x == 0)
                waiting[depth] = part;
            depth++;
            float pivot = is_first ? slw_first_pivot(top_p, count) : slw_survey_pivot(survey);
            part.end = start + split(values, size, pivot, spare + part.side * pitch + start);
            continue;
        } else {
            float cut = add_in_order(total, top_p, size > FEW ? values : sort_few(values, size), size);
            if (cut > 0)
                return cut;
        }
        if (!depth)
            return 0;
        start = part.end;
        part = waiting[--depth];
    }
}

#endif
