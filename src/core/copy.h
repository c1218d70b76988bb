/* memcpy() for tensors, where one side is the caller's memory. */
#ifndef SLW_CORE_COPY_H
#define SLW_CORE_COPY_H

#include <stdint.h>
#include <string.h>

/* Above 2 KiB, glibc copies with "rep movsb". On Zen 3 that is ten times slower if the page offset of `to` is
 * just above that of `from`, as happens between a large block from malloc() and an aligned one. In that case,
 * copy 2 KiB at a time. */
static inline void slw_copy_bytes(void *to, const void *from, size_t size)
{
    size_t offset = ((uintptr_t)to - (uintptr_t)from) % 4096;
    /* Volatile, or the compiler would inline the fixed-size memcpy() as a "rep" instruction too. */
    volatile size_t most = offset > 0 && offset < 32 ? 2048 : size;
    size_t done = 0;
    for (size_t step = most; size - done > step; done += step)
        memcpy((char *)to + done, (const char *)from + done, step);
    memcpy((char *)to + done, (const char *)from + done, size - done);
}

#endif
