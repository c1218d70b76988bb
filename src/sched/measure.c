/* Builds a cost table by timing the caller's step. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/error.h"
#include "core/median.h"
#include "core/options.h"
#include "core/util.h"
#include "sched/table.h"

enum { DEFAULT_MAX_TOKENS = 256, DEFAULT_REPEATS = 5, MAX_REPEATS = 10000, MAX_DEFAULT_PROBES = 64 };

static size_t default_probes(int64_t max, int64_t *tokens)
{
    size_t count = 0;
    for (int64_t at = 1; at < max; at = slw_next_probe(at))
        tokens[count++] = at;
    tokens[count++] = max;
    return count;
}

static slw_status assemble(const slw_measure_options *options, const double *steps_per_sec,
                           slw_cost_table **table)
{
    if (options->kind == SLW_COST_CURVE)
        return slw_cost_table_create_curve(options->tokens, steps_per_sec, options->count, table);
    return slw_cost_table_create_floor(options->tokens, steps_per_sec, options->count,
                                       options->max_batch_tokens, table);
}

/* Builds a table with dummy speeds, to reject a bad list of probes before any time is spent measuring. */
static slw_status check_probes(const slw_measure_options *options, double *scratch)
{
    for (size_t i = 0; i < options->count; i++) {
        if (options->tokens[i] < 1)
            return slw_fail(SLW_ERR_ARG, "tokens[%zu] is %" PRId64 ", but must be at least 1", i,
                            options->tokens[i]);
        scratch[i] = 1;
    }
    slw_cost_table *trial;
    SLW_TRY(assemble(options, scratch, &trial));
    slw_cost_table_destroy(trial);
    return SLW_OK;
}

static slw_status time_step(slw_step_function step, void *context, int64_t tokens, double *seconds)
{
    *seconds = 0;
    double start = slw_now();
    SLW_TRY(step(context, (size_t)tokens, seconds));
    if (*seconds == 0)
        *seconds = fmax(slw_now() - start, 1e-9);
    if (!(*seconds > 0 && isfinite(*seconds)))
        return slw_fail(SLW_ERR_ARG, "the step of %" PRId64 " tokens reported %g seconds", tokens, *seconds);
    return SLW_OK;
}

/* `memory` holds a rate and `repeats` times for each probe. */
static slw_status measure(slw_step_function step, void *context, const slw_measure_options *options,
                          double *memory, slw_cost_table **table)
{
    size_t count = options->count, repeats = (size_t)options->repeats;
    double *steps_per_sec = memory, *times = memory + count;
    SLW_TRY(check_probes(options, steps_per_sec));
    /* Each round times every size once, so that any drift in the machine's speed affects all sizes alike.
     * Round 0 is a warm-up, whose times round 1 overwrites. */
    for (size_t round = 0; round <= repeats; round++)
        for (size_t i = 0; i < count; i++)
            SLW_TRY(time_step(step, context, options->tokens[i], &times[i * repeats + round - (round > 0)]));
    for (size_t i = 0; i < count; i++)
        steps_per_sec[i] = 1 / slw_median(times + i * repeats, repeats);
    return assemble(options, steps_per_sec, table);
}

slw_status slw_cost_table_measure(slw_step_function step, void *context, const slw_measure_options *given,
                                  slw_cost_table **table)
{
    SLW_REQUIRE(table);
    *table = NULL;
    SLW_REQUIRE(step);
    slw_measure_options options = {0};
    SLW_TRY(slw_options_read(given, &options, sizeof options, "slw_measure_options"));
    if (options.kind != SLW_COST_FLOOR && options.kind != SLW_COST_CURVE)
        return slw_fail(SLW_ERR_ARG, "kind is %d, but only a floor table or a curve can be measured",
                        (int)options.kind);
    if (options.repeats < 0 || options.repeats > MAX_REPEATS)
        return slw_fail(SLW_ERR_ARG, "repeats is %d, but must be from 0 to %d", options.repeats, MAX_REPEATS);
    if (options.max_batch_tokens < 0 || options.max_batch_tokens > INT32_MAX)
        return slw_fail(SLW_ERR_ARG, "max_batch_tokens is %" PRId64 ", but must be from 0 to %d",
                        options.max_batch_tokens, INT32_MAX);
    if (options.tokens ? options.count < 1 || options.count > SLW_COST_MAX_PROBES : options.count > 0)
        return slw_fail(SLW_ERR_ARG, "count is %zu, but must be from 1 to %d with tokens, and 0 without",
                        options.count, SLW_COST_MAX_PROBES);

    int64_t probes[MAX_DEFAULT_PROBES];
    if (!options.tokens) {
        options.count =
            default_probes(options.max_batch_tokens ? options.max_batch_tokens : DEFAULT_MAX_TOKENS, probes);
        options.tokens = probes;
    }
    if (!options.repeats)
        options.repeats = DEFAULT_REPEATS;
    double *memory = calloc(options.count, ((size_t)options.repeats + 1) * sizeof *memory);
    if (!memory)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate the times of %zu probes", options.count);
    slw_status status = measure(step, context, &options, memory, table);
    free(memory);
    return status;
}
