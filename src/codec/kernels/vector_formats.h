/* The vector form of each cast and scaled codec that has one. Any other codec runs its scalar kernels.
 *
 *     read_NAME(codes, i)                   slw_NAME_value() of one vector, from position i
 *     write_NAME(codes, values)             for a cast: slw_NAME_code() of one vector, whose NaNs must
 *                                           already be canonical
 *     write_NAME(codes, x, scale, written)  for a scaled codec: slw_NAME_code() of a group. `written` gets
 *                                           the values of those codes. The scale must not be subnormal. */
#ifndef SLW_CODEC_KERNELS_VECTOR_FORMATS_H
#define SLW_CODEC_KERNELS_VECTOR_FORMATS_H

#include "codec/kernels/vector.h"

#define VECTOR_CASTS(X) X(float32, FLOAT32) X(float64, FLOAT64) X(float16, FLOAT16) X(bfloat16, BFLOAT16)
#define VECTOR_SCALED(X) X(int8, INT8) X(int4, INT4) X(sign, SIGN) X(fp8, FP8)

SLW_INLINE floats read_float32(const uint8_t *codes, size_t i)
{
    return load((const slw_f32 *)codes + i);
}

SLW_INLINE void write_float32(uint8_t *codes, floats values)
{
    store((slw_f32 *)codes, values);
}

SLW_INLINE floats read_bfloat16(const uint8_t *codes, size_t i)
{
    return (floats)(read_halves(codes, i) << 16);
}

SLW_INLINE void write_bfloat16(uint8_t *codes, floats values)
{
    words bits = (words)values;
    write_halves(codes, (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* The codes need no clamping: only a subnormal scale could put them out of range. */
SLW_INLINE void round_quotients(const floats x[4], float scale, ints group[4], floats written[4])
{
    FOR_VECTORS (v) {
        group[v] = round_to_int(x[v] / scale);
        written[v] = to_floats(group[v]);
    }
}

SLW_INLINE floats read_int8(const uint8_t *codes, size_t i)
{
    return to_floats(read_bytes(codes, i));
}

SLW_INLINE void write_int8(uint8_t *codes, const floats x[4], float scale, floats written[4])
{
    ints group[4];
    round_quotients(x, scale, group, written);
    write_bytes(codes, group);
}

SLW_INLINE floats read_int4(const uint8_t *codes, size_t i)
{
    return to_floats(read_nibbles(codes, i));
}

SLW_INLINE void write_int4(uint8_t *codes, const floats x[4], float scale, floats written[4])
{
    ints group[4];
    round_quotients(x, scale, group, written);
    write_nibbles(codes, group);
}

SLW_INLINE void write_sign(uint8_t *codes, const floats x[4], float scale, floats written[4])
{
    (void)scale;
    ints group[4];
    FOR_VECTORS (v) {
        group[v] = (ints)x[v];
        written[v] = (floats)((group[v] & INT32_MIN) | 0x3f800000);
    }
    memcpy(codes, &(uint64_t){sign_bits(group)}, GROUP / 8);
}

SLW_INLINE floats read_fp8(const uint8_t *codes, size_t i)
{
    return read_bytes_as_float16(codes, i) * 256;
}

SLW_INLINE void write_fp8(uint8_t *codes, const floats x[4], float scale, floats written[4])
{
    ints group[4];
    FOR_VECTORS (v) {
        ints magnitude = magnitude_bits(x[v] / scale), negative = (ints)x[v] >> 31;
        ints power = max_int(magnitude & SLW_INFINITY_BITS, (ints){0} + SLW_FP8_LEAST_NORMAL);
        floats rounder = (floats)(power + SLW_FP8_ROUNDER), sum = (floats)magnitude + rounder;
        group[v] = (((ints)sum + ((ints)sum >> 20)) & 0x7f) | (negative & ~0x7f);
        written[v] = (floats)((ints)(sum - rounder) | (negative & INT32_MIN));
    }
    write_bytes(codes, group);
}

/* The functions below dispatch to those above by a codec id that is a compile-time constant. */

SLW_INLINE size_t bits_of(slw_codec_id id)
{
#define BITS(name, ID, bits, ...) [SLW_CODEC_##ID] = bits,
    static const uint8_t widths[] = {SLW_CODECS(BITS, BITS, SLW_SKIP, SLW_SKIP)[SLW_CODEC_FLOAT64] = 64};
    return widths[id];
}

SLW_INLINE floats read_codes(slw_codec_id id, const uint8_t *codes, size_t i)
{
#define READ(name, ID)                                                                                       \
    if (id == SLW_CODEC_##ID)                                                                                \
        return read_##name(codes, i);
    VECTOR_CASTS(READ)
    VECTOR_SCALED(READ)
    __builtin_unreachable();
}

SLW_INLINE void write_cast(slw_codec_id id, uint8_t *codes, floats values)
{
#define WRITE_CAST(name, ID)                                                                                 \
    if (id == SLW_CODEC_##ID)                                                                                \
        write_##name(codes, canonical(values));
    VECTOR_CASTS(WRITE_CAST)
}

SLW_INLINE void quantize_group(slw_codec_id id, const floats x[4], float scale, uint8_t *codes,
                               floats written[4])
{
#define WRITE_SCALED(name, ID)                                                                               \
    if (id == SLW_CODEC_##ID)                                                                                \
        write_##name(codes, x, scale, written);
    VECTOR_SCALED(WRITE_SCALED)
}

/* Like slw_decode_kernel, for the one group at position `i`. If `scales` is false, the scale is 1. */
SLW_INLINE void decode_group(slw_codec_id id, const uint8_t *codes, bool scales, float scale, bool adds,
                             const slw_f32 *base, slw_f32 *out, size_t i)
{
    fetch_group(codes + i * bits_of(id) / 8, bits_of(id));
    claim_group(out + i, 32);
    if (adds)
        fetch_group(base + i, 32);
    FOR_VECTORS (v) {
        floats values = read_codes(id, codes + i * bits_of(id) / 8, v * LANES);
        values = scales ? values * scale : values;
        store(out + i + v * LANES, adds ? canonical(0.0f + load(base + i + v * LANES) + values) : values);
    }
}

#endif
