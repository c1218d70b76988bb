/* The AVX-512 part of vector.h. */
#ifndef SLW_CODEC_KERNELS_AVX512_H
#define SLW_CODEC_KERNELS_AVX512_H

#include <immintrin.h>

SLW_INLINE ints round_to_int(floats values)
{
    return (ints)_mm512_cvtps_epi32(values);
}

SLW_INLINE floats canonical(floats values)
{
    return _mm512_mask_mov_ps(values, _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q),
                              _mm512_set1_ps(slw_bits_float(SLW_NAN_BITS)));
}

SLW_INLINE ints max_int(ints a, ints b)
{
    return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

SLW_INLINE ints min_int(ints a, ints b)
{
    return (ints)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

SLW_INLINE ints floor_to_int(floats values)
{
    return (ints)_mm512_maskz_cvt_roundps_epi32(0xffff, values, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

SLW_INLINE floats square_root(floats values)
{
    return _mm512_sqrt_ps(values);
}

SLW_INLINE floats add_signed(floats a, floats b, floats signs)
{
    return _mm512_fmadd_ps(b, signs, a);
}

SLW_INLINE words lane_numbers(void)
{
    return (words){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
}

SLW_INLINE floats exchange(floats values, unsigned stride)
{
    return stride == 1   ? _mm512_permute_ps(values, 0xb1)
           : stride == 2 ? _mm512_permute_ps(values, 0x4e)
           : stride == 4 ? _mm512_shuffle_f32x4(values, values, 0xb1)
                         : _mm512_shuffle_f32x4(values, values, 0x4e);
}

SLW_INLINE floats interleave(floats a, floats b, unsigned stride)
{
    return _mm512_mask_blend_ps(stride == 1   ? 0xaaaa
                                : stride == 2 ? 0xcccc
                                : stride == 4 ? 0xf0f0
                                              : 0xff00,
                                a, b);
}

SLW_INLINE words pick_bytes(const uint8_t *first, const uint8_t *second, words indices)
{
    __m512i both =
        _mm512_mask_set1_epi64(_mm512_set1_epi64(*(const slw_i64 *)first), 0xf0, *(const slw_i64 *)second);
    return (words)_mm512_shuffle_epi8(both, (__m512i)indices);
}

SLW_INLINE uint32_t largest_lane(ints values)
{
    return (uint32_t)_mm512_reduce_max_epi32((__m512i)values);
}

/* Sums in 64 bits, because GCC's 32-bit reduction uses signed addition, whose overflow is undefined. */
SLW_INLINE uint32_t sum_of_lanes(words values)
{
    __m512i pairs = _mm512_maskz_add_epi32(0x5555, (__m512i)values, _mm512_srli_epi64((__m512i)values, 32));
    return (uint32_t)_mm512_reduce_add_epi64(pairs);
}

SLW_INLINE floats read_float64(const uint8_t *codes, size_t i)
{
    __m256 low = _mm512_cvtpd_ps(_mm512_loadu_pd(codes + 8 * i));
    return _mm512_insertf32x8(_mm512_castps256_ps512(low),
                              _mm512_cvtpd_ps(_mm512_loadu_pd(codes + 8 * i + 64)), 1);
}

SLW_INLINE floats read_float16(const uint8_t *codes, size_t i)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(codes + 2 * i)));
}

SLW_INLINE words read_halves(const uint8_t *codes, size_t i)
{
    return (words)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(codes + 2 * i)));
}

SLW_INLINE ints read_bytes(const uint8_t *codes, size_t i)
{
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)(codes + i)));
}

SLW_INLINE floats read_bytes_as_float16(const uint8_t *codes, size_t i)
{
    __m256i halves = _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)(codes + i))), 7);
    return _mm512_cvtph_ps(_mm256_andnot_si256(_mm256_set1_epi16(0x4000), halves));
}

SLW_INLINE ints read_nibbles(const uint8_t *codes, size_t i)
{
    const slw_i32 *pair = (const slw_i32 *)(codes + i / 2);
    words all = (words)_mm512_mask_set1_epi32(_mm512_set1_epi32(pair[0]), 0xff00, pair[1]);
    return (ints)(all << (words){28, 24, 20, 16, 12, 8, 4, 0, 28, 24, 20, 16, 12, 8, 4, 0}) >> 28;
}

SLW_INLINE floats read_sign(const uint8_t *codes, size_t i)
{
    return _mm512_mask_blend_ps(*(const slw_u16 *)(codes + i / 8), _mm512_set1_ps(1), _mm512_set1_ps(-1));
}

SLW_INLINE void write_float64(uint8_t *codes, floats values)
{
    _mm512_storeu_pd(codes, _mm512_cvtps_pd(_mm512_castps512_ps256(values)));
    _mm512_storeu_pd(codes + 64, _mm512_cvtps_pd(_mm512_extractf32x8_ps(values, 1)));
}

SLW_INLINE void write_float16(uint8_t *codes, floats values)
{
    _mm256_storeu_si256((void *)codes, _mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
}

SLW_INLINE void write_halves(uint8_t *codes, words values)
{
    _mm256_storeu_si256((void *)codes, _mm512_cvtepi32_epi16((__m512i)values));
}

/* Narrows four vectors to signed bytes with saturation, keeping the order of the lanes. */
SLW_INLINE __m512i pack_bytes(const ints group[4])
{
    __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32((__m512i)group[0], (__m512i)group[1]),
                                       _mm512_packs_epi32((__m512i)group[2], (__m512i)group[3]));
    return _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
                                    bytes);
}

SLW_INLINE void write_bytes(uint8_t *codes, const ints group[4])
{
    _mm512_storeu_si512(codes, pack_bytes(group));
}

SLW_INLINE void write_nibbles(uint8_t *codes, const ints group[4])
{
    __m512i nibbles = _mm512_and_si512(pack_bytes(group), _mm512_set1_epi8(15));
    _mm256_storeu_si256((void *)codes,
                        _mm512_cvtepi16_epi8(_mm512_maddubs_epi16(nibbles, _mm512_set1_epi16(16 << 8 | 1))));
}

SLW_INLINE uint64_t sign_bits(const ints group[4])
{
    return _mm512_movepi8_mask(pack_bytes(group));
}

SLW_INLINE void stream_line(uint8_t *line, const uint8_t *bytes)
{
    _mm512_stream_si512((void *)line, _mm512_loadu_si512(bytes));
}

SLW_INLINE void stream_floats(slw_f32 *out, floats values)
{
    _mm_stream_ps((void *)out, _mm512_castps512_ps128(values));
    _mm_stream_ps((void *)(out + 4), _mm512_extractf32x4_ps(values, 1));
    _mm_stream_ps((void *)(out + 8), _mm512_extractf32x4_ps(values, 2));
    _mm_stream_ps((void *)(out + 12), _mm512_extractf32x4_ps(values, 3));
}

SLW_INLINE uint32_t lowest_bit(uint64_t word)
{
    return (uint32_t)_tzcnt_u64(word);
}

#endif
