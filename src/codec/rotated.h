/* Payloads of the rotated codecs. */
#ifndef SLW_CODEC_ROTATED_H
#define SLW_CODEC_ROTATED_H

#include "codec/kernels/kernels.h"

slw_dense_arranger slw_rotated_arrange;
slw_dense_encoder slw_rotated_encode;
slw_dense_decoder slw_rotated_decode;

/* The offset of `position` within its block of 64 values. */
static inline size_t slw_rotated_offset(const slw_dense_layout *layout, size_t position)
{
    return position % layout->block % SLW_ROT_BLOCK;
}

/* The offset of the codes of the block that holds `position`. */
size_t slw_rotated_codes_at(const slw_dense_layout *layout, size_t position);

#endif
