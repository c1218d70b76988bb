#include "packed/exact.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/codec.h>
#include <slimwire/packed.h>

#include "core/dtype.h"
#include "core/error.h"
#include "core/float_mode.h"
#include "core/util.h"

/* The longest vector that is assumed to hold variances. It is wider than the normalisation layers of any
 * common model. */
enum { MAX_VARIANCES = 16384 };

static bool is_over_one_percent(size_t part, size_t whole)
{
    return part > whole / 100;
}

static size_t longest_side(const tensor *array)
{
    size_t side = 1;
    for (int d = 0; d < array->dims; d++)
        side = slw_max(side, array->shape[d]);
    return slw_min(side, array->count);
}

static bool is_vector(const tensor *array)
{
    return longest_side(array) == array->count;
}

static int compare_sizes(const void *left, const void *right)
{
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    return (a > b) - (a < b);
}

slw_status exact_rule_of(const tensor_file *model, const char *codec, exact_rule *rule)
{
    slw_codec_info info = SLW_CODEC_INFO_INIT;
    SLW_TRY(slw_codec_inspect(codec, &info));
    size_t *counts = calloc(model->count + 1, sizeof *counts), floats = 0, all = 0, kept = 0;
    if (!counts)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate a list of %zu tensors", model->count);
    *rule = (exact_rule){.codec = codec};
    for (size_t i = 0; i < model->count; i++) {
        const tensor *array = &model->tensors[i].array;
        all += array->count;
        if (!is_vector(array))
            rule->small_vector = slw_max(rule->small_vector, longest_side(array));
        if (tensor_is_float(array))
            counts[floats++] = array->count;
    }
    /* The smallest matrices are cheap to keep exact, and are often the first layers, whose errors the later
     * ones amplify. Together they may hold 1% of the model's values. That allowance shrinks for codecs of
     * under 8 bits, or the exact tensors would make up most of the output. */
    size_t allowance = (size_t)((double)all / 100 * fmin(info.bits / 8, 1));
    qsort(counts, floats, sizeof *counts, compare_sizes);
    for (size_t i = 0; i < floats && (kept += counts[i]) <= allowance; i++)
        if (counts[i + 1] != counts[i])
            rule->small_tensor = counts[i];
    free(counts);
    return SLW_OK;
}

/* Encodes and decodes `values` in place. Measuring a codec's behaviour this way means that a new codec needs
 * no entry in this file. */
static slw_status try_codec(const char *codec, double *values, size_t count)
{
    uint8_t frame[1024];
    size_t size;
    SLW_TRY(slw_encode(values, count, SLW_FLOAT64, frame, sizeof frame, &size, SLW_CALL(.codec = codec)));
    return slw_decode(frame, size, values, count, SLW_FLOAT64);
}

/* The least power of two that the codec does not round to zero. */
static slw_status find_least(const char *codec, double *least)
{
    int lost = DBL_MIN_EXP - DBL_MANT_DIG - 1, kept = 0;
    while (kept - lost > 1) {
        int middle = (lost + kept) / 2;
        double value = ldexp(1, middle);
        SLW_TRY(try_codec(codec, &value, 1));
        *(value == 0 ? &lost : &kept) = middle;
    }
    *least = ldexp(1, kept);
    return SLW_OK;
}

typedef struct survey {
    double peak;
    size_t nonzero, faint; /* `faint` counts the nonzero values below `faint_below` in magnitude. */
    bool has_nan;
} survey;

static inline __attribute__((always_inline)) survey survey_as(const void *values, size_t count,
                                                              slw_dtype dtype, double faint_below)
{
    survey found = {0};
    for (size_t i = 0; i < count; i++) {
        double magnitude = fabs(tensor_load(values, i, dtype));
        found.peak = magnitude > found.peak ? magnitude : found.peak;
        found.nonzero += magnitude != 0;
        found.faint += (magnitude != 0) & (magnitude < faint_below);
        found.has_nan |= isnan(magnitude);
    }
    return found;
}

/* The common types get a loop of their own, without a switch in it. */
static survey survey_of(const void *values, size_t count, slw_dtype dtype, double faint_below)
{
    if (dtype == SLW_FLOAT32)
        return survey_as(values, count, SLW_FLOAT32, faint_below);
    if (dtype == SLW_BFLOAT16)
        return survey_as(values, count, SLW_BFLOAT16, faint_below);
    return survey_as(values, count, dtype, faint_below);
}

/* BatchNorm's statistics in PyTorch and Keras, and Adam's second moment. */
static bool has_statistic_name(const char *name)
{
    static const char *const words[] = {"running_mean", "running_var", "moving_mean", "moving_variance",
                                        "exp_avg_sq"};
    for (size_t i = 0; i < SLW_COUNT_OF(words); i++)
        if (strstr(name, words[i]))
            return true;
    return false;
}

/* Programs divide by variances, so the smallest values matter most, and those are the ones that a codec
 * loses. */
static slw_status looks_like_variances(const tensor *array, const char *codec, bool *result)
{
    const double faint = 0x1p-10;
    slw_dtype dtype = (slw_dtype)array->type->dtype;
    *result = false;
    for (size_t i = 0; i < array->count; i++)
        if (tensor_load(array->data, i, dtype) < 0)
            return SLW_OK;
    survey found = survey_of(array->data, array->count, dtype, 0);
    if (found.nonzero <= array->count / 2)
        return SLW_OK;
    *result = is_vector(array) && array->count <= MAX_VARIANCES;
    if (*result)
        return SLW_OK;
    double pair[] = {1, faint};
    SLW_TRY(try_codec(codec, pair, 2));
    found = survey_of(array->data, array->count, dtype, found.peak * faint);
    *result = fabs(pair[1] - faint) > faint / 8 && is_over_one_percent(found.faint, found.nonzero);
    return SLW_OK;
}

slw_status exact_reason(const exact_rule *rule, const named_tensor *entry, exactness *reason)
{
    SLW_DEFAULT_FLOAT_MODE();
    const tensor *array = &entry->array;
    size_t size, exact_size;
    *reason = EXACT_NO_GAIN;
    if (!tensor_is_float(array))
        return SLW_OK;
    SLW_TRY(slw_frame_size(rule->codec, array->count, (slw_dtype)array->type->dtype, &size));
    SLW_TRY(slw_frame_size("none", array->count, (slw_dtype)array->type->dtype, &exact_size));
    if (size >= exact_size)
        return SLW_OK;
    *reason = EXACT_SMALL;
    if (array->count <= rule->small_tensor || (is_vector(array) && array->count <= rule->small_vector))
        return SLW_OK;
    bool is_statistic = has_statistic_name(entry->name);
    if (!is_statistic)
        SLW_TRY(looks_like_variances(array, rule->codec, &is_statistic));
    *reason = is_statistic ? EXACT_STATISTIC : EXACT_NOT;
    return SLW_OK;
}

static double largest_of(slw_dtype dtype)
{
    return dtype == SLW_FLOAT16 ? 65504 : dtype == SLW_FLOAT64 ? DBL_MAX : FLT_MAX;
}

slw_status slw_packed_check_range(const void *values, size_t count, slw_dtype dtype, const char *codec,
                                  const char **problem)
{
    SLW_DEFAULT_FLOAT_MODE();
    slw_codec_info info = SLW_CODEC_INFO_INIT;
    SLW_REQUIRE(problem);
    SLW_TRY(slw_check_shape(count, dtype));
    if (count)
        SLW_REQUIRE(values);
    if (!slw_dtype_is_float(dtype))
        return slw_fail(SLW_ERR_ARG, "only floats have a range to check, not %s", slw_dtype_name(dtype));
    SLW_TRY(slw_codec_inspect(codec, &info));

    /* A value below 16 times the codec's smallest magnitude keeps fewer than 5 significant bits. */
    double least;
    SLW_TRY(find_least(codec, &least));
    survey found = survey_of(values, count, dtype, 16 * least);
    /* Top-k drops the small values anyway, so it underflows only if every nonzero value does. */
    bool underflows = info.is_sparse ? found.faint && found.faint == found.nonzero
                                     : is_over_one_percent(found.faint, found.nonzero);

    /* Quantization error can also push a value past the range of its own type. With a bound on a whole block,
     * all the error may fall on one value, hence the factor of sqrt(64). */
    double growth = info.bound_kind == SLW_BOUND_BLOCK ? 8 * info.error_bound : info.error_bound;
    bool overflows =
        (float)found.peak >= info.overflows_from || found.peak * (1 + growth) > largest_of(dtype);

    *problem = found.has_nan || isinf(found.peak) ? "it holds NaN or Inf"
               : overflows                        ? "it overflows the codec"
               : underflows                       ? "it underflows the codec"
                                                  : NULL;
    return SLW_OK;
}
