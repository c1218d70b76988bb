/** @file
 *  Step cost tables, and schedulers that decide how many draft tokens to verify.
 *
 *  In speculative decoding, something cheap drafts tokens and the model verifies them in one step. Each
 *  verified token makes the step slower, and pays only if it is accepted. A scheduler weighs the two, and
 *  gives each request a number of draft tokens to verify.
 *
 *  A token's confidence is its chance of being accepted if those before it are. Its survival is the product
 *  of the confidences up to it. A step of R requests and a budget of b draft tokens has R + b batch tokens,
 *  and is expected to yield R tokens plus the sum of the b survivals. A cost table gives that step's time.
 *
 *  ```c
 *  slw_cost_table_measure(step, engine, SLW_MEASURE_OPTIONS(.max_batch_tokens = 64), &table);
 *  slw_scheduler_create(SLW_SCHEDULER_OPTIONS(.table = table), &scheduler);
 *
 *  float rows[2][3] = {{0.9f, 0.8f, 0.5f}, {0.5f, 0.1f, 0.1f}};
 *  slw_schedule(scheduler, SLW_CONFIDENCES(.values = rows[0], .requests = 2, .width = 3), lengths, NULL);
 *  ``` */
#ifndef SLIMWIRE_SCHED_H
#define SLIMWIRE_SCHED_H

#include <slimwire/explain.h>

SLW_BEGIN_DECLS

/** How long a decode step takes. A step of R requests and b draft tokens in all has R + b batch tokens.
 *
 *  A table never changes, so threads may share it. */
typedef struct slw_cost_table slw_cost_table;

typedef enum slw_cost_kind {
    SLW_COST_FLOOR = 0,    /**< Steps a second at the last probe at or below the batch tokens. */
    SLW_COST_ADDITIVE = 1, /**< Seconds: bias + alpha(requests) + theta(batch tokens), each interpolated. */
    SLW_COST_CURVE = 2     /**< Steps a second, interpolated between probes. */
} slw_cost_kind;

enum { SLW_COST_MAX_PROBES = 65536 };

/** Makes a floor table from distinct probes of 1 or more tokens, in any order, with finite speeds above 0.
 *  @param max_batch_tokens At least the largest probe, which 0 stands for. */
SLW_API slw_status slw_cost_table_create_floor(const int64_t *tokens, const double *steps_per_sec,
                                               size_t count, int64_t max_batch_tokens,
                                               slw_cost_table **table);

/** Makes a curve from distinct probes, in any order, with finite speeds above 0. */
SLW_API slw_status slw_cost_table_create_curve(const int64_t *tokens, const double *steps_per_sec,
                                               size_t count, slw_cost_table **table);

/** Makes an additive table. Each list of probes must increase. The bias must be above 0, and so must its sum
 *  with the least alpha and the least theta. */
SLW_API slw_status slw_cost_table_create_additive(double bias_seconds, const int64_t *requests,
                                                  const double *alpha_seconds, size_t request_count,
                                                  const int64_t *tokens, const double *theta_seconds,
                                                  size_t token_count, slw_cost_table **table);

/** Makes the default curve, from 200 steps a second at 1 token to 5 at 512. It describes no real machine. */
SLW_API slw_status slw_cost_table_create_default(slw_cost_table **table);

/** Makes the table of an engine that is not yet measured: one step a second, so that drafts look free up to
 *  `max_batch_tokens`. */
SLW_API slw_status slw_cost_table_create_placeholder(int64_t max_batch_tokens, slw_cost_table **table);

/** Runs one step of `tokens` batch tokens to its end. It may set `*seconds` from a clock of its own, such as
 *  CUDA events; otherwise the call is timed. If it fails, it says why through slw_set_error(). */
typedef slw_status (*slw_step_function)(void *context, size_t tokens, double *seconds);

typedef struct slw_measure_options {
    size_t struct_size;
    slw_cost_kind kind SLW_ZERO;    /**< SLW_COST_FLOOR or SLW_COST_CURVE. */
    int repeats SLW_ZERO;           /**< Timed steps of each size, after one to warm up. 0 means 5. */
    const int64_t *tokens SLW_ZERO; /**< NULL means 1, 2, 3, 4, 6, 8, 12 and so on to `max_batch_tokens`. */
    size_t count SLW_ZERO;          /**< The length of `tokens`. */
    int64_t max_batch_tokens SLW_ZERO; /**< 0 means the largest of `tokens`, or else 256. */
} slw_measure_options;

#define SLW_MEASURE_OPTIONS(...) SLW_OPTIONS(slw_measure_options, __VA_ARGS__)

/** Makes a table from the median time of `step` at each size.
 *
 *  The order and number of calls depend on `options` alone, so `step` may be collective. */
SLW_API slw_status slw_cost_table_measure(slw_step_function step, void *context,
                                          const slw_measure_options *options, slw_cost_table **table);

/** Reads a table from up to 16 MiB of JSON. Floor and additive tables are in SGLang's format.
 *  @return SLW_ERR_FORMAT, naming the key, if it is malformed or breaks a rule above. */
SLW_API slw_status slw_cost_table_parse(const char *text, size_t size, slw_cost_table **table);
SLW_API slw_status slw_cost_table_load(const char *path, slw_cost_table **table);

/** Writes the table as JSON with a zero byte after it. `*length` gets its length without that byte, even if
 *  `capacity` is too small, which is an error unless `text` is NULL. */
SLW_API slw_status slw_cost_table_format(const slw_cost_table *table, char *text, size_t capacity,
                                         size_t *length);

/** Replaces the file whole or not at all. */
SLW_API slw_status slw_cost_table_save(const slw_cost_table *table, const char *path);

SLW_API void slw_cost_table_destroy(slw_cost_table *table);

SLW_API slw_cost_kind slw_cost_table_kind(const slw_cost_table *table);

/** A floor table's stored limit, or 0. */
SLW_API int64_t slw_cost_table_max_batch_tokens(const slw_cost_table *table);

/** Whether it is a floor table of one probe, which SGLang calls uninitialised. */
SLW_API int slw_cost_table_is_placeholder(const slw_cost_table *table);

/** The cost of a step of `tokens` batch tokens. Beyond the first or last probe, that probe's value holds. */
SLW_API double slw_cost_table_steps_per_sec(const slw_cost_table *table, size_t requests, size_t tokens);
SLW_API double slw_cost_table_seconds(const slw_cost_table *table, size_t requests, size_t tokens);

/** Decides how many of each request's draft tokens to verify. One thread uses it at a time. */
typedef struct slw_scheduler slw_scheduler;

/** Verification keeps the target's distribution only if the choice to verify a draft token does not depend on
 *  that token. Later confidences do, so a policy that looks ahead at them biases sampled output. With speeds
 *  {1: 1, 2: 0.5, 3: 0.45}, a search verifies both of [0.8, 0.9] but neither of [0.8, 0], and so favours
 *  first tokens that make the second easy. */
typedef enum slw_policy {
    /** The default. Admits tokens, likeliest first, and crosses a dip in the table if it predicts a gain
     *  beyond. It is unbiased: it reads a confidence only once the token before it is admitted, and predicts
     *  a request's later ones as the mean of those. A row's length can betray its last token, so rows are
     *  expected to run to `max_draft`, or else to the largest width so far. Set `max_draft` if drafts stop
     *  early, and make a new scheduler if you shorten them for good. */
    SLW_POLICY_PREDICTIVE = 0,
    /** Finds the best budget for the previous call's confidences, and shares it out by the current ones. It
     *  is unbiased if each step's drafts have fresh noise. The first call is as SLW_POLICY_PREFIX. For
     *  another lag, use slw_schedule_budget() and slw_schedule_share(). */
    SLW_POLICY_LAGGED = 1,
    /** Finds the best budget for the current confidences. Optimal, but it looks ahead: use it only if
     *  decoding is greedy, or slw_verify() gets no draft probabilities. */
    SLW_POLICY_SEARCH = 2,
    /** Verifies every token, up to `max_draft`. */
    SLW_POLICY_FIXED = 3,
    /** Verifies tokens up to the first whose confidence is below `threshold`. */
    SLW_POLICY_THRESHOLD = 4,
    /** DSpark's rule. Admits tokens, likeliest first, until one fails to raise the expected tokens a second.
     *  It is unbiased, but stops at the first dip of a stepped table. Unlike the others, it takes the table's
     *  last value to hold without end. */
    SLW_POLICY_PREFIX = 5
} slw_policy;

/** "predictive" and so on, or "unknown". */
SLW_API const char *slw_policy_name(slw_policy policy);

/** The reverse of slw_policy_name(), in any letter case. */
SLW_API slw_status slw_policy_parse(const char *name, slw_policy *policy);

/** Stands for 0 in `max_draft`, `min_survival` and `threshold`, where 0 itself means the default. */
enum { SLW_SCHEDULER_ZERO = -1 };

typedef struct slw_scheduler_options {
    size_t struct_size;
    /** Copied. NULL means slw_cost_table_create_default(). */
    const slw_cost_table *table SLW_ZERO;
    slw_policy policy SLW_ZERO;
    /** The most draft tokens of one request, often called gamma. 0 means the whole row, or 7 under
     *  SLW_POLICY_THRESHOLD. Only that and SLW_POLICY_PREDICTIVE take rows narrower than this. */
    int32_t max_draft SLW_ZERO;
    /** Tokens less likely than this to be accepted are no candidates for a budget. 0 means 1e-6. */
    double min_survival SLW_ZERO;
    /** 0 means 0.1. */
    double threshold SLW_ZERO;
    /** Drafts never take a step beyond this many batch tokens. 0 means no cap. The predictive, lagged and
     *  search policies also stop where the table ends: at its own `max_batch_tokens`, or its last probe.
     *  So measure up to your largest step. Forecasts beyond the end grow in proportion to the tokens. */
    int64_t max_batch_tokens SLW_ZERO;
} slw_scheduler_options;

#define SLW_SCHEDULER_OPTIONS(...) SLW_OPTIONS(slw_scheduler_options, __VA_ARGS__)

/** The draft tokens on offer in one step. `requests * width` is at most 2^31 - 1. */
typedef struct slw_confidences {
    size_t struct_size;
    /** `requests` rows of `width` values in [0, 1]: the chance that a token is accepted if those before it
     *  are. It must not depend on the token itself. Under SLW_POLICY_FIXED, NULL means all ones. */
    const float *values SLW_ZERO;
    size_t requests SLW_ZERO;
    size_t width SLW_ZERO;
    /** How many values of each row are in use. NULL means all. */
    const int32_t *counts SLW_ZERO;
} slw_confidences;

#define SLW_CONFIDENCES(...) SLW_OPTIONS(slw_confidences, __VA_ARGS__)

/** What the cost model expects of a step. Start it as SLW_FORECAST_INIT. */
typedef struct slw_forecast {
    size_t struct_size;
    size_t budget SLW_ZERO;       /**< Draft tokens verified, over all requests. */
    double tokens SLW_ZERO;       /**< Tokens expected: one a request, plus the accepted drafts. */
    double step_seconds SLW_ZERO; /**< Including `link_seconds`. */
    double link_seconds SLW_ZERO; /**< The price of the step's transfers. */
    double tokens_per_sec SLW_ZERO;
} slw_forecast;

#define SLW_FORECAST_INIT {.struct_size = sizeof(slw_forecast)}

SLW_API slw_status slw_scheduler_create(const slw_scheduler_options *options, slw_scheduler **scheduler);

SLW_API void slw_scheduler_destroy(slw_scheduler *scheduler);

/** Adds the link's price for `times` calls a step to the cost of every step.
 *
 *  `per_token` is the call as it would be for one batch token, and is priced as by slw_explain(), so a slow
 *  link shortens drafts and a codec lengthens them. Leave out calls whose time is in the table already. */
SLW_API slw_status slw_scheduler_add_transfer(slw_scheduler *scheduler, const slw_profile *profile,
                                              const slw_query *per_token, int times);

/** Sets each request's number of draft tokens to verify, not counting the one token that it always gets.
 *
 *  A bad confidence gives SLW_ERR_ARG, naming the request and position. On failure the outputs and the
 *  scheduler are as they were. `forecast` may be NULL, here and below. */
SLW_API slw_status slw_schedule(slw_scheduler *scheduler, const slw_confidences *confidences,
                                int32_t *lengths, slw_forecast *forecast);

/** The first half of a search: the smallest budget with the most expected tokens a second, whatever the
 *  policy. To keep sampling unbiased, give it the confidences of an earlier step. */
SLW_API slw_status slw_schedule_budget(slw_scheduler *scheduler, const slw_confidences *confidences,
                                       size_t *budget, slw_forecast *forecast);

/** The second half: gives up to `budget` tokens to the likeliest candidates. Ties go to the earlier position,
 *  then the earlier request. */
SLW_API slw_status slw_schedule_share(slw_scheduler *scheduler, const slw_confidences *confidences,
                                      size_t budget, int32_t *lengths, slw_forecast *forecast);

/** The chance that each token of one request is accepted: the running product of its confidences. In place if
 *  `survival == confidences`. */
SLW_API slw_status slw_survival(const float *confidences, size_t count, float *survival);

SLW_END_DECLS

#endif
