/* The inner loops. The scalar kernels define the results, and each instruction set overrides some of them
 * with faster ones that give identical results. */
#ifndef SLW_CODEC_KERNELS_H
#define SLW_CODEC_KERNELS_H

#include "codec/bits.h"
#include "codec/layout.h"
#include "core/cpu.h"

/* Writes the codes of x / scale, and pads the last byte with zero bits. The scale is positive. For codecs
 * with blocks, x is finite and the scale is its block's. For float32, `codes` may alias `x`. */
typedef void slw_encode_kernel(const slw_f32 *x, size_t count, float scale, uint8_t *codes);

/* out = code * scale, or if `base` is not NULL, out = 0 + base + code * scale. NaNs are made canonical only
 * in the second case. `out` may alias `base`, and for float32 it may alias `codes`. */
typedef void slw_decode_kernel(const uint8_t *codes, size_t count, float scale, const slw_f32 *base,
                               slw_f32 *out);

enum {
    SLW_TILE = 2048,      /* Values that are processed together, while they stay in the L1 cache. */
    SLW_LINE = 64,        /* The bytes in a cache line. */
    SLW_FILTER_SLACK = 16 /* The entries that a filter may write past those that it returns. */
};

/* What a filter prefetches while it reads `count` values: count / 4 values at each of four places. The first
 * place is `ahead` values past the start of the input, and the places are `stride` values apart. They may lie
 * outside any buffer. */
typedef struct slw_fetch {
    size_t ahead, stride;
} slw_fetch;

/* Fast paths for one or more whole blocks. `block` is a power of two from `least_block` to SLW_DEFAULT_BLOCK.
 * A cast has at most `stream` and `stream_sum`, for blocks of the default size, and a rotated codec has only
 * `stream`. */
typedef struct slw_block_kernels {
    /* Encodes x / divisor, and writes the residual unless that is NULL. The divisor is a power of two up to
     * 2^30. Stops at a block whose peak is huge, tiny or not finite, and returns the number of values
     * encoded. */
    size_t (*encode)(size_t block, const slw_f32 *x, size_t count, float divisor, uint8_t *codes,
                     slw_f32 *scales, slw_f32 *residual);
    void (*decode)(size_t block, const uint8_t *codes, const slw_f32 *scales, size_t count,
                   const slw_f32 *base, slw_f32 *out);
    /* Decodes with non-temporal stores. `out` must be 16-byte aligned, and a store fence must follow. */
    void (*stream)(size_t block, const uint8_t *codes, const void *scales, size_t count, slw_f32 *out);
    size_t least_block;
    /* For casts: like `stream`, but writes (0 + code + other code) / divisor, with NaNs made canonical. The
     * divisor is a power of two up to 2^30. */
    void (*stream_sum)(const uint8_t *codes, const uint8_t *other, size_t count, float divisor, slw_f32 *out);
} slw_block_kernels;

/* `count` is the number of blocks, not of values. Decoding adds to `base` as slw_decode_kernel does, and
 * makes all NaNs canonical. */
typedef struct slw_rotated_kernels {
    void (*encode)(const slw_f32 *x, size_t count, uint8_t *codes, slw_u16 *scales);
    void (*decode)(const uint8_t *codes, const slw_u16 *scales, size_t count, const slw_f32 *base,
                   slw_f32 *out);
} slw_rotated_kernels;

struct slw_kernels {
    /* Indexed by codec id. The first two are for casts and scaled codecs. */
    slw_encode_kernel *encode[SLW_CODEC_ID_COUNT];
    slw_decode_kernel *decode[SLW_CODEC_ID_COUNT];
    slw_rotated_kernels rotated[SLW_CODEC_ID_COUNT];
    /* The largest slw_magnitude_bits(). */
    uint32_t (*largest)(const slw_f32 *x, size_t count);
    /* The sum of rint(|x| / unit), where `unit` is a power of two and each term is below 2^24. */
    uint64_t (*count_units)(const slw_f32 *x, size_t count, float unit);
    /* Has less start-up overhead than memset(), which matters at the size of a tile. */
    void (*fill)(float value, size_t count, slw_f32 *out);
    void (*add)(const slw_f32 *a, const slw_f32 *b, size_t count, slw_f32 *out);
    /* residual = sum - divisor * decoded, where that is finite. */
    void (*keep_error)(const slw_f32 *sum, const slw_f32 *decoded, size_t count, float divisor,
                       slw_f32 *residual);
    /* Lists, in order, the offsets at which slw_magnitude_bits() >= least. Returns how many there are. */
    size_t (*filter)(const slw_f32 *x, size_t count, uint32_t least, slw_fetch fetch, uint32_t *offsets);
    /* Continues a CRC-32C, which starts at 0. */
    uint32_t (*crc32c)(uint32_t crc, const void *data, size_t size);

    /* The rest may be NULL. */
    const slw_block_kernels *blocks[SLW_CODEC_ID_COUNT];
    /* Copies whole cache lines with non-temporal stores. Other threads see them only after `fence`. */
    void (*stream)(uint8_t *output, const uint8_t *input, size_t lines);
    void (*fence)(void);
    bool streams_slowly; /* On this CPU, ordinary stores are faster even for a large tensor. */
};

/* The table for slw_cpu_level(). */
const slw_kernels *slw_kernels_get(void);

/* The table for an instruction set that this CPU has. */
slw_kernels slw_kernels_for(slw_cpu cpu);

#endif
