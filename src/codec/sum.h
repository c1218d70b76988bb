/* A combination's sum, computed on demand in tiles that stay in the first-level cache. It is never stored
 * whole: an encoder that needs several passes reads it several times. */
#ifndef SLW_CODEC_SUM_H
#define SLW_CODEC_SUM_H

#include "codec/combine.h"
#include "codec/dense.h"
#include "codec/sparse.h"

typedef struct slw_source {
    slw_term term;
    bool is_sparse;
    slw_dense_layout dense;
    slw_sparse_reader sparse;
} slw_source;

typedef struct slw_sum {
    _Alignas(64) float partial[SLW_TILE];
    float value[SLW_TILE];
    float quotient[SLW_TILE];
    const slw_kernels *kernels;
    slw_f32 *residual;
    float *saved, keep;
    bool streams_saved; /* `saved` is seldom read, so a large one is written with non-temporal stores. */
    size_t prepared;    /* Before this position, the residual is saved and decayed. */
    size_t stored;      /* Before this position, the residual holds the sum. */
    float divisor;
    size_t source_count;
    slw_source sources[];
} slw_sum;

/* The bytes of an slw_sum, a multiple of 64. */
size_t slw_sum_size(size_t term_count);

/* The combination's count must be at least 1. */
void slw_sum_open(slw_sum *sum, const slw_combination *combination);

/* Returns `count` values of the sum, at most SLW_TILE. The result points to `out`, or to a term or the
 * residual if that already holds them. Between rewinds, reads must only move forward. `out` is written last,
 * so it may alias the same range of a term. */
const slw_f32 *slw_sum_read(slw_sum *sum, size_t start, size_t count, slw_f32 *out);

/* Prefetches a few values that will be read soon. */
void slw_sum_fetch(const slw_sum *sum, size_t start, size_t count);

/* Reads a tile of the sum. It also caches the tile in the residual, for later reads, provided that there is a
 * residual, all earlier tiles were cached, and the tile is finite. */
const slw_f32 *slw_sum_read_and_store(slw_sum *sum, size_t start, size_t count);

/* Stores the sum up to `end` in the residual, which keeps its old value where the sum is not finite. Nothing
 * before `end` may be read again. */
void slw_sum_store(slw_sum *sum, size_t end);

/* Divides values of the sum by the divisor. The result is valid until the next call. */
const slw_f32 *slw_sum_divide(slw_sum *sum, const slw_f32 *values, size_t count);

/* slw_sum_read(), then slw_sum_divide(). */
const slw_f32 *slw_sum_read_quotient(slw_sum *sum, size_t start, size_t count);

/* Mark saves the read position, and rewind returns to it. */
void slw_sum_mark(slw_sum *sum);
void slw_sum_rewind(slw_sum *sum);

#endif
