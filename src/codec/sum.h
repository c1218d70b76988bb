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
    bool streams_saved; /* The copy is seldom read, so a large one goes past the cache. */
    size_t prepared;    /* Before this position, the residual is saved and decayed. */
    size_t stored;      /* Before this position, the residual holds the sum. */
    float divisor;
    size_t source_count;
    slw_source sources[];
} slw_sum;

/* The bytes of an slw_sum, a multiple of 64. */
size_t slw_sum_size(size_t term_count);

/* The combination's count is from 1 up. */
void slw_sum_open(slw_sum *sum, const slw_combination *combination);

/* Gives up to SLW_TILE values of the sum: in `out`, or where they already lie. Between rewinds, ranges only
 * go forward. `out` is written last, so it may be the same range of a term. */
const slw_f32 *slw_sum_read(slw_sum *sum, size_t start, size_t count, slw_f32 *out);

/* A hint that these few values will be read soon. */
void slw_sum_fetch(const slw_sum *sum, size_t start, size_t count);

/* Reads a tile, and also stores it in the residual if there is one, all earlier tiles were stored, and it is
 * finite. Later reads find it there. */
const slw_f32 *slw_sum_read_and_store(slw_sum *sum, size_t start, size_t count);

/* Stores the sum up to `end` in the residual, which keeps its old value where the sum is not finite. Nothing
 * before `end` may be read again. */
void slw_sum_store(slw_sum *sum, size_t end);

/* Divides what was read by the divisor. The result lasts until the next call. */
const slw_f32 *slw_sum_divide(slw_sum *sum, const slw_f32 *values, size_t count);

/* Reads and divides. */
const slw_f32 *slw_sum_read_quotient(slw_sum *sum, size_t start, size_t count);

/* After a rewind, whatever could be read at the time of the mark can be read again. */
void slw_sum_mark(slw_sum *sum);
void slw_sum_rewind(slw_sum *sum);

#endif
