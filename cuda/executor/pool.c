#include "cuda/executor/pool.h"

#include "core/util.h"
#include "cuda/executor/machine.h"

enum { SMALLEST_BLOCK = 4096 };

struct block {
    void *data;
    slw_place place;
};

slw_status slw_pool_check(const slw_pool *pool)
{
    if (pool->is_frozen)
        return slw_fail(
            SLW_ERR_ARG,
            "the call needs memory, which cannot be allocated while its stream is being captured; "
            "make the same call once before the capture");
    return SLW_OK;
}

slw_status slw_pool_reserve(slw_pool *pool, slw_area *area, size_t size, slw_place place)
{
    if (area->data && size <= area->capacity)
        return SLW_OK;
    SLW_TRY(slw_pool_check(pool));
    struct block *block = slw_array_push(&pool->blocks, sizeof *block);
    if (!block)
        return SLW_ERR_MEMORY;
    *block = (struct block){NULL, place};
    /* With doubling, the outgrown blocks together stay smaller than the last. */
    size = slw_max(slw_max(size, 2 * area->capacity), SMALLEST_BLOCK);
    SLW_TRY((place == SLW_PINNED ? slw_cuda_allocate_pinned : slw_cuda_allocate)(size, &block->data));
    *area = (slw_area){block->data, size};
    return SLW_OK;
}

void slw_pool_free(slw_pool *pool, unsigned abandoned)
{
    for (size_t i = 0; i < pool->blocks.count; i++) {
        const struct block *block = SLW_ITEMS(pool->blocks, struct block) + i;
        if (block->data && !(block->place & abandoned))
            (block->place == SLW_PINNED ? cudaFreeHost : cudaFree)(block->data);
    }
    slw_buffer_free(&pool->blocks.buffer);
}
