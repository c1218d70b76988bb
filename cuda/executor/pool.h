/* Memory that only grows. An outgrown block stays until the end, since queued work or a graph may use it, and
 * freeing it would wait for the whole device. */
#ifndef SLW_CUDA_EXECUTOR_POOL_H
#define SLW_CUDA_EXECUTOR_POOL_H

#include <stdbool.h>

#include "core/array.h"

typedef enum slw_place { SLW_ON_DEVICE = 1, SLW_PINNED = 2 } slw_place;

/* Both start zeroed. */
typedef struct slw_area {
    char *data;
    size_t capacity;
} slw_area;

typedef struct slw_pool {
    slw_array blocks;
    bool is_frozen; /* A stream is being captured. */
} slw_pool;

/* Refuses while the pool is frozen. */
slw_status slw_pool_check(const slw_pool *pool);

/* If the area has to grow, its contents are lost. */
slw_status slw_pool_reserve(slw_pool *pool, slw_area *area, size_t size, slw_place place);

/* Blocks in the places `abandoned` may still be in use, and are never freed. */
void slw_pool_free(slw_pool *pool, unsigned abandoned);

#endif
