#include "codec/dense.h"
#include "codec/frame.h"
#include "codec/frame_format.h"
#include "codec/scratch.h"
#include "codec/sparse.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/float_mode.h"

/* Checks a frame for decoding into `dst`. */
static slw_status open_frame(const uint8_t *frame, size_t size, const void *dst, size_t count,
                             slw_dtype dtype, slw_frame_contents *held)
{
    SLW_TRY(slw_check_shape(count, dtype));
    if (!dst && count > 0)
        return slw_fail(SLW_ERR_ARG, "the buffer for the frame's %zu values is NULL", count);
    SLW_TRY(slw_frame_verify(frame, size, held));
    if (held->count != count)
        return slw_fail(SLW_ERR_ARG, "the frame holds %zu values, but the count is %zu", held->count, count);
    if (held->dtype != dtype && !(slw_dtype_is_float(held->dtype) && slw_dtype_is_float(dtype)))
        return slw_fail(SLW_ERR_ARG, "the frame holds %s values, which do not decode to %s",
                        slw_dtype_name(held->dtype), slw_dtype_name(dtype));
    return SLW_OK;
}

static slw_status sum_into(const slw_term *terms, size_t term_count, void *dst, size_t count, slw_dtype dtype)
{
    slw_codec none = slw_codec_none();
    slw_combination job = {.count = count,
                           .dtype = dtype,
                           .divisor = 1,
                           .terms = terms,
                           .term_count = term_count,
                           .codec = &none,
                           .output = dst};
    slw_buffer *scratch;
    SLW_TRY(slw_thread_scratch(&scratch));
    return slw_combine(&job, scratch);
}

slw_status slw_frame_open(const void *frame, size_t size, const void *dst, size_t count, slw_dtype dtype,
                          slw_codec *codec)
{
    slw_frame_contents held;
    SLW_TRY(open_frame(frame, size, dst, count, dtype, &held));
    if (held.dtype != dtype)
        held.codec.ops = slw_codec_dense_ops(&held.codec, held.dtype);
    *codec = held.codec;
    return SLW_OK;
}

slw_status slw_decode(const void *frame, size_t size, void *dst, size_t count, slw_dtype dtype)
{
    slw_codec codec;
    SLW_TRY(slw_frame_open(frame, size, dst, count, dtype, &codec));
    slw_term term = {.codec = &codec, .data = (const uint8_t *)frame + SLW_FRAME_HEADER_SIZE, .weight = 1};
    return sum_into(&term, 1, dst, count, dtype);
}

slw_status slw_decode_add(const void *frame, size_t size, float weight, float *sum, size_t count)
{
    SLW_DEFAULT_FLOAT_MODE();
    slw_frame_contents held;
    if (!slw_is_finite(weight))
        return slw_fail(SLW_ERR_ARG, "the frame's weight is %g, but must be finite", (double)weight);
    SLW_TRY(open_frame(frame, size, sum, count, SLW_FLOAT32, &held));
    const uint8_t *payload = (const uint8_t *)frame + SLW_FRAME_HEADER_SIZE;
    if (count > 0 && slw_codec_is_sparse(&held.codec)) {
        slw_sparse_reader reader;
        slw_sparse_open(&reader, slw_kernels_get(), &held.codec, count, payload);
        slw_sparse_scatter(&reader, 0, count, weight, true, sum);
        return SLW_OK;
    }
    slw_codec none = slw_codec_none();
    held.codec.ops = slw_codec_dense_ops(&held.codec, held.dtype);
    slw_term terms[] = {{.codec = &none, .data = sum, .weight = 1, .is_input = true},
                        {.codec = &held.codec, .data = payload, .weight = weight}};
    return sum_into(terms, 2, sum, count, SLW_FLOAT32);
}
