/* Reads and writes any part of a dense payload. */
#ifndef SLW_CODEC_DENSE_H
#define SLW_CODEC_DENSE_H

#include "codec/kernels/kernels.h"

slw_dense_arranger slw_cast_arrange, slw_scaled_arrange;
slw_dense_encoder slw_cast_encode, slw_scaled_encode;
slw_dense_decoder slw_cast_decode, slw_scaled_decode;

static inline void slw_dense_encode(const slw_kernels *kernels, const slw_dense_layout *layout,
                                    uint8_t *payload, size_t start, size_t count, const slw_f32 *x)
{
    layout->ops->encode(kernels, layout, payload, start, count, x);
}

static inline void slw_dense_decode(const slw_kernels *kernels, const slw_dense_layout *layout,
                                    const uint8_t *payload, size_t start, size_t count, const slw_f32 *base,
                                    slw_f32 *out)
{
    layout->ops->decode(kernels, layout, payload, start, count, base, out);
}

/* Decodes as much of a payload as a block kernel can handle, with non-temporal stores, and returns the number
 * of values written. If `other` is a second payload of the same cast, it writes their sum divided by
 * `divisor`, a power of two. The caller must then issue a store fence. */
size_t slw_dense_stream(const slw_kernels *kernels, const slw_dense_layout *layout, const uint8_t *payload,
                        const uint8_t *other, float divisor, slw_f32 *out);

/* Encodes sums / divisor with a scaled codec, for as many leading blocks as a block kernel can handle, and
 * returns the number of values encoded. If `residual` is not NULL, it also writes those values' residuals,
 * from residual[start] on. */
size_t slw_dense_encode_quickly(const slw_kernels *kernels, const slw_dense_layout *layout, uint8_t *payload,
                                size_t start, size_t count, const slw_f32 *sums, float divisor,
                                slw_f32 *residual);

/* Encodes part of a block whose scale is known. A NaN scale gives codes of 0. */
void slw_dense_encode_codes(const slw_kernels *kernels, const slw_codec_ops *ops, const slw_f32 *x,
                            size_t count, float scale, uint8_t *codes);

/* Zeroes the padding after the codes. */
void slw_dense_pad(const slw_dense_layout *layout, uint8_t *payload);

/* Fails if a scale is negative or infinite, which no encoder produces. */
slw_status slw_dense_check(const slw_dense_layout *layout, const uint8_t *payload);

#endif
