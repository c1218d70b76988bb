/* The reference for every other instruction set. Each codec's kernels are made from its format's header. */
#include <math.h>

#include "codec/kernels/shared.h"

/* `bits` is 16 or 32, or divides 8. */
SLW_INLINE uint32_t code_at(const uint8_t *codes, size_t i, unsigned bits)
{
    return bits == 32   ? ((const slw_u32 *)codes)[i]
           : bits == 16 ? ((const slw_u16 *)codes)[i]
                        : codes[i / (8 / bits)] >> i % (8 / bits) * bits & ((1u << bits) - 1);
}

#define DEFINE_DECODER(name, value_at_i)                                                                     \
    static void decode_##name(const uint8_t *codes, size_t count, float scale, const slw_f32 *base,          \
                              slw_f32 *out)                                                                  \
    {                                                                                                        \
        if (base)                                                                                            \
            for (size_t i = 0; i < count; i++)                                                               \
                out[i] = slw_canonical(0 + base[i] + scale * (value_at_i));                                  \
        else                                                                                                 \
            for (size_t i = 0; i < count; i++)                                                               \
                out[i] = scale * (value_at_i);                                                               \
    }

#define DEFINE_CAST(name, ID, bits, ...)                                                                     \
    static void encode_##name(const slw_f32 *x, size_t count, float scale, uint8_t *codes)                   \
    {                                                                                                        \
        for (size_t i = 0; i < count; i++)                                                                   \
            ((slw_u##bits *)codes)[i] = (uint##bits##_t)slw_##name##_code(x[i] / scale);                     \
    }                                                                                                        \
    DEFINE_DECODER(name, slw_##name##_value(code_at(codes, i, bits)))

/* Divides by the scale instead of multiplying by its reciprocal, which would overflow for a subnormal scale
 * and add a rounding error for others. */
#define DEFINE_SCALED(name, ID, bits, ...)                                                                   \
    _Static_assert(8 % (bits) == 0, "the codes of " #name " must fill bytes");                               \
    static void encode_##name(const slw_f32 *x, size_t count, float scale, uint8_t *codes)                   \
    {                                                                                                        \
        for (size_t i = 0; i < count; i += 8 / (bits)) {                                                     \
            uint32_t byte = 0;                                                                               \
            for (size_t j = 0; j < 8 / (bits) && i + j < count; j++)                                         \
                byte |= slw_##name##_code(x[i + j], x[i + j] / scale) << j * (bits);                         \
            *codes++ = (uint8_t)byte;                                                                        \
        }                                                                                                    \
    }                                                                                                        \
    DEFINE_DECODER(name, slw_##name##_value(code_at(codes, i, bits)))

static void encode_float64(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    for (size_t i = 0; i < count; i++)
        ((slw_f64 *)codes)[i] = slw_canonical(x[i] / scale);
}

DEFINE_DECODER(float64, (float)((const slw_f64 *)codes)[i])

static uint32_t largest(const slw_f32 *x, size_t count)
{
    uint32_t most = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = slw_magnitude_bits(x[i]);
        most = bits > most ? bits : most;
    }
    return most;
}

/* Gives the block's scale. */
static uint16_t encode_rotated_block(unsigned bits, const slw_f32 *x, uint8_t *codes)
{
    float peak = slw_bits_float(largest(x, SLW_ROT_BLOCK)), y[SLW_ROT_BLOCK], terms[SLW_ROT_BLOCK];
    if (!slw_is_finite(peak)) {
        memset(codes, 0, SLW_ROT_BLOCK * bits / 8);
        return SLW_ROT_NAN;
    }
    int shift = slw_rot_shift(peak);
    for (unsigned i = 0; i < SLW_ROT_BLOCK; i++)
        y[i] = slw_rot_flip(x[i] * slw_power_of_two(shift), i);
    slw_rot_transform(y, SLW_ROT_BLOCK);
    for (size_t i = 0; i < SLW_ROT_BLOCK; i++)
        terms[i] = y[i] * y[i];
    float energy = slw_rot_fold(terms, SLW_ROT_BLOCK);
    float inverse_step = slw_rot_inverse_step(bits, energy, slw_bits_float(largest(y, SLW_ROT_BLOCK)));
    for (size_t first = 0; first < SLW_ROT_BLOCK; first += 8) {
        uint64_t octet = 0;
        for (size_t i = first; i < first + 8; i++) {
            uint32_t code = slw_rot_code(bits, y[i], inverse_step);
            terms[i] = y[i] * slw_rot_level(bits, code);
            octet |= (uint64_t)code << (i - first) * bits;
        }
        memcpy(codes + first / 8 * bits, &octet, bits);
    }
    return slw_rot_scale(energy, slw_rot_fold(terms, SLW_ROT_BLOCK), shift);
}

static void decode_rotated_block(unsigned bits, const uint8_t *codes, uint16_t scale, const slw_f32 *base,
                                 slw_f32 *out)
{
    float levels[SLW_ROT_BLOCK];
    for (size_t first = 0; first < SLW_ROT_BLOCK; first += 8) {
        uint64_t octet = 0;
        memcpy(&octet, codes + first / 8 * bits, bits);
        for (size_t i = first; i < first + 8; i++, octet >>= bits)
            levels[i] = slw_rot_level(bits, (uint32_t)octet);
    }
    slw_rot_transform(levels, SLW_ROT_BLOCK);
    for (unsigned i = 0; i < SLW_ROT_BLOCK; i++) {
        float value = slw_rot_value(slw_rot_flip(levels[i], i), scale);
        out[i] = base ? slw_canonical(base[i] + value) : value;
    }
}

#define DEFINE_ROTATED(name, ID, bits, ...)                                                                  \
    static void encode_##name(const slw_f32 *x, size_t count, uint8_t *codes, slw_u16 *scales)               \
    {                                                                                                        \
        for (size_t i = 0; i < count * SLW_ROT_BLOCK; i += SLW_ROT_BLOCK)                                    \
            *scales++ = encode_rotated_block(bits, x + i, codes + i * (bits) / 8);                           \
    }                                                                                                        \
    static void decode_##name(const uint8_t *codes, const slw_u16 *scales, size_t count,                     \
                              const slw_f32 *base, slw_f32 *out)                                             \
    {                                                                                                        \
        for (size_t i = 0; i < count * SLW_ROT_BLOCK; i += SLW_ROT_BLOCK)                                    \
            decode_rotated_block(bits, codes + i * (bits) / 8, *scales++, base ? base + i : NULL, out + i);  \
    }

SLW_CODECS(DEFINE_CAST, DEFINE_SCALED, DEFINE_ROTATED, SLW_SKIP)

static uint64_t count_units(const slw_f32 *x, size_t count, float unit)
{
    uint64_t units = 0;
    for (size_t i = 0; i < count; i++)
        units += (uint64_t)lrintf(fabsf(x[i]) / unit);
    return units;
}

static void fill(float value, size_t count, slw_f32 *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = value;
}

static void add(const slw_f32 *a, const slw_f32 *b, size_t count, slw_f32 *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = a[i] + b[i];
}

static void keep_error(const slw_f32 *sum, const slw_f32 *decoded, size_t count, float divisor,
                       slw_f32 *residual)
{
    for (size_t i = 0; i < count; i++) {
        float error = sum[i] - divisor * decoded[i], old = residual[i];
        residual[i] = slw_is_finite(error) ? error : old;
    }
}

static size_t filter(const slw_f32 *x, size_t count, uint32_t least, slw_fetch fetch, uint32_t *offsets)
{
    (void)fetch;
    return slw_filter_from(x, 0, count, least, offsets, 0);
}

#define ENTRIES(name, ID, ...) SLW_KERNELS_OF(name, ID)
#define ROTATED_ENTRY(name, ID, ...) .rotated[SLW_CODEC_##ID] = {encode_##name, decode_##name},

const slw_kernels slw_kernels_scalar = {SLW_HELPERS_BY_NAME, SLW_KERNELS_OF(float64, FLOAT64) SLW_CODECS(
                                                                 ENTRIES, ENTRIES, ROTATED_ENTRY, SLW_SKIP)};
