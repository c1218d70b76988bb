/* From fp32 to any dense form. */
#ifndef SLW_CUDA_KERNELS_ENCODE_CUH
#define SLW_CUDA_KERNELS_ENCODE_CUH

#include "cuda/kernels/decode.cuh"

/* The peak's ulp (unit in the last place) is 2 to this power. */
SLW_DEVICE int unit_exponent(uint32_t peak)
{
    return larger((int)(peak >> 23), 1) - 150;
}

/* The sum of the magnitudes, in ulps of the block's peak. */
SLW_DEVICE uint32_t magnitude_of(const Values &values, uint32_t peak)
{
    if (peak >= SLW_INFINITY_BITS)
        return 0;
    /* The multiplier may be as large as 2^149, which overflows a float, so it is applied as two factors. */
    int exponent = -unit_exponent(peak);
    float first = __uint_as_float((127 + exponent / 2) << 23);
    float second = __uint_as_float((127 + exponent - exponent / 2) << 23);
    uint32_t sum = 0;
    SLW_FOR_RUN (i)
        sum += __float2int_rn(__fmul_rn(__fmul_rn(fabsf(values.at[i]), first), second));
    return sum;
}

/* `magnitude` is the block's sum of magnitude_of(). It is used only if needs_units(form). */
SLW_DEVICE float scale_of(unsigned form, uint32_t peak, uint64_t magnitude, uint64_t count)
{
    float scale = __uint_as_float(SLW_NAN_BITS);
    if (peak < SLW_INFINITY_BITS)
        with_format(form, [&](auto format) {
            if constexpr (decltype(format)::IS_SCALED)
                scale = format.scale({larger<uint64_t>(count, 1), __uint_as_float(peak), magnitude});
        });
    return scale;
}

/* Divides by `scale`, correctly rounded: each product with the rounded reciprocal is corrected by its exact
 * remainder (Markstein's method). A quotient below 2^-20 may be inexact, and a zero may lose its sign. */
SLW_DEVICE Values divide_by_scale(Values values, float scale)
{
    /* Rescale an extreme scale, so that its reciprocal is a normal float and the remainders that matter do
     * not underflow. */
    if (scale < 0x1p-60f || scale > 0x1p126f) {
        float factor = scale < 1 ? 0x1p90f : 0x1p-2f;
        scale = __fmul_rn(scale, factor);
        SLW_FOR_RUN (i)
            values.at[i] = __fmul_rn(values.at[i], factor);
    }
    float reciprocal = __frcp_rn(scale);
    SLW_FOR_RUN (i) {
        float estimate = __fmul_rn(values.at[i], reciprocal);
        values.at[i] = __fmaf_rn(__fmaf_rn(-estimate, scale, values.at[i]), reciprocal, estimate);
    }
    return values;
}

SLW_DEVICE uint64_t encode_double(double value)
{
    return value != value ? 0x7ff8000000000000 : (uint64_t)__double_as_longlong(value);
}

template <typename F> SLW_DEVICE Codes<F> encode_values(const Values &values, float scale)
{
    Codes<F> codes = {};
    if constexpr (!F::IS_SCALED) {
        SLW_FOR_RUN (i)
            codes.at[i * F::BITS / 32] |= F::code(values.at[i]) << i * F::BITS % 32;
    } else if (scale == scale) {
        Values quotients = divide_by_scale(values, scale);
        SLW_FOR_RUN (i)
            codes.at[i * F::BITS / 32] |= F::code(values.at[i], quotients.at[i]) << i * F::BITS % 32;
    }
    return codes;
}

/* A run's place in an output: its block, and its offset in that. */
struct Place {
    uint64_t block, offset;
};

/* After the last run, it also zeroes the padding up to `array.scales`, if that is set. */
template <typename F>
SLW_DEVICE void store_as(const slw_dense_view &array, const Run &run, const Place &place, bool is_last,
                         float scale, bool decodes, Values &values)
{
    constexpr int BITS = F::BITS;
    Codes<F> codes = encode_values<F>(values, scale);
    uint8_t *to = array.data + code_bit(array, BITS, place.block, place.offset) / 8;
    unsigned size = (run.count * BITS + 7) / 8;
    store_words(to, codes, size, run.warp_is_full);
    if (BITS < 32 && is_last && array.scales) {
#pragma unroll 1
        for (to += size; to < array.scales; to++)
            *to = 0;
    }
    if (decodes && BITS < 32)
        values = decode_codes<F>(codes, scale);
}

SLW_DEVICE void store_doubles(uint8_t *data, const Run &run, const Values &values)
{
    uint32_t *slot = (uint32_t *)own_slot();
    SLW_FOR_RUN (i)
        slot[i] = __float_as_uint(values.at[i]);
#pragma unroll 1
    for (unsigned i = 0; i < run.count; i++)
        store_scalar(data + 8 * (run.position + i), encode_double(__uint_as_float(slot[i])));
}

/* Stores the run's codes and its block's scale. If `decodes`, `values` become what a reader will get. */
SLW_DEVICE void store_run(const slw_dense_view &array, const Run &run, const Place &place, bool is_last,
                          float scale, bool decodes, Values &values)
{
    if (run.count == 0)
        return;
    if (is_scaled(array.form) && place.offset == 0)
        store_scalar(array.scales + 4 * place.block, __float_as_uint(scale));
    if (array.form == SLW_CODEC_FLOAT64)
        return store_doubles(array.data, run, values);
    with_format(array.form, [&](auto format) {
        store_as<decltype(format)>(array, run, place, is_last, scale, decodes, values);
    });
}

SLW_DEVICE void store_floats(void *data, const Run &run, const Values &values)
{
    Codes<Format<SLW_CODEC_FLOAT32>> words;
    SLW_FOR_RUN (i)
        words.at[i] = __float_as_uint(values.at[i]);
    store_words((uint8_t *)data + 4 * run.position, words, 4 * run.count, run.warp_is_full);
}

#endif
