/* From fp32 to any dense form. */
#ifndef SLW_CUDA_KERNELS_ENCODE_CUH
#define SLW_CUDA_KERNELS_ENCODE_CUH

#include "cuda/kernels/decode.cuh"

/* The bits of the largest magnitude. NaN is above infinity. */
SLW_DEVICE uint32_t peak_of(const Values &values)
{
    uint32_t peak = 0;
    SLW_FOR_RUN (i)
        peak = larger(peak, magnitude_bits(values.at[i]));
    return peak;
}

/* The last place of the peak is 2 to this power. */
SLW_DEVICE int unit_exponent(uint32_t peak)
{
    return larger((int)(peak >> 23), 1) - 150;
}

/* The sum of the magnitudes, in last places of the block's peak. */
SLW_DEVICE uint32_t magnitude_of(const Values &values, uint32_t peak)
{
    if (peak >= INFINITY_BITS)
        return 0;
    /* Two factors, since their product may be as large as 2^149. */
    int exponent = -unit_exponent(peak);
    float first = __uint_as_float((127 + exponent / 2) << 23);
    float second = __uint_as_float((127 + exponent - exponent / 2) << 23);
    uint32_t sum = 0;
    SLW_FOR_RUN (i)
        sum += __float2int_rn(__fmul_rn(__fmul_rn(fabsf(values.at[i]), first), second));
    return sum;
}

/* `magnitude` and `count` matter only to signs. */
SLW_DEVICE float scale_of(unsigned form, uint32_t peak, uint64_t magnitude, uint64_t count)
{
    if (peak >= INFINITY_BITS)
        return __uint_as_float(NAN_BITS);
    if (form == SLW_FORM_SIGN) {
        double unit = __longlong_as_double((long long)(1023 + unit_exponent(peak)) << 52);
        return __double2float_rn(
            __dmul_rn(__ddiv_rn((double)magnitude, (double)larger<uint64_t>(count, 1)), unit));
    }
    if (peak == 0)
        return 1;
    float limit = form == SLW_FORM_INT8 ? 127 : 7, scale = __fdiv_rn(__uint_as_float(peak), limit);
    if (scale == 0)
        return __uint_as_float(1);
    return is_finite(__fmul_rn(limit, scale)) ? scale : __uint_as_float(__float_as_uint(scale) - 1);
}

/* Divides by `scale`, correctly rounded: each product with the rounded reciprocal is corrected by its exact
 * remainder (Markstein's method). The quotients round to integers within the limit. */
SLW_DEVICE Values divide_by_scale(Values values, float scale, float limit)
{
    /* Scaled up, a tiny scale has a finite reciprocal, and no remainder underflows unless its quotient is far
     * below 1/2. Only such a scale can be so coarse that quotients pass the limit. */
    if (scale < 0x1p-60f) {
        scale = __fmul_rn(scale, 0x1p64f);
        float most = __fmul_rn(limit, scale);
        SLW_FOR_RUN (i)
            values.at[i] = fminf(fmaxf(__fmul_rn(values.at[i], 0x1p64f), -most), most);
    }
    float reciprocal = __frcp_rn(scale);
    SLW_FOR_RUN (i) {
        float estimate = __fmul_rn(values.at[i], reciprocal);
        values.at[i] = __fmaf_rn(__fmaf_rn(-estimate, scale, values.at[i]), reciprocal, estimate);
    }
    return values;
}

template <slw_form FORM> SLW_DEVICE uint32_t encode_cast(float value)
{
    uint32_t bits = __float_as_uint(value);
    if constexpr (FORM == SLW_FORM_FLOAT32)
        return value != value ? NAN_BITS : bits;
    else if constexpr (FORM == SLW_FORM_FLOAT16)
        return value != value ? 0x7e00 : __half_as_ushort(__float2half_rn(value));
    else
        return value != value ? NAN_BITS >> 16 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

SLW_DEVICE uint64_t encode_double(double value)
{
    return value != value ? 0x7ff8000000000000 : (uint64_t)__double_as_longlong(value);
}

template <slw_form FORM> SLW_DEVICE Codes<FORM> encode_values(const Values &values, float scale)
{
    constexpr int BITS = bits_of(FORM);
    Codes<FORM> codes = {};
    if constexpr (BITS >= 16) {
        SLW_FOR_RUN (i)
            codes.at[i * BITS / 32] |= encode_cast<FORM>(values.at[i]) << i * BITS % 32;
    } else if (scale != scale) {
        return codes;
    } else if constexpr (FORM == SLW_FORM_SIGN) {
        SLW_FOR_RUN (i)
            codes.at[0] |= __float_as_uint(values.at[i]) >> 31 << i;
    } else {
        Values quotients = divide_by_scale(values, scale, (1 << (BITS - 1)) - 1);
        SLW_FOR_RUN (i) {
            /* Adding 1.5 * 2^23 rounds to an integer, and leaves its two's complement in the low bits. */
            float rounded = __fadd_rn(quotients.at[i], 0x1.8p23f);
            codes.at[i * BITS / 32] |= (__float_as_uint(rounded) & ((1 << BITS) - 1)) << i * BITS % 32;
        }
    }
    return codes;
}

/* A run's place in an output: its block, and its offset in that. */
struct Place {
    uint64_t block, offset;
};

/* The last run is followed by padding up to `array.scales`, if that is set. */
template <slw_form FORM>
SLW_DEVICE void store_as(const slw_array &array, const Run &run, const Place &place, bool is_last,
                         float scale, bool decodes, Values &values)
{
    constexpr int BITS = bits_of(FORM);
    Codes<FORM> codes = encode_values<FORM>(values, scale);
    uint8_t *to = array.data + code_bit(array, BITS, place.block, place.offset) / 8;
    unsigned size = (run.count * BITS + 7) / 8;
    store_words(to, codes, size, run.warp_is_full);
    if (BITS < 32 && is_last && array.scales) {
#pragma unroll 1
        for (to += size; to < array.scales; to++)
            *to = 0;
    }
    if (decodes)
        values = decode_codes<FORM>(codes, scale);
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
SLW_DEVICE void store_run(const slw_array &array, const Run &run, const Place &place, bool is_last,
                          float scale, bool decodes, Values &values)
{
    if (run.count == 0)
        return;
    if (has_scales(array.form) && place.offset == 0)
        store_scalar(array.scales + 4 * place.block, __float_as_uint(scale));
    switch (array.form) {
    case SLW_FORM_FLOAT32:
        return store_as<SLW_FORM_FLOAT32>(array, run, place, is_last, scale, false, values);
    case SLW_FORM_FLOAT16:
        return store_as<SLW_FORM_FLOAT16>(array, run, place, is_last, scale, decodes, values);
    case SLW_FORM_BFLOAT16:
        return store_as<SLW_FORM_BFLOAT16>(array, run, place, is_last, scale, decodes, values);
    case SLW_FORM_INT8:
        return store_as<SLW_FORM_INT8>(array, run, place, is_last, scale, decodes, values);
    case SLW_FORM_INT4:
        return store_as<SLW_FORM_INT4>(array, run, place, is_last, scale, decodes, values);
    case SLW_FORM_SIGN:
        return store_as<SLW_FORM_SIGN>(array, run, place, is_last, scale, decodes, values);
    default:
        return store_doubles(array.data, run, values);
    }
}

SLW_DEVICE void store_floats(void *data, const Run &run, const Values &values)
{
    Codes<SLW_FORM_FLOAT32> words;
    SLW_FOR_RUN (i)
        words.at[i] = __float_as_uint(values.at[i]);
    store_words((uint8_t *)data + 4 * run.position, words, 4 * run.count, run.warp_is_full);
}

#endif
