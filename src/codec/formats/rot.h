/* rot2 to rot8: fixed sign flips and a Walsh-Hadamard transform make any block of 64 values look Gaussian, so
 * evenly spaced levels suit it whatever its outliers. This header has the individual steps, which each back
 * end applies to a block in its own way. A block's "energy" is the sum of its squares after the transform. */
#ifndef SLW_CODEC_FORMATS_ROT_H
#define SLW_CODEC_FORMATS_ROT_H

#include "codec/formats/format.h"

enum {
    SLW_ROT_BLOCK = 64,
    SLW_ROT_NAN = 0xffff, /* The scale of a block that is not finite. */
    /* A scale is an unsigned bfloat16 with a ninth bit of exponent, so its bias is 256 and not 127. */
    SLW_ROT_REBIAS = (256 - 127) << 7
};

/* The sign flips, one bit for each position. They form a bent function, whose transform has the same
 * magnitude everywhere, so a block of equal values is stored almost exactly. Among bent functions, this one
 * also spreads out steps, ramps and short periodic patterns well. */
#define SLW_ROT_SIGNS UINT64_C(0x7e7117e7d4db42b2)

SLW_PORTABLE float slw_rot_flip(float value, unsigned position)
{
    return slw_bits_float(slw_float_bits(value) ^ (uint32_t)(SLW_ROT_SIGNS >> position) << 31);
}

/* A block is first multiplied by 2^shift, so that its energy neither overflows nor underflows. */
SLW_PORTABLE int slw_rot_shift(float largest)
{
    return largest >= 0x1p56f ? -100 : largest < 0x1p-56f ? 100 : 0;
}

SLW_PORTABLE float slw_power_of_two(int exponent)
{
    return slw_bits_float((uint32_t)(127 + exponent) << 23);
}

/* The transform of `count` values, a power of two. It is not normalised. */
SLW_PORTABLE void slw_rot_transform(float *values, unsigned count)
{
    SLW_UNROLL
    for (unsigned stride = 1; stride < count; stride *= 2) {
        SLW_UNROLL
        for (unsigned pair = 0; pair < count / 2; pair++) {
            unsigned i = pair + (pair & -stride);
            float low = values[i], high = values[i + stride];
            values[i] = low + high;
            values[i + stride] = low - high;
        }
    }
}

/* Sums `count` terms, a power of two, by adding the upper half to the lower until one is left. */
SLW_PORTABLE float slw_rot_fold(float *terms, unsigned count)
{
    SLW_UNROLL
    for (unsigned i = count - 1, middle = count / 2; i > 0; i--) {
        middle = i < middle ? middle / 2 : middle;
        terms[i - middle] += terms[i];
    }
    return terms[0];
}

/* The quantization step with the least error for Gaussian values, as a fraction of the block's L2 norm (8
 * standard deviations). From 7 bits on, clipping never helps, so this returns a step that is always larger
 * than the one that just reaches the peak. */
SLW_PORTABLE float slw_rot_gaussian_step(unsigned bits)
{
    return (bits == 2   ? 0.9957f
            : bits == 3 ? 0.586f
            : bits == 4 ? 0.3352f
            : bits == 5 ? 0.1881f
            : bits == 6 ? 0.1041f
                        : 1) /
           8;
}

SLW_PORTABLE float slw_rot_top_level(unsigned bits)
{
    return (float)(1 << (bits - 1)) - 0.5f;
}

/* The reciprocal of the quantization step, from a transformed block's energy and peak. The step is the
 * smaller of the Gaussian step and the one that just reaches the peak: a single outlier transforms to values
 * of equal magnitude, for which the Gaussian step would be far too coarse. */
SLW_PORTABLE float slw_rot_inverse_step(unsigned bits, float energy, float peak)
{
    float gaussian = sqrtf(energy) * slw_rot_gaussian_step(bits), reaching = peak / slw_rot_top_level(bits);
    return peak == 0 ? 0 : 1 / (gaussian < reaching ? gaussian : reaching);
}

SLW_PORTABLE uint32_t slw_rot_code(unsigned bits, float transformed, float inverse_step)
{
    float steps = transformed * inverse_step;
    int code = (int)steps, middle = 1 << (bits - 1);
    code -= (float)code > steps;
    return (uint32_t)(code < -middle ? -middle : code < middle ? code : middle - 1) & ((1u << bits) - 1);
}

/* The level that a code stands for, in steps. Only the low `bits` of `code` are used. */
SLW_PORTABLE float slw_rot_level(unsigned bits, uint32_t code)
{
    return slw_signed_field(code, bits) + 0.5f;
}

/* `product` is the sum of each transformed value times its level. The scale is chosen so that the decoded
 * block's projection onto the input equals the input; using the step as the scale would shrink it. The scale
 * includes the factor 1/64 that normalises the two transforms. */
SLW_PORTABLE uint16_t slw_rot_scale(float energy, float product, int shift)
{
    int rounded = (int)((slw_float_bits(energy / product) + 0x8000) >> 16);
    return (uint16_t)(energy == 0 ? 0 : rounded + SLW_ROT_REBIAS - (6 + shift) * 128);
}

/* A "plain" scale decodes with a single multiplication: it is 0, or a normal fp32 value whose product with
 * any transformed levels is finite. */
SLW_PORTABLE bool slw_rot_is_plain(uint32_t scale)
{
    return scale == 0 || (scale >= (256 - 126) << 7 && scale < (256 + 114) << 7);
}

SLW_PORTABLE float slw_rot_plain_factor(uint32_t scale)
{
    return slw_bits_float(scale ? (scale - SLW_ROT_REBIAS) << 16 : 0);
}

/* Decodes one value. `transformed` is an element of the transform of the levels, with its sign flipped back.
 * It is an integer of at most 13 bits, so its product with the scale is exact unless that is subnormal or
 * overflows. */
SLW_PORTABLE float slw_rot_value(float transformed, uint32_t scale)
{
    if (slw_rot_is_plain(scale))
        return 0 + transformed * slw_rot_plain_factor(scale);
    if (scale == SLW_ROT_NAN)
        return slw_bits_float(SLW_NAN_BITS);
    /* The scale may be outside fp32's range, so it is applied as three factors. Only the last product can
     * round. */
    int exponent = (int)(scale >> 7) - 256, last = exponent < 0 ? -126 : 127;
    exponent = exponent < -200 ? -200 : exponent > 200 ? 200 : exponent;
    float significand = slw_bits_float(slw_float_bits(1) | (scale & 127) << 16);
    float value = transformed * significand * slw_power_of_two(exponent - last) * slw_power_of_two(last);
    return value > FLT_MAX ? FLT_MAX : value < -FLT_MAX ? -FLT_MAX : 0 + value;
}

#endif
