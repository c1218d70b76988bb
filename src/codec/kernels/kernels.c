#include "codec/kernels/kernels.h"

#include <pthread.h>

#include "codec/kernels/shared.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static slw_kernels chosen;

slw_kernels slw_kernels_for(slw_cpu cpu)
{
    slw_kernels kernels = slw_kernels_scalar;
#if defined(__x86_64__)
    if (cpu >= SLW_CPU_AVX2)
        slw_kernels_use_avx2(&kernels);
#else
    (void)cpu;
#endif
    return kernels;
}

static void choose(void)
{
    chosen = slw_kernels_for(slw_cpu_level());
}

const slw_kernels *slw_kernels_get(void)
{
    pthread_once(&once, choose);
    return &chosen;
}
