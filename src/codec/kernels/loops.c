/* The vector form of each scalar kernel. */
#include <float.h>

#include "codec/kernels/vector_formats.h"

/* Multiplication by 1 is skipped, here and in decode(), because it takes a hundred cycles on a subnormal
 * value. */
typedef enum scaling { KEEP, MULTIPLY, DIVIDE } scaling;

SLW_INLINE void cast_groups(slw_codec_id id, scaling how, const slw_f32 *x, size_t count, float factor,
                            uint8_t *codes)
{
    size_t width = bits_of(id) / 8;
    for (size_t i = 0; i < count; i += GROUP) {
        fetch_group(x + i, 32);
        claim_group(codes + i * width, 8 * width);
        FOR_VECTORS (v) {
            floats values = load(x + i + v * LANES);
            write_cast(id, codes + (i + v * LANES) * width,
                       how == KEEP       ? values
                       : how == MULTIPLY ? values * factor
                                         : values / factor);
        }
    }
}

SLW_INLINE void quantize_groups(slw_codec_id id, const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    for (size_t i = 0; i < count; i += GROUP) {
        floats group[4], written[4];
        fetch_group(x + i, 32);
        FOR_VECTORS (v)
            group[v] = load(x + i + v * LANES);
        quantize_group(id, group, scale, codes + i * bits_of(id) / 8, written);
    }
}

SLW_INLINE void encode(slw_codec_id id, const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    size_t done = scale < FLT_MIN ? 0 : count / GROUP * GROUP;
    if (bits_of(id) <= 8)
        quantize_groups(id, x, done, scale, codes);
    else if (scale == 1)
        cast_groups(id, KEEP, x, done, 1, codes);
    else if (slw_has_exact_reciprocal(scale))
        cast_groups(id, MULTIPLY, x, done, 1 / scale, codes);
    else
        cast_groups(id, DIVIDE, x, done, scale, codes);
    if (done < count)
        NARROWER.encode[id](x + done, count - done, scale, codes + done * bits_of(id) / 8);
}

SLW_INLINE void decode_groups(slw_codec_id id, const uint8_t *codes, size_t count, bool scales, float scale,
                              const slw_f32 *base, slw_f32 *out)
{
    for (size_t i = 0; base && i < count; i += GROUP)
        decode_group(id, codes, scales, scale, true, base, out, i);
    for (size_t i = 0; !base && i < count; i += GROUP)
        decode_group(id, codes, scales, scale, false, NULL, out, i);
}

SLW_INLINE void decode(slw_codec_id id, const uint8_t *codes, size_t count, float scale, const slw_f32 *base,
                       slw_f32 *out)
{
    size_t done = count / GROUP * GROUP;
    if (bits_of(id) > 8 && scale == 1)
        decode_groups(id, codes, done, false, 1, base, out);
    else
        decode_groups(id, codes, done, true, scale, base, out);
    if (done < count)
        NARROWER.decode[id](codes + done * bits_of(id) / 8, count - done, scale, base ? base + done : NULL,
                            out + done);
}

#define DEFINE_CODEC(name, ID)                                                                               \
    static void encode_##name(const slw_f32 *x, size_t count, float scale, uint8_t *codes)                   \
    {                                                                                                        \
        encode(SLW_CODEC_##ID, x, count, scale, codes);                                                      \
    }                                                                                                        \
    static void decode_##name(const uint8_t *codes, size_t count, float scale, const slw_f32 *base,          \
                              slw_f32 *out)                                                                  \
    {                                                                                                        \
        decode(SLW_CODEC_##ID, codes, count, scale, base, out);                                              \
    }

VECTOR_CASTS(DEFINE_CODEC)
VECTOR_SCALED(DEFINE_CODEC)

static uint32_t largest(const slw_f32 *x, size_t count)
{
    size_t done = count / GROUP * GROUP;
    uint32_t most = largest_of_groups(x, done),
             rest = done < count ? NARROWER.largest(x + done, count - done) : 0;
    return rest > most ? rest : most;
}

static uint64_t count_units(const slw_f32 *x, size_t count, float unit)
{
    size_t done = slw_has_exact_reciprocal(unit) ? count / GROUP * GROUP : 0;
    uint64_t units = done < count ? NARROWER.count_units(x + done, count - done, unit) : 0;
    for (size_t i = 0; i < done; i += 256)
        units += units_of_groups(x + i, slw_min(done - i, 256), 1 / unit);
    return units;
}

static void fill(float value, size_t count, slw_f32 *out)
{
    floats values = (floats)((words){0} + slw_float_bits(value));
    size_t i = 0;
    for (; i + GROUP <= count; i += GROUP) {
        fetch_group(out + i, 32);
        FOR_VECTORS (v)
            store(out + i + v * LANES, values);
    }
    if (i < count)
        NARROWER.fill(value, count - i, out + i);
}

static void add(const slw_f32 *a, const slw_f32 *b, size_t count, slw_f32 *out)
{
    size_t i = 0;
    for (; i + GROUP <= count; i += GROUP) {
        fetch_group(a + i, 32);
        fetch_group(b + i, 32);
        FOR_VECTORS (v)
            store(out + i + v * LANES, load(a + i + v * LANES) + load(b + i + v * LANES));
    }
    if (i < count)
        NARROWER.add(a + i, b + i, count - i, out + i);
}

static void keep_error(const slw_f32 *sum, const slw_f32 *decoded, size_t count, float divisor,
                       slw_f32 *residual)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        floats error = load(sum + i) - divisor * load(decoded + i);
        store(residual + i, choose(magnitude_bits(error) < SLW_INFINITY_BITS, error, load(residual + i)));
    }
    if (i < count)
        NARROWER.keep_error(sum + i, decoded + i, count - i, divisor, residual + i);
}

/* Writes `first` plus the position of each set bit, and returns how many bits are set. It writes three
 * entries per iteration, even if fewer bits remain, so that the loop's branch is predictable at typical
 * densities. */
SLW_INLINE size_t list_bits(uint64_t mask, uint32_t first, uint32_t *offsets)
{
    size_t count = (size_t)__builtin_popcountll(mask);
    do {
        for (int i = 0; i < 3; i++, mask &= mask - 1)
            *offsets++ = first + lowest_bit(mask);
    } while (mask);
    return count;
}

static size_t filter(const slw_f32 *x, size_t count, uint32_t least, slw_fetch fetch, uint32_t *offsets)
{
    size_t found = 0, i = 0;
    for (; i + 64 <= count; i += 64) {
        uint64_t mask = 0;
        for (size_t place = 0; place < 4; place++)
            __builtin_prefetch(slw_values_after(x, fetch.ahead + place * fetch.stride + i / 4));
        for (size_t at = 0; at < 64; at += GROUP) {
            ints shortfall[4];
            FOR_VECTORS (v)
                shortfall[v] = (int32_t)least - 1 - magnitude_bits(load(x + i + at + v * LANES));
            mask |= sign_bits(shortfall) << at;
        }
        found += list_bits(mask, (uint32_t)i, offsets + found);
    }
    return slw_filter_from(x, i, count, least, offsets, found);
}

#if defined(__x86_64__)
static void stream(uint8_t *output, const uint8_t *input, size_t lines)
{
    for (size_t offset = 0; offset < lines * SLW_LINE; offset += SLW_LINE)
        stream_line(output + offset, input + offset);
}

static void fence(void)
{
    _mm_sfence();
}
#endif

const slw_kernels NAMED(slw_kernels) = {
    SLW_HELPERS_BY_NAME,
    VECTOR_CASTS(SLW_KERNELS_OF) VECTOR_SCALED(SLW_KERNELS_OF)
#if defined(__x86_64__)
        .stream = stream,
    .fence = fence,
#endif
};
