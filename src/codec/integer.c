/* int8 and int4: a block's largest magnitude becomes the largest code. */
#include <float.h>

#include "codec/layout.h"
#include "core/half.h"

static float scale_for(float largest, float largest_code)
{
    float scale = largest / largest_code;
    if (scale == 0)
        return largest == 0 ? 1 : FLT_TRUE_MIN;
    return scale * largest_code > FLT_MAX ? slw_bits_float(slw_float_bits(scale) - 1) : scale;
}

static float int8_scale(const slw_block_stats *stats)
{
    return scale_for(stats->largest, 127);
}

static float int4_scale(const slw_block_stats *stats)
{
    return scale_for(stats->largest, 7);
}

/* The bounds are half a step, plus the roundings of the scale, the quotient and the product. */

const slw_codec_ops slw_ops_int8 = {
    .name = "int8",
    .id = SLW_CODEC_INT8,
    .bits = 8,
    .error_bound = 0.5 / 127 + 0x1p-22,
    .scale = int8_scale,
};

const slw_codec_ops slw_ops_int4 = {
    .name = "int4",
    .id = SLW_CODEC_INT4,
    .bits = 4,
    .error_bound = 0.5 / 7 + 0x1p-22,
    .scale = int4_scale,
};
