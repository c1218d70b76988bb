/* A vector of the widest kind that this file is being compiled for. loops.c and blocks.c are written in it,
 * and the build compiles them once for each instruction set.
 *
 * Arithmetic uses the compiler's operators. Each instruction set's header adds what those cannot say well:
 *
 *     round_to_int, max_int            lane by lane; rounding is to nearest even
 *     canonical                        as slw_canonical()
 *     largest_lane, sum_of_lanes       across a vector; the sum wraps
 *     read_*(codes, i)                 the codes of one vector, from position i
 *     write_*(codes, ...)              those of one vector or, for int8 and int4, of a group
 *     sign_bits                        a bit for each lane of a group
 *     lowest_bit                       the position of a word's lowest set bit, or anything if it has none
 *     stream_floats, stream_line       stores that go past the cache; only x86 has the second
 */
#ifndef SLW_CODEC_KERNELS_VECTOR_H
#define SLW_CODEC_KERNELS_VECTOR_H

#include "codec/kernels/shared.h"

/* NARROWER takes the values after the last whole group. */
#if defined(SLW_VECTOR_AVX512)
#define LANES 16
#define NAMED(prefix) prefix##_avx512
#define NARROWER slw_kernels_avx2
#elif defined(SLW_VECTOR_AVX2)
#define LANES 8
#define NAMED(prefix) prefix##_avx2
#define NARROWER slw_kernels_scalar
#else
#define LANES 4
#define NAMED(prefix) prefix##_neon
#define NARROWER slw_kernels_scalar
#endif

/* Four vectors make a group, whose codes are whole bytes under every codec. */
enum { GROUP = 4 * LANES };

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef floats unaligned_floats SLW_UNALIGNED;

#if LANES == 16
#include "codec/kernels/avx512.h"
#elif LANES == 8
#include "codec/kernels/avx2.h"
#else
#include "codec/kernels/neon.h"
#endif

#define FOR_VECTORS(v)                                                                                       \
    _Pragma("GCC unroll 4") for (size_t v = 0; v < 4; v++) /* NOLINT(bugprone-macro-parentheses) */

SLW_INLINE floats load(const slw_f32 *x)
{
    return *(const unaligned_floats *)x;
}

SLW_INLINE void store(slw_f32 *out, floats values)
{
    *(unaligned_floats *)out = values;
}

/* Fetches ahead of a group that has this many bits a value. */
SLW_INLINE void fetch_group(const void *address, size_t bits)
{
    for (size_t offset = 0; offset < GROUP * bits / 8; offset += SLW_LINE)
        slw_fetch_ahead((const uint8_t *)address + offset);
}

/* The same for output. A peer on this node may have read it last, and has to give the lines up. */
SLW_INLINE void claim_group(const void *address, size_t bits)
{
    for (size_t offset = 0; offset < GROUP * bits / 8; offset += SLW_LINE)
        __builtin_prefetch(slw_ahead_of((const uint8_t *)address + offset), 1);
}

SLW_INLINE ints magnitude_bits(floats values)
{
    return (ints)values & SLW_MAGNITUDE_MASK;
}

SLW_INLINE floats choose(ints mask, floats chosen, floats other)
{
    return (floats)(((ints)chosen & mask) | ((ints)other & ~mask));
}

SLW_INLINE floats to_floats(ints values)
{
    return __builtin_convertvector(values, floats);
}

SLW_INLINE uint32_t largest_of_vectors(const ints group[4])
{
    return largest_lane(max_int(max_int(group[0], group[1]), max_int(group[2], group[3])));
}

/* `count` is a multiple of GROUP. */
SLW_INLINE uint32_t largest_of_groups(const slw_f32 *x, size_t count)
{
    ints most[4] = {0};
    for (size_t i = 0; i < count; i += GROUP)
        FOR_VECTORS (v)
            most[v] = max_int(most[v], magnitude_bits(load(x + i + v * LANES)));
    return largest_of_vectors(most);
}

/* `count` is a multiple of GROUP up to 256, so that the sum has 32 bits. */
SLW_INLINE uint32_t units_of_groups(const slw_f32 *x, size_t count, float reciprocal)
{
    words units = {0};
    for (size_t i = 0; i < count; i += GROUP)
        FOR_VECTORS (v)
            units += (words)round_to_int((floats)magnitude_bits(load(x + i + v * LANES)) * reciprocal);
    return sum_of_lanes(units);
}

SLW_INLINE size_t bits_of(slw_codec_id id)
{
    return id == SLW_CODEC_FLOAT64   ? 64
           : id == SLW_CODEC_FLOAT32 ? 32
           : id < SLW_CODEC_INT8     ? 16
           : id == SLW_CODEC_INT8    ? 8
           : id == SLW_CODEC_INT4    ? 4
                                     : 1;
}

SLW_INLINE floats read_codes(slw_codec_id id, const uint8_t *codes, size_t i)
{
    switch (id) {
    case SLW_CODEC_FLOAT32:
        return load((const slw_f32 *)codes + i);
    case SLW_CODEC_FLOAT64:
        return read_float64(codes, i);
    case SLW_CODEC_FLOAT16:
        return read_float16(codes, i);
    case SLW_CODEC_BFLOAT16:
        return (floats)(read_halves(codes, i) << 16);
    case SLW_CODEC_INT8:
        return to_floats(read_int8(codes, i));
    case SLW_CODEC_INT4:
        return to_floats(read_int4(codes, i));
    default:
        return read_sign(codes, i);
    }
}

/* As a decode kernel, on one group. Without `scales`, the scale is 1. */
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

/* Writes a group's codes under a codec with blocks, and gives them as floats. The scale is not subnormal, so
 * no code needs a clamp. */
SLW_INLINE void quantize_group(slw_codec_id id, const floats x[4], float scale, uint8_t *codes,
                               floats written[4])
{
    ints group[4];
    FOR_VECTORS (v) {
        group[v] = id == SLW_CODEC_SIGN ? (ints)x[v] : round_to_int(x[v] / scale);
        written[v] =
            id == SLW_CODEC_SIGN ? (floats)((group[v] & INT32_MIN) | 0x3f800000) : to_floats(group[v]);
    }
    if (id == SLW_CODEC_INT8)
        write_int8(codes, group);
    else if (id == SLW_CODEC_INT4)
        write_int4(codes, group);
    else
        memcpy(codes, &(uint64_t){sign_bits(group)}, GROUP / 8);
}

#endif
