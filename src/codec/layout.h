/* Where the parts of a payload lie, as docs/format.md describes them.
 * Every back end takes its sizes from here. */
#ifndef SLW_CODEC_LAYOUT_H
#define SLW_CODEC_LAYOUT_H

#include "codec/codec.h"

/* Frames store these values, up to SLW_CODEC_TOPK. */
typedef enum slw_codec_id {
    SLW_CODEC_NONE,
    SLW_CODEC_FLOAT32,
    SLW_CODEC_FLOAT16,
    SLW_CODEC_BFLOAT16,
    SLW_CODEC_INT8,
    SLW_CODEC_INT4,
    SLW_CODEC_SIGN,
    SLW_CODEC_TOPK,
    SLW_CODEC_FLOAT64, /* Has no name: it is how fp64 tensors are read and written. */
    SLW_CODEC_ID_COUNT
} slw_codec_id;

enum { SLW_DEFAULT_BLOCK = 256, SLW_SPARSE_VALUE_BLOCK = 256 };

/* What a block's scale is made from. */
typedef struct slw_block_stats {
    size_t count;
    float largest;  /* The largest magnitude, which is finite. */
    uint64_t units; /* If the codec `needs_units`: the sum of the magnitudes, in last places of `largest`. */
} slw_block_stats;

struct slw_codec_ops {
    const char *name, *alias;
    slw_codec_id id;
    unsigned bits; /* In one code. 0 unless the codec is dense. */
    double error_bound;
    float (*scale)(const slw_block_stats *stats); /* NULL unless the codec has blocks. */
    bool needs_units;
};

extern const slw_codec_ops slw_ops_float32, slw_ops_float16, slw_ops_bfloat16, slw_ops_float64, slw_ops_int8,
    slw_ops_int4, slw_ops_sign;

/* NULL unless frames may store `id`. */
const slw_codec_ops *slw_ops_of_id(unsigned id);

/* The cast that has the same bytes as a tensor of this float type. */
const slw_codec_ops *slw_ops_of_dtype(slw_dtype dtype);

/* What reads and writes a codec that is not top-k. For "none", that is the cast of the float type `dtype`. */
const slw_codec_ops *slw_codec_dense_ops(const slw_codec *codec, slw_dtype dtype);

/* The codes start at offset 0. A cast is laid out as one block that has no scale. */
typedef struct slw_dense_layout {
    const slw_codec_ops *ops;
    size_t count;
    size_t block;       /* From 1 up, even where the codec's is 0. */
    size_t block_bytes; /* The codes of a whole block. */
    size_t code_bytes;  /* All the codes, without padding. */
    size_t scales;      /* Their offset. */
    size_t size;
} slw_dense_layout;

slw_dense_layout slw_dense_layout_of(const slw_codec_ops *ops, size_t block, size_t count);

/* One top-k span. Its values start at offset 0. */
typedef struct slw_span_layout {
    size_t count, k;
    slw_dense_layout values;
    bool is_bitmap;
    unsigned low_bits; /* 0 for a bitmap. */
    size_t low;        /* The offset of the indices. */
    size_t high;       /* The offset of the high part, or of the bitmap. It runs to the end. */
    size_t size;
} slw_span_layout;

/* `count` is the span's, from 1 up. */
slw_span_layout slw_span_layout_of(const slw_codec *codec, size_t count);

/* The values in each span but the last, for a tensor of `count`. */
size_t slw_span_length(const slw_codec *codec, size_t count);

size_t slw_topk_count(size_t count, double ratio);

#endif
