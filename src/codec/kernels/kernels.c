#include "codec/kernels/kernels.h"

#include <pthread.h>

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "codec/kernels/shared.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static slw_kernels chosen;

#if defined(__x86_64__) || defined(__aarch64__)
static slw_kernels override(const slw_kernels *loops, slw_override *blocks, slw_override *rotation)
{
    slw_kernels kernels = *loops;
    for (size_t id = 0; id < SLW_CODEC_ID_COUNT; id++) {
        kernels.encode[id] = loops->encode[id] ? loops->encode[id] : slw_kernels_scalar.encode[id];
        kernels.decode[id] = loops->decode[id] ? loops->decode[id] : slw_kernels_scalar.decode[id];
    }
    blocks(&kernels);
    rotation(&kernels);
    return kernels;
}
#endif

slw_kernels slw_kernels_for(slw_cpu cpu)
{
    slw_kernels kernels = slw_kernels_scalar;
    kernels.crc32c = slw_crc32c_scalar;
    if (cpu == SLW_CPU_SCALAR)
        return kernels;
#if defined(__x86_64__)
    kernels = cpu == SLW_CPU_AVX512
                  ? override(&slw_kernels_avx512, slw_override_blocks_avx512, slw_override_rotation_avx512)
                  : override(&slw_kernels_avx2, slw_override_blocks_avx2, slw_override_rotation_avx2);
    kernels.crc32c = slw_crc32c_x86;
    if (__builtin_cpu_supports("vpclmulqdq"))
        kernels.crc32c = cpu == SLW_CPU_AVX512 ? slw_crc32c_avx512 : slw_crc32c_vpclmul;
    kernels.streams_slowly = __builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") ||
                             __builtin_cpu_is("cooperlake");
#elif defined(__aarch64__)
    kernels = override(&slw_kernels_neon, slw_override_blocks_neon, slw_override_rotation_neon);
    kernels.crc32c = getauxval(AT_HWCAP) & HWCAP_CRC32 ? slw_crc32c_arm : slw_crc32c_scalar;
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
