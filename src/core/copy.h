/* memcpy() for tensors, where one side is the caller's memory. */
#ifndef SLW_CORE_COPY_H
#define SLW_CORE_COPY_H

#include <stdint.h>
#include <string.h>

/* Above 2 KiB, glibc copies by "rep movsb". On Zen 3 that is ten times slower if `to` lies just after `from`
 * within their pages, which is where malloc() puts a large block beside an aligned one. */
static inline void slw_copy_bytes(void *to, const void *from, size_t size)
{
    size_t offset = ((uintptr_t)to - (uintptr_t)from) % 4096;
    volatile size_t most = offset > 0 && offset < 32 ? 2048 : size; /* Or the compiler picks "rep" too. */
    size_t done = 0;
    for (size_t step = most; size - done > step; done += step)
        memcpy((char *)to + done, (const char *)from + done, step);
    memcpy((char *)to + done, (const char *)from + done, size - done);
}

#endif
