/* The inner loops. The scalar table defines the results,
 * and each instruction set overrides some kernels with faster ones that give the same. */
#ifndef SLW_CODEC_KERNELS_H
#define SLW_CODEC_KERNELS_H

#include "codec/bits.h"
#include "codec/layout.h"
#include "core/cpu.h"

/* Writes the codes of x / scale, and zeros to the end of the last byte. The scale is positive. For codecs
 * with blocks, x is finite and the scale is its block's. `codes` may be `x` under float32. */
typedef void slw_encode_kernel(const slw_f32 *x, size_t count, float scale, uint8_t *codes);

/* out = code * scale, or with a base, out = 0 + base + code * scale. Only with a base is a NaN made
 * canonical. `out` may be `base`, and under float32 it may be `codes`. */
typedef void slw_decode_kernel(const uint8_t *codes, size_t count, float scale, const slw_f32 *base,
                               slw_f32 *out);

enum {
    SLW_TILE = 2048,      /* Values that are worked on together, while they stay in the first-level cache. */
    SLW_LINE = 64,        /* Bytes. */
    SLW_FILTER_SLACK = 16 /* The entries that a filter may write past those that it returns. */
};

/* What to fetch while `count` values are read: a quarter as many at each of four places, `stride` values
 * apart, of which the first is `ahead` of what is read. They may be past any buffer. */
typedef struct slw_fetch {
    size_t ahead, stride;
} slw_fetch;

/* Short cuts for one or more whole blocks. `block` is a power of two from `least_block` to SLW_DEFAULT_BLOCK.
 * A cast has at most `stream` and `stream_sum`, for blocks of the default size, and a rotated codec has
 * only `stream`. */
typedef struct slw_block_kernels {
    /* Encodes x over a divisor that is a power of two up to 2^30, and writes the residual if there is one.
     * Stops at a block whose largest value is huge, tiny or not finite, and gives the values encoded. */
    size_t (*encode)(size_t block, const slw_f32 *x, size_t count, float divisor, uint8_t *codes,
                     slw_f32 *scales, slw_f32 *residual);
    void (*decode)(size_t block, const uint8_t *codes, const slw_f32 *scales, size_t count,
                   const slw_f32 *base, slw_f32 *out);
    /* Decodes past the cache, to an address that is a multiple of 16. A fence must follow. */
    void (*stream)(size_t block, const uint8_t *codes, const void *scales, size_t count, slw_f32 *out);
    size_t least_block;
    /* For casts: streams (0 + code + other code) / divisor, with only the canonical NaN. The divisor is a
     * power of two up to 2^30. */
    void (*stream_sum)(const uint8_t *codes, const uint8_t *other, size_t count, float divisor, slw_f32 *out);
} slw_block_kernels;

/* `count` is of whole blocks. Decoding adds to `base` as a decode kernel does, and gives only the canonical
 * NaN. */
typedef struct slw_rotated_kernels {
    void (*encode)(const slw_f32 *x, size_t count, uint8_t *codes, slw_u16 *scales);
    void (*decode)(const uint8_t *codes, const slw_u16 *scales, size_t count, const slw_f32 *base,
                   slw_f32 *out);
} slw_rotated_kernels;

struct slw_kernels {
    /* By codec: the first two for casts and scaled codecs. */
    slw_encode_kernel *encode[SLW_CODEC_ID_COUNT];
    slw_decode_kernel *decode[SLW_CODEC_ID_COUNT];
    slw_rotated_kernels rotated[SLW_CODEC_ID_COUNT];
    /* The largest slw_magnitude_bits(). */
    uint32_t (*largest)(const slw_f32 *x, size_t count);
    /* The sum of rint(|x| / unit), where `unit` is a power of two and each term is below 2^24. */
    uint64_t (*count_units)(const slw_f32 *x, size_t count, float unit);
    /* For a tile, this starts faster than memset(). */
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
    /* Copies to whole cache lines, past the cache. Other threads see them after a fence. */
    void (*stream)(uint8_t *output, const uint8_t *input, size_t lines);
    void (*fence)(void);
    bool streams_slowly; /* This CPU writes a large tensor faster through the cache. */
};

/* The table for slw_cpu_level(). */
const slw_kernels *slw_kernels_get(void);

/* The table for an instruction set that this CPU has. */
slw_kernels slw_kernels_for(slw_cpu cpu);

#endif
