/* fp16 and bf16 in portable C. Narrowing rounds to nearest even,
 * and makes every NaN the positive quiet one. */
#ifndef SLW_CORE_HALF_H
#define SLW_CORE_HALF_H

#include <stdint.h>
#include <string.h>

#include "core/portable.h"

SLW_PORTABLE uint32_t slw_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SLW_PORTABLE float slw_bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

SLW_PORTABLE float slw_bf16_to_float(uint16_t half)
{
    return slw_bits_float((uint32_t)half << 16);
}

SLW_PORTABLE uint16_t slw_float_to_bf16(float value)
{
    uint32_t bits = slw_float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return 0x7fc0;
    return (uint16_t)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

SLW_PORTABLE float slw_fp16_to_float(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7fff;
    if (rest >= 0x7c00)
        return slw_bits_float(sign | 0x7f800000 | (rest & 0x3ff) << 13);
    if (rest < 0x400)
        return slw_bits_float(sign | slw_float_bits((float)rest * 0x1p-24f));
    return slw_bits_float(sign | ((rest << 13) + (112u << 23)));
}

SLW_PORTABLE uint16_t slw_float_to_fp16(float value)
{
    uint32_t bits = slw_float_bits(value), sign = (bits >> 16) & 0x8000, rest = bits & 0x7fffffff;
    if (rest > 0x7f800000)
        return 0x7e00;
    if (rest >= slw_float_bits(65520.0f))
        return (uint16_t)(sign | 0x7c00);
    /* The ulp of 0.5f is 2^-24, the spacing of fp16 subnormals, so adding 0.5f does the rounding. */
    if (rest < slw_float_bits(0x1p-14f))
        return (uint16_t)(sign | (slw_float_bits(slw_bits_float(rest) + 0.5f) - slw_float_bits(0.5f)));
    return (uint16_t)(sign | (rest - (112u << 23) + 0xfff + ((rest >> 13) & 1)) >> 13);
}

#endif
