/* Stores a sum of top-k payloads in a tensor that is zero already, by writing only the kept positions. */
#ifndef SLW_CODEC_PATCH_H
#define SLW_CODEC_PATCH_H

#include "codec/sum.h"

/* Whether the output is a tensor that is +0 but for positions so few that clearing it is most of the work. */
bool slw_patch_suits(const slw_combination *combination);

/* Writes the kept positions below `count`, as the cast `ops` would. The sum can be read on from there. */
void slw_patch(slw_sum *sum, const slw_codec_ops *ops, size_t count, uint8_t *output);

#endif
