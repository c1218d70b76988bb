/* Plain payloads: five layouts that Python compressors exchange, with no header to identify them. */
#include <math.h>

#include <slimwire/codec.h>

#include "codec/envelope.h"
#include "codec/scratch.h"
#include "codec/topk.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/float_mode.h"
#include "core/util.h"

typedef struct plain_mode {
    const char *name;
    const slw_codec_ops *values;
    bool is_sparse;
} plain_mode;

static const plain_mode modes[] = {
    {"float32", &slw_codecs[SLW_CODEC_FLOAT32], false}, {"float16", &slw_codecs[SLW_CODEC_FLOAT16], false},
    {"int8", &slw_codecs[SLW_CODEC_INT8], false},       {"topk", &slw_codecs[SLW_CODEC_FLOAT32], true},
    {"topk_int8", &slw_codecs[SLW_CODEC_INT8], true},
};

enum { COUNTS_SIZE = 8 };

/* Offsets in a payload that stores `k` values. */
typedef struct plain_layout {
    const plain_mode *mode;
    size_t k, scale, indices, codes, size;
} plain_layout;

static plain_layout layout_of(const plain_mode *mode, size_t k)
{
    plain_layout layout = {.mode = mode, .k = k, .scale = mode->is_sparse ? COUNTS_SIZE : 0};
    layout.indices = layout.scale + (mode->values->scale ? sizeof(float) : 0);
    layout.codes = layout.indices + (mode->is_sparse ? k * sizeof(int32_t) : 0);
    layout.size = layout.codes + k * mode->values->bits / 8;
    return layout;
}

static slw_status find_mode(const char *name, size_t count, const plain_mode **mode)
{
    char folded[64];
    if (!name)
        return slw_fail(SLW_ERR_ARG, "the plain mode is NULL");
    SLW_TRY(slw_cpu_check());
    SLW_TRY(slw_check_shape(count, SLW_FLOAT32));
    SLW_TRY(slw_codec_fold("the plain mode", name, strlen(name), folded, sizeof folded));
    for (*mode = modes; *mode < modes + SLW_COUNT_OF(modes); ++*mode) {
        if (strcmp(folded, (*mode)->name) != 0)
            continue;
        if ((*mode)->is_sparse && count > INT32_MAX)
            return slw_fail(SLW_ERR_ARG,
                            "a plain %s payload holds under 2^31 values, but the count is %zu; use a frame",
                            folded, count);
        return SLW_OK;
    }
    return slw_fail(SLW_ERR_ARG,
                    "unknown plain mode \"%s\"; the modes are float32, float16, int8, topk and topk_int8",
                    folded);
}

static slw_status plan(const char *name, double ratio, size_t count, plain_layout *layout)
{
    const plain_mode *mode;
    SLW_TRY(find_mode(name, count, &mode));
    if (mode->is_sparse && isnan(ratio))
        return slw_fail(SLW_ERR_ARG, "the ratio of a plain %s payload is NaN", mode->name);
    *layout = layout_of(mode, mode->is_sparse ? slw_topk_count(count, fmin(fmax(ratio, 1e-6), 1)) : count);
    return SLW_OK;
}

slw_status slw_plain_size(const char *mode, double ratio, size_t count, size_t *size)
{
    plain_layout layout;
    SLW_REQUIRE(size);
    SLW_TRY(plan(mode, ratio, count, &layout));
    *size = layout.size;
    return SLW_OK;
}

static slw_status select_values(const void *src, size_t count, size_t k, slw_selection *kept)
{
    slw_buffer *scratch;
    SLW_TRY(slw_thread_scratch(&scratch));
    SLW_TRY(slw_buffer_reserve(scratch, slw_sum_size(1) + slw_topk_memory(count, k), 0));
    slw_codec none = slw_codec_none();
    slw_term term = {.codec = &none, .data = src, .weight = 1};
    slw_sum_open(scratch->data,
                 &(slw_combination){
                     .count = count, .dtype = SLW_FLOAT32, .divisor = 1, .terms = &term, .term_count = 1});
    *kept = slw_topk_select(scratch->data, 0, count, k, (uint8_t *)scratch->data + slw_sum_size(1));
    return SLW_OK;
}

static slw_status refuse_non_finite(const plain_mode *mode, const slw_f32 *src)
{
    size_t i = 0;
    while (slw_is_finite(src[i]))
        i++;
    return slw_fail(SLW_ERR_ARG, "value %zu is %g, but a plain %s payload holds only finite values", i,
                    (double)src[i], mode->name);
}

slw_status slw_plain_encode(const char *mode, double ratio, const float *src, size_t count, void *payload,
                            size_t capacity, size_t *size)
{
    SLW_DEFAULT_FLOAT_MODE();
    plain_layout layout;
    SLW_TRY(plan(mode, ratio, count, &layout));
    SLW_TRY(slw_check_room("plain payload", payload, capacity, layout.size));
    if (count > 0)
        SLW_REQUIRE(src);
    slw_selection kept = {.values = src};
    if (layout.mode->is_sparse && count > 0)
        SLW_TRY(select_values(src, count, layout.k, &kept));

    const slw_kernels *kernels = slw_kernels_get();
    const slw_codec_ops *ops = layout.mode->values;
    uint8_t *bytes = payload;
    float scale = 1;
    if (ops->scale) {
        slw_block_stats stats = {.largest = slw_bits_float(kernels->largest(kept.values, layout.k))};
        if (count > 0 && !slw_is_finite(stats.largest))
            return refuse_non_finite(layout.mode, src);
        scale = ops->scale(&stats);
        memcpy(bytes + layout.scale, &scale, sizeof scale);
    }
    if (layout.mode->is_sparse)
        memcpy(bytes, (int32_t[]){(int32_t)count, (int32_t)layout.k}, COUNTS_SIZE);
    for (size_t j = 0; kept.indices && j < layout.k; j++)
        ((slw_i32 *)(bytes + layout.indices))[j] = (int32_t)kept.indices[j];
    if (count > 0 && ops->id == SLW_CODEC_FLOAT32)
        memcpy(bytes + layout.codes, kept.values, layout.k * sizeof(float));
    else if (count > 0)
        kernels->encode[ops->id](kept.values, layout.k, scale, bytes + layout.codes);
    if (size)
        *size = layout.size;
    return SLW_OK;
}

static slw_status read_layout(const plain_mode *mode, const uint8_t *payload, size_t size, size_t count,
                              plain_layout *layout)
{
    *layout = layout_of(mode, mode->is_sparse ? 0 : count);
    if (mode->is_sparse && size >= COUNTS_SIZE) {
        int32_t n = ((const slw_i32 *)payload)[0], k = ((const slw_i32 *)payload)[1];
        if (n != (int32_t)count)
            return slw_fail(SLW_ERR_FORMAT, "the plain %s payload holds %d values, but the count is %zu",
                            mode->name, n, count);
        if (k < 0 || k > n)
            return slw_fail(SLW_ERR_FORMAT, "the plain %s payload keeps %d of its %d values", mode->name, k,
                            n);
        *layout = layout_of(mode, (size_t)k);
    }
    if (size != layout->size)
        return slw_fail(SLW_ERR_FORMAT,
                        "the plain %s payload has %zu bytes, but one that stores %zu values has %zu",
                        mode->name, size, layout->k, layout->size);
    return SLW_OK;
}

static slw_status check_indices(const slw_i32 *indices, size_t k, size_t count)
{
    slw_buffer *scratch;
    SLW_TRY(slw_thread_scratch(&scratch));
    SLW_TRY(slw_buffer_reserve(scratch, slw_div_up(count, 8), 0));
    uint8_t *seen = memset(scratch->data, 0, slw_div_up(count, 8));
    for (size_t j = 0; j < k; j++) {
        int32_t index = indices[j];
        if (index < 0 || (size_t)index >= count)
            return slw_fail(SLW_ERR_FORMAT, "the plain payload has index %d, which is outside [0, %zu)",
                            index, count);
        if (seen[index / 8] & 1 << index % 8)
            return slw_fail(SLW_ERR_FORMAT, "the plain payload has index %d twice", index);
        seen[index / 8] |= (uint8_t)(1 << index % 8);
    }
    return SLW_OK;
}

static void read_values(const plain_layout *layout, const uint8_t *payload, float scale, size_t start,
                        size_t count, slw_f32 *out)
{
    const slw_kernels *kernels = slw_kernels_get();
    const slw_codec_ops *ops = layout->mode->values;
    const uint8_t *codes = payload + layout->codes + start * ops->bits / 8;
    if (ops->id == SLW_CODEC_FLOAT32)
        memcpy(out, codes, count * sizeof(float));
    else
        kernels->decode[ops->id](codes, count, scale, NULL, out);
    if (ops->id == SLW_CODEC_FLOAT16)
        kernels->encode[SLW_CODEC_FLOAT32](out, count, 1, (uint8_t *)out);
}

slw_status slw_plain_decode(const char *mode, const void *payload, size_t size, float *dst, size_t count)
{
    SLW_DEFAULT_FLOAT_MODE();
    const plain_mode *found;
    plain_layout layout;
    const uint8_t *bytes = payload;
    SLW_TRY(find_mode(mode, count, &found));
    if (size > 0)
        SLW_REQUIRE(payload);
    SLW_TRY(read_layout(found, bytes, size, count, &layout));
    float scale = found->values->scale ? *(const slw_f32 *)(bytes + layout.scale) : 1;
    if (!(scale >= 0 && slw_is_finite(scale)))
        return slw_fail(
            SLW_ERR_FORMAT,
            "the plain %s payload has the scale %g, but must have one that is finite and not negative",
            found->name, (double)scale);
    if (count == 0)
        return SLW_OK;
    SLW_REQUIRE(dst);

    const slw_i32 *indices = (const slw_i32 *)(bytes + layout.indices);
    slw_f32 *out = dst;
    if (found->is_sparse) {
        SLW_TRY(check_indices(indices, layout.k, count));
        memset(out, 0, count * sizeof(float));
    }
    for (size_t start = 0; start < layout.k; start += SLW_TILE) {
        float values[SLW_TILE];
        size_t tile = slw_min(layout.k - start, SLW_TILE);
        read_values(&layout, bytes, scale, start, tile, found->is_sparse ? values : out + start);
        for (size_t j = 0; found->is_sparse && j < tile; j++)
            out[indices[start + j]] = values[j];
    }
    return SLW_OK;
}
