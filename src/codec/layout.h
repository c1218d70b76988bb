/* Where the parts of a payload lie, as docs/format.md describes them.
 * Every back end takes its sizes from here. */
#ifndef SLW_CODEC_LAYOUT_H
#define SLW_CODEC_LAYOUT_H

#include "codec/ops.h"

enum { SLW_SPARSE_VALUE_BLOCK = 256 };

static inline slw_dense_layout slw_dense_layout_of(const slw_codec_ops *ops, size_t block, size_t count)
{
    return ops->arrange(ops, block, count);
}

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

/* `count` is the number of values in the span, at least 1. */
slw_span_layout slw_span_layout_of(const slw_codec *codec, size_t count);

/* The values in each span but the last, for a tensor of `count`. */
size_t slw_span_length(const slw_codec *codec, size_t count);

size_t slw_topk_count(size_t count, double ratio);

/* The implementations of slw_codec_ops.size. */
size_t slw_tensor_size(const slw_codec *codec, size_t count, slw_dtype dtype);
size_t slw_dense_size(const slw_codec *codec, size_t count, slw_dtype dtype);
size_t slw_sparse_size(const slw_codec *codec, size_t count, slw_dtype dtype);

#endif
