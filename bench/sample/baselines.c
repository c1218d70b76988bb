#include "bench/sample/baselines.h"

#include <stdlib.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "core/cpu.h"
#include "sample/sampler.h"

enum { BLOCK = 128 };

static size_t scalar_argmax(const float *logits, size_t start, size_t end, size_t best)
{
    float top = logits[best];
    for (size_t i = start; i < end; i++)
        if (logits[i] > top) {
            top = logits[i];
            best = i;
        }
    return best;
}

#if defined(__x86_64__)
/* Keeping a block's index, not one for each lane, leaves one instruction a load: memory sets the pace. */
__attribute__((target("avx2"))) static size_t best_block(const float *logits, size_t count)
{
    __m256 top = _mm256_set1_ps(-INFINITY);
    size_t best = 0;
    for (size_t i = 0; i < count; i += BLOCK) {
        __m256 peak = _mm256_loadu_ps(logits + i);
        for (size_t j = 8; j < BLOCK; j += 8)
            peak = _mm256_max_ps(peak, _mm256_loadu_ps(logits + i + j));
        if (_mm256_movemask_ps(_mm256_cmp_ps(peak, top, _CMP_GT_OQ))) {
            peak = _mm256_max_ps(peak, _mm256_permute2f128_ps(peak, peak, 1));
            peak = _mm256_max_ps(peak, _mm256_permute_ps(peak, 0x4e));
            top = _mm256_max_ps(peak, _mm256_permute_ps(peak, 0xb1));
            best = i;
        }
    }
    return best;
}

__attribute__((target("avx512f"))) static size_t best_wide_block(const float *logits, size_t count)
{
    __m512 top = _mm512_set1_ps(-INFINITY);
    size_t best = 0;
    for (size_t i = 0; i < count; i += BLOCK) {
        __m512 peak = _mm512_loadu_ps(logits + i);
        for (size_t j = 16; j < BLOCK; j += 16)
            peak = _mm512_max_ps(peak, _mm512_loadu_ps(logits + i + j));
        if (_mm512_cmp_ps_mask(peak, top, _CMP_GT_OQ)) {
            top = _mm512_set1_ps(_mm512_reduce_max_ps(peak));
            best = i;
        }
    }
    return best;
}
#endif

int32_t baseline_argmax(const float *logits, size_t vocab)
{
    size_t done = 0, best = 0;
#if defined(__x86_64__)
    if (slw_cpu_level() >= SLW_CPU_AVX2 && vocab >= BLOCK) {
        done = vocab / BLOCK * BLOCK;
        best = (slw_cpu_level() >= SLW_CPU_AVX512 ? best_wide_block : best_block)(logits, done);
        best = scalar_argmax(logits, best, best + BLOCK, best);
    }
#endif
    return (int32_t)scalar_argmax(logits, done, vocab, best);
}

static _Thread_local const float *sorted_by;

static int descending(const void *left, const void *right)
{
    float a = sorted_by[*(const int32_t *)left], b = sorted_by[*(const int32_t *)right];
    return (a < b) - (a > b);
}

int32_t baseline_qsort(slw_sampler *sampler, const float *logits)
{
    sorted_by = logits;
    memcpy(sampler->tokens, sampler->every_token, sampler->vocab * sizeof *sampler->tokens);
    qsort(sampler->tokens, sampler->vocab, sizeof *sampler->tokens, descending);
    return sampler->tokens[0];
}

int32_t baseline_radix_sort(slw_sampler *sampler, const float *logits)
{
    memcpy(sampler->values, logits, sampler->vocab * sizeof *logits);
    memcpy(sampler->tokens, sampler->every_token, sampler->vocab * sizeof *sampler->tokens);
    slw_list_sort(sampler, sampler->vocab);
    return sampler->tokens[0];
}
