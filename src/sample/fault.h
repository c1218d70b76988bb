/* What can be wrong with a row, as plain data, so that a GPU can find it and the host put it into words. */
#ifndef SLW_SAMPLE_FAULT_H
#define SLW_SAMPLE_FAULT_H

#include <slimwire/sample.h>

#include "core/options.h"
#include "sample/rules.h"

typedef enum slw_fault_kind {
    SLW_NO_FAULT,

    /* A field of slw_sampling is `value`. */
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

    SLW_BAD_STRUCT_SIZE, /* It is `index`. */
    SLW_UNKNOWN_FIELD,   /* At byte `index`. */
    SLW_NO_GENERATOR,
    SLW_HOST_DRAW,

    /* The array is NULL, and `index` is its count. */
    SLW_NO_BIAS_TOKENS,
    SLW_NO_BIAS_VALUES,
    SLW_NO_HISTORY,

    /* Item `index` is `value`. */
    SLW_BAD_BIAS_TOKEN,
    SLW_BAD_BIAS_VALUE,
    SLW_BAD_HISTORY,
    SLW_BAD_LENGTH,

    SLW_NOTHING_ALLOWED,
    SLW_BAD_LOGIT,       /* That of token `index` is `value`, which is NaN or +Inf. */
    SLW_OVERFLOW,        /* Likewise, but it is finite, and `other` is the temperature. */
    SLW_SHARED_NOISE,    /* At position `index`. */
    SLW_BAD_DRAFT_TOKEN, /* It is `value`. */
    SLW_BAD_DRAFT_ODDS,  /* The draft token `index` had the probability `value`. */
    SLW_BAD_DRAFT_PROBS, /* Likewise for any other token. */
    SLW_BAD_ROW_COUNT,   /* The drafts need `index` rows, and there are `value`. */
    SLW_BAD_TOKEN,       /* The one whose log-probability is asked for is `value`. */

    /* In sampling from the records of shards. */
    SLW_NEEDS_ALL_LOGITS, /* A record has room for `index` candidates, and top_k is `value`. */
    SLW_BAD_RECORD        /* That of rank `index`. */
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

/* The first fault that shows without reading an array. */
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

    /* C++ may assume that an enum holds one of its values. */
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

/* The biases and then the history count as one list of items. */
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

/* For a row's first NaN or +Inf, or else its first maximum. */
SLW_PORTABLE slw_fault slw_peak_fault(const slw_sampling *settings, int32_t token, float logit)
{
    slw_fault fault = {SLW_NO_FAULT, settings->temperature, (uint64_t)token, logit};
    if (!(fabsf(logit) <= FLT_MAX))
        fault.kind = logit < 0 ? SLW_NOTHING_ALLOWED : SLW_BAD_LOGIT;
    else if (!slw_is_greedy(settings) && fabsf(logit / settings->temperature) > FLT_MAX)
        fault.kind = SLW_OVERFLOW;
    return fault;
}

/* For a draft token. `probs` may be NULL. */
SLW_PORTABLE slw_fault slw_draft_fault(int32_t token, const float *probs, size_t vocab)
{
    if ((uint32_t)token >= vocab)
        return slw_fault_of(SLW_BAD_DRAFT_TOKEN, 0, token);
    if (probs && !(probs[token] > 0 && probs[token] <= 1))
        return slw_fault_of(SLW_BAD_DRAFT_ODDS, (uint64_t)token, probs[token]);
    return slw_fault_of(SLW_NO_FAULT, 0, 0);
}

SLW_BEGIN_DECLS

/* SLW_OK, or fails with the fault's sentence. */
slw_status slw_fault_status(slw_fault fault, size_t vocab);

SLW_END_DECLS

#endif
