/* The codecs that only change the float type. */
#ifndef SLW_CODEC_FORMATS_CAST_H
#define SLW_CODEC_FORMATS_CAST_H

#include "codec/formats/format.h"

/* Only CUDA compiles this header as C++, and it converts with the GPU's fp16 instructions. */
#ifdef __cplusplus
#include <cuda_fp16.h>
#endif

SLW_PORTABLE uint32_t slw_float32_code(float value)
{
    return slw_float_bits(slw_canonical(value));
}

SLW_PORTABLE float slw_float32_value(uint32_t code)
{
    return slw_bits_float(code);
}

SLW_PORTABLE uint32_t slw_float16_code(float value)
{
#ifdef __cplusplus
    return value != value ? 0x7e00 : __half_as_ushort(__float2half_rn(value));
#else
    return slw_float_to_fp16(value);
#endif
}

SLW_PORTABLE float slw_float16_value(uint32_t code)
{
#ifdef __cplusplus
    return __half2float(__ushort_as_half((uint16_t)code));
#else
    return slw_fp16_to_float((uint16_t)code);
#endif
}

SLW_PORTABLE uint32_t slw_bfloat16_code(float value)
{
    return slw_float_to_bf16(value);
}

SLW_PORTABLE float slw_bfloat16_value(uint32_t code)
{
    return slw_bf16_to_float((uint16_t)code);
}

#endif
