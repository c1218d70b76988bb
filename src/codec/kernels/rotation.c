/* Vector kernels of the rotated codecs, for any number of bits. They follow formats/rot.h step by step, and
 * leave to the scalar kernels the blocks that are huge, tiny or not finite. */
#include "codec/kernels/vector.h"

enum { BLOCK = SLW_ROT_BLOCK, VECTORS = BLOCK / LANES };

/* A transform is a long chain of dependent operations. With AVX-512 a block is only four vectors, too few to
 * hide their latency, so the decoder interleaves the transforms of several blocks. */
enum { TOGETHER = LANES == 16 ? 4 : 1 };

typedef uint64_t longs __attribute__((vector_size(4 * LANES)));

#define UNROLLED _Pragma("GCC unroll 16")

/* The sign bits that slw_rot_flip() applies to vector `v` of a block. */
SLW_INLINE ints flips(size_t v)
{
    return (ints)(((words){0} + (uint32_t)(SLW_ROT_SIGNS >> v * LANES)) >> lane_numbers() << 31);
}

SLW_INLINE void transform(floats *block, size_t blocks)
{
    UNROLLED
    for (unsigned level = 0; level < LANE_BITS; level++) {
        floats signs = (floats)(lane_numbers() >> level << 31 | slw_float_bits(1));
        UNROLLED
        for (size_t v = 0; v < blocks * VECTORS; v++)
            block[v] = add_signed(exchange(block[v], 1 << level), block[v], signs);
    }
    UNROLLED
    for (unsigned level = 0; level < 6 - LANE_BITS; level++) {
        UNROLLED
        for (unsigned pair = 0; pair < blocks * VECTORS / 2; pair++) {
            unsigned stride = 1u << level, v = pair + (pair & -stride);
            floats low = block[v], high = block[v + stride];
            block[v] = low + high;
            block[v + stride] = low - high;
        }
    }
}

SLW_INLINE floats join(bool takes_larger, floats a, floats b)
{
    return takes_larger ? (floats)max_int((ints)a, (ints)b) : a + b;
}

/* The steps of slw_rot_fold() that take a block down to one vector. */
SLW_INLINE floats fold_vectors(bool takes_larger, floats terms[VECTORS])
{
    UNROLLED
    for (unsigned level = 6 - LANE_BITS; level-- > 0;) {
        UNROLLED
        for (unsigned v = 0; v < 1u << level; v++)
            terms[v] = join(takes_larger, terms[v], terms[v + (1u << level)]);
    }
    return terms[0];
}

/* The remaining steps of slw_rot_fold(), for LANES blocks at once, given one vector from each. Lane b gets
 * the result of block b. */
SLW_INLINE floats fold_lanes(bool takes_larger, floats blocks[LANES])
{
    UNROLLED
    for (unsigned level = LANE_BITS; level-- > 0;) {
        UNROLLED
        for (unsigned b = 0; b < 1u << level; b++) {
            floats first = blocks[b], second = blocks[b + (1u << level)];
            blocks[b] = join(takes_larger, interleave(first, second, 1 << level),
                             exchange(interleave(second, first, 1 << level), 1 << level));
        }
    }
    return blocks[0];
}

/* Takes one code per byte, packs each eight codes (an octet) into `bits` bytes, and writes those. */
SLW_INLINE void write_narrow_codes(unsigned bits, uint8_t *codes, longs bytes[VECTORS / 4])
{
    UNROLLED
    for (size_t v = 0; v < VECTORS / 4; v++) {
        UNROLLED
        for (unsigned level = 0; level < 3; level++) {
            unsigned used = bits << level, room = 8u << level;
            uint64_t lower = ((UINT64_C(1) << used) - 1) * (UINT64_MAX / (UINT64_MAX >> (64 - 2 * room)));
            bytes[v] = (bytes[v] & lower) | (bytes[v] >> (room - used) & lower << used);
        }
    }
    UNROLLED
    for (size_t octet = 0; octet < BLOCK / 8; octet++) {
        uint64_t word = bytes[octet / (LANES / 2)][octet % (LANES / 2)];
        /* Writing all eight bytes takes a single store, and the next octet overwrites the extra ones. Near
         * the end of the block, only the octet's own bytes are written. */
        memcpy(codes + octet * bits, &word, octet * bits + 8 <= 8 * bits ? 8 : bits);
    }
}

SLW_INLINE void write_codes(unsigned bits, uint8_t *codes, const ints block[VECTORS])
{
    longs bytes[VECTORS / 4];
    UNROLLED
    for (size_t v = 0; v < VECTORS; v += 4)
        if (bits == 8)
            write_bytes(codes + v * LANES, block + v);
        else if (bits == 4)
            write_nibbles(codes + v * LANES / 2, block + v);
        else
            bytes[v / 4] = (longs)pack_bytes(block + v);
    if (bits != 8 && bits != 4)
        write_narrow_codes(bits, codes, bytes);
}

/* Reads one vector of codes from position `i` of a block. Each eight codes come from one 64-bit load, which
 * is moved back if necessary so that it does not read past the block. */
SLW_INLINE ints read_codes(unsigned bits, const uint8_t *codes, unsigned i)
{
    if (bits == 8)
        return read_bytes(codes, i);
    unsigned first = (unsigned)slw_min(i / 8 * bits, 8 * bits - 8);
    unsigned second = (unsigned)slw_min((i / 8 + 1) * bits, 8 * bits - 8);
    words bit = (lane_numbers() + i) * bits - 8 * (first + (lane_numbers() >> 3) * (second - first));
    words pairs = pick_bytes(codes + first, codes + second, (bit >> 3) * 0x101 + 0x100);
    return (ints)(pairs << (32 - bits - (bit & 7))) >> (32 - bits);
}

/* encode_batch() makes two passes, and each prefetches half of a later batch, so that memory is never
 * idle. */
SLW_INLINE void fetch_half(const slw_f32 *half)
{
    UNROLLED
    for (size_t i = 0; i < BLOCK / 2; i += SLW_LINE / sizeof(float))
        slw_fetch_ahead(half + i);
}

/* Writes a block's transform to `y`. `energy` gets its sum of squares and `peak` its largest magnitude, each
 * reduced only as far as one vector. */
SLW_INLINE void measure_block(const slw_f32 *x, floats y[VECTORS], floats *energy, floats *peak)
{
    floats block[VECTORS], squares[VECTORS];
    UNROLLED
    for (size_t v = 0; v < VECTORS; v++)
        block[v] = (floats)((ints)load(x + v * LANES) ^ flips(v));
    transform(block, 1);
    UNROLLED
    for (size_t v = 0; v < VECTORS; v++) {
        y[v] = block[v];
        squares[v] = block[v] * block[v];
        block[v] = (floats)magnitude_bits(block[v]);
    }
    *energy = fold_vectors(false, squares);
    *peak = fold_vectors(true, block);
}

/* Writes a block's codes. Returns the sum of each value times its level, reduced only as far as one
 * vector. */
SLW_INLINE floats quantize_block(unsigned bits, const floats y[VECTORS], float inverse_step, uint8_t *codes)
{
    ints block[VECTORS], half = (ints){0} + (1 << (bits - 1));
    floats products[VECTORS];
    UNROLLED
    for (size_t v = 0; v < VECTORS; v++) {
        block[v] = min_int(max_int(floor_to_int(y[v] * inverse_step), -half), half - 1);
        products[v] = y[v] * (to_floats(block[v]) + 0.5f);
    }
    write_codes(bits, codes, block);
    return fold_vectors(false, products);
}

/* Encodes up to LANES blocks together, so that one vector operation does the square root or division for all
 * of them. */
SLW_INLINE void encode_batch(slw_codec_id id, unsigned bits, const slw_f32 *x, size_t count, uint8_t *codes,
                             slw_u16 *scales)
{
    floats y[LANES][VECTORS], sums[LANES], peaks[LANES];
    for (size_t b = 0; b < count; b++) {
        fetch_half(x + b * BLOCK / 2);
        measure_block(x + b * BLOCK, y[b], &sums[b], &peaks[b]);
    }
    for (size_t b = count; b < LANES; b++)
        sums[b] = peaks[b] = (floats){0};
    floats energy = fold_lanes(false, sums), peak = fold_lanes(true, peaks);
    floats gaussian = square_root(energy) * slw_rot_gaussian_step(bits),
           reaching = peak / slw_rot_top_level(bits);
    ints is_zero = (ints)peak == 0;
    floats inverse_steps = choose(is_zero, (floats){0}, 1 / choose(gaussian < reaching, gaussian, reaching));

    for (size_t b = 0; b < count; b++) {
        fetch_half(x + (count + b) * BLOCK / 2);
        __builtin_prefetch(slw_ahead_of(codes + b * 8 * bits), 1);
        sums[b] = quantize_block(bits, y[b], inverse_steps[b], codes + b * 8 * bits);
    }
    words rounded = (((words)(energy / fold_lanes(false, sums)) + 0x8000) >> 16) + (SLW_ROT_REBIAS - 6 * 128);
    uint16_t stored[LANES];
    write_halves((uint8_t *)stored, rounded & (words)~is_zero & 0xffff);
    memcpy(scales, stored, count * sizeof *stored);

    /* The transform's peak is from 1 to 64 times the input's, so within these limits slw_rot_shift() is 0. */
    ints is_unusual = ~(is_zero | ((peak >= 0x1p-49f) & (peak < 0x1p56f)));
    for (size_t b = largest_lane(-is_unusual) ? 0 : count; b < count; b++)
        if (is_unusual[b])
            slw_kernels_scalar.rotated[id].encode(x + b * BLOCK, 1, codes + b * 8 * bits, scales + b);
}

SLW_INLINE void encode(slw_codec_id id, unsigned bits, const slw_f32 *x, size_t count, uint8_t *codes,
                       slw_u16 *scales)
{
    size_t b = 0;
    for (; b + LANES <= count; b += LANES)
        encode_batch(id, bits, x + b * BLOCK, LANES, codes + b * 8 * bits, scales + b);
    if (b < count)
        encode_batch(id, bits, x + b * BLOCK, count - b, codes + b * 8 * bits, scales + b);
}

typedef enum destination { STORE, ADD, STREAM } destination;

/* Every block's scale must satisfy slw_rot_is_plain(). */
SLW_INLINE void decode_blocks(unsigned bits, destination how, const uint8_t *codes, const slw_u16 *scales,
                              size_t blocks, const slw_f32 *base, slw_f32 *out)
{
    floats values[TOGETHER * VECTORS];
    UNROLLED
    for (unsigned v = 0; v < blocks * VECTORS; v++)
        values[v] = to_floats(read_codes(bits, codes + v / VECTORS * 8 * bits, v % VECTORS * LANES));
    transform(values, blocks);
    UNROLLED
    for (size_t v = 0; v < blocks * VECTORS; v++) {
        /* Each level is its code plus 1/2. The codes were transformed without the halves, whose own transform
         * is 32 at position 0 and zero elsewhere. */
        floats sums = v % VECTORS ? values[v] : values[v] + (floats){BLOCK / 2.0f};
        ints factor = (ints){0} + (int32_t)slw_float_bits(slw_rot_plain_factor(scales[v / VECTORS]));
        values[v] = 0.0f + sums * (floats)(factor ^ flips(v % VECTORS));
    }
    UNROLLED
    for (size_t v = 0; v < blocks * VECTORS; v++) {
        size_t i = v * LANES;
        if (i * bits % (8 * SLW_LINE) == 0)
            slw_fetch_ahead(codes + i * bits / 8);
        if (v % 4 == 0 && how != STREAM)
            claim_group(out + i, 32);
        if (v % 4 == 0 && how == ADD)
            fetch_group(base + i, 32);
        if (how == STREAM)
            stream_floats(out + i, values[v]);
        else
            store(out + i, how == ADD ? canonical(load(base + i) + values[v]) : values[v]);
    }
}

SLW_INLINE void decode(slw_codec_id id, unsigned bits, destination how, const uint8_t *codes,
                       const slw_u16 *scales, size_t count, const slw_f32 *base, slw_f32 *out)
{
    for (size_t b = 0, step; b < count; b += step) {
        const slw_f32 *addend = how == ADD ? base + b * BLOCK : NULL;
        bool are_plain = b + TOGETHER <= count;
        UNROLLED
        for (size_t i = 0; i < TOGETHER; i++)
            are_plain = are_plain && slw_rot_is_plain(scales[b + i]);
        step = are_plain ? TOGETHER : 1;
        if (__builtin_expect(are_plain, 1))
            decode_blocks(bits, how, codes + b * 8 * bits, scales + b, TOGETHER, addend, out + b * BLOCK);
        else if (slw_rot_is_plain(scales[b]))
            decode_blocks(bits, how, codes + b * 8 * bits, scales + b, 1, addend, out + b * BLOCK);
        else
            slw_kernels_scalar.rotated[id].decode(codes + b * 8 * bits, scales + b, 1, addend,
                                                  out + b * BLOCK);
    }
}

#define DEFINE_CODEC(name, ID, bits, ...)                                                                    \
    static void encode_##name(const slw_f32 *x, size_t count, uint8_t *codes, slw_u16 *scales)               \
    {                                                                                                        \
        encode(SLW_CODEC_##ID, bits, x, count, codes, scales);                                               \
    }                                                                                                        \
    static void decode_##name(const uint8_t *codes, const slw_u16 *scales, size_t count,                     \
                              const slw_f32 *base, slw_f32 *out)                                             \
    {                                                                                                        \
        if (base)                                                                                            \
            decode(SLW_CODEC_##ID, bits, ADD, codes, scales, count, base, out);                              \
        else                                                                                                 \
            decode(SLW_CODEC_##ID, bits, STORE, codes, scales, count, NULL, out);                            \
    }                                                                                                        \
    static void stream_##name(size_t block, const uint8_t *codes, const void *scales, size_t count,          \
                              slw_f32 *out)                                                                  \
    {                                                                                                        \
        (void)block;                                                                                         \
        decode(SLW_CODEC_##ID, bits, STREAM, codes, scales, count / BLOCK, NULL, out);                       \
    }                                                                                                        \
    static const slw_block_kernels blocks_##name = {.stream = stream_##name, .least_block = BLOCK};

SLW_CODECS(SLW_SKIP, SLW_SKIP, DEFINE_CODEC, SLW_SKIP)

void NAMED(slw_override_rotation)(slw_kernels *kernels)
{
#define OVERRIDE(name, ID, ...)                                                                              \
    kernels->rotated[SLW_CODEC_##ID] = (slw_rotated_kernels){encode_##name, decode_##name};                  \
    kernels->blocks[SLW_CODEC_##ID] = &blocks_##name;
    SLW_CODECS(SLW_SKIP, SLW_SKIP, OVERRIDE, SLW_SKIP)
}
