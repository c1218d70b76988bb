/* From any dense form to fp32. */
#ifndef SLW_CUDA_KERNELS_DECODE_CUH
#define SLW_CUDA_KERNELS_DECODE_CUH

#include "cuda/kernels/rotated.cuh"

template <typename F> using Codes = Words<F::BITS * SLW_RUN / 8>;

/* Takes the low bits of `code`. */
template <typename F> SLW_DEVICE float decode_code(uint32_t code, float scale)
{
    float value = F::value(code & (~0u >> (32 - F::BITS)));
    return F::IS_SCALED ? __fmul_rn(value, scale) : value;
}

template <typename F> SLW_DEVICE Values decode_codes(const Codes<F> &codes, float scale)
{
    Values values;
    SLW_FOR_RUN (i)
        values.at[i] = decode_code<F>(codes.at[i * F::BITS / 32] >> i * F::BITS % 32, scale);
    return values;
}

/* The values section of one span of a top-k payload. */
SLW_DEVICE slw_dense_view kept_array(const slw_sparse &sparse, uint64_t span)
{
    static_assert(SLW_KEPT_BLOCK == 1 << 8);
    uint8_t *payload = sparse.payload + span * sparse.full.size;
    return {payload, payload + span_layout(sparse, span).scales_at, SLW_KEPT_BLOCK, sparse.form, 8, false};
}

/* Where the code at `offset` in a block starts, in bits. Each block starts on a new byte. */
SLW_DEVICE uint64_t code_bit(const slw_dense_view &array, int bits, uint64_t block, uint64_t offset)
{
    return block * ((array.block * bits + 7) & ~(uint64_t)7) + offset * bits;
}

/* For an expanded top-k term, gives the first kept value at or after `position`. Bit i of `mask` says whether
 * `position + i` was kept, up to the next multiple of 64. Even for a corrupt payload, an entry's mask has at
 * most `end` bits set, so the pointer stays within the array. */
SLW_DEVICE const float *find_kept(const slw_dense_view &array, uint64_t position, uint64_t &mask)
{
    slw_presence presence = ((const slw_presence *)array.data)[position / 64];
    mask = presence.mask >> position % 64;
    return (const float *)array.scales + (presence.end - __popcll(mask));
}

template <typename F> SLW_DEVICE float load_value_as(const slw_dense_view &array, uint64_t position)
{
    if constexpr (F::IS_SCALED) {
        uint64_t block = block_of(array, position);
        uint64_t bit = code_bit(array, F::BITS, block, position - block * array.block);
        return decode_code<F>(array.data[bit / 8] >> bit % 8,
                              __uint_as_float(load_scalar<uint32_t>(array.scales + 4 * block)));
    } else if constexpr (F::BITS == 16) {
        return F::value(load_scalar<uint16_t>(array.data + 2 * position));
    } else {
        return F::value(load_scalar<uint32_t>(array.data + 4 * position));
    }
}

/* The scalar fallback, for any form, block length and alignment. */
SLW_DEVICE float load_value(const slw_dense_view &array, uint64_t position)
{
    if (array.form == SLW_CODEC_FLOAT64)
        return __double2float_rn(__longlong_as_double(load_scalar<uint64_t>(array.data + 8 * position)));
    if (array.form == SLW_FORM_EXPANDED) {
        uint64_t mask;
        const float *kept = find_kept(array, position, mask);
        return mask & 1 ? *kept : 0;
    }
    if (unsigned bits = rotated_bits(array.form))
        return load_rotated_value(array, bits, position);
    float value = 0;
    with_format(array.form, [&](auto format) { value = load_value_as<decltype(format)>(array, position); });
    return value;
}

template <typename F> SLW_DEVICE Values load_whole_run(const slw_dense_view &array, uint64_t position)
{
    uint64_t at = F::BITS >= 8 ? position * (F::BITS / 8) : position * F::BITS / 8;
    float scale = F::IS_SCALED ? ((const float *)array.scales)[block_of(array, position)] : 1;
    return decode_codes<F>(load_words<F::BITS * SLW_RUN / 8>(array.data + at), scale);
}

SLW_DEVICE Values load_expanded_run(const slw_dense_view &array, uint64_t position)
{
    uint64_t mask;
    const float *kept = find_kept(array, position, mask);
    Values values;
    SLW_FOR_RUN (i)
        values.at[i] = mask >> i & 1 ? *kept++ : 0;
    return values;
}

/* Values beyond the run's count are 0. */
SLW_DEVICE Values load_run(const slw_dense_view &array, const Run &run)
{
    Values values = {};
    /* A run must start at a multiple of SLW_RUN, except in a cast, which is the only form
     * without `scales`. */
    if (array.is_regular && run.count == SLW_RUN && (!array.scales || run.position % SLW_RUN == 0)) {
        if (array.form == SLW_FORM_EXPANDED)
            return load_expanded_run(array, run.position);
        if (unsigned bits = rotated_bits(array.form))
            return load_rotated_run(array, bits, run.position);
        with_format(array.form,
                    [&](auto format) { values = load_whole_run<decltype(format)>(array, run.position); });
        return values;
    }

    uint32_t *slot = (uint32_t *)own_slot();
#pragma unroll 1
    for (unsigned i = 0; i < SLW_RUN; i++)
        slot[i] = i < run.count ? __float_as_uint(load_value(array, run.position + i)) : 0;
    SLW_FOR_RUN (i)
        values.at[i] = __uint_as_float(slot[i]);
    return values;
}

SLW_DEVICE Values load_floats(void *data, const Run &run)
{
    return load_run({(uint8_t *)data, nullptr, 0, SLW_CODEC_FLOAT32, 0, is_aligned(data, 4)}, run);
}

#endif
