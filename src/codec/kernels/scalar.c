/* The reference for every other instruction set, and for the GPU. */
#include <math.h>

#include "codec/kernels/shared.h"

static void encode_float32(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    for (size_t i = 0; i < count; i++)
        ((slw_f32 *)codes)[i] = slw_canonical(x[i] / scale);
}

static void encode_float64(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    for (size_t i = 0; i < count; i++)
        ((slw_f64 *)codes)[i] = slw_canonical(x[i] / scale);
}

static void encode_float16(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    for (size_t i = 0; i < count; i++)
        ((slw_u16 *)codes)[i] = slw_float_to_fp16(x[i] / scale);
}

static void encode_bfloat16(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    for (size_t i = 0; i < count; i++)
        ((slw_u16 *)codes)[i] = slw_float_to_bf16(x[i] / scale);
}

/* Divide: the reciprocal of a subnormal scale overflows, and that of any other rounds. */
static int quantize(float x, float scale, int limit)
{
    int code = (int)lrintf(x / scale);
    return code > limit ? limit : code < -limit ? -limit : code;
}

static void encode_int8(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    for (size_t i = 0; i < count; i++)
        codes[i] = (uint8_t)quantize(x[i], scale, 127);
}

static void encode_int4(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    for (size_t i = 0; i < count; i += 2) {
        int low = quantize(x[i], scale, 7), high = i + 1 < count ? quantize(x[i + 1], scale, 7) : 0;
        codes[i / 2] = (uint8_t)((low & 15) | (high & 15) << 4);
    }
}

static void encode_sign(const slw_f32 *x, size_t count, float scale, uint8_t *codes)
{
    (void)scale;
    for (size_t i = 0; i < count; i += 8) {
        uint32_t byte = 0;
        for (size_t bit = 0; bit < 8 && i + bit < count; bit++)
            byte |= slw_float_bits(x[i + bit]) >> 31 << bit;
        codes[i / 8] = (uint8_t)byte;
    }
}

static float read_float32(const uint8_t *codes, size_t i)
{
    return ((const slw_f32 *)codes)[i];
}

static float read_float64(const uint8_t *codes, size_t i)
{
    return (float)((const slw_f64 *)codes)[i];
}

static float read_float16(const uint8_t *codes, size_t i)
{
    return slw_fp16_to_float(((const slw_u16 *)codes)[i]);
}

static float read_bfloat16(const uint8_t *codes, size_t i)
{
    return slw_bf16_to_float(((const slw_u16 *)codes)[i]);
}

static float read_int8(const uint8_t *codes, size_t i)
{
    return (float)(int8_t)codes[i];
}

static float read_int4(const uint8_t *codes, size_t i)
{
    return (float)((((codes[i / 2] >> 4 * (i % 2)) & 15) ^ 8) - 8);
}

static float read_sign(const uint8_t *codes, size_t i)
{
    return (float)(1 - 2 * ((codes[i / 8] >> i % 8) & 1));
}

SLW_INLINE void decode(float (*read)(const uint8_t *, size_t), const uint8_t *codes, size_t count,
                       float scale, const slw_f32 *base, slw_f32 *out)
{
    if (base)
        for (size_t i = 0; i < count; i++)
            out[i] = slw_canonical(0 + base[i] + read(codes, i) * scale);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = read(codes, i) * scale;
}

#define DEFINE_DECODER(name)                                                                                 \
    static void decode_##name(const uint8_t *codes, size_t count, float scale, const slw_f32 *base,          \
                              slw_f32 *out)                                                                  \
    {                                                                                                        \
        decode(read_##name, codes, count, scale, base, out);                                                 \
    }

DEFINE_DECODER(float32)
DEFINE_DECODER(float64)
DEFINE_DECODER(float16)
DEFINE_DECODER(bfloat16)
DEFINE_DECODER(int8)
DEFINE_DECODER(int4)
DEFINE_DECODER(sign)

static uint32_t largest(const slw_f32 *x, size_t count)
{
    uint32_t most = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = slw_magnitude_bits(x[i]);
        most = bits > most ? bits : most;
    }
    return most;
}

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

const slw_kernels slw_kernels_scalar = {SLW_KERNELS_BY_NAME};
