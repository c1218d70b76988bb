#include <immintrin.h>

#include "codec/kernels/shared.h"

SLW_INLINE __m256 load(const slw_f32 *x)
{
    return _mm256_loadu_ps((const void *)x);
}

SLW_INLINE void store(slw_f32 *out, __m256 values)
{
    _mm256_storeu_ps((void *)out, values);
}

SLW_INLINE __m256i magnitude_bits(__m256 values)
{
    return _mm256_and_si256(_mm256_castps_si256(values), _mm256_set1_epi32(SLW_MAGNITUDE_MASK));
}

SLW_INLINE __m256 canonical(__m256 values)
{
    return _mm256_blendv_ps(values, _mm256_castsi256_ps(_mm256_set1_epi32(SLW_NAN_BITS)),
                            _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
}

/* Packs 32 integers into bytes, in order and with saturation. */
SLW_INLINE __m256i pack_bytes(const __m256i words[4])
{
    __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]), _mm256_packs_epi32(words[2], words[3]));
    return _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

SLW_INLINE void write_float32(uint8_t *codes, __m256 values)
{
    store((slw_f32 *)codes, values);
}

SLW_INLINE void write_float64(uint8_t *codes, __m256 values)
{
    _mm256_storeu_pd((void *)codes, _mm256_cvtps_pd(_mm256_castps256_ps128(values)));
    _mm256_storeu_pd((void *)(codes + 32), _mm256_cvtps_pd(_mm256_extractf128_ps(values, 1)));
}

SLW_INLINE void write_float16(uint8_t *codes, __m256 values)
{
    _mm_storeu_si128((void *)codes, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

SLW_INLINE void write_bfloat16(uint8_t *codes, __m256 values)
{
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_srli_epi32(_mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd), 16);
    _mm_storeu_si128((void *)codes,
                     _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1)));
}

SLW_INLINE void cast(slw_codec_id id, size_t width, void (*write)(uint8_t *, __m256), const slw_f32 *x,
                     size_t count, float scale, uint8_t *codes)
{
    bool multiplies = slw_has_exact_reciprocal(scale), keeps = scale == 1;
    __m256 factor = _mm256_set1_ps(multiplies ? 1 / scale : scale);
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        slw_fetch_ahead(x + i);
        slw_fetch_ahead(codes + i * width);
        for (size_t at = i; at < i + 16; at += 8) {
            __m256 values = load(x + at);
            values = keeps        ? values
                     : multiplies ? _mm256_mul_ps(values, factor)
                                  : _mm256_div_ps(values, factor);
            write(codes + at * width, canonical(values));
        }
    }
    if (i < count)
        slw_kernels_scalar.encode[id](x + i, count - i, scale, codes + i * width);
}

static void encode_float32(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    cast(SLW_CODEC_FLOAT32, 4, write_float32, x, count, scale, codes);
}

static void encode_float64(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    cast(SLW_CODEC_FLOAT64, 8, write_float64, x, count, scale, codes);
}

static void encode_float16(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    cast(SLW_CODEC_FLOAT16, 2, write_float16, x, count, scale, codes);
}

static void encode_bfloat16(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    cast(SLW_CODEC_BFLOAT16, 2, write_bfloat16, x, count, scale, codes);
}

/* 32 codes, a byte each. */
SLW_INLINE __m256i quantize(const slw_f32 *x, __m256 scale, char limit)
{
    __m256i words[4];
    slw_fetch_ahead(x);
    slw_fetch_ahead(x + 16);
    for (size_t v = 0; v < 4; v++)
        words[v] = _mm256_cvtps_epi32(_mm256_div_ps(load(x + 8 * v), scale));
    return _mm256_min_epi8(_mm256_max_epi8(pack_bytes(words), _mm256_set1_epi8((char)-limit)),
                           _mm256_set1_epi8(limit));
}

static void encode_int8(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    size_t i = 0;
    for (; i + 32 <= count; i += 32) {
        slw_fetch_ahead(codes + i);
        _mm256_storeu_si256((void *)(codes + i), quantize(x + i, _mm256_set1_ps(scale), 127));
    }
    if (i < count)
        slw_kernels_scalar.encode[SLW_CODEC_INT8](x + i, count - i, scale, codes + i);
}

static void encode_int4(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    size_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i nibbles = _mm256_and_si256(quantize(x + i, _mm256_set1_ps(scale), 7), _mm256_set1_epi8(15));
        __m256i pairs = _mm256_maddubs_epi16(nibbles, _mm256_set1_epi16(16 << 8 | 1));
        _mm_storeu_si128((void *)(codes + i / 2),
                         _mm_packus_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1)));
    }
    if (i < count)
        slw_kernels_scalar.encode[SLW_CODEC_INT4](x + i, count - i, scale, codes + i / 2);
}

static void encode_sign(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        codes[i / 8] = (uint8_t)_mm256_movemask_ps(load(x + i));
    if (i < count)
        slw_kernels_scalar.encode[SLW_CODEC_SIGN](x + i, count - i, scale, codes + i / 8);
}

SLW_INLINE __m256 read_float32(const uint8_t *codes)
{
    return load((const slw_f32 *)codes);
}

SLW_INLINE __m256 read_float64(const uint8_t *codes)
{
    return _mm256_setr_m128(_mm256_cvtpd_ps(_mm256_loadu_pd((const void *)codes)),
                            _mm256_cvtpd_ps(_mm256_loadu_pd((const void *)(codes + 32))));
}

SLW_INLINE __m256 read_float16(const uint8_t *codes)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)codes));
}

SLW_INLINE __m256 read_bfloat16(const uint8_t *codes)
{
    return _mm256_castsi256_ps(
        _mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)codes)), 16));
}

SLW_INLINE __m256 read_int8(const uint8_t *codes)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(*(const slw_i64 *)codes)));
}

SLW_INLINE __m256 read_int4(const uint8_t *codes)
{
    __m256i top = _mm256_sllv_epi32(_mm256_set1_epi32(*(const slw_i32 *)codes),
                                    _mm256_setr_epi32(28, 24, 20, 16, 12, 8, 4, 0));
    return _mm256_cvtepi32_ps(_mm256_srai_epi32(top, 28));
}

SLW_INLINE __m256 read_sign(const uint8_t *codes)
{
    __m256i top =
        _mm256_sllv_epi32(_mm256_set1_epi8((char)*codes), _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0));
    return _mm256_or_ps(_mm256_and_ps(_mm256_castsi256_ps(top), _mm256_set1_ps(-0.0f)), _mm256_set1_ps(1));
}

SLW_INLINE size_t decode_vectors(size_t bits, __m256 (*read)(const uint8_t *), const uint8_t *codes,
                                 size_t count, bool scales, float scale, const slw_f32 *base, slw_f32 *out)
{
    size_t i = 0;
    for (; i + 16 <= count; i += 16, codes += 2 * bits) {
        slw_fetch_ahead(codes);
        slw_fetch_ahead(out + i);
        if (base)
            slw_fetch_ahead(base + i);
        for (size_t v = 0; v < 2; v++) {
            __m256 values = read(codes + v * bits);
            if (scales)
                values = _mm256_mul_ps(values, _mm256_set1_ps(scale));
            if (base)
                values = _mm256_add_ps(_mm256_add_ps(_mm256_setzero_ps(), load(base + i + 8 * v)), values);
            store(out + i + 8 * v, values);
        }
    }
    return i;
}

/* A product by 1 is skipped, because with a subnormal it takes a hundred cycles. */
SLW_INLINE void decode(slw_codec_id id, size_t bits, __m256 (*read)(const uint8_t *), const uint8_t *codes,
                       size_t count, float scale, const slw_f32 *base, slw_f32 *out)
{
    size_t i = bits > 8 && scale == 1 ? decode_vectors(bits, read, codes, count, false, 1, base, out)
                                      : decode_vectors(bits, read, codes, count, true, scale, base, out);
    if (i < count)
        slw_kernels_scalar.decode[id](codes + i * bits / 8, count - i, scale, base ? base + i : NULL,
                                      out + i);
}

SLW_DEFINE_DECODER(float32, SLW_CODEC_FLOAT32, 32)
SLW_DEFINE_DECODER(float64, SLW_CODEC_FLOAT64, 64)
SLW_DEFINE_DECODER(float16, SLW_CODEC_FLOAT16, 16)
SLW_DEFINE_DECODER(bfloat16, SLW_CODEC_BFLOAT16, 16)
SLW_DEFINE_DECODER(int8, SLW_CODEC_INT8, 8)
SLW_DEFINE_DECODER(int4, SLW_CODEC_INT4, 4)
SLW_DEFINE_DECODER(sign, SLW_CODEC_SIGN, 1)

static uint32_t largest(const slw_f32 *x, size_t count)
{
    __m256i even = _mm256_setzero_si256(), odd = even;
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        even = _mm256_max_epi32(even, magnitude_bits(load(x + i)));
        odd = _mm256_max_epi32(odd, magnitude_bits(load(x + i + 8)));
    }
    even = _mm256_max_epi32(even, odd);
    __m128i lanes = _mm_max_epi32(_mm256_castsi256_si128(even), _mm256_extracti128_si256(even, 1));
    lanes = _mm_max_epi32(lanes, _mm_shuffle_epi32(lanes, 0x4e));
    uint32_t most = (uint32_t)_mm_cvtsi128_si32(_mm_max_epi32(lanes, _mm_shuffle_epi32(lanes, 0xb1)));
    uint32_t rest = i < count ? slw_kernels_scalar.largest(x + i, count - i) : 0;
    return rest > most ? rest : most;
}

static uint64_t count_units(const slw_f32 *x, size_t count, float unit)
{
    __m256 factor = _mm256_set1_ps(1 / unit);
    uint64_t units = 0;
    size_t i = 0;
    while (i + 16 <= count && slw_has_exact_reciprocal(unit)) {
        /* A lane holds 256 terms. */
        __m256i lanes = _mm256_setzero_si256();
        for (int step = 0; step < 128 && i + 16 <= count; step++, i += 16) {
            slw_fetch_ahead(x + i);
            for (size_t at = i; at < i + 16; at += 8)
                lanes =
                    _mm256_add_epi32(lanes, _mm256_cvtps_epi32(_mm256_mul_ps(
                                                _mm256_castsi256_ps(magnitude_bits(load(x + at))), factor)));
        }
        __m256i wide = _mm256_add_epi64(_mm256_srli_epi64(lanes, 32),
                                        _mm256_and_si256(lanes, _mm256_set1_epi64x(UINT32_MAX)));
        __m128i pair = _mm_add_epi64(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
        units += (uint64_t)(_mm_cvtsi128_si64(pair) + _mm_extract_epi64(pair, 1));
    }
    return i < count ? units + slw_kernels_scalar.count_units(x + i, count - i, unit) : units;
}

static void add(const slw_f32 *a, const slw_f32 *b, size_t count, slw_f32 *out)
{
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        slw_fetch_ahead(a + i);
        slw_fetch_ahead(b + i);
        for (size_t at = i; at < i + 16; at += 8)
            store(out + at, _mm256_add_ps(load(a + at), load(b + at)));
    }
    if (i < count)
        slw_kernels_scalar.add(a + i, b + i, count - i, out + i);
}

static void keep_error(const slw_f32 *sum, const slw_f32 *decoded, size_t count, float divisor,
                       slw_f32 *residual)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 error =
            _mm256_sub_ps(load(sum + i), _mm256_mul_ps(_mm256_set1_ps(divisor), load(decoded + i)));
        __m256i finite = _mm256_cmpgt_epi32(_mm256_set1_epi32(SLW_INFINITY_BITS), magnitude_bits(error));
        store(residual + i, _mm256_blendv_ps(load(residual + i), error, _mm256_castsi256_ps(finite)));
    }
    if (i < count)
        slw_kernels_scalar.keep_error(sum + i, decoded + i, count - i, divisor, residual + i);
}

/* A bit for each of 32 values, set where the magnitude's bits are above `below`. */
SLW_INLINE uint64_t mask_above(const slw_f32 *x, __m256i below)
{
    __m256i words[4];
    slw_fetch_ahead(x);
    slw_fetch_ahead(x + 16);
    for (size_t v = 0; v < 4; v++)
        words[v] = _mm256_cmpgt_epi32(magnitude_bits(load(x + 8 * v)), below);
    return (uint32_t)_mm256_movemask_epi8(pack_bytes(words));
}

static size_t filter(const slw_f32 *x, size_t count, uint32_t least, uint32_t *offsets)
{
    __m256i below = _mm256_set1_epi32((int32_t)least - 1);
    size_t found = 0, i = 0;
    for (; i + 64 <= count; i += 64)
        found += slw_list_bits(mask_above(x + i, below) | mask_above(x + i + 32, below) << 32, (uint32_t)i,
                               offsets + found);
    return slw_filter_from(x, i, count, least, offsets, found);
}

void slw_kernels_use_avx2(slw_kernels *kernels)
{
    *kernels = (slw_kernels)SLW_KERNELS_BY_NAME(slw_crc32c_x86);
}
