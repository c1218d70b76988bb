/* What the files of kernels have in common. */
#ifndef SLW_CODEC_KERNELS_SHARED_H
#define SLW_CODEC_KERNELS_SHARED_H

#include "codec/kernels/kernels.h"

/* Vector kernels leave their last few values to these. */
extern const slw_kernels slw_kernels_scalar;

uint32_t slw_crc32c_scalar(uint32_t crc, const void *data, size_t size);
uint32_t slw_crc32c_x86(uint32_t crc, const void *data, size_t size);

void slw_kernels_use_avx2(slw_kernels *kernels);
void slw_kernels_use_avx512(slw_kernels *kernels);
void slw_kernels_use_neon(slw_kernels *kernels);

#define SLW_INLINE static inline __attribute__((always_inline))

/* Makes decode_<name> from the file's own loop, decode(), and its reader of codes, read_<name>. */
#define SLW_DEFINE_DECODER(name, id, bits)                                                                   \
    static void decode_##name(const uint8_t *codes, size_t count, float scale, const slw_f32 *base,          \
                              slw_f32 *out)                                                                  \
    {                                                                                                        \
        decode(id, bits, read_##name, codes, count, scale, base, out);                                       \
    }

/* The table of a file that has every kernel. */
#define SLW_KERNELS_BY_NAME(crc)                                                                             \
    {                                                                                                        \
        .encode = {[SLW_CODEC_FLOAT32] = encode_float32,                                                     \
                   [SLW_CODEC_FLOAT64] = encode_float64,                                                     \
                   [SLW_CODEC_FLOAT16] = encode_float16,                                                     \
                   [SLW_CODEC_BFLOAT16] = encode_bfloat16,                                                   \
                   [SLW_CODEC_INT8] = encode_int8,                                                           \
                   [SLW_CODEC_INT4] = encode_int4,                                                           \
                   [SLW_CODEC_SIGN] = encode_sign},                                                          \
        .decode = {[SLW_CODEC_FLOAT32] = decode_float32,                                                     \
                   [SLW_CODEC_FLOAT64] = decode_float64,                                                     \
                   [SLW_CODEC_FLOAT16] = decode_float16,                                                     \
                   [SLW_CODEC_BFLOAT16] = decode_bfloat16,                                                   \
                   [SLW_CODEC_INT8] = decode_int8,                                                           \
                   [SLW_CODEC_INT4] = decode_int4,                                                           \
                   [SLW_CODEC_SIGN] = decode_sign},                                                          \
        .largest = largest,                                                                                  \
        .count_units = count_units,                                                                          \
        .add = add,                                                                                          \
        .keep_error = keep_error,                                                                            \
        .filter = filter,                                                                                    \
        .crc32c = (crc),                                                                                     \
    }

/* Kernels see a tile at a time, and the hardware does not fetch across pages. The address may be past any
 * buffer. */
SLW_INLINE void slw_fetch_ahead(const void *address)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)((uintptr_t)address + 4096));
}

/* Whether a product by 1 / value is the same as a division by it. */
SLW_INLINE bool slw_has_exact_reciprocal(float value)
{
    return (slw_float_bits(value) & 0x7fffff) == 0 && value >= 0x1p-126f && value <= 0x1p126f;
}

/* Lists `first` plus the position of each set bit. They go four at a time, so that at the usual densities the
 * one branch is predictable. */
SLW_INLINE size_t slw_list_bits(uint64_t mask, uint32_t first, uint32_t *offsets)
{
    size_t count = (size_t)__builtin_popcountll(mask);
    do {
        for (int i = 0; i < 4; i++, mask &= mask - 1)
            *offsets++ = first + (mask ? (uint32_t)__builtin_ctzll(mask) : 64);
    } while (mask);
    return count;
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
