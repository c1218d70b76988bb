#include "comm/codec_list.h"

#include <string.h>

#include "codec/ops.h"
#include "core/dtype.h"
#include "core/error.h"

_Static_assert((size_t)SLW_MAX_LISTED_CODECS <= (size_t)SLW_NAMED_CODECS, "a caller's list fits");

static void append(slw_codec_list *list, slw_codec_id id)
{
    list->codecs[list->count++] = slw_codec_of(&slw_codecs[id]);
}

/* Appends the codecs that can meet the list's error budget, the most accurate first. */
static void append_for_budget(slw_codec_list *list)
{
    for (slw_codec_id id = 0; id < SLW_NAMED_CODECS; id++) {
        const slw_codec_ops *ops = &slw_codecs[id];
        if (!ops->keeps_budget || ops->expected_error > list->budget)
            continue;
        size_t at = list->count++;
        for (; list->codecs[at - 1].ops->expected_error > ops->expected_error; at--)
            list->codecs[at] = list->codecs[at - 1];
        list->codecs[at] = slw_codec_of(ops);
    }
}

/* `keys` is what follows "auto". */
static slw_status parse_auto(const char *keys, const slw_shape *shape, size_t token_width,
                             slw_codec_list *list)
{
    static const char key[] = ":error=";
    const size_t length = sizeof key - 1;
    if (*keys && !(strncmp(keys, key, length) == 0 &&
                   slw_parse_fraction(keys + length, strlen(keys + length), &list->budget)))
        return slw_fail(
            SLW_ERR_ARG,
            "codec \"auto%s\": auto takes only error=E, where E is a number in (0, 1], such as 0.05", keys);
    append(list, SLW_CODEC_NONE);
    /* Every other codec goes through fp32, and would lose fp64's range. */
    if (shape->dtype == SLW_FLOAT64)
        return SLW_OK;
    if (*keys) {
        append_for_budget(list);
    } else {
        append(list, SLW_CODEC_BFLOAT16);
        append(list, token_width ? SLW_CODEC_ROT8 : SLW_CODEC_FP8);
    }
    return SLW_OK;
}

static slw_status parse_items(const char *text, slw_codec_list *list)
{
    for (const char *item = text;; item++) {
        if (list->count == SLW_MAX_LISTED_CODECS)
            return slw_fail(SLW_ERR_ARG, "the list \"%.200s\" has more than %d codecs", text,
                            SLW_MAX_LISTED_CODECS);
        size_t length = strcspn(item, "/");
        SLW_TRY(slw_codec_parse(item, length, &list->codecs[list->count++]));
        item += length;
        if (!*item)
            return SLW_OK;
    }
}

static slw_status require_exact(const slw_shape *shape, slw_codec_list *list)
{
    if (slw_dtype_is_float(shape->dtype) && (shape->op == SLW_SUM || shape->op == SLW_AVG))
        return SLW_OK;
    if (list->count == 1 && !slw_codec_is_none(&list->codecs[0]))
        return slw_fail(
            SLW_ERR_ARG,
            "the codec \"%s\" is lossy, but %s%s is always exact; use \"none\", a list or \"auto\"",
            slw_codec_name(&list->codecs[0]), slw_dtype_is_float(shape->dtype) ? "the operation " : "",
            slw_dtype_is_float(shape->dtype) ? slw_op_name(shape->op) : slw_dtype_name(shape->dtype));
    list->count = 0;
    append(list, SLW_CODEC_NONE);
    return SLW_OK;
}

slw_status slw_codec_list_parse(const char *text, const slw_shape *shape, size_t token_width,
                                slw_codec_list *list)
{
    if (token_width > UINT32_MAX)
        return slw_fail(SLW_ERR_ARG, "token_width is %zu, but must be below 2^32", token_width);
    if (token_width && shape->count % token_width)
        return slw_fail(SLW_ERR_ARG, "the count is %zu, which is not a whole number of tokens of %zu values",
                        shape->count, token_width);
    *list = (slw_codec_list){.budget = INFINITY};
    text = text ? text : "none";
    char folded[256] = "";
    if (!strchr(text, '/'))
        SLW_TRY(slw_codec_fold("the codec", text, strlen(text), folded, sizeof folded));
    bool is_auto = strcspn(folded, ":") == 4 && strncmp(folded, "auto", 4) == 0;
    SLW_TRY(is_auto ? parse_auto(folded + 4, shape, token_width, list) : parse_items(text, list));
    for (size_t i = 0; token_width && i < list->count; i++)
        slw_codec_fit_to_tokens(&list->codecs[i], token_width);
    return require_exact(shape, list);
}
