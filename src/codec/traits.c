/* A codec's size and error figures, which depend on its block size and ratio. */
#include <string.h>

#include "codec/layout.h"
#include "core/error.h"
#include "core/float_mode.h"
#include "core/options.h"
#include "core/util.h"

/* The ops whose error bound applies. Top-k with a ratio of 1 drops nothing, so it has the bound of its
 * values' codec. */
static const slw_codec_ops *bounding_ops(const slw_codec *codec)
{
    return slw_codec_is_sparse(codec) && codec->ratio == 1 ? codec->values : codec->ops;
}

static bool is_exact(const slw_codec_ops *ops, slw_dtype dtype)
{
    return ops->family == SLW_FAMILY_TENSOR || ops->id == slw_ops_of_dtype(dtype)->id;
}

double slw_codec_error_bound(const slw_codec *codec, slw_dtype dtype)
{
    const slw_codec_ops *ops = bounding_ops(codec);
    if (is_exact(ops, dtype))
        return 0;
    /* SLW_BOUND_BLOCK is relative to the block's L2 norm, which is at most sqrt(64) times its peak, and the
     * whole error may fall on one value. */
    double bound = ops->bound.factor * (ops->bound.kind == SLW_BOUND_BLOCK ? sqrt(SLW_ROT_BLOCK) : 1);
    return bound + (dtype == SLW_FLOAT64 ? 0x1p-24 * (1 + bound) : 0);
}

/* The fraction of the sum of squares of Gaussian values that is lost by keeping only the `ratio` of them with
 * the largest magnitudes. */
static double energy_dropped(double ratio)
{
    double low = 0, high = 40;
    for (int i = 0; i < 60; i++)
        *(erfc((low + high) / 2 * M_SQRT1_2) > ratio ? &low : &high) = (low + high) / 2;
    return fmax(1 - ratio - M_2_SQRTPI * M_SQRT1_2 * low * exp(-low * low / 2), 0);
}

static double dense_error(const slw_codec_ops *ops, size_t block, slw_dtype dtype)
{
    if (is_exact(ops, dtype))
        return 0;
    /* The data is modelled as Student's t with 3 degrees of freedom, for which a block's peak grows as the
     * cube root of the block size. */
    double growth = ops->follows_peak ? cbrt((double)block / SLW_DEFAULT_BLOCK) : 1;
    return fmax(fmin(ops->expected_error * growth, 1), dtype == SLW_FLOAT64 ? 0x1p-25 : 0);
}

double slw_codec_expected_error(const slw_codec *codec, size_t count, slw_dtype dtype)
{
    SLW_DEFAULT_FLOAT_MODE();
    if (!slw_codec_is_sparse(codec))
        return dense_error(codec->ops, codec->block ? slw_min(codec->block, count) : count, dtype);
    double dropped = energy_dropped(codec->ratio);
    double kept = dense_error(codec->values, SLW_SPARSE_VALUE_BLOCK, dtype);
    return sqrt(dropped + (1 - dropped) * kept * kept);
}

slw_status slw_codec_inspect(const char *text, slw_codec_info *info)
{
    SLW_DEFAULT_FLOAT_MODE();
    /* Enough values that a last, short block hardly counts. */
    const size_t count = (size_t)1 << 30;
    slw_codec codec = slw_codec_none();
    SLW_REQUIRE(info);
    SLW_TRY(slw_options_check(info, "slw_codec_info"));
    if (text)
        SLW_TRY(slw_codec_parse(text, strlen(text), &codec));
    const slw_codec_ops *values = slw_codec_is_sparse(&codec) ? codec.values : codec.ops;
    slw_codec_info found = {
        .bits = 8 * (double)slw_codec_payload_size(&codec, count, SLW_FLOAT32) / (double)count,
        .expected_error = slw_codec_expected_error(&codec, count, SLW_FLOAT32),
        .error_bound = bounding_ops(&codec)->bound.factor,
        .bound_kind = bounding_ops(&codec)->bound.kind,
        .overflows_from = values->overflows_from ? values->overflows_from : INFINITY,
        .needs_feedback = codec.ops->needs_feedback,
        .is_sparse = slw_codec_is_sparse(&codec),
    };
    slw_codec_format(&codec, found.codec);
    slw_options_write(info, &found, sizeof found);
    return SLW_OK;
}
