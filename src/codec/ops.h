/* All that the library knows of a codec. list.h has a row for each. */
#ifndef SLW_CODEC_OPS_H
#define SLW_CODEC_OPS_H

#include <slimwire/codec.h>

#include "codec/codec.h"
#include "codec/list.h"

enum { SLW_DEFAULT_BLOCK = 256 };

typedef struct slw_kernels slw_kernels;

/* Where the parts of a dense payload lie. The codes start at offset 0. A cast is laid out as one block that
 * has no scale. For a rotated codec, `block` is the row length if rows need padding to a multiple of 64
 * values, and is otherwise 64. */
typedef struct slw_dense_layout {
    const slw_codec_ops *ops;
    size_t count;
    size_t block;       /* At least 1, even if slw_codec.block is 0. */
    size_t block_bytes; /* The size of a whole block's codes. */
    size_t code_bytes;  /* The size of all the codes, without padding. */
    size_t scales;      /* The offset of the scales. */
    size_t size;
} slw_dense_layout;

typedef slw_dense_layout slw_dense_arranger(const slw_codec_ops *ops, size_t block, size_t count);

/* Encodes `count` values from position `start`. If the codec has blocks, the range must be whole blocks. */
typedef void slw_dense_encoder(const slw_kernels *kernels, const slw_dense_layout *layout, uint8_t *payload,
                               size_t start, size_t count, const slw_f32 *x);

/* Decodes any range of `count` values from position `start`, and adds them to `base` unless that is NULL, as
 * slw_decode_kernel does. A codec with blocks makes NaNs canonical even without a base. */
typedef void slw_dense_decoder(const slw_kernels *kernels, const slw_dense_layout *layout,
                               const uint8_t *payload, size_t start, size_t count, const slw_f32 *base,
                               slw_f32 *out);

/* Billions of fp32 values a second. */
typedef struct slw_typical_speed {
    double encode, decode, accumulate;
} slw_typical_speed;

struct slw_codec_ops {
    const char *name, *alias;
    /* The name of top-k with its values in this codec, or NULL if that is unsupported. */
    const char *sparse_name;
    slw_codec_id id;
    slw_family family;
    unsigned bits; /* Bits per code. 0 unless the codec is dense. */

    /* The key that sets slw_codec.block, or NULL. A sparse codec also takes "ratio". */
    const char *block_key;
    size_t default_block;

    /* `size` gives the payload's bytes for a `count` of at least 1. Only dense codecs have the functions
     * after it. */
    size_t (*size)(const slw_codec *codec, size_t count, slw_dtype dtype);
    slw_dense_arranger *arrange;
    slw_dense_encoder *encode;
    slw_dense_decoder *decode;
    float (*scale)(const slw_block_stats *stats); /* NULL unless the codec is scaled. */

    /* Traits, most of them as in slw_codec_info. */
    struct {
        slw_bound_kind kind;
        double factor;
    } bound;
    double expected_error; /* At the default block. */
    double overflows_from; /* The smallest magnitude that overflows, or 0 if no finite fp32 value does. */
    bool needs_feedback;
    bool needs_units;  /* See slw_block_stats. */
    bool follows_peak; /* Its error grows with the ratio of a block's peak to its other values. */
    bool keeps_budget; /* Its error depends on neither the data's tails nor its range, so "auto:error=" may
                          use it. */

    /* Typical figures, not measurements: one AVX2 core, and a GPU with about 2 TB/s of memory bandwidth. */
    slw_typical_speed cpu, gpu;
};

/* By id. */
extern const slw_codec_ops slw_codecs[SLW_CODEC_ID_COUNT];

/* NULL unless frames may store `id`. */
const slw_codec_ops *slw_ops_of_id(unsigned id);

/* The cast whose payload has the same bytes as a tensor of this float type. */
const slw_codec_ops *slw_ops_of_dtype(slw_dtype dtype);

/* The ops that read and write the payload of any codec but top-k. For "none", that is the cast to the float
 * type `dtype`. */
const slw_codec_ops *slw_codec_dense_ops(const slw_codec *codec, slw_dtype dtype);

/* The codec with its keys at their defaults. */
slw_codec slw_codec_of(const slw_codec_ops *ops);

#endif
