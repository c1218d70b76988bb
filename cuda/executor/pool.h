/* Device and pinned memory that only grows. An outgrown block is kept until the pool is freed, since queued
 * work or a graph may still use it, and freeing it would synchronise the whole device. */
#ifndef SLW_CUDA_EXECUTOR_POOL_H
#define SLW_CUDA_EXECUTOR_POOL_H

#include <stdbool.h>

#include "core/array.h"

typedef enum slw_place { SLW_ON_DEVICE = 1, SLW_PINNED = 2 } slw_place;

/* An area is a buffer that grows within a pool. Areas and pools start zeroed. */
typedef struct slw_area {
    char *data;
    size_t capacity;
} slw_area;

typedef struct slw_pool {
    slw_array blocks;
    bool is_frozen; /* A graph is being captured, so nothing may be allocated. */
} slw_pool;

/* Refuses while the pool is frozen. */
slw_status slw_pool_check(const slw_pool *pool);

/* If the area has to grow, its contents are lost. */
slw_status slw_pool_reserve(slw_pool *pool, slw_area *area, size_t size, slw_place place);

/* `abandoned` is a mask of slw_place. Blocks in those places may still be in use, so they are leaked. */
void slw_pool_free(slw_pool *pool, unsigned abandoned);

#endif
