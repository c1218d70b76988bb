/* Memory that only grows, so that a repeated call allocates nothing. */
#ifndef SLW_CORE_BUFFER_H
#define SLW_CORE_BUFFER_H

#include <slimwire/core.h>

/* Starts zeroed. `data` is aligned to 64 bytes. */
typedef struct slw_buffer {
    void *data;
    size_t capacity;
} slw_buffer;

slw_status slw_buffer_grow(slw_buffer *buffer, size_t size, size_t keep);

/* Makes room for `size` bytes. If it has to grow, only the first `keep` bytes survive,
 * and the rest is zero. */
static inline slw_status slw_buffer_reserve(slw_buffer *buffer, size_t size, size_t keep)
{
    return buffer->data && size <= buffer->capacity ? SLW_OK : slw_buffer_grow(buffer, size, keep);
}

/* The same, keeping nothing. If it has to grow, it asks for huge pages. */
slw_status slw_buffer_reserve_huge(slw_buffer *buffer, size_t size);

void slw_buffer_free(slw_buffer *buffer);

/* Gives up memory that another library may still read or write. It is never freed. */
void slw_buffer_abandon(slw_buffer *buffer);

#endif
