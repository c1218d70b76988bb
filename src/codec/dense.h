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

/* The whole blocks of a payload that are still to be decoded past the cache. */
typedef struct slw_dense_stream {
    const slw_block_kernels *kernels;
    size_t block, bits, count;
    slw_outflow next;
} slw_dense_stream;

/* Writes nothing yet. The count is as far as a block kernel can go, which may be 0. */
slw_dense_stream slw_dense_stream_open(const slw_kernels *kernels, const slw_dense_layout *layout,
                                       const uint8_t *payload, slw_f32 *out);

/* A fence must follow. */
void slw_dense_stream_finish(slw_dense_stream *stream);

/* Sums to encode, of which the last term may be still to add. */
typedef struct slw_dense_input {
    const slw_f32 *values;
    const slw_f32 *fetch;  /* Memory is fetched ahead of as many values here. */
    const uint8_t *addend; /* NULL, or that term's payload, which has the layout of the output. */
    slw_f32 *sums;         /* With an addend, this gets all the sums, with any NaN. It may be `values`. */
} slw_dense_input;

/* Encodes sums / divisor under a scaled codec, as far as a block kernel can go. Gives the values
 * done. If there is a `residual`, which starts where the payload does, theirs is written. A stream `beside`
 * of the same codec moves on as far, or to its end. */
size_t slw_dense_encode_quickly(const slw_kernels *kernels, const slw_dense_layout *layout, uint8_t *payload,
                                size_t start, size_t count, const slw_dense_input *input, float divisor,
                                slw_f32 *residual, slw_dense_stream *beside);

/* Encodes part of a block whose scale is known. A NaN scale gives codes of 0. */
void slw_dense_encode_codes(const slw_kernels *kernels, const slw_codec_ops *ops, const slw_f32 *x,
                            size_t count, float scale, uint8_t *codes);

/* Zeroes the padding after the codes. */
void slw_dense_pad(const slw_dense_layout *layout, uint8_t *payload);

/* Refuses a scale that no encoder writes. */
slw_status slw_dense_check(const slw_dense_layout *layout, const uint8_t *payload);

#endif
