/* The one computation that plans are made of: sum some terms, and store or encode the sum. */
#ifndef SLW_CODEC_COMBINE_H
#define SLW_CODEC_COMBINE_H

#include "codec/codec.h"
#include "core/buffer.h"

/* A payload to sum, with its weight. An uncompressed tensor is a payload of the codec "none". */
typedef struct slw_term {
    const slw_codec *codec;
    const void *data;
    float weight;  /* Finite. */
    bool is_input; /* This term is the caller's tensor, so the residual is added to it. At most one is. */
} slw_term;

/* If every codec is "none" and there is no residual, the work is exact: one term with a divisor of 1 is
 * copied bit for bit; fp64 and integers are reduced in their own type, and fp16 and bf16 in fp32. Only then
 * may `op` be SLW_MAX or SLW_MIN, or `dtype` an integer. Weights are then 1.
 *
 * Otherwise each term is rounded or decoded to fp32, and for each position, rounding every operation to fp32:
 *
 *     sum = 0 + weight[0] * value[0] + weight[1] * value[1] + ...     (a lone term skips the "0 +")
 *     output = encode(sum / divisor)
 *     residual = sum - divisor * decode(output)                       (0 if the output codec is "none")
 *
 * A residual that would not be finite keeps its old value. The exception is a position that top-k kept and
 * whose sum is finite: there the residual becomes 0, because one that is too large for the kept values' codec
 * would otherwise overflow again in every call. */
typedef struct slw_combination {
    size_t count;
    slw_dtype dtype; /* The type of everything in the codec "none". */
    slw_op op;       /* SLW_SUM, SLW_MAX or SLW_MIN. */
    int divisor;
    const slw_term *terms;
    size_t term_count;
    float *residual; /* Updated in place, or NULL. */
    const slw_codec *codec;
    void *output;  /* May be the input term's data, if both are tensors. */
    uint32_t *crc; /* NULL, or a CRC-32C to continue over the output while that is in cache. */
    /* The number of values in the whole tensor that `output` is part of, or 0. If that tensor is large, the
     * output is written with non-temporal stores. */
    size_t tensor_count;
    /* When a part of the residual is first read, it is copied to `saved` and then multiplied by `*keep`.
     * Either may be NULL. On a GPU, both point to device memory. */
    float *saved;
    const float *keep;
} slw_combination;

/* Accepts buffers of any alignment, and stays within them whatever bytes the payloads hold. Fails only if
 * `scratch` cannot grow, and then has written nothing. Only a top-k output needs scratch that grows with the
 * count. */
slw_status slw_combine(const slw_combination *combination, slw_buffer *scratch);

/* Grows `scratch` so that the same slw_combine() cannot fail, with or without a residual. */
slw_status slw_combine_reserve(const slw_combination *combination, slw_buffer *scratch);

#endif
