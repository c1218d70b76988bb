/* The kernels that gain most from wider vectors, and from masks in place of scalar tails. */
#include <immintrin.h>

#include "core/util.h"
#include "sample/kernels.h"

/* The lanes from `index` on that come before `count`. */
SLW_KERNEL_INLINE __mmask16 lanes_before(size_t index, size_t count)
{
    return (__mmask16)_bzhi_u32(0xffff, (unsigned)slw_min(count - index, 16));
}

SLW_KERNEL_INLINE __m512 load(const void *logits, slw_dtype dtype, size_t index, __mmask16 lanes)
{
    const void *address = slw_logit_address(logits, dtype, index);
    if (dtype == SLW_FLOAT32)
        return _mm512_maskz_loadu_ps(lanes, address);
    __m256i halves = _mm256_maskz_loadu_epi16(lanes, address);
    return dtype == SLW_FLOAT16 ? _mm512_cvtph_ps(halves)
                                : _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16));
}

SLW_KERNEL_INLINE bool typed_peaks(slw_dtype dtype, const void *logits, size_t count, float *out)
{
    for (; count >= SLW_PEAK_SPAN; count -= SLW_PEAK_SPAN) {
        __m512 peak = _mm512_set1_ps(-INFINITY);
        __mmask16 ordered = 0xffff;
#pragma GCC unroll 4
        for (size_t i = 0; i < SLW_PEAK_SPAN; i += 32) {
            __m512 a = load(logits, dtype, i, 0xffff), b = load(logits, dtype, i + 16, 0xffff);
            ordered = _mm512_mask_cmp_ps_mask(ordered, a, b, _CMP_ORD_Q);
            peak = i ? _mm512_max_ps(peak, _mm512_max_ps(a, b)) : _mm512_max_ps(a, b);
        }
        *out++ = _mm512_reduce_max_ps(peak);
        if (ordered != 0xffff)
            return false;
        logits = slw_logit_address(logits, dtype, SLW_PEAK_SPAN);
    }

    __m512 peak = _mm512_set1_ps(-INFINITY);
    for (size_t i = 0; i < count; i += 16) {
        __m512 values = load(logits, dtype, i, lanes_before(i, count));
        if (_mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q))
            return false;
        peak = _mm512_mask_max_ps(peak, lanes_before(i, count), peak, values);
    }
    if (count)
        *out = _mm512_reduce_max_ps(peak);
    return true;
}

static bool peaks(const void *logits, slw_dtype dtype, size_t count, float *out)
{
    return SLW_FOR_DTYPE(typed_peaks, dtype, logits, count, out);
}

SLW_KERNEL_INLINE __mmask16 reaching(__m512 values, __mmask16 lanes, float bar)
{
    return _mm512_mask_cmp_ps_mask(lanes, values, _mm512_set1_ps(bar), _CMP_GE_OQ);
}

static size_t count_reaching(const float *values, size_t count, float bar)
{
    size_t found = 0, i = 0;
#pragma GCC unroll 4
    for (; i + 16 <= count; i += 16)
        found += (size_t)_mm_popcnt_u32(reaching(_mm512_loadu_ps(values + i), 0xffff, bar));
    __mmask16 lanes = lanes_before(i, count);
    return found + (size_t)_mm_popcnt_u32(reaching(load(values, SLW_FLOAT32, i, lanes), lanes, bar));
}

/* Compresses in a register and stores the whole vector, because a compressing store is slow on Zen 4. */
SLW_KERNEL_INLINE size_t append(void *to, __mmask16 lanes, __m512 values)
{
    _mm512_storeu_ps(to, _mm512_mask_compress_ps(values, lanes, values));
    return (size_t)_mm_popcnt_u32(lanes);
}

SLW_KERNEL_INLINE size_t typed_collect(slw_dtype dtype, const void *values, const int32_t *tokens,
                                       size_t count, float bar, float *kept, int32_t *kept_tokens)
{
    size_t i = 0, found = 0;
    for (; i + 64 <= count; i += 64) {
        uint64_t hits = 0;
#pragma GCC unroll 4
        for (size_t j = 0; j < 64; j += 16)
            hits |= (uint64_t)reaching(load(values, dtype, i + j, 0xffff), 0xffff, bar) << j;
        while (hits) {
            size_t j = _tzcnt_u64(hits) & ~15u;
            append(kept + found, (__mmask16)(hits >> j), load(values, dtype, i + j, 0xffff));
            found += append(kept_tokens + found, (__mmask16)(hits >> j), _mm512_loadu_ps(tokens + i + j));
            hits &= ~((uint64_t)0xffff << j);
        }
    }
    for (; i < count; i += 16) {
        __m512 some = load(values, dtype, i, lanes_before(i, count));
        __mmask16 hits = reaching(some, lanes_before(i, count), bar);
        append(kept + found, hits, some);
        found += append(kept_tokens + found, hits, _mm512_maskz_loadu_ps(hits, tokens + i));
    }
    return found;
}

static size_t collect(const void *values, slw_dtype dtype, const int32_t *tokens, size_t count, float bar,
                      float *kept, int32_t *kept_tokens)
{
    return SLW_FOR_DTYPE(typed_collect, dtype, values, tokens, count, bar, kept, kept_tokens);
}

/* slw_exp() of eight values, which must already be clamped to SLW_EXP_FLOOR. */
SLW_KERNEL_INLINE __m256 exp_of_8(__m256 x)
{
    __m512d wide = _mm512_cvtps_pd(x), rounded = wide * SLW_LOG2E + SLW_EXP_ROUNDER;
    __m512d rest = wide - (rounded - SLW_EXP_ROUNDER) * SLW_LN2;
    __m512d power = _mm512_castsi512_pd(_mm512_slli_epi64(_mm512_castpd_si512(rounded), 52));
    __m512d square = rest * rest, fourth = square * square;
    return _mm512_cvtpd_ps(SLW_EXP_POLYNOMIAL(rest, square, fourth) * power);
}

/* Two loops, for the same reason as in the AVX2 kernel. They write past `count`, within SLW_KERNEL_SLACK. */
static void exponentiate(const void *logits, slw_dtype dtype, size_t count, float temperature, float top,
                         float *weights)
{
    for (size_t start = 0; start < count; start += 512) {
        size_t end = slw_min(start + 512, count);
        for (size_t i = start; i < end; i += 16) {
            __mmask16 lanes = lanes_before(i, count);
            _mm512_storeu_ps(weights + i,
                             _mm512_maskz_max_ps(lanes, load(logits, dtype, i, lanes) / temperature - top,
                                                 _mm512_set1_ps(SLW_EXP_FLOOR)));
        }
        for (size_t i = start; i < end; i += 16) {
            __m256 low = exp_of_8(_mm256_loadu_ps(weights + i)),
                   high = exp_of_8(_mm256_loadu_ps(weights + i + 8));
            _mm256_storeu_ps(weights + i, low);
            _mm256_storeu_ps(weights + i + 8, high);
        }
    }
}

static slw_exact_sum sum(const float *values, size_t count)
{
    __m512d highs = _mm512_setzero_pd(), lows = highs;
    for (size_t i = 0; i < count; i += 8) {
        __m512d value = _mm512_cvtps_pd(_mm256_maskz_loadu_ps((__mmask8)lanes_before(i, count), values + i));
        __m512d high = (value + SLW_SUM_HIGH) - SLW_SUM_HIGH;
        highs += high;
        lows += ((value - high) + SLW_SUM_LOW) - SLW_SUM_LOW;
    }
    return (slw_exact_sum){_mm512_reduce_add_pd(highs), _mm512_reduce_add_pd(lows)};
}

static slw_survey survey(const float *values, size_t count, float total)
{
    __m512 least = _mm512_set1_ps(INFINITY), most = _mm512_setzero_ps(), gains = most;
    __m512 half = _mm512_set1_ps(slw_binade(total) * 0x1p-24f);
    unsigned halfway = 0;
    for (size_t i = 0; i < count; i += 16) {
        __mmask16 lanes = lanes_before(i, count);
        __m512 p = load(values, SLW_FLOAT32, i, lanes), gain = (total + p) - total;
        least = _mm512_mask_min_ps(least, lanes, least, p);
        most = _mm512_max_ps(most, p);
        gains += gain;
        halfway |= _mm512_mask_cmp_ps_mask(lanes, _mm512_abs_ps(p - gain), half, _CMP_EQ_OQ);
    }
    return (slw_survey){_mm512_reduce_min_ps(least), _mm512_reduce_max_ps(most), _mm512_reduce_add_ps(gains),
                        halfway != 0};
}

static size_t split(float *values, size_t count, float pivot, float *above)
{
    size_t moved = 0;
    for (size_t i = 0; i < count; i += 16) {
        __mmask16 lanes = lanes_before(i, count);
        __m512 p = load(values, SLW_FLOAT32, i, lanes);
        __mmask16 high = _mm512_mask_cmp_ps_mask(lanes, p, _mm512_set1_ps(pivot), _CMP_GT_OQ);
        append(values + i - moved, lanes ^ high, p);
        moved += append(above + moved, high, p);
    }
    return moved;
}

void slw_sample_use_avx512(slw_sample_kernels *kernels)
{
    kernels->peaks = peaks;
    kernels->count = count_reaching;
    kernels->collect = collect;
    kernels->exponentiate = exponentiate;
    kernels->sum = sum;
    kernels->survey = survey;
    kernels->split = split;
}
