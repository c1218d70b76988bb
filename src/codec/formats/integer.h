/* int8 and int4: evenly spaced levels, up to the block's largest magnitude. Their error bound is half a step,
 * plus the roundings of the scale, the quotient and the product. */
#ifndef SLW_CODEC_FORMATS_INTEGER_H
#define SLW_CODEC_FORMATS_INTEGER_H

#include "codec/formats/format.h"

SLW_PORTABLE uint32_t slw_integer_code(float quotient, unsigned bits)
{
    float limit = (float)((1u << (bits - 1)) - 1);
    float clamped = quotient > limit ? limit : quotient < -limit ? -limit : quotient;
    /* Adding 1.5 * 2^23 rounds to an integer, and leaves its two's complement in the low bits. */
    return slw_float_bits(clamped + 0x1.8p23f) & ((1u << bits) - 1);
}

SLW_PORTABLE float slw_int8_scale(const slw_block_stats *stats)
{
    return slw_scale_to_peak(stats->largest, 127);
}

SLW_PORTABLE uint32_t slw_int8_code(float value, float quotient)
{
    (void)value;
    return slw_integer_code(quotient, 8);
}

SLW_PORTABLE float slw_int8_value(uint32_t code)
{
    return slw_signed_field(code, 8);
}

SLW_PORTABLE float slw_int4_scale(const slw_block_stats *stats)
{
    return slw_scale_to_peak(stats->largest, 7);
}

SLW_PORTABLE uint32_t slw_int4_code(float value, float quotient)
{
    (void)value;
    return slw_integer_code(quotient, 4);
}

SLW_PORTABLE float slw_int4_value(uint32_t code)
{
    return slw_signed_field(code, 4);
}

#endif
