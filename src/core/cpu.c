#include "core/cpu.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "core/error.h"
#include "core/text.h"
#include "core/util.h"

static const char *const names[] = {"scalar", "neon", "avx2", "avx512"};
static pthread_once_t once = PTHREAD_ONCE_INIT;
static slw_cpu level;
static char unknown_cap[32];

static slw_cpu detect(slw_cpu cap)
{
#if defined(__x86_64__)
    unsigned a, b, c, d;
    __builtin_cpu_init();
    if (cap < SLW_CPU_AVX2 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2") ||
        !__builtin_cpu_supports("pclmul") || !__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_F16C))
        return SLW_CPU_SCALAR;
    if (cap < SLW_CPU_AVX512 || !__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return SLW_CPU_AVX2;
    return SLW_CPU_AVX512;
#elif defined(__aarch64__)
    return cap >= SLW_CPU_NEON ? SLW_CPU_NEON : SLW_CPU_SCALAR;
#else
    (void)cap;
    return SLW_CPU_SCALAR;
#endif
}

static void choose(void)
{
    const char *cap = getenv("SLW_CPU");
    if (!cap || !*cap)
        cap = names[SLW_COUNT_OF(names) - 1];
    for (size_t i = 0; i < SLW_COUNT_OF(names); i++)
        if (slw_is_name(cap, names[i])) {
            level = detect((slw_cpu)i);
            return;
        }
    snprintf(unknown_cap, sizeof unknown_cap, "%s", cap);
}

slw_cpu slw_cpu_level(void)
{
    pthread_once(&once, choose);
    return level;
}

slw_status slw_cpu_check(void)
{
    pthread_once(&once, choose);
    if (unknown_cap[0])
        return slw_fail(SLW_ERR_ARG, "SLW_CPU is \"%s\", but must be scalar, neon, avx2 or avx512",
                        unknown_cap);
    return SLW_OK;
}

const char *slw_cpu_name(void)
{
    return names[slw_cpu_level()];
}
