/* sign: one bit for each value, and the block's mean magnitude. */
#ifndef SLW_CODEC_FORMATS_SIGN_H
#define SLW_CODEC_FORMATS_SIGN_H

#include "codec/formats/format.h"

SLW_PORTABLE float slw_sign_scale(const slw_block_stats *stats)
{
    return (float)((double)stats->units / (double)stats->count * (double)slw_last_place(stats->largest));
}

SLW_PORTABLE uint32_t slw_sign_code(float value, float quotient)
{
    (void)quotient;
    return slw_float_bits(value) >> 31;
}

SLW_PORTABLE float slw_sign_value(uint32_t code)
{
    return slw_bits_float(slw_float_bits(1) | code << 31);
}

#endif
