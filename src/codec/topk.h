/* Exact selection of the k largest magnitudes, with ties going to the lowest index. */
#ifndef SLW_CODEC_TOPK_H
#define SLW_CODEC_TOPK_H

#include "codec/sum.h"

/* The kept entries, by ascending index. Both arrays point into the `memory` given to slw_topk_select(). */
typedef struct slw_selection {
    const size_t *indices; /* Counted from `start`. */
    const float *values;
} slw_selection;

/* The bytes of memory that a selection needs. They grow with `count` and with `k`. */
size_t slw_topk_memory(size_t count, size_t k);

/* Selects k of the `count` values of sum / divisor from `start`, with k from 1 to `count`. It marks the sum
 * first, so the caller can rewind it to `start`, and reads it with slw_sum_read_and_store(). `memory` must be
 * aligned to 8 bytes. */
slw_selection slw_topk_select(slw_sum *sum, size_t start, size_t count, size_t k, void *memory);

#endif
