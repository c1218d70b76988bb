/* Passes over a row of logits. */
#ifndef SLW_CUDA_SAMPLE_LOGITS_CUH
#define SLW_CUDA_SAMPLE_LOGITS_CUH

#include <cuda_fp16.h>

#include "cuda/sample/block.cuh"

struct Row {
    const uint8_t *data;
    slw_dtype dtype;
    uint32_t count;

    __device__ uint32_t logit_size() const
    {
        return dtype == SLW_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
    }
};

/* The logits that a thread loads at once. */
constexpr uint32_t RUN = 16;

/* For any one thread, as are the next two. */
SLW_DEVICE float widen(uint32_t bits, slw_dtype dtype)
{
    return dtype == SLW_FLOAT16 ? __half2float(__ushort_as_half((uint16_t)bits))
                                : __uint_as_float(bits << 16);
}

SLW_DEVICE float logit_at(Row row, uint32_t token)
{
    const uint8_t *bytes = row.data + token * row.logit_size();
    uint32_t low = bytes[0] | (uint32_t)bytes[1] << 8;
    return row.dtype == SLW_FLOAT32
               ? __uint_as_float(low | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24)
               : widen(low, row.dtype);
}

SLW_DEVICE void load_run(Row row, uint32_t first, float (&run)[RUN])
{
    const uint4 *vectors = reinterpret_cast<const uint4 *>(row.data + first * row.logit_size());
    uint32_t words[RUN];
    auto load = [&](uint32_t i) {
        uint4 vector = vectors[i];
        words[4 * i] = vector.x, words[4 * i + 1] = vector.y;
        words[4 * i + 2] = vector.z, words[4 * i + 3] = vector.w;
    };
    load(0), load(1);
    if (row.dtype == SLW_FLOAT32) {
        load(2), load(3);
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            run[i] = __uint_as_float(words[i]);
    } else {
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            run[i] = widen(words[i / 2] >> 16 * (i % 2), row.dtype);
    }
}

/* Calls visit(token, logit) for this thread's share of the row, which is the same every time. What lies
 * before the first aligned run or after the last is read byte by byte. */
template <typename Visit> SLW_DEVICE void for_own_logits(Row row, Visit visit)
{
    uint32_t to_aligned = -(uintptr_t)row.data % sizeof(uint4);
    uint32_t head = to_aligned % row.logit_size() ? row.count : min(to_aligned / row.logit_size(), row.count);
    uint32_t body = (row.count - head) / RUN * RUN;
#pragma unroll 1
    for (uint32_t first = head + threadIdx.x * RUN; first < head + body; first += THREADS * RUN) {
        float run[RUN];
        load_run(row, first, run);
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            visit(first + i, run[i]);
    }
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < row.count - body; i += THREADS) {
        uint32_t token = i < head ? i : i + body;
        visit(token, logit_at(row, token));
    }
}

SLW_DEVICE void penalise(const slw_sampling &settings, slw_drafted drafted, uint32_t vocab, float *edited,
                         uint32_t *repeats)
{
    size_t count = slw_penalised_count(&settings, drafted);
    for (size_t i = threadIdx.x; i < count; i += THREADS)
        atomicExch(&repeats[slw_penalised_token(&settings, drafted, i, vocab)], 0);
    __syncthreads();
    for (size_t i = threadIdx.x; i < count; i += THREADS)
        atomicAdd(&repeats[slw_penalised_token(&settings, drafted, i, vocab)], 1);
    __syncthreads();
    for (size_t i = threadIdx.x; i < count; i += THREADS) {
        size_t token = slw_penalised_token(&settings, drafted, i, vocab);
        if (uint32_t times = atomicExch(&repeats[token], 0))
            edited[token] = slw_penalise(&settings, edited[token], times);
    }
    __syncthreads();
}

/* Bias, penalties and the mask. */
SLW_DEVICE Row edit(Row row, const slw_sampling &settings, slw_drafted drafted, float *edited,
                    uint32_t *repeats)
{
    for_own_logits(row, [&](uint32_t token, float logit) { edited[token] = logit; });
    __syncthreads();

    /* One thread adds all the biases of a token, since their order decides the rounding. It masks it too. */
    for (size_t i = 0; i < settings.bias_count; i++)
        if (settings.bias_tokens[i] % THREADS == threadIdx.x)
            edited[settings.bias_tokens[i]] += settings.bias_values[i];
    if (slw_penalised_count(&settings, drafted))
        penalise(settings, drafted, row.count, edited, repeats);
    for (uint32_t token = threadIdx.x; settings.allowed && token < row.count; token += THREADS)
        if (!slw_is_allowed(settings.allowed, token))
            edited[token] = -INFINITY;
    __syncthreads();
    return {reinterpret_cast<const uint8_t *>(edited), SLW_FLOAT32, row.count};
}

struct Peak {
    int32_t token; /* The row's first NaN or +Inf, or else its first maximum. */
    float logit;
    float own; /* The maximum of this thread's share. */
};

SLW_DEVICE Peak find_peak(Row row)
{
    float own = -INFINITY;
    uint32_t own_token = UINT32_MAX;
    for_own_logits(row, [&](uint32_t token, float logit) {
        logit = logit < INFINITY ? logit : INFINITY;
        if (logit > own || (logit == own && token < own_token))
            own = logit, own_token = token;
    });

    /* Adding zero makes -0 and +0 one value. */
    uint32_t token = (uint32_t)block_min((uint64_t)~slw_key(own + 0.0f) << 32 | own_token);
    return {(int32_t)token, logit_at(row, token), own};
}

#endif
