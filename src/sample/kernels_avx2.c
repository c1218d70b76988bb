/* AVX2 kernels. Each calls its scalar version for the values left over after the last whole vector. */
#include <immintrin.h>

#include "core/util.h"
#include "sample/kernels.h"

/* Uses LDDQU because the compiler may repeat a plain load in each instruction that uses its result. */
SLW_KERNEL_INLINE __m256i load_words(const void *words)
{
    return _mm256_lddqu_si256(words);
}

SLW_KERNEL_INLINE __m256 load(const void *logits, slw_dtype dtype, size_t index)
{
    const void *address = slw_logit_address(logits, dtype, index);
    if (dtype == SLW_FLOAT32)
        return _mm256_castsi256_ps(load_words(address));
    __m128i halves = _mm_loadu_si128(address);
    return dtype == SLW_FLOAT16 ? _mm256_cvtph_ps(halves)
                                : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

SLW_KERNEL_INLINE float largest(__m256 values)
{
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

#define PLACE(m, i) ((uint64_t)((m) >> (i) & 1) * (i) << 8 * __builtin_popcount((m) & ((1 << (i)) - 1)))
#define ORDER(m)                                                                                             \
    (PLACE(m, 1) | PLACE(m, 2) | PLACE(m, 3) | PLACE(m, 4) | PLACE(m, 5) | PLACE(m, 6) | PLACE(m, 7))
#define ORDERS_4(m) ORDER(m), ORDER((m) + 1), ORDER((m) + 2), ORDER((m) + 3)
#define ORDERS_16(m) ORDERS_4(m), ORDERS_4((m) + 4), ORDERS_4((m) + 8), ORDERS_4((m) + 12)
#define ORDERS_64(m) ORDERS_16(m), ORDERS_16((m) + 16), ORDERS_16((m) + 32), ORDERS_16((m) + 48)

/* The permutation that moves the lanes set in a mask to the front. It uses a table because PEXT is slow on
 * AMD CPUs before Zen 3. */
SLW_KERNEL_INLINE __m256i compaction(unsigned lanes)
{
    static const uint64_t orders[256] = {ORDERS_64(0), ORDERS_64(64), ORDERS_64(128), ORDERS_64(192)};
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)&orders[lanes]));
}

/* Each lane's maximum, and whether it met a NaN. */
typedef struct crest {
    __m256 peak, nan;
} crest;

SLW_KERNEL_INLINE crest crest_of_16(slw_dtype dtype, const void *logits, size_t index)
{
    __m256 a, b;
    if (dtype == SLW_BFLOAT16) {
        __m256i pairs = load_words(slw_logit_address(logits, dtype, index));
        a = _mm256_castsi256_ps(_mm256_slli_epi32(pairs, 16));
        b = _mm256_castsi256_ps(_mm256_and_si256(pairs, _mm256_set1_epi32(-65536)));
    } else {
        a = load(logits, dtype, index);
        b = load(logits, dtype, index + 8);
    }
    return (crest){_mm256_max_ps(a, b), _mm256_cmp_ps(a, b, _CMP_UNORD_Q)};
}

SLW_KERNEL_INLINE crest join(crest a, crest b)
{
    return (crest){_mm256_max_ps(a.peak, b.peak), _mm256_or_ps(a.nan, b.nan)};
}

SLW_KERNEL_INLINE crest crest_of_64(slw_dtype dtype, const void *logits, size_t index)
{
    crest a = crest_of_16(dtype, logits, index), b = crest_of_16(dtype, logits, index + 16);
    crest c = crest_of_16(dtype, logits, index + 32), d = crest_of_16(dtype, logits, index + 48);
    return join(join(a, b), join(c, d));
}

/* NaNs are tested for in each span, because ORing the flags across spans would form a dependency chain that
 * limits the loop's speed. */
SLW_KERNEL_INLINE bool typed_peaks(slw_dtype dtype, const void *logits, size_t count, float *out)
{
    _Static_assert(SLW_PEAK_SPAN == 2 * 64, "a span is two crests");
    for (; count >= SLW_PEAK_SPAN; count -= SLW_PEAK_SPAN) {
        crest first = crest_of_64(dtype, logits, 0), span = join(first, crest_of_64(dtype, logits, 64));
        *out++ = largest(span.peak);
        if (_mm256_movemask_ps(span.nan))
            return false;
        logits = slw_logit_address(logits, dtype, SLW_PEAK_SPAN);
    }
    return slw_sample_scalar.peaks(logits, dtype, count, out);
}

static bool peaks(const void *logits, slw_dtype dtype, size_t count, float *out)
{
    return SLW_FOR_DTYPE(typed_peaks, dtype, logits, count, out);
}

static void widen(const void *logits, slw_dtype dtype, size_t count, float *values)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(values + i, load(logits, dtype, i));
    slw_sample_scalar.widen(slw_logit_address(logits, dtype, i), dtype, count - i, values + i);
}

static void mask(float *values, size_t first, size_t count, const uint32_t *allowed)
{
    const __m256i to_sign = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
    size_t i = slw_min(count, -first % 8);
    slw_sample_scalar.mask(values, first, i, allowed);
    for (; i + 8 <= count; i += 8) {
        __m256i bits = _mm256_set1_epi8(((const char *)allowed)[(first + i) / 8]);
        __m256 keep = _mm256_castsi256_ps(_mm256_sllv_epi32(bits, to_sign));
        _mm256_storeu_ps(values + i,
                         _mm256_blendv_ps(_mm256_set1_ps(-INFINITY), _mm256_loadu_ps(values + i), keep));
    }
    slw_sample_scalar.mask(values + i, first + i, count - i, allowed);
}

static size_t count_reaching(const float *values, size_t count, float bar)
{
    __m256i lanes = _mm256_setzero_si256();
    size_t i = 0;
#pragma GCC unroll 4
    for (; i + 8 <= count; i += 8)
        lanes = _mm256_sub_epi32(lanes, _mm256_castps_si256(_mm256_cmp_ps(
                                            _mm256_set1_ps(bar), _mm256_loadu_ps(values + i), _CMP_LE_OQ)));
    __m128i total = _mm_add_epi32(_mm256_castsi256_si128(lanes), _mm256_extracti128_si256(lanes, 1));
    total = _mm_hadd_epi32(total, total);
    return (size_t)_mm_cvtsi128_si32(_mm_hadd_epi32(total, total)) +
           slw_sample_scalar.count(values + i, count - i, bar);
}

SLW_KERNEL_INLINE size_t typed_collect(slw_dtype dtype, const void *values, const int32_t *tokens,
                                       size_t count, float bar, float *kept, int32_t *kept_tokens)
{
    size_t i = 0, found = 0;
    for (; i + 64 <= count; i += 64) {
        uint64_t hits = 0;
#pragma GCC unroll 8
        for (size_t j = 0; j < 64; j += 8) {
            __m256 reach = _mm256_cmp_ps(_mm256_set1_ps(bar), load(values, dtype, i + j), _CMP_LE_OQ);
            hits |= (uint64_t)_mm256_movemask_ps(reach) << j;
        }
        while (hits) {
            size_t j = _tzcnt_u64(hits) & ~7u;
            unsigned lanes = hits >> j & 0xff;
            __m256i order = compaction(lanes);
            _mm256_storeu_ps(kept + found, _mm256_permutevar8x32_ps(load(values, dtype, i + j), order));
            _mm256_storeu_si256((void *)(kept_tokens + found),
                                _mm256_permutevar8x32_epi32(load_words(tokens + i + j), order));
            found += (size_t)_mm_popcnt_u32(lanes);
            hits &= ~((uint64_t)0xff << j);
        }
    }
    return i == count
               ? found
               : found + slw_sample_scalar.collect(slw_logit_address(values, dtype, i), dtype, tokens + i,
                                                   count - i, bar, kept + found, kept_tokens + found);
}

static size_t collect(const void *values, slw_dtype dtype, const int32_t *tokens, size_t count, float bar,
                      float *kept, int32_t *kept_tokens)
{
    return SLW_FOR_DTYPE(typed_collect, dtype, values, tokens, count, bar, kept, kept_tokens);
}

/* slw_exp() of four values, which must already be clamped to SLW_EXP_FLOOR. */
SLW_KERNEL_INLINE __m128 exp_of_4(__m128 x)
{
    __m256d wide = _mm256_cvtps_pd(x), rounded = wide * SLW_LOG2E + SLW_EXP_ROUNDER;
    __m256d rest = wide - (rounded - SLW_EXP_ROUNDER) * SLW_LN2;
    __m256d power = _mm256_castsi256_pd(_mm256_slli_epi64(_mm256_castpd_si256(rounded), 52));
    __m256d square = rest * rest, fourth = square * square;
    return _mm256_cvtpd_ps(SLW_EXP_POLYNOMIAL(rest, square, fourth) * power);
}

/* The division and the exponential have separate loops. Together they would form a dependency chain too long
 * for the CPU to overlap consecutive iterations. */
static void exponentiate(const void *logits, slw_dtype dtype, size_t count, float temperature, float top,
                         float *weights)
{
    size_t whole = count / 8 * 8;
    for (size_t start = 0; start < whole; start += 256) {
        size_t end = slw_min(start + 256, whole);
        for (size_t i = start; i < end; i += 8)
            _mm256_storeu_ps(weights + i, _mm256_max_ps(load(logits, dtype, i) / temperature - top,
                                                        _mm256_set1_ps(SLW_EXP_FLOOR)));
        for (size_t i = start; i < end; i += 8) {
            __m128 low = exp_of_4(_mm_loadu_ps(weights + i)), high = exp_of_4(_mm_loadu_ps(weights + i + 4));
            _mm_storeu_ps(weights + i, low);
            _mm_storeu_ps(weights + i + 4, high);
        }
    }
    slw_sample_scalar.exponentiate(slw_logit_address(logits, dtype, whole), dtype, count - whole, temperature,
                                   top, weights + whole);
}

static slw_exact_sum sum(const float *values, size_t count)
{
    __m256d highs = _mm256_setzero_pd(), lows = highs;
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        __m256d value = _mm256_cvtps_pd(_mm_loadu_ps(values + i));
        __m256d high = (value + SLW_SUM_HIGH) - SLW_SUM_HIGH;
        highs += high;
        lows += ((value - high) + SLW_SUM_LOW) - SLW_SUM_LOW;
    }
    slw_exact_sum total = slw_sample_scalar.sum(values + i, count - i);
    for (int lane = 0; lane < 4; lane++) {
        total.high += highs[lane];
        total.low += lows[lane];
    }
    return total;
}

static void scale(const float *values, size_t count, float factor, float *scaled)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(scaled + i, _mm256_loadu_ps(values + i) * factor);
    slw_sample_scalar.scale(values + i, count - i, factor, scaled + i);
}

static slw_survey survey(const float *values, size_t count, float total)
{
    size_t whole = count / 8 * 8;
    slw_survey result = slw_sample_scalar.survey(values + whole, count - whole, total);
    __m256 least = _mm256_set1_ps(result.least), most = _mm256_set1_ps(result.most);
    __m256 gains = _mm256_setzero_ps(), halfway = gains, half = _mm256_set1_ps(slw_binade(total) * 0x1p-24f);
    for (size_t i = 0; i < whole; i += 8) {
        __m256 p = _mm256_loadu_ps(values + i), gain = (total + p) - total;
        least = _mm256_min_ps(least, p);
        most = _mm256_max_ps(most, p);
        gains += gain;
        halfway = _mm256_or_ps(
            halfway, _mm256_cmp_ps(_mm256_andnot_ps(_mm256_set1_ps(-0.0f), p - gain), half, _CMP_EQ_OQ));
    }
    result.least = -largest(-least);
    result.most = largest(most);
    result.halfway |= _mm256_movemask_ps(halfway) != 0;
    for (int lane = 0; lane < 8; lane++)
        result.gain += gains[lane];
    return result;
}

static size_t split(float *values, size_t count, float pivot, float *above)
{
    size_t i = 0, moved = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 p = load(values, SLW_FLOAT32, i);
        unsigned lanes = (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(p, _mm256_set1_ps(pivot), _CMP_GT_OQ));
        _mm256_storeu_ps(above + moved, _mm256_permutevar8x32_ps(p, compaction(lanes)));
        _mm256_storeu_ps(values + i - moved, _mm256_permutevar8x32_ps(p, compaction(lanes ^ 0xff)));
        moved += (size_t)_mm_popcnt_u32(lanes);
    }
    memmove(values + i - moved, values + i, (count - i) * sizeof *values);
    return moved + slw_sample_scalar.split(values + i - moved, count - i, pivot, above + moved);
}

typedef uint32_t words8 __attribute__((vector_size(32)));

static void hash(uint32_t prefix, uint32_t stream, const int32_t *tokens, size_t count, uint32_t *words)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        words8 h = ((words8)load_words(tokens + i) | stream) * 0xcc9e2d51u;
        h = prefix ^ (h << 15 | h >> 17) * 0x1b873593u;
        h = ((h << 13 | h >> 19) * 5 + 0xe6546b64u) ^ 16;
        h = (h ^ h >> 16) * 0x85ebca6bu;
        h = (h ^ h >> 13) * 0xc2b2ae35u;
        _mm256_storeu_si256((void *)(words + i), (__m256i)(h ^ h >> 16));
    }
    slw_sample_scalar.hash(prefix, stream, tokens + i, count - i, words + i);
}

/* Each word sits in the low half of a 64-bit lane, whose high half the multiplications ignore. */
static void philox(slw_philox counter, const int32_t *tokens, size_t count, uint32_t *words)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        __m256i thread =
            _mm256_cvtepu32_epi64(_mm_loadu_si128((const void *)(tokens + i))) - (long long)counter.first;
        __m256i x[4] = {_mm256_set1_epi32((int)counter.offset),
                        _mm256_set1_epi32((int)(counter.offset >> 32)), thread, _mm256_setzero_si256()};
#pragma GCC unroll 10
        for (uint32_t round = 0; round < 10; round++) {
            __m256i left = _mm256_mul_epu32(x[0], _mm256_set1_epi64x(0xd2511f53));
            __m256i right = _mm256_mul_epu32(x[2], _mm256_set1_epi64x(0xcd9e8d57));
            x[0] = _mm256_srli_epi64(right, 32) ^ x[1] ^
                   _mm256_set1_epi32((int)((uint32_t)counter.seed + round * 0x9e3779b9u));
            x[2] = _mm256_srli_epi64(left, 32) ^ x[3] ^
                   _mm256_set1_epi32((int)((uint32_t)(counter.seed >> 32) + round * 0xbb67ae85u));
            x[1] = right;
            x[3] = left;
        }
        __m256i low_halves = _mm256_permutevar8x32_epi32(x[counter.word], compaction(0x55));
        _mm_storeu_si128((void *)(words + i), _mm256_castsi256_si128(low_halves));
    }
    slw_sample_scalar.philox(counter, tokens + i, count - i, words + i);
}

static size_t contender(const float *weights, const uint32_t *words, size_t count, float bar)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i units = (__m256i)((~(words8)load_words(words + i) >> 8) - 2);
        __m256 wait = _mm256_cvtepi32_ps(_mm256_max_epi32(units, _mm256_setzero_si256()));
        unsigned lanes =
            (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(_mm256_loadu_ps(weights + i), bar * wait, _CMP_GT_OQ));
        if (lanes)
            return i + _tzcnt_u32(lanes);
    }
    return i + slw_sample_scalar.contender(weights + i, words + i, count - i, bar);
}

const slw_sample_kernels slw_sample_avx2 = {
    peaks, widen,  mask,  count_reaching, collect, exponentiate, sum,
    scale, survey, split, hash,           philox,  contender,
};
