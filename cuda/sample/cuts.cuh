/* Finds the thresholds of top-k and top-p. Neither depends on the order of the values. */
#ifndef SLW_CUDA_SAMPLE_CUTS_CUH
#define SLW_CUDA_SAMPLE_CUTS_CUH

#include "cuda/sample/block.cuh"

/* Up to this many values are simply sorted, with one thread for each. */
constexpr uint32_t FEW = THREADS;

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

/* The k-th largest of key(0) to key(count - 1), by radix selection. k is 1 to `count`. */
template <typename Key> SLW_DEVICE uint32_t kth_key(uint32_t count, uint32_t k, Key key)
{
    constexpr uint32_t BITS = 8;
    static_assert(1 << BITS == THREADS);
    __shared__ uint32_t counts[THREADS], chosen_digit, chosen_above;
    uint32_t prefix = 0, own_digit = THREADS - 1 - threadIdx.x;
#pragma unroll 1
    for (int shift = 32 - BITS; shift >= 0; shift -= BITS) {
        counts[own_digit] = 0;
        __syncthreads();
#pragma unroll 4
        for (uint32_t i = threadIdx.x; i < count; i += THREADS) {
            uint32_t digit = (key(i) ^ prefix) >> shift;
            if (digit < THREADS)
                atomicAdd(&counts[digit], 1);
        }
        __syncthreads();
        uint32_t own = counts[own_digit], above = block_scan(own) - own;
        if (above < k && k <= above + own)
            chosen_digit = own_digit, chosen_above = above;
        __syncthreads();
        prefix |= chosen_digit << shift;
        k -= chosen_above;
    }
    return prefix;
}

/* The k-th largest value, clamped to at least -FLT_MAX. -FLT_MAX if there are fewer than k values. */
SLW_DEVICE float kth_largest(const float *values, uint32_t count, uint32_t k)
{
    if (count < k)
        return -FLT_MAX;
    return fmaxf(-FLT_MAX,
                 count <= FEW
                     ? sort_few(values, count)[k - 1]
                     : slw_key_value(kth_key(count, k, [=](uint32_t i) { return slw_key(values[i]); })));
}

/* slw_add_in_order() on thread 0, with its result and the new `total` broadcast to the block. */
SLW_DEVICE float add_in_order(float &total, float top_p, const float *values, uint32_t count)
{
    __shared__ float new_total, cut;
    if (threadIdx.x == 0) {
        /* The total never decreases, so it is tested only once a batch, which lets the loads overlap. */
        constexpr uint32_t BATCH = 8;
        uint32_t done = 0;
        for (; done + BATCH <= count; done += BATCH) {
            float after = total;
#pragma unroll
            for (uint32_t i = 0; i < BATCH; i++)
                after += values[done + i];
            if (after >= top_p)
                break;
            total = after;
        }
        cut = slw_add_in_order(&total, top_p, values + done, count - done);
        new_total = total;
    }
    __syncthreads();
    total = new_total;
    return cut;
}

SLW_DEVICE slw_survey survey_of(const float *values, uint32_t count, float total)
{
    slw_survey own = {INFINITY, 0, 0, false};
#pragma unroll 4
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
        /* The compiler may not move a load above a store to `to`, so the loads are batched by hand. */
        constexpr uint32_t BATCH = 4;
        for (uint32_t first = threadIdx.x; first < count; first += BATCH * THREADS) {
            float batch[BATCH];
#pragma unroll
            for (uint32_t i = 0; i < BATCH; i++)
                batch[i] = first + i * THREADS < count ? values[first + i * THREADS] : 0;
#pragma unroll
            for (uint32_t i = 0; i < BATCH && first + i * THREADS < count; i++)
                if (batch[i] > pivot)
                    to[atomicAdd(&counters[0], 1)] = batch[i];
                else
                    to[count - 1 - atomicAdd(&counters[1], 1)] = batch[i];
        }
    });
}

/* slw_nucleus_cut() for the probabilities in `spare`, with an explicit stack in place of recursion.
 *
 * `spare` and `spare + pitch` are ping-pong buffers. A split moves a part to the other buffer but keeps its
 * range of indices, with the larger values first. So the parts are visited in descending order, and each
 * starts where the previous one ended. */
SLW_DEVICE float nucleus_cut(float *spare, size_t pitch, uint32_t count, float top_p)
{
    struct Part {
        uint32_t end, side;
    };
    __shared__ Part waiting[1 + 32]; /* Every split but the first halves the range of the 32-bit keys. */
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
