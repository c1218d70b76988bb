/* Each dense codec of the list as a type, and the dispatch from a form to its type. */
#ifndef SLW_CUDA_KERNELS_FORMATS_CUH
#define SLW_CUDA_KERNELS_FORMATS_CUH

#include "cuda/kernels/threads.cuh"

/* The functions are those of codec/formats/format.h. */
template <unsigned FORM> struct Format;

#define SLW_CAST_FORMAT(name, ID, bits, ...)                                                                 \
    template <> struct Format<SLW_CODEC_##ID> {                                                              \
        static constexpr int BITS = bits;                                                                    \
        static constexpr bool IS_SCALED = false;                                                             \
        SLW_DEVICE uint32_t code(float value)                                                                \
        {                                                                                                    \
            return slw_##name##_code(value);                                                                 \
        }                                                                                                    \
        SLW_DEVICE float value(uint32_t code)                                                                \
        {                                                                                                    \
            return slw_##name##_value(code);                                                                 \
        }                                                                                                    \
    };

#define SLW_SCALED_FORMAT(name, ID, bits, ...)                                                               \
    template <> struct Format<SLW_CODEC_##ID> {                                                              \
        static constexpr int BITS = bits;                                                                    \
        static constexpr bool IS_SCALED = true;                                                              \
        SLW_DEVICE float scale(const slw_block_stats &stats)                                                 \
        {                                                                                                    \
            return slw_##name##_scale(&stats);                                                               \
        }                                                                                                    \
        SLW_DEVICE uint32_t code(float value, float quotient)                                                \
        {                                                                                                    \
            return slw_##name##_code(value, quotient);                                                       \
        }                                                                                                    \
        SLW_DEVICE float value(uint32_t code)                                                                \
        {                                                                                                    \
            return slw_##name##_value(code);                                                                 \
        }                                                                                                    \
    };

SLW_CODECS(SLW_CAST_FORMAT, SLW_SCALED_FORMAT, SLW_SKIP, SLW_SKIP)

/* Calls `visit` with the Format of a cast or a scaled codec. For any other form, it does nothing. */
template <typename Visitor> SLW_DEVICE void with_format(unsigned form, Visitor visit)
{
#define SLW_VISIT(name, ID, ...)                                                                             \
    case SLW_CODEC_##ID:                                                                                     \
        return visit(Format<SLW_CODEC_##ID>());
    switch (form) {
        SLW_CODECS(SLW_VISIT, SLW_VISIT, SLW_SKIP, SLW_SKIP)
    }
}

SLW_HOST_DEVICE constexpr bool is_scaled(unsigned form)
{
#define SLW_IS_FORM(name, ID, ...) form == SLW_CODEC_##ID ||
    return SLW_CODECS(SLW_SKIP, SLW_IS_FORM, SLW_SKIP, SLW_SKIP) false;
}

SLW_DEVICE constexpr bool needs_units(unsigned form)
{
#define SLW_NEEDS_UNITS(name, ID, bits, needs, ...) ((needs) && form == SLW_CODEC_##ID) ||
    return SLW_CODECS(SLW_SKIP, SLW_NEEDS_UNITS, SLW_SKIP, SLW_SKIP) false;
}

/* 0 unless the form is rotated. All rotated codecs share one kernel path, with this as a run-time value. */
SLW_DEVICE constexpr unsigned rotated_bits(unsigned form)
{
#define SLW_BITS_OF_FORM(name, ID, bits, ...) form == SLW_CODEC_##ID ? (bits):
    return SLW_CODECS(SLW_SKIP, SLW_SKIP, SLW_BITS_OF_FORM, SLW_SKIP) 0;
}

#endif
