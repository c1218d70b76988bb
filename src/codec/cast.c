/* The codecs that only change the float type. */
#include "codec/layout.h"

const slw_codec_ops slw_ops_float32 = {
    .name = "float32", .alias = "fp32", .id = SLW_CODEC_FLOAT32, .bits = 32};

const slw_codec_ops slw_ops_float16 = {
    .name = "float16",
    .alias = "fp16",
    .id = SLW_CODEC_FLOAT16,
    .bits = 16,
    .error_bound = 0x1p-11,
};

const slw_codec_ops slw_ops_bfloat16 = {
    .name = "bfloat16",
    .alias = "bf16",
    .id = SLW_CODEC_BFLOAT16,
    .bits = 16,
    .error_bound = 0x1p-8,
};

const slw_codec_ops slw_ops_float64 = {.id = SLW_CODEC_FLOAT64, .bits = 64};

const slw_codec_ops *slw_ops_of_dtype(slw_dtype dtype)
{
    switch (dtype) {
    case SLW_FLOAT16:
        return &slw_ops_float16;
    case SLW_BFLOAT16:
        return &slw_ops_bfloat16;
    case SLW_FLOAT64:
        return &slw_ops_float64;
    default:
        return &slw_ops_float32;
    }
}
