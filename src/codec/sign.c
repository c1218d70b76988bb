/* sign: one bit for each value, and the block's mean magnitude. */
#include "codec/bits.h"
#include "codec/layout.h"

static float mean_magnitude(const slw_block_stats *stats)
{
    return (float)((double)stats->units / (double)stats->count * (double)slw_last_place(stats->largest));
}

const slw_codec_ops slw_ops_sign = {
    .name = "sign",
    .id = SLW_CODEC_SIGN,
    .bits = 1,
    .error_bound = 1,
    .scale = mean_magnitude,
    .needs_units = true,
};
