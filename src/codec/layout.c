#include "codec/layout.h"

#include <math.h>

#include "core/float_mode.h"
#include "core/util.h"

static size_t word_bytes(size_t bits)
{
    return 4 * slw_div_up(bits, 32);
}

size_t slw_topk_count(size_t count, double ratio)
{
    SLW_DEFAULT_FLOAT_MODE();
    /* Volatile, so that the compiler cannot move the product to where the caller's rounding mode applies. */
    volatile double factor = ratio;
    volatile size_t k = (size_t)llrint((double)count * factor);
    return slw_min(slw_max(k, 1), count);
}

size_t slw_span_length(const slw_codec *codec, size_t count)
{
    return codec->block ? slw_min(codec->block, count) : count;
}

slw_span_layout slw_span_layout_of(const slw_codec *codec, size_t count)
{
    slw_span_layout span = {.count = count, .k = slw_topk_count(count, codec->ratio)};
    span.values = slw_dense_layout_of(codec->values, SLW_SPARSE_VALUE_BLOCK, span.k);
    span.low = slw_round_up(span.values.size, 4);

    unsigned low_bits = 0;
    while (span.k << (low_bits + 1) <= count)
        low_bits++;
    size_t low = word_bytes(span.k * low_bits), high = word_bytes(span.k + ((count - 1) >> low_bits));
    span.is_bitmap = word_bytes(count) <= low + high;
    span.low_bits = span.is_bitmap ? 0 : low_bits;
    span.high = span.low + (span.is_bitmap ? 0 : low);
    span.size = span.high + (span.is_bitmap ? word_bytes(count) : high);
    return span;
}

size_t slw_tensor_size(const slw_codec *codec, size_t count, slw_dtype dtype)
{
    (void)codec;
    return count * slw_dtype_size(dtype);
}

size_t slw_dense_size(const slw_codec *codec, size_t count, slw_dtype dtype)
{
    (void)dtype;
    return slw_dense_layout_of(codec->ops, codec->block, count).size;
}

size_t slw_sparse_size(const slw_codec *codec, size_t count, slw_dtype dtype)
{
    (void)dtype;
    size_t length = slw_span_length(codec, count), rest = count % length;
    return count / length * slw_span_layout_of(codec, length).size +
           (rest ? slw_span_layout_of(codec, rest).size : 0);
}
