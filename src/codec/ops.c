/* The table of codecs, made from their list. */
#include "codec/ops.h"

#include "codec/dense.h"
#include "codec/rotated.h"

#define DEFAULT_RATIO 0.5

#define ROW(codec, ID, ...) [SLW_CODEC_##ID] = {.name = #codec, .id = SLW_CODEC_##ID, __VA_ARGS__},

#define DENSE(kind, FAMILY, width)                                                                           \
    .family = (FAMILY), .bits = (width), .size = slw_dense_size, .arrange = slw_##kind##_arrange,            \
    .encode = slw_##kind##_encode, .decode = slw_##kind##_decode

#define CAST(codec, ID, width, ...)                                                                          \
    ROW(codec, ID, DENSE(cast, SLW_FAMILY_CAST, width), .sparse_name = "topk_" #codec, __VA_ARGS__)

#define SCALED(codec, ID, width, units, ...)                                                                 \
    ROW(codec, ID, DENSE(scaled, SLW_FAMILY_SCALED, width), .sparse_name = "topk_" #codec,                   \
        .block_key = "block", .default_block = SLW_DEFAULT_BLOCK, .scale = slw_##codec##_scale,              \
        .needs_units = units, __VA_ARGS__)

/* The transform takes most of a rotated codec's time, so they all have the same typical speeds. */
#define ROTATED(codec, ID, width, ...)                                                                       \
    ROW(codec, ID, DENSE(rotated, SLW_FAMILY_ROTATED, width), .block_key = "row", .keeps_budget = true,      \
        .cpu = {1, 2, 2}, .gpu = {150, 150, 120}, __VA_ARGS__)

const slw_codec_ops slw_codecs[SLW_CODEC_ID_COUNT] = {
    [SLW_CODEC_FLOAT64] = {.id = SLW_CODEC_FLOAT64, DENSE(cast, SLW_FAMILY_CAST, 64)},
    SLW_CODECS(CAST, SCALED, ROTATED, ROW)};

const slw_codec_ops *slw_ops_of_id(unsigned id)
{
    return id < SLW_NAMED_CODECS ? &slw_codecs[id] : NULL;
}

const slw_codec_ops *slw_ops_of_dtype(slw_dtype dtype)
{
    /* Integer types map to id 0, "none", which has no kernels. */
    static const slw_codec_id casts[SLW_UINT8 + 1] = {[SLW_FLOAT32] = SLW_CODEC_FLOAT32,
                                                      [SLW_FLOAT16] = SLW_CODEC_FLOAT16,
                                                      [SLW_BFLOAT16] = SLW_CODEC_BFLOAT16,
                                                      [SLW_FLOAT64] = SLW_CODEC_FLOAT64};
    return &slw_codecs[casts[dtype]];
}

const slw_codec_ops *slw_codec_dense_ops(const slw_codec *codec, slw_dtype dtype)
{
    return slw_codec_is_none(codec) ? slw_ops_of_dtype(dtype) : codec->ops;
}

slw_codec slw_codec_of(const slw_codec_ops *ops)
{
    slw_codec codec = {.ops = ops, .block = ops->default_block};
    if (slw_codec_is_sparse(&codec)) {
        codec.values = &slw_codecs[SLW_CODEC_FLOAT32];
        codec.ratio = DEFAULT_RATIO;
    }
    return codec;
}

slw_codec slw_codec_none(void)
{
    return slw_codec_of(&slw_codecs[SLW_CODEC_NONE]);
}

slw_codec slw_codec_float32(void)
{
    return slw_codec_of(&slw_codecs[SLW_CODEC_FLOAT32]);
}

bool slw_codec_equals(const slw_codec *a, const slw_codec *b)
{
    return a->ops->id == b->ops->id && a->block == b->block && a->ratio == b->ratio &&
           (!a->values || a->values->id == b->values->id);
}

bool slw_codec_is_none(const slw_codec *codec)
{
    return codec->ops->family == SLW_FAMILY_TENSOR;
}

bool slw_codec_is_sparse(const slw_codec *codec)
{
    return codec->ops->family == SLW_FAMILY_SPARSE;
}

const char *slw_codec_name(const slw_codec *codec)
{
    bool names_values = codec->values && codec->values->id != SLW_CODEC_FLOAT32;
    return names_values ? codec->values->sparse_name : codec->ops->name;
}

size_t slw_codec_payload_size(const slw_codec *codec, size_t count, slw_dtype dtype)
{
    return count ? codec->ops->size(codec, count, dtype) : 0;
}

size_t slw_codec_granule(const slw_codec *codec)
{
    if (codec->ops->family == SLW_FAMILY_ROTATED)
        return codec->block % SLW_ROT_BLOCK ? codec->block : SLW_ROT_BLOCK;
    return codec->ops->block_key ? codec->block : 1;
}

/* A divisor of `width` near `block`. Powers of two come first, because they have the fastest kernels. */
static size_t nearby_divisor(size_t width, size_t block)
{
    size_t least = (block + 3) / 4, power = width & -width;
    if (power >= least && power <= block)
        return power;
    size_t below = 1, above = width;
    for (size_t small = 1; small <= width / small; small++)
        for (int i = 0; i < 2 && width % small == 0; i++) {
            size_t divisor = i ? width / small : small;
            below = divisor <= block && divisor > below ? divisor : below;
            above = divisor > block && divisor < above ? divisor : above;
        }
    return below >= least ? below : above;
}

void slw_codec_fit_to_tokens(slw_codec *codec, size_t width)
{
    size_t granule = slw_codec_granule(codec);
    if (granule && width % granule == 0)
        return;
    bool takes_whole_token = codec->ops->family == SLW_FAMILY_ROTATED || granule == 0 || granule > width;
    codec->block = takes_whole_token ? width : nearby_divisor(width, granule);
}
