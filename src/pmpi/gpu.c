/* A CUDA-aware MPI accepts GPU buffers, which the host cannot read. This file detects them through the CUDA
 * driver. It declares the few parts of the driver's stable ABI that it needs, so that it builds without the
 * CUDA Toolkit. */
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "pmpi/pmpi.h"

enum { POINTER_ATTRIBUTE_MEMORY_TYPE = 2, MEMORY_TYPE_DEVICE = 2 };

typedef int (*attribute_getter)(void *value, int attribute, unsigned long long pointer);

static pthread_once_t driver_once = PTHREAD_ONCE_INIT;
static attribute_getter known_getter;

/* The program may load the driver only after its first sums, so it is loaded here if it is installed. That
 * does not initialize CUDA. */
static void load_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    void *symbol = driver ? dlsym(driver, "cuPointerGetAttribute") : NULL;
    memcpy((void *)&known_getter, (const void *)&symbol, sizeof known_getter);
}

static attribute_getter find_getter(void)
{
    pthread_once(&driver_once, load_driver);
    return known_getter;
}

bool slw_pmpi_gpu_has_driver(void)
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
