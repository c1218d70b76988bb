/* Kernels for runs of short blocks, which take one pass where the general kernels take several. */
#include "codec/kernels/vector_formats.h"

/* Whether a block with this peak can take the fast path. In this range the scale needs no special case, and
 * dividing the values by a power of two up to 2^30 does not change their codes. */
SLW_INLINE bool is_usual(uint32_t largest)
{
    return largest == 0 || (largest >= slw_float_bits(0x1p-64f) && largest < slw_float_bits(0x1p96f));
}

SLW_INLINE float scale_of(slw_codec_id id, const slw_f32 *x, size_t block, float largest)
{
    slw_block_stats stats = {.count = block, .largest = largest};
#define SCALE(name, ID, bits, needs_units, ...)                                                              \
    if (id == SLW_CODEC_##ID) {                                                                              \
        if ((needs_units) && largest != 0)                                                                   \
            stats.units = units_of_groups(x, block, 1 / slw_last_place(largest));                            \
        return slw_##name##_scale(&stats);                                                                   \
    }
    SLW_CODECS(SLW_SKIP, SCALE, SLW_SKIP, SLW_SKIP)
    __builtin_unreachable();
}

/* The block's scale, times the divisor, or NaN if the block is not usual. */
SLW_INLINE float measure(slw_codec_id id, const slw_f32 *x, size_t block, float divisor)
{
    uint32_t bits = largest_of_groups(x, block);
    if (!is_usual(bits))
        return slw_bits_float(SLW_NAN_BITS);
    return bits ? scale_of(id, x, block, slw_bits_float(bits)) : scale_of(id, x, block, 0) * divisor;
}

SLW_INLINE void quantize_block(slw_codec_id id, const slw_f32 *x, size_t block, float scale, uint8_t *codes,
                               slw_f32 *residual)
{
    for (size_t i = 0; i < block; i += GROUP) {
        floats group[4], written[4];
        fetch_group(x + i, 32);
        claim_group(codes + i * bits_of(id) / 8, bits_of(id));
        FOR_VECTORS (v)
            group[v] = load(x + i + v * LANES);
        quantize_group(id, group, scale, codes + i * bits_of(id) / 8, written);
        if (residual)
            FOR_VECTORS (v)
                store(residual + i + v * LANES, group[v] - written[v] * scale);
    }
}

SLW_INLINE size_t encode(size_t block, slw_codec_id id, const slw_f32 *x, size_t count, float divisor,
                         uint8_t *codes, slw_f32 *scales, slw_f32 *residual)
{
    /* Each scale is computed one block early, so that its latency overlaps with quantizing the previous
     * block. */
    float next = measure(id, x, block, divisor), reciprocal = 1 / divisor;
    size_t done = 0;
    for (; done < count && next == next; done += block, x += block, codes += block * bits_of(id) / 8) {
        float scale = next;
        if (done + block < count)
            next = measure(id, x + block, block, divisor);
        *scales++ = scale * reciprocal;
        if (residual)
            quantize_block(id, x, block, scale, codes, residual + done);
        else
            quantize_block(id, x, block, scale, codes, NULL);
    }
    return done;
}

SLW_INLINE void decode(size_t block, slw_codec_id id, const uint8_t *codes, const slw_f32 *scales,
                       size_t count, const slw_f32 *base, slw_f32 *out)
{
    for (size_t start = 0; start < count; start += block) {
        float scale = slw_canonical(*scales++);
        for (size_t i = 0; base && i < block; i += GROUP)
            decode_group(id, codes, true, scale, true, base, out, start + i);
        for (size_t i = 0; !base && i < block; i += GROUP)
            decode_group(id, codes, true, scale, false, NULL, out, start + i);
    }
}

SLW_INLINE void stream(size_t block, slw_codec_id id, const uint8_t *codes, const slw_f32 *scales,
                       size_t count, slw_f32 *out)
{
    for (size_t start = 0; start < count; start += block) {
        float scale = slw_canonical(*scales++);
        for (size_t i = 0; i < block; i += GROUP, codes += GROUP * bits_of(id) / 8) {
            fetch_group(codes, bits_of(id));
            FOR_VECTORS (v)
                stream_floats(out + start + i + v * LANES, read_codes(id, codes, v * LANES) * scale);
        }
    }
}

/* A cast has no scales, and its payload may hold NaNs that are not canonical. `other` may be NULL. */
SLW_INLINE void stream_cast(slw_codec_id id, const uint8_t *codes, const uint8_t *other, size_t count,
                            float factor, slw_f32 *out)
{
    for (size_t i = 0; i < count; i += GROUP) {
        fetch_group(codes + i * bits_of(id) / 8, bits_of(id));
        if (other)
            fetch_group(other + i * bits_of(id) / 8, bits_of(id));
        FOR_VECTORS (v) {
            floats values = read_codes(id, codes, i + v * LANES);
            values = other ? 0.0f + values + read_codes(id, other, i + v * LANES) : values;
            stream_floats(out + i + v * LANES, canonical(factor == 1 ? values : values * factor));
        }
    }
}

#define DEFINE_CAST(name, ID)                                                                                \
    static void stream_##name(size_t block, const uint8_t *codes, const void *scales, size_t count,          \
                              slw_f32 *out)                                                                  \
    {                                                                                                        \
        (void)block, (void)scales;                                                                           \
        stream_cast(SLW_CODEC_##ID, codes, NULL, count, 1, out);                                             \
    }                                                                                                        \
    static void stream_sum_##name(const uint8_t *codes, const uint8_t *other, size_t count, float divisor,   \
                                  slw_f32 *out)                                                              \
    {                                                                                                        \
        stream_cast(SLW_CODEC_##ID, codes, other, count, 1 / divisor, out);                                  \
    }                                                                                                        \
    static const slw_block_kernels blocks_##name = {.stream = stream_##name, .stream_sum = stream_sum_##name};

VECTOR_CASTS(DEFINE_CAST)

/* Specializes the kernel for the default block size, so that the compiler can unroll its loops. */
#define SIZED(kernel, block, ...)                                                                            \
    ((block) == SLW_DEFAULT_BLOCK ? kernel(SLW_DEFAULT_BLOCK, __VA_ARGS__) : kernel(block, __VA_ARGS__))

#define DEFINE_CODEC(name, ID)                                                                               \
    static size_t encode_##name(size_t block, const slw_f32 *x, size_t count, float divisor, uint8_t *codes, \
                                slw_f32 *scales, slw_f32 *residual)                                          \
    {                                                                                                        \
        return SIZED(encode, block, SLW_CODEC_##ID, x, count, divisor, codes, scales, residual);             \
    }                                                                                                        \
    static void decode_##name(size_t block, const uint8_t *codes, const slw_f32 *scales, size_t count,       \
                              const slw_f32 *base, slw_f32 *out)                                             \
    {                                                                                                        \
        SIZED(decode, block, SLW_CODEC_##ID, codes, scales, count, base, out);                               \
    }                                                                                                        \
    static void stream_##name(size_t block, const uint8_t *codes, const void *scales, size_t count,          \
                              slw_f32 *out)                                                                  \
    {                                                                                                        \
        SIZED(stream, block, SLW_CODEC_##ID, codes, scales, count, out);                                     \
    }                                                                                                        \
    static const slw_block_kernels blocks_##name = {encode_##name, decode_##name, stream_##name,             \
                                                    .least_block = GROUP};

VECTOR_SCALED(DEFINE_CODEC)

void NAMED(slw_override_blocks)(slw_kernels *kernels)
{
#define OVERRIDE(name, ID) kernels->blocks[SLW_CODEC_##ID] = &blocks_##name;
    VECTOR_CASTS(OVERRIDE)
    VECTOR_SCALED(OVERRIDE)
}
