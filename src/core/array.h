/* An array that grows at its end, and keeps its memory when it is emptied. */
#ifndef SLW_CORE_ARRAY_H
#define SLW_CORE_ARRAY_H

#include "core/buffer.h"

/* Starts zeroed. */
typedef struct slw_array {
    slw_buffer buffer;
    size_t count;
} slw_array;

/* Room for one more item, or NULL, with the error set. Earlier items may move. */
static inline void *slw_array_push(slw_array *array, size_t item_size)
{
    size_t used = array->count * item_size;
    if (slw_buffer_reserve(&array->buffer, used + item_size, used) != SLW_OK)
        return NULL;
    array->count++;
    return (char *)array->buffer.data + used;
}

#define SLW_ITEMS(array, type) ((type *)(array).buffer.data)

#endif
