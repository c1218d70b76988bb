/* Stands in for the CUDA driver. To it, a buffer is on the GPU if its first value is -1. */
#include <stdint.h>

int cuPointerGetAttribute(void *value, int attribute, unsigned long long pointer);

int cuPointerGetAttribute(void *value, int attribute, unsigned long long pointer)
{
    enum { SUCCESS = 0, INVALID_VALUE = 1, MEMORY_TYPE = 2, DEVICE = 2 };
    const float *values = (const float *)(uintptr_t)pointer; /* NOLINT(performance-no-int-to-ptr) */
    if (attribute != MEMORY_TYPE || values[0] != -1)
        return INVALID_VALUE;
    *(unsigned *)value = DEVICE;
    return SUCCESS;
}
