/* The rotated codecs. A block is four runs, which four neighbouring threads encode together. Each thread
 * decodes its run without help from the others, because threads are assigned by the output's blocks, which
 * need not line up with a term's. */
#ifndef SLW_CUDA_KERNELS_ROTATED_CUH
#define SLW_CUDA_KERNELS_ROTATED_CUH

#include "cuda/kernels/run.cuh"

constexpr unsigned ROTATED_SHIFT = 2, ROTATED_LANES = 1 << ROTATED_SHIFT;
static_assert(ROTATED_LANES * SLW_RUN == SLW_ROT_BLOCK);

SLW_DEVICE uint64_t blocks_in_row(const slw_dense_view &array)
{
    return (array.block + SLW_ROT_BLOCK - 1) / SLW_ROT_BLOCK;
}

/* One block of a payload, and a position in it. */
struct RotatedPlace {
    const uint8_t *codes;
    uint32_t scale;
    unsigned offset;
};

SLW_DEVICE uint64_t rotated_block_of(const slw_dense_view &array, uint64_t position, unsigned &offset)
{
    uint64_t row = block_of(array, position), within = position - row * array.block;
    offset = (unsigned)(within % SLW_ROT_BLOCK);
    return row * blocks_in_row(array) + within / SLW_ROT_BLOCK;
}

SLW_DEVICE RotatedPlace find_rotated(const slw_dense_view &array, unsigned bits, uint64_t position)
{
    unsigned offset;
    uint64_t block = rotated_block_of(array, position, offset);
    return {array.data + block * (8 * bits), load_scalar<uint16_t>(array.scales + 2 * block), offset};
}

SLW_DEVICE float negated_if_odd(float value, unsigned ones)
{
    return __uint_as_float(__float_as_uint(value) ^ (unsigned)__popc(ones) << 31);
}

/* The scalar fallback, for any alignment. Sums of levels are exact, so they may be added in any order. */
SLW_DEVICE float load_rotated_value(const slw_dense_view &array, unsigned bits, uint64_t position)
{
    RotatedPlace place = find_rotated(array, bits, position);
    float sum = 0;
#pragma unroll 1
    for (unsigned i = 0; i < SLW_ROT_BLOCK; i++) {
        unsigned bit = i * bits, pair = place.codes[bit / 8] | place.codes[(bit + bits - 1) / 8] << 8;
        sum += negated_if_odd(slw_rot_level(bits, pair >> bit % 8), i & place.offset);
    }
    return slw_rot_value(slw_rot_flip(sum, place.offset), place.scale);
}

/* Loads the eight codes that start `at` bytes into `words`. They take `bits` bytes, in at most two words. */
SLW_DEVICE uint64_t load_octet(const uint32_t *words, unsigned at, unsigned bits)
{
#define SLW_FITS_TWO_WORDS(name, ID, bits, ...)                                                              \
    static_assert((bits) != 7, "seven bytes can span three words");
    SLW_CODECS(SLW_SKIP, SLW_SKIP, SLW_FITS_TWO_WORDS, SLW_SKIP)
    __builtin_assume(__isGlobal(words));
    return (words[at / 4] | (uint64_t)words[(at + bits - 1) / 4] << 32) >> 8 * (at % 4);
}

SLW_DEVICE Values scale_rotated(Values values, unsigned offset, uint32_t scale)
{
    SLW_FOR_RUN (i)
        values.at[i] = slw_rot_value(slw_rot_flip(values.at[i], offset + i), scale);
    return values;
}

/* The array is regular, and the position a multiple of SLW_RUN. */
SLW_DEVICE Values load_rotated_run(const slw_dense_view &array, unsigned bits, uint64_t position)
{
    RotatedPlace place = find_rotated(array, bits, position);
    Values values = {};
#pragma unroll 1
    for (unsigned first = 0; first < SLW_ROT_BLOCK; first += SLW_RUN) {
        uint64_t octet = 0;
        SLW_FOR_RUN (i) {
            octet = i % 8 ? octet >> bits
                          : load_octet((const uint32_t *)place.codes, (first + i) / 8 * bits, bits);
            values.at[i] += negated_if_odd(slw_rot_level(bits, (uint32_t)octet), first & place.offset);
        }
    }
    slw_rot_transform(values.at, SLW_RUN);
    return scale_rotated(values, place.offset, place.scale);
}

/* This function, fold_block() and store_rotated() use shuffles, so every lane of the warp must call them. */
SLW_DEVICE void transform_block(Values &values)
{
    slw_rot_transform(values.at, SLW_RUN);
#pragma unroll 1
    for (unsigned step = 1; step < ROTATED_LANES; step *= 2) {
        SLW_FOR_RUN (i)
            values.at[i] =
                __shfl_xor_sync(ALL_LANES, values.at[i], step) + negated_if_odd(values.at[i], lane() & step);
    }
}

/* Sums a block's 64 terms in the order of slw_rot_fold(). term(i) is the i-th of this thread's 16. */
template <typename Term> SLW_DEVICE float fold_block(Term term)
{
    Values terms;
    SLW_FOR_RUN (i) {
        float own = term(i), pair = own + __shfl_xor_sync(ALL_LANES, own, 2);
        terms.at[i] = pair + __shfl_xor_sync(ALL_LANES, pair, 1);
    }
    return slw_rot_fold(terms.at, SLW_RUN);
}

SLW_DEVICE void store_octet(uint8_t *to, uint64_t octet, unsigned bits)
{
    if (bits == 8)
        return store_scalar(to, octet);
    if (bits == 4)
        return store_scalar(to, (uint32_t)octet);
#pragma unroll 1
    for (unsigned i = 0; i < bits; i++, octet >>= 8)
        to[i] = (uint8_t)octet;
}

/* Encodes this thread's run of `block`, which is stored if it `exists`. If `decodes`, `values` become what a
 * reader will get. */
SLW_DEVICE void store_rotated(const slw_dense_view &array, unsigned bits, uint64_t block, bool exists,
                              bool decodes, Values &values)
{
    unsigned offset = lane() % ROTATED_LANES * SLW_RUN;
    float largest = __uint_as_float(group_max(peak_of(values), ROTATED_SHIFT));
    bool is_finite = slw_is_finite(largest);
    int shift = slw_rot_shift(largest);
    SLW_FOR_RUN (i)
        values.at[i] = is_finite ? slw_rot_flip(values.at[i] * slw_power_of_two(shift), offset + i) : 0;
    transform_block(values);
    float energy = fold_block([&](int i) { return values.at[i] * values.at[i]; });
    float peak = __uint_as_float(group_max(peak_of(values), ROTATED_SHIFT));
    float inverse_step = slw_rot_inverse_step(bits, energy, peak);

    uint64_t octets[2] = {};
    SLW_FOR_RUN (i)
        octets[i / 8] |= (uint64_t)slw_rot_code(bits, values.at[i], inverse_step) << i % 8 * bits;
    auto level = [&](int i) { return slw_rot_level(bits, (uint32_t)(octets[i / 8] >> i % 8 * bits)); };
    float product = fold_block([&](int i) { return values.at[i] * level(i); });
    uint16_t scale = is_finite ? slw_rot_scale(energy, product, shift) : uint16_t{SLW_ROT_NAN};
    if (exists) {
        uint8_t *to = array.data + block * (8 * bits) + offset / 8 * bits;
        store_octet(to, octets[0], bits);
        store_octet(to + bits, octets[1], bits);
        if (offset == 0)
            store_scalar(array.scales + 2 * block, scale);
    }
    if (!decodes)
        return;
    SLW_FOR_RUN (i)
        values.at[i] = level(i);
    transform_block(values);
    values = scale_rotated(values, offset, scale);
}

#endif
