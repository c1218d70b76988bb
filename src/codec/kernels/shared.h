/* What the files of kernels have in common. */
#ifndef SLW_CODEC_KERNELS_SHARED_H
#define SLW_CODEC_KERNELS_SHARED_H

#include "codec/kernels/kernels.h"
#include "core/util.h"

/* The scalar table has every required kernel but the CRC. The others have only those that they speed up. */
extern const slw_kernels slw_kernels_scalar, slw_kernels_neon, slw_kernels_avx2, slw_kernels_avx512;

typedef void slw_override(slw_kernels *kernels);
slw_override slw_override_blocks_neon, slw_override_blocks_avx2, slw_override_blocks_avx512;
slw_override slw_override_rotation_neon, slw_override_rotation_avx2, slw_override_rotation_avx512;

uint32_t slw_crc32c_scalar(uint32_t crc, const void *data, size_t size);
uint32_t slw_crc32c_x86(uint32_t crc, const void *data, size_t size);
uint32_t slw_crc32c_vpclmul(uint32_t crc, const void *data, size_t size);
uint32_t slw_crc32c_avx512(uint32_t crc, const void *data, size_t size);
uint32_t slw_crc32c_arm(uint32_t crc, const void *data, size_t size);

#define SLW_INLINE static inline __attribute__((always_inline))

/* Initializers that fill a kernel table with the including file's functions of the same names. */
#define SLW_KERNELS_OF(name, ID)                                                                             \
    .encode[SLW_CODEC_##ID] = encode_##name, .decode[SLW_CODEC_##ID] = decode_##name,
#define SLW_HELPERS_BY_NAME                                                                                  \
    .largest = largest, .count_units = count_units, .fill = fill, .add = add, .keep_error = keep_error,      \
    .filter = filter

/* The address `count` floats further on. It uses integer arithmetic because the result may be outside any
 * buffer. */
SLW_INLINE const void *slw_values_after(const void *address, size_t count)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (const void *)((uintptr_t)address + count * sizeof(float));
}

/* The address to prefetch: one tile ahead. Kernels are usually called for one tile at a time, and the
 * hardware prefetcher does not cross page boundaries. */
SLW_INLINE const void *slw_ahead_of(const void *address)
{
    return slw_values_after(address, SLW_TILE);
}

SLW_INLINE void slw_fetch_ahead(const void *address)
{
    __builtin_prefetch(slw_ahead_of(address));
}

/* Continues a filter that has found `found` values before `start`. */
SLW_INLINE size_t slw_filter_from(const slw_f32 *x, size_t start, size_t count, uint32_t least,
                                  uint32_t *offsets, size_t found)
{
    for (size_t i = start; i < count; i++) {
        offsets[found] = (uint32_t)i;
        found += slw_magnitude_bits(x[i]) >= least;
    }
    return found;
}

#endif
