#include "codec/scratch.h"

#include <pthread.h>
#include <stdbool.h>

#include "core/error.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static bool has_key;
static _Thread_local slw_buffer buffer;

static void free_scratch(void *scratch)
{
    slw_buffer_free(scratch);
}

static void create_key(void)
{
    has_key = pthread_key_create(&key, free_scratch) == 0;
}

/* After dlclose(), a thread that exits must not call into this library. */
__attribute__((destructor)) static void delete_key(void)
{
    if (has_key)
        pthread_key_delete(key);
    slw_buffer_free(&buffer);
}

slw_status slw_thread_scratch(slw_buffer **scratch)
{
    pthread_once(&once, create_key);
    if (!buffer.data && (!has_key || pthread_setspecific(key, &buffer) != 0))
        return slw_fail(SLW_ERR_MEMORY, "cannot register this thread's scratch memory");
    *scratch = &buffer;
    return SLW_OK;
}
