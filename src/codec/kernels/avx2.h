/* The AVX2 part of vector.h. */
#ifndef SLW_CODEC_KERNELS_AVX2_H
#define SLW_CODEC_KERNELS_AVX2_H

#include <immintrin.h>

SLW_INLINE ints round_to_int(floats values)
{
    return (ints)_mm256_cvtps_epi32(values);
}

SLW_INLINE floats canonical(floats values)
{
    return _mm256_blendv_ps(values, _mm256_set1_ps(slw_bits_float(SLW_NAN_BITS)),
                            _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
}

SLW_INLINE ints max_int(ints a, ints b)
{
    return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

SLW_INLINE __m128i half_of(__m256i values, bool upper)
{
    return upper ? _mm256_extracti128_si256(values, 1) : _mm256_castsi256_si128(values);
}

SLW_INLINE ints min_int(ints a, ints b)
{
    return (ints)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

SLW_INLINE ints floor_to_int(floats values)
{
    return (ints)_mm256_cvtps_epi32(_mm256_floor_ps(values));
}

SLW_INLINE floats square_root(floats values)
{
    return _mm256_sqrt_ps(values);
}

SLW_INLINE floats add_signed(floats a, floats b, floats signs)
{
    return a + (floats)((ints)b ^ ((ints)signs & INT32_MIN));
}

SLW_INLINE words lane_numbers(void)
{
    return (words){0, 1, 2, 3, 4, 5, 6, 7};
}

SLW_INLINE floats exchange(floats values, unsigned stride)
{
    return stride == 1   ? _mm256_permute_ps(values, 0xb1)
           : stride == 2 ? _mm256_permute_ps(values, 0x4e)
                         : _mm256_permute2f128_ps(values, values, 1);
}

SLW_INLINE floats interleave(floats a, floats b, unsigned stride)
{
    return stride == 1   ? _mm256_blend_ps(a, b, 0xaa)
           : stride == 2 ? _mm256_blend_ps(a, b, 0xcc)
                         : _mm256_blend_ps(a, b, 0xf0);
}

SLW_INLINE words pick_bytes(const uint8_t *first, const uint8_t *second, words indices)
{
    (void)second;
    return (words)_mm256_shuffle_epi8(_mm256_set1_epi64x(*(const slw_i64 *)first), (__m256i)indices);
}

SLW_INLINE uint32_t largest_lane(ints values)
{
    __m128i lanes = _mm_max_epi32(half_of((__m256i)values, false), half_of((__m256i)values, true));
    lanes = _mm_max_epi32(lanes, _mm_shuffle_epi32(lanes, 0x4e));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epi32(lanes, _mm_shuffle_epi32(lanes, 0xb1)));
}

SLW_INLINE uint32_t sum_of_lanes(words values)
{
    __m128i lanes = _mm_add_epi32(half_of((__m256i)values, false), half_of((__m256i)values, true));
    lanes = _mm_add_epi32(lanes, _mm_shuffle_epi32(lanes, 0x4e));
    return (uint32_t)_mm_cvtsi128_si32(_mm_add_epi32(lanes, _mm_shuffle_epi32(lanes, 0xb1)));
}

SLW_INLINE floats read_float64(const uint8_t *codes, size_t i)
{
    return _mm256_setr_m128(_mm256_cvtpd_ps(_mm256_loadu_pd((const void *)(codes + 8 * i))),
                            _mm256_cvtpd_ps(_mm256_loadu_pd((const void *)(codes + 8 * i + 32))));
}

SLW_INLINE floats read_float16(const uint8_t *codes, size_t i)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)(codes + 2 * i)));
}

SLW_INLINE words read_halves(const uint8_t *codes, size_t i)
{
    return (words)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(codes + 2 * i)));
}

SLW_INLINE ints read_bytes(const uint8_t *codes, size_t i)
{
    return (ints)_mm256_cvtepi8_epi32(_mm_loadu_si64(codes + i));
}

SLW_INLINE floats read_bytes_as_float16(const uint8_t *codes, size_t i)
{
    __m128i halves = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(codes + i)), 7);
    return _mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), halves));
}

SLW_INLINE ints read_nibbles(const uint8_t *codes, size_t i)
{
    words all = (words)_mm256_set1_epi32(*(const slw_i32 *)(codes + i / 2));
    return (ints)(all << (words){28, 24, 20, 16, 12, 8, 4, 0}) >> 28;
}

SLW_INLINE floats read_sign(const uint8_t *codes, size_t i)
{
    words top = (words)_mm256_set1_epi8((char)codes[i / 8]) << (words){7, 6, 5, 4, 3, 2, 1, 0};
    return (floats)((top & 0x80000000) | 0x3f800000);
}

SLW_INLINE void write_float64(uint8_t *codes, floats values)
{
    _mm256_storeu_pd((void *)codes, _mm256_cvtps_pd(_mm256_castps256_ps128(values)));
    _mm256_storeu_pd((void *)(codes + 32), _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1)));
}

SLW_INLINE void write_float16(uint8_t *codes, floats values)
{
    _mm_storeu_si128((void *)codes, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

/* Each lane must be below 2^16. */
SLW_INLINE void write_halves(uint8_t *codes, words values)
{
    _mm_storeu_si128((void *)codes,
                     _mm_packus_epi32(half_of((__m256i)values, false), half_of((__m256i)values, true)));
}

/* Narrows four vectors to signed bytes with saturation, keeping the order of the lanes. */
SLW_INLINE __m256i pack_bytes(const ints group[4])
{
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)group[0], (__m256i)group[1]),
                                       _mm256_packs_epi32((__m256i)group[2], (__m256i)group[3]));
    return _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

SLW_INLINE void write_bytes(uint8_t *codes, const ints group[4])
{
    _mm256_storeu_si256((void *)codes, pack_bytes(group));
}

SLW_INLINE void write_nibbles(uint8_t *codes, const ints group[4])
{
    __m256i nibbles = _mm256_and_si256(pack_bytes(group), _mm256_set1_epi8(15));
    __m256i pairs = _mm256_maddubs_epi16(nibbles, _mm256_set1_epi16(16 << 8 | 1));
    _mm_storeu_si128((void *)codes, _mm_packus_epi16(half_of(pairs, false), half_of(pairs, true)));
}

SLW_INLINE uint64_t sign_bits(const ints group[4])
{
    return (uint32_t)_mm256_movemask_epi8(pack_bytes(group));
}

SLW_INLINE void stream_line(uint8_t *line, const uint8_t *bytes)
{
    _mm256_stream_si256((void *)line, _mm256_loadu_si256((const void *)bytes));
    _mm256_stream_si256((void *)(line + 32), _mm256_loadu_si256((const void *)(bytes + 32)));
}

SLW_INLINE void stream_floats(slw_f32 *out, floats values)
{
    _mm_stream_ps((void *)out, _mm256_castps256_ps128(values));
    _mm_stream_ps((void *)(out + 4), _mm256_extractf128_ps(values, 1));
}

SLW_INLINE uint32_t lowest_bit(uint64_t word)
{
    return (uint32_t)_tzcnt_u64(word);
}

#endif
