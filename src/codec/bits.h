/* Unaligned number types, and helpers for the bit patterns of floats. */
#ifndef SLW_CODEC_BITS_H
#define SLW_CODEC_BITS_H

#include <stdbool.h>

#include "core/half.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The codecs need a little-endian machine."
#endif

/* Callers' buffers have any alignment and any declared type. */
#define SLW_UNALIGNED __attribute__((aligned(1), may_alias))
typedef float slw_f32 SLW_UNALIGNED;
typedef double slw_f64 SLW_UNALIGNED;
typedef uint16_t slw_u16 SLW_UNALIGNED;
typedef uint32_t slw_u32 SLW_UNALIGNED;
typedef uint64_t slw_u64 SLW_UNALIGNED;
typedef int32_t slw_i32 SLW_UNALIGNED;
typedef int64_t slw_i64 SLW_UNALIGNED;

enum { SLW_MAGNITUDE_MASK = 0x7fffffff, SLW_INFINITY_BITS = 0x7f800000, SLW_NAN_BITS = 0x7fc00000 };

/* The bits of |value|. Compared as integers, they sort by magnitude, with NaNs above infinity. */
SLW_PORTABLE uint32_t slw_magnitude_bits(float value)
{
    return slw_float_bits(value) & SLW_MAGNITUDE_MASK;
}

SLW_PORTABLE bool slw_is_finite(float value)
{
    return slw_magnitude_bits(value) < SLW_INFINITY_BITS;
}

SLW_PORTABLE float slw_canonical(float value)
{
    return value == value ? value : slw_bits_float(SLW_NAN_BITS);
}

/* Whether multiplying by 1 / value always gives the same result as dividing by value. */
SLW_PORTABLE bool slw_has_exact_reciprocal(float value)
{
    return (slw_float_bits(value) & 0x7fffff) == 0 && value >= 0x1p-126f && value <= 0x1p126f;
}

/* One unit in the last place (ulp): the gap from a finite magnitude to the next float up. */
SLW_PORTABLE float slw_last_place(float magnitude)
{
    uint32_t exponent = slw_float_bits(magnitude) >> 23;
    return slw_bits_float(exponent > 23 ? (exponent - 23) << 23 : 1u << (exponent ? exponent - 1 : 0));
}

#endif
