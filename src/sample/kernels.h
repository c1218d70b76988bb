/* The loops over a whole vocabulary. Every instruction set gives the same bits. */
#ifndef SLW_SAMPLE_KERNELS_H
#define SLW_SAMPLE_KERNELS_H

#include <slimwire/core.h>

#include "core/half.h"
#include "sample/noise.h"

enum {
    SLW_PEAK_SPAN = 128,  /* A row is scanned in spans of this many logits. A span's maximum is its peak. */
    SLW_KERNEL_SLACK = 16 /* Values that a kernel may write past its last result. */
};

typedef struct slw_sample_kernels {
    /* The maximum of each span. False if any logit is NaN. */
    bool (*peaks)(const void *logits, slw_dtype dtype, size_t count, float *peaks);
    void (*widen)(const void *logits, slw_dtype dtype, size_t count, float *values);
    /* Sets the values of forbidden tokens to -Inf. values[0] is that of token `first`. */
    void (*mask)(float *values, size_t first, size_t count, const uint32_t *allowed);
    size_t (*count)(const float *values, size_t count, float bar);
    /* Copies the values that are at least `bar`, and their tokens, in order. Returns how many there are. It
     * can work in place. */
    size_t (*collect)(const void *values, slw_dtype dtype, const int32_t *tokens, size_t count, float bar,
                      float *kept, int32_t *kept_tokens);
    /* weight = exp(logit / temperature - top). It can work in place. */
    void (*exponentiate)(const void *logits, slw_dtype dtype, size_t count, float temperature, float top,
                         float *weights);
    slw_exact_sum (*sum)(const float *values, size_t count);
    void (*scale)(const float *values, size_t count, float factor, float *scaled);
    slw_survey (*survey)(const float *values, size_t count, float total);
    /* Moves the values above `pivot` to `above`, and returns how many there are. The rest are compacted to
     * the start of `values`. */
    size_t (*split)(float *values, size_t count, float pivot, float *above);
    void (*hash)(uint32_t prefix, uint32_t stream, const int32_t *tokens, size_t count, uint32_t *words);
    void (*philox)(slw_philox philox, const int32_t *tokens, size_t count, uint32_t *words);
    /* The first token that might beat the leader of a race (see noise.h): the first index whose weight is
     * above `bar` times slw_least_wait() of its word. Returns `count` if there is none. */
    size_t (*contender)(const float *weights, const uint32_t *words, size_t count, float bar);
} slw_sample_kernels;

extern const slw_sample_kernels slw_sample_scalar, slw_sample_avx2;

/* Replaces some entries of the AVX2 table with AVX-512 kernels. */
void slw_sample_use_avx512(slw_sample_kernels *kernels);

/* The best that this CPU can run. */
slw_sample_kernels slw_sample_best_kernels(void);

#define SLW_KERNEL_INLINE static inline __attribute__((always_inline))

/* Calls an inline function with the dtype as a constant first argument, so that the compiler makes a loop for
 * each type, with no test of the type inside. */
#define SLW_FOR_DTYPE(function, dtype, ...)                                                                  \
    ((dtype) == SLW_FLOAT32   ? function(SLW_FLOAT32, __VA_ARGS__)                                           \
     : (dtype) == SLW_FLOAT16 ? function(SLW_FLOAT16, __VA_ARGS__)                                           \
                              : function(SLW_BFLOAT16, __VA_ARGS__))

static inline size_t slw_logit_size(slw_dtype dtype)
{
    return dtype == SLW_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
}

static inline const void *slw_logit_address(const void *logits, slw_dtype dtype, size_t index)
{
    return (const char *)logits + index * slw_logit_size(dtype);
}

static inline float slw_logit_at(const void *logits, slw_dtype dtype, size_t index)
{
    const void *address = slw_logit_address(logits, dtype, index);
    if (dtype == SLW_FLOAT32) {
        float value;
        memcpy(&value, address, sizeof value);
        return value;
    }
    uint16_t half;
    memcpy(&half, address, sizeof half);
    return dtype == SLW_FLOAT16 ? slw_fp16_to_float(half) : slw_bf16_to_float(half);
}

#endif
