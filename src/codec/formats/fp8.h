/* fp8: E4M3 floats, which have a sign, four bits of exponent and three of fraction. The largest is 448, and
 * those below 2^-6 are subnormal. */
#ifndef SLW_CODEC_FORMATS_FP8_H
#define SLW_CODEC_FORMATS_FP8_H

#include "codec/formats/format.h"

enum {
    SLW_FP8_LEAST_NORMAL = 121 << 23, /* The fp32 bits of 2^-6. */
    /* Adding this to the bits of a power of two gives a float whose ulp is E4M3's step at that power, so
     * adding that float to a value rounds the value to E4M3. The low byte cancels the difference between the
     * two formats' exponent biases, and is even so that ties still round to even. */
    SLW_FP8_ROUNDER = (20 << 23) + (-8 * (121 + 20) & 255)
};

SLW_PORTABLE float slw_fp8_scale(const slw_block_stats *stats)
{
    float scale = slw_scale_to_peak(stats->largest, 448);
    /* A subnormal scale is so coarse that rounding it down could put the peak past the largest code. */
    bool falls_short = scale < FLT_MIN && scale * 448 < stats->largest;
    return slw_bits_float(slw_float_bits(scale) + falls_short);
}

SLW_PORTABLE uint32_t slw_fp8_code(float value, float quotient)
{
    uint32_t power = slw_float_bits(quotient) & SLW_INFINITY_BITS, least = SLW_FP8_LEAST_NORMAL;
    float rounder = slw_bits_float((power > least ? power : least) + SLW_FP8_ROUNDER);
    /* The sum holds the number of E4M3 steps in its low bits, and the exponent at bit 23. The shift by 20
     * moves the exponent to bit 3, where the code has it. */
    uint32_t sum = slw_float_bits(fabsf(quotient) + rounder);
    return ((sum + (sum >> 20)) & 0x7f) | (slw_float_bits(value) >> 24 & 0x80);
}

SLW_PORTABLE float slw_fp8_value(uint32_t code)
{
    uint32_t rest = code & 0x7f;
    /* A subnormal is read as if it had the smallest normal exponent. That adds an implicit 2^-6, which is
     * then subtracted. */
    float magnitude = rest < 8 ? slw_bits_float((rest << 20) + SLW_FP8_LEAST_NORMAL) - 0x1p-6f
                               : slw_bits_float((rest << 20) + (120 << 23));
    return slw_bits_float(slw_float_bits(magnitude) | (code & 0x80) << 24);
}

#endif
