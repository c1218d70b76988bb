/* Exact selection of the k largest magnitudes, with ties going to the lowest index. */
#ifndef SLW_CODEC_TOPK_H
#define SLW_CODEC_TOPK_H

#include "codec/sum.h"

/* The kept entries, by ascending index. They lie in the selection's memory. */
typedef struct slw_selection {
    const size_t *indices; /* Counted from `start`. */
    const float *values;
} slw_selection;

/* The bytes of memory that a selection needs. They grow with `count` and with `k`. */
size_t slw_topk_memory(size_t count, size_t k);

/* Selects from `count` quotients of `sum`, with k from 1 to `count`. Marks the sum first, so the caller can
 * rewind it to `start`, and stores what it can of the sum. `memory` is aligned to 8 bytes. */
slw_selection slw_topk_select(slw_sum *sum, size_t start, size_t count, size_t k, void *memory);

#endif
