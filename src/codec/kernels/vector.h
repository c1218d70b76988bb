/* Portable vector types, as wide as the instruction set being compiled for allows. loops.c, blocks.c and
 * rotation.c are written with them, and the build compiles those files once for each instruction set.
 *
 * Arithmetic uses the compiler's operators. Each instruction set's header adds what those cannot express
 * well:
 *
 *     round_to_int, floor_to_int     lane by lane; the first rounds to nearest even
 *     min_int, max_int, square_root  lane by lane
 *     add_signed(a, b, signs)        a + b * signs, where each sign is 1 or -1
 *     canonical                      as slw_canonical()
 *     lane_numbers                   0, 1, 2 and so on
 *     exchange(values, stride)       lane i gets lane i ^ stride
 *     interleave(a, b, stride)       lane i comes from b if i & stride, and otherwise from a
 *     largest_lane, sum_of_lanes     across a vector; the sum wraps
 *     read_*(codes, i)               reads the codes of one vector, from position i
 *     read_bytes_as_float16          makes an fp16 of each byte: the sign goes to bit 15, and the other
 *                                    seven bits to bits 7 to 13
 *     pick_bytes(first, second, at)  a byte shuffle; lanes 0 to 7 pick from the eight bytes at `first`, and
 *                                    later lanes from the eight at `second`
 *     write_*(codes, ...)            writes the codes of one vector or, for bytes and nibbles, of a group
 *     sign_bits                      a bit for each lane of a group
 *     lowest_bit                     the position of a word's lowest set bit; unspecified if it has none
 *     stream_floats, stream_line     non-temporal stores; only x86 has the second */
#ifndef SLW_CODEC_KERNELS_VECTOR_H
#define SLW_CODEC_KERNELS_VECTOR_H

#include "codec/kernels/shared.h"

/* NARROWER is the kernel table that handles the values left over after the last whole group. */
#if defined(SLW_VECTOR_AVX512)
#define LANES 16
#define LANE_BITS 4
#define NAMED(prefix) prefix##_avx512
#define NARROWER slw_kernels_avx2
#elif defined(SLW_VECTOR_AVX2)
#define LANES 8
#define LANE_BITS 3
#define NAMED(prefix) prefix##_avx2
#define NARROWER slw_kernels_scalar
#else
#define LANES 4
#define LANE_BITS 2
#define NAMED(prefix) prefix##_neon
#define NARROWER slw_kernels_scalar
#endif

/* A group is four vectors. Its codes fill a whole number of bytes in every codec. */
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

/* Prefetches one group's worth of data, a tile ahead of `address`. `bits` is the size of one value. */
SLW_INLINE void fetch_group(const void *address, size_t bits)
{
    for (size_t offset = 0; offset < GROUP * bits / 8; offset += SLW_LINE)
        slw_fetch_ahead((const uint8_t *)address + offset);
}

/* The same for output, with a prefetch for writing. Another process on this node may have read these cache
 * lines last, and taking ownership of them takes time. */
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

/* `count` is a multiple of GROUP and at most 256, so that the sum fits in 32 bits. */
SLW_INLINE uint32_t units_of_groups(const slw_f32 *x, size_t count, float reciprocal)
{
    words units = {0};
    for (size_t i = 0; i < count; i += GROUP)
        FOR_VECTORS (v)
            units += (words)round_to_int((floats)magnitude_bits(load(x + i + v * LANES)) * reciprocal);
    return sum_of_lanes(units);
}

#endif
