/* From any dense form to fp32. */
#ifndef SLW_CUDA_KERNELS_DECODE_CUH
#define SLW_CUDA_KERNELS_DECODE_CUH

#include <cuda_fp16.h>

#include "cuda/kernels/memory.cuh"

#define SLW_FOR_RUN(i) _Pragma("unroll") for (int i = 0; i < SLW_RUN; i++)

/* The values of one thread's run. */
struct Values {
    float at[SLW_RUN];
};

/* Where they lie. `count` may be anything from 0 to SLW_RUN. */
struct Run {
    uint64_t position;
    unsigned count;
    bool warp_is_full;
};

constexpr uint32_t SIGN_BIT = 0x80000000, INFINITY_BITS = 0x7f800000, NAN_BITS = 0x7fc00000;

SLW_DEVICE uint32_t magnitude_bits(float value)
{
    return __float_as_uint(value) & ~SIGN_BIT;
}

SLW_DEVICE bool is_finite(float value)
{
    return magnitude_bits(value) < INFINITY_BITS;
}

SLW_HOST_DEVICE bool has_scales(unsigned form)
{
    return form == SLW_FORM_INT8 || form == SLW_FORM_INT4 || form == SLW_FORM_SIGN;
}

SLW_DEVICE constexpr int bits_of(unsigned form)
{
    return form == SLW_FORM_FLOAT64   ? 64
           : form == SLW_FORM_FLOAT32 ? 32
           : form == SLW_FORM_INT8    ? 8
           : form == SLW_FORM_INT4    ? 4
           : form == SLW_FORM_SIGN    ? 1
                                      : 16;
}

template <slw_form FORM> using Codes = Words<bits_of(FORM) * SLW_RUN / 8>;

/* Takes the low bits of `code`. */
template <slw_form FORM> SLW_DEVICE float decode_code(uint32_t code, float scale)
{
    if constexpr (FORM == SLW_FORM_FLOAT32) {
        return __uint_as_float(code);
    } else if constexpr (FORM == SLW_FORM_FLOAT16) {
        return __half2float(__ushort_as_half((uint16_t)code));
    } else if constexpr (FORM == SLW_FORM_BFLOAT16) {
        return __uint_as_float(code << 16);
    } else if constexpr (FORM == SLW_FORM_SIGN) {
        return __uint_as_float(__float_as_uint(scale) ^ code << 31);
    } else {
        /* The biased code becomes the low bits of 2^23.
         * An int-to-float conversion has an eighth of the rate. */
        constexpr uint32_t BIAS = 1u << (bits_of(FORM) - 1);
        float biased = __uint_as_float((code & (2 * BIAS - 1)) ^ (0x4b000000 | BIAS));
        return __fmul_rn(__fsub_rn(biased, 0x1p23f + BIAS), scale);
    }
}

template <slw_form FORM> SLW_DEVICE Values decode_codes(const Codes<FORM> &codes, float scale)
{
    constexpr int BITS = bits_of(FORM);
    Values values;
    SLW_FOR_RUN (i)
        values.at[i] = decode_code<FORM>(codes.at[i * BITS / 32] >> i * BITS % 32, scale);
    return values;
}

SLW_DEVICE uint64_t block_of(const slw_array &array, uint64_t position)
{
    return array.block_shift ? position >> array.block_shift : position / array.block;
}

/* The values section of one span of a top-k payload. */
SLW_DEVICE slw_array kept_array(const slw_sparse &sparse, uint64_t span)
{
    static_assert(SLW_KEPT_BLOCK == 1 << 8);
    uint8_t *payload = sparse.payload + span * sparse.full.size;
    return {payload, payload + span_layout(sparse, span).scales_at, SLW_KEPT_BLOCK, sparse.form, 8, false};
}

/* Where the code at `offset` in a block starts, in bits. Each block starts on a new byte. */
SLW_DEVICE uint64_t code_bit(const slw_array &array, int bits, uint64_t block, uint64_t offset)
{
    return block * ((array.block * bits + 7) & ~(uint64_t)7) + offset * bits;
}

/* The kept values from `position` on, and which of the following positions they belong to. However damaged
 * the payload was, no more bits are set in a mask than its `end`. */
SLW_DEVICE const float *find_kept(const slw_array &array, uint64_t position, uint64_t &mask)
{
    slw_presence presence = ((const slw_presence *)array.data)[position / 64];
    mask = presence.mask >> position % 64;
    return (const float *)array.scales + (presence.end - __popcll(mask));
}

/* The slow way, which takes any form, block and alignment. */
SLW_DEVICE float load_value(const slw_array &array, uint64_t position)
{
    switch (array.form) {
    case SLW_FORM_FLOAT32:
        return __uint_as_float(load_scalar<uint32_t>(array.data + 4 * position));
    case SLW_FORM_FLOAT16:
    case SLW_FORM_BFLOAT16: {
        uint32_t code = load_scalar<uint16_t>(array.data + 2 * position);
        return array.form == SLW_FORM_FLOAT16 ? decode_code<SLW_FORM_FLOAT16>(code, 1)
                                              : decode_code<SLW_FORM_BFLOAT16>(code, 1);
    }
    case SLW_FORM_FLOAT64:
        return __double2float_rn(__longlong_as_double(load_scalar<uint64_t>(array.data + 8 * position)));
    case SLW_FORM_EXPANDED: {
        uint64_t mask;
        const float *kept = find_kept(array, position, mask);
        return mask & 1 ? *kept : 0;
    }
    default: {
        uint64_t block = block_of(array, position);
        uint64_t bit = code_bit(array, bits_of(array.form), block, position - block * array.block);
        uint32_t code = array.data[bit / 8] >> bit % 8;
        float scale = __uint_as_float(load_scalar<uint32_t>(array.scales + 4 * block));
        return array.form == SLW_FORM_INT8   ? decode_code<SLW_FORM_INT8>(code, scale)
               : array.form == SLW_FORM_INT4 ? decode_code<SLW_FORM_INT4>(code, scale)
                                             : decode_code<SLW_FORM_SIGN>(code, scale);
    }
    }
}

template <slw_form FORM> SLW_DEVICE Values load_whole_run(const uint8_t *data, uint64_t position, float scale)
{
    constexpr int BITS = bits_of(FORM);
    uint64_t at = BITS >= 8 ? position * (BITS / 8) : position * BITS / 8;
    return decode_codes<FORM>(load_words<BITS * SLW_RUN / 8>(data + at), scale);
}

SLW_DEVICE Values load_expanded_run(const slw_array &array, uint64_t position)
{
    uint64_t mask;
    const float *kept = find_kept(array, position, mask);
    Values values;
    SLW_FOR_RUN (i)
        values.at[i] = mask >> i & 1 ? *kept++ : 0;
    return values;
}

/* Values beyond the run's count are 0. */
SLW_DEVICE Values load_run(const slw_array &array, const Run &run)
{
    if (array.is_regular && run.count == SLW_RUN) {
        if (array.form == SLW_FORM_FLOAT32)
            return load_whole_run<SLW_FORM_FLOAT32>(array.data, run.position, 1);
        if (array.form == SLW_FORM_BFLOAT16)
            return load_whole_run<SLW_FORM_BFLOAT16>(array.data, run.position, 1);
        if (array.form == SLW_FORM_FLOAT16)
            return load_whole_run<SLW_FORM_FLOAT16>(array.data, run.position, 1);
        if (run.position % SLW_RUN == 0) {
            if (array.form == SLW_FORM_EXPANDED)
                return load_expanded_run(array, run.position);
            float scale = ((const float *)array.scales)[block_of(array, run.position)];
            if (array.form == SLW_FORM_INT8)
                return load_whole_run<SLW_FORM_INT8>(array.data, run.position, scale);
            if (array.form == SLW_FORM_INT4)
                return load_whole_run<SLW_FORM_INT4>(array.data, run.position, scale);
            return load_whole_run<SLW_FORM_SIGN>(array.data, run.position, scale);
        }
    }

    uint32_t *slot = (uint32_t *)own_slot();
#pragma unroll 1
    for (unsigned i = 0; i < SLW_RUN; i++)
        slot[i] = i < run.count ? __float_as_uint(load_value(array, run.position + i)) : 0;
    Values values;
    SLW_FOR_RUN (i)
        values.at[i] = __uint_as_float(slot[i]);
    return values;
}

SLW_DEVICE Values load_floats(void *data, const Run &run)
{
    return load_run({(uint8_t *)data, nullptr, 0, SLW_FORM_FLOAT32, 0, is_aligned(data, 4)}, run);
}

#endif
