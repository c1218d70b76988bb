/* A CUDA-aware MPI accepts GPU buffers, which the host cannot read. This file detects them through the CUDA
 * driver. It declares the few parts of the driver's stable ABI that it needs, so that it builds without the
 * CUDA Toolkit. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "pmpi/pmpi.h"

enum { POINTER_ATTRIBUTE_MEMORY_TYPE = 2, MEMORY_TYPE_DEVICE = 2 };

typedef int (*attribute_getter)(void *value, int attribute, unsigned long long pointer);

static attribute_getter find_getter(void)
{
    static _Atomic(attribute_getter) known;
    attribute_getter getter = known;
    void *driver = getter ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (driver) {
        void *symbol = dlsym(driver, "cuPointerGetAttribute");
        memcpy((void *)&getter, (const void *)&symbol, sizeof getter);
        known = getter;
    }
    return getter;
}

bool slw_pmpi_gpu_is_loaded(void)
{
    return find_getter() != NULL;
}

bool slw_pmpi_gpu_holds(const void *buffer)
{
    attribute_getter getter = find_getter();
    unsigned type = 0;
    return getter && getter(&type, POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)buffer) == 0 &&
           type == MEMORY_TYPE_DEVICE;
}
