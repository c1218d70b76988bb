/* A row's errors as plain data, so that a GPU kernel can detect one and the host can format its message. The
 * comments on each kind say what slw_fault's `index`, `value` and `other` hold. */
#ifndef SLW_SAMPLE_FAULT_H
#define SLW_SAMPLE_FAULT_H

#include <slimwire/sample.h>

#include "core/options.h"
#include "sample/rules.h"

typedef enum slw_fault_kind {
    SLW_NO_FAULT,

    /* A field of slw_sampling is invalid, and `value` holds it. */
    SLW_BAD_TEMPERATURE,
    SLW_BAD_TOP_K,
    SLW_BAD_TOP_P,
    SLW_BAD_MIN_P,
    SLW_BAD_REPETITION,
    SLW_BAD_FREQUENCY,
    SLW_BAD_PRESENCE,
    SLW_BAD_DRAW,
    SLW_BAD_MULTIPROCESSORS,
    SLW_BAD_THREADS,

    SLW_BAD_STRUCT_SIZE, /* `index` is the struct_size. */
    SLW_UNKNOWN_FIELD,   /* `index` is the field's byte offset. */
    SLW_NO_GENERATOR,
    SLW_HOST_DRAW,

    /* The array is NULL, and `index` is its count. */
    SLW_NO_BIAS_TOKENS,
    SLW_NO_BIAS_VALUES,
    SLW_NO_HISTORY,

    /* Element `index` of the array is invalid, and `value` holds it. */
    SLW_BAD_BIAS_TOKEN,
    SLW_BAD_BIAS_VALUE,
    SLW_BAD_HISTORY,
    SLW_BAD_LENGTH,

    SLW_NOTHING_ALLOWED,
    SLW_BAD_LOGIT,       /* The logit of token `index` is `value`, which is NaN or +Inf. */
    SLW_OVERFLOW,        /* That logit is finite, but overflows at the temperature `other`. */
    SLW_SHARED_NOISE,    /* Two consecutive rows have the same seed, and the position `index`. */
    SLW_BAD_DRAFT_TOKEN, /* The draft token `value` is outside the vocabulary. */
    SLW_BAD_DRAFT_ODDS,  /* The draft token `index` had the probability `value`. */
    SLW_BAD_DRAFT_PROBS, /* The draft gave some other token, `index`, the probability `value`. */
    SLW_BAD_ROW_COUNT,   /* The drafts need `index` rows, and there are `value`. */
    SLW_BAD_TOKEN,       /* A log-probability was asked for `value`, which is not a token. */

    /* These arise when sampling from a sharded vocabulary: see shard.h. */
    SLW_NEEDS_ALL_LOGITS, /* A record has room for `index` candidates, and top_k is `value`. */
    SLW_BAD_RECORD        /* The record from rank `index` does not fit this rank's settings. */
} slw_fault_kind;

typedef struct slw_fault {
    slw_fault_kind kind;
    float other;
    uint64_t index;
    double value;
} slw_fault;

SLW_PORTABLE slw_fault slw_fault_of(slw_fault_kind kind, uint64_t index, double value)
{
    slw_fault fault = {kind, 0, index, value};
    return fault;
}

/* Whether a struct_size can be the stride of an array of slw_sampling. */
SLW_PORTABLE bool slw_is_settings_size(size_t size)
{
    return size && size <= SLW_LARGEST_STRUCT && size % sizeof size == 0;
}

/* The first fault in the settings that can be found without reading the arrays they point to. */
SLW_PORTABLE slw_fault slw_settings_fault(const slw_sampling *settings)
{
    if (!(settings->temperature >= 0 && settings->temperature <= FLT_MAX))
        return slw_fault_of(SLW_BAD_TEMPERATURE, 0, settings->temperature);
    if (settings->top_k < 0)
        return slw_fault_of(SLW_BAD_TOP_K, 0, settings->top_k);
    if (!(settings->top_p > 0))
        return slw_fault_of(SLW_BAD_TOP_P, 0, settings->top_p);
    if (!(settings->min_p >= 0 && settings->min_p <= 1))
        return slw_fault_of(SLW_BAD_MIN_P, 0, settings->min_p);
    if (!(settings->repetition_penalty > 0 && settings->repetition_penalty <= FLT_MAX))
        return slw_fault_of(SLW_BAD_REPETITION, 0, settings->repetition_penalty);
    if (!(fabsf(settings->frequency_penalty) <= FLT_MAX))
        return slw_fault_of(SLW_BAD_FREQUENCY, 0, settings->frequency_penalty);
    if (!(fabsf(settings->presence_penalty) <= FLT_MAX))
        return slw_fault_of(SLW_BAD_PRESENCE, 0, settings->presence_penalty);

    /* Read as an integer, because a C++ compiler may assume that an enum is in range and drop the check. */
    int32_t draw;
    memcpy(&draw, &settings->draw, sizeof draw);
    if (draw < SLW_DRAW_GUMBEL || draw > SLW_DRAW_MT19937)
        return slw_fault_of(SLW_BAD_DRAW, 0, draw);
    if (draw == SLW_DRAW_PHILOX && settings->multiprocessors < 1)
        return slw_fault_of(SLW_BAD_MULTIPROCESSORS, 0, settings->multiprocessors);
    if (draw == SLW_DRAW_PHILOX && settings->threads_per_multiprocessor < 1)
        return slw_fault_of(SLW_BAD_THREADS, 0, settings->threads_per_multiprocessor);
    if (draw == SLW_DRAW_MT19937 && !settings->generator)
        return slw_fault_of(SLW_NO_GENERATOR, 0, 0);

    if (settings->bias_count && !(settings->bias_tokens && settings->bias_values))
        return slw_fault_of(settings->bias_tokens ? SLW_NO_BIAS_VALUES : SLW_NO_BIAS_TOKENS,
                            settings->bias_count, 0);
    if (settings->history_count && !settings->history)
        return slw_fault_of(SLW_NO_HISTORY, settings->history_count, 0);
    return slw_fault_of(SLW_NO_FAULT, 0, 0);
}

/* For validation, the biases followed by the history form a single list of "items". */
SLW_PORTABLE size_t slw_item_count(const slw_sampling *settings)
{
    return settings->bias_count + settings->history_count;
}

SLW_PORTABLE slw_fault slw_item_fault(const slw_sampling *settings, size_t item, size_t vocab)
{
    bool is_bias = item < settings->bias_count;
    size_t index = is_bias ? item : item - settings->bias_count;
    int32_t token = (is_bias ? settings->bias_tokens : settings->history)[index];
    if ((uint32_t)token >= vocab)
        return slw_fault_of(is_bias ? SLW_BAD_BIAS_TOKEN : SLW_BAD_HISTORY, index, token);
    if (is_bias && !(settings->bias_values[index] < INFINITY))
        return slw_fault_of(SLW_BAD_BIAS_VALUE, index, settings->bias_values[index]);
    return slw_fault_of(SLW_NO_FAULT, 0, 0);
}

/* Checks the logit that a scan of the row found: its first NaN or +Inf, or else its first maximum. */
SLW_PORTABLE slw_fault slw_peak_fault(const slw_sampling *settings, int32_t token, float logit)
{
    slw_fault fault = {SLW_NO_FAULT, settings->temperature, (uint64_t)token, logit};
    if (!(fabsf(logit) <= FLT_MAX))
        fault.kind = logit < 0 ? SLW_NOTHING_ALLOWED : SLW_BAD_LOGIT;
    else if (!slw_is_greedy(settings) && fabsf(logit / settings->temperature) > FLT_MAX)
        fault.kind = SLW_OVERFLOW;
    return fault;
}

/* Checks a draft token and its probability. `probs` may be NULL. */
SLW_PORTABLE slw_fault slw_draft_fault(int32_t token, const float *probs, size_t vocab)
{
    if ((uint32_t)token >= vocab)
        return slw_fault_of(SLW_BAD_DRAFT_TOKEN, 0, token);
    if (probs && !(probs[token] > 0 && probs[token] <= 1))
        return slw_fault_of(SLW_BAD_DRAFT_ODDS, (uint64_t)token, probs[token]);
    return slw_fault_of(SLW_NO_FAULT, 0, 0);
}

SLW_BEGIN_DECLS

/* Returns SLW_OK for SLW_NO_FAULT, and otherwise fails with the fault's error message. */
slw_status slw_fault_status(slw_fault fault, size_t vocab);

SLW_END_DECLS

#endif
