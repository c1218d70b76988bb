#include "core/options.h"
#include "sample/sampler.h"

static slw_status refuse(const char *field, double value, const char *rule)
{
    return slw_fail(SLW_ERR_ARG, "%s is %g, but must be %s", field, value, rule);
}

slw_status slw_sampling_check_fields(const slw_sampling *settings)
{
    switch (slw_find_bad_field(settings)) {
    case SLW_FIELDS_OK:
        break;
    case SLW_BAD_TEMPERATURE:
        return refuse("temperature", settings->temperature, "finite and at least 0");
    case SLW_BAD_TOP_K:
        return refuse("top_k", settings->top_k, "at least 0");
    case SLW_BAD_TOP_P:
        return refuse("top_p", settings->top_p, "above 0 (1, as in SLW_SAMPLING_INIT, turns it off)");
    case SLW_BAD_MIN_P:
        return refuse("min_p", settings->min_p, "in [0, 1]");
    case SLW_BAD_REPETITION:
        return refuse("repetition_penalty", settings->repetition_penalty,
                      "finite and above 0 (1 turns it off)");
    case SLW_BAD_FREQUENCY:
        return refuse("frequency_penalty", settings->frequency_penalty, "finite");
    case SLW_BAD_PRESENCE:
        return refuse("presence_penalty", settings->presence_penalty, "finite");
    }
    return SLW_OK;
}

static slw_status check_draw(const slw_sampling *settings)
{
    switch (settings->draw) {
    case SLW_DRAW_GUMBEL:
        return SLW_OK;
    case SLW_DRAW_PHILOX:
        if (settings->multiprocessors < 1)
            return refuse("multiprocessors", settings->multiprocessors, "at least 1 for the Philox draw");
        if (settings->threads_per_multiprocessor < 1)
            return refuse("threads_per_multiprocessor", settings->threads_per_multiprocessor,
                          "at least 1 for the Philox draw");
        return SLW_OK;
    case SLW_DRAW_MT19937:
        return settings->generator
                   ? SLW_OK
                   : slw_fail(SLW_ERR_ARG, "generator is NULL, but the mt19937 draw needs one");
    }
    return refuse("draw", settings->draw, "an slw_draw");
}

static slw_status check_tokens(const char *field, const int32_t *tokens, size_t count, size_t vocab)
{
    if (count && !tokens)
        return slw_fail(SLW_ERR_ARG, "%s is NULL, but its count is %zu", field, count);
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)tokens[i] >= vocab)
            return slw_fail(SLW_ERR_ARG, "%s[%zu] is %d, but tokens go from 0 to %zu", field, i, tokens[i],
                            vocab - 1);
    return SLW_OK;
}

static slw_status check_bias(const slw_sampling *settings, size_t vocab)
{
    SLW_TRY(check_tokens("bias_tokens", settings->bias_tokens, settings->bias_count, vocab));
    if (settings->bias_count && !settings->bias_values)
        return slw_fail(SLW_ERR_ARG, "bias_values is NULL, but its count is %zu", settings->bias_count);
    for (size_t i = 0; i < settings->bias_count; i++)
        if (!(settings->bias_values[i] < INFINITY))
            return slw_fail(SLW_ERR_ARG, "bias_values[%zu] is %g, but must be finite or -inf", i,
                            settings->bias_values[i]);
    return SLW_OK;
}

slw_status slw_sampling_copy(const slw_sampling *settings, size_t row, slw_sampling *ours)
{
    *ours = (slw_sampling)SLW_SAMPLING_INIT;
    if (!settings)
        return SLW_OK;
    SLW_TRY(slw_options_check(settings, "slw_sampling"));

    /* The caller's array is laid out by the caller's headers. */
    const char *theirs = (const char *)settings + row * settings->struct_size;
    size_t size;
    memcpy(&size, theirs, sizeof size);
    if (size != settings->struct_size || size % sizeof size)
        return slw_fail(SLW_ERR_ARG, "slw_sampling.struct_size is %zu; start every row as SLW_SAMPLING_INIT",
                        size);
    return slw_options_read(theirs, ours, sizeof *ours, "slw_sampling");
}

slw_status slw_sampling_read(const slw_sampling *settings, size_t row, size_t vocab, slw_sampling *ours)
{
    SLW_TRY(slw_sampling_copy(settings, row, ours));
    SLW_TRY(slw_sampling_check_fields(ours));
    SLW_TRY(check_draw(ours));
    SLW_TRY(check_bias(ours, vocab));
    return check_tokens("history", ours->history, ours->history_count, vocab);
}

slw_status slw_check_token(const char *what, int32_t token, size_t vocab)
{
    if ((uint32_t)token >= vocab)
        return slw_fail(SLW_ERR_ARG, "%s is %d, but tokens go from 0 to %zu", what, token, vocab - 1);
    return SLW_OK;
}
