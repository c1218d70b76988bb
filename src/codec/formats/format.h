/* The headers in this folder hold each format's arithmetic, as docs/format.md specifies it. Scalar C and CUDA
 * both compile them, and they use only correctly rounded operations, so both get the same bits.
 *
 * A cast of 16 or 32 bits defines:
 *
 *     uint32_t slw_NAME_code(float value)        with the canonical NaN for any NaN
 *     float slw_NAME_value(uint32_t code)
 *
 * A scaled codec, whose codes have 1, 2, 4 or 8 bits, defines:
 *
 *     float slw_NAME_scale(const slw_block_stats *stats)
 *     uint32_t slw_NAME_code(float value, float quotient)     the quotient is value / scale
 *     float slw_NAME_value(uint32_t code)                     which the caller multiplies by the scale
 *
 * If a quotient is below 2^-20 in magnitude, its code must depend only on the sign of the value. Blocks with
 * a NaN or an infinity never reach these functions. The rotated codecs differ only in their bits per code,
 * and share rot.h. */
#ifndef SLW_CODEC_FORMATS_FORMAT_H
#define SLW_CODEC_FORMATS_FORMAT_H

#include <float.h>
#include <math.h>

#include "codec/bits.h"

/* What a block's scale is made from. */
typedef struct slw_block_stats {
    uint64_t count;
    float largest;  /* The largest magnitude, which is finite. */
    uint64_t units; /* If the codec `needs_units`: the sum of the magnitudes, in ulps of `largest`. */
} slw_block_stats;

/* The scale that maps a block's largest magnitude to the largest code. It is never zero, and is rounded down
 * if that code would otherwise decode to infinity. */
SLW_PORTABLE float slw_scale_to_peak(float largest, float largest_code)
{
    float scale = largest / largest_code;
    if (scale == 0)
        return largest == 0 ? 1 : slw_bits_float(1);
    return scale * largest_code > FLT_MAX ? slw_bits_float(slw_float_bits(scale) - 1) : scale;
}

/* Converts the two's complement number in the low `bits` of `code` to a float. It biases the number, places
 * it in the low bits of the float 2^23 and subtracts, because a GPU's integer-to-float conversion has an
 * eighth of the throughput of its subtraction. */
SLW_PORTABLE float slw_signed_field(uint32_t code, unsigned bits)
{
    uint32_t bias = 1u << (bits - 1);
    return slw_bits_float((code & (2 * bias - 1)) ^ (0x4b000000 | bias)) - slw_bits_float(0x4b000000 | bias);
}

#endif
