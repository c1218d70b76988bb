#include "core/buffer.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/error.h"
#include "core/util.h"

enum { ALIGNMENT = 64, HUGE_PAGE = 2 << 20 };

struct abandoned {
    struct abandoned *next;
    void *data;
};

static slw_status grow(slw_buffer *buffer, size_t size, size_t keep, size_t alignment)
{
    /* A buffer that keeps its contents is being appended to, so grow it geometrically. */
    size_t capacity = slw_round_up(slw_max(slw_max(size, 2 * keep), 1), alignment);
    char *data = size < SIZE_MAX / 2 ? aligned_alloc(alignment, capacity) : NULL;
    if (!data)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes", size);
    if (alignment == HUGE_PAGE)
        madvise(data, capacity, MADV_HUGEPAGE);
    if (keep)
        memcpy(data, buffer->data, keep);
    memset(data + keep, 0, capacity - keep);
    free(buffer->data);
    *buffer = (slw_buffer){data, capacity};
    return SLW_OK;
}

slw_status slw_buffer_grow(slw_buffer *buffer, size_t size, size_t keep)
{
    return grow(buffer, size, keep, ALIGNMENT);
}

slw_status slw_buffer_reserve_huge(slw_buffer *buffer, size_t size)
{
    return buffer->data && size <= buffer->capacity ? SLW_OK : grow(buffer, size, 0, HUGE_PAGE);
}

void slw_buffer_free(slw_buffer *buffer)
{
    free(buffer->data);
    *buffer = (slw_buffer){0};
}

void slw_buffer_abandon(slw_buffer *buffer)
{
    /* The list only keeps the memory reachable, so that leak checkers do not report it. */
    static struct abandoned *_Atomic list;
    struct abandoned *entry = buffer->data ? malloc(sizeof *entry) : NULL;
    if (entry) {
        entry->data = buffer->data;
        entry->next = atomic_exchange(&list, entry);
    }
    *buffer = (slw_buffer){0};
}
