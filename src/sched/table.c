/* Cost tables: making, checking and looking up. */
#include "sched/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/util.h"

/* With probes within this limit, the difference between any two is exact in a double. */
#define PROBE_LIMIT ((int64_t)1 << 52)

const slw_probe_keys slw_token_keys[3] = {
    [SLW_COST_FLOOR] = {"sample_batch_tokens", "sample_steps_per_sec"},
    [SLW_COST_ADDITIVE] = {"m_probes", "theta_seconds"},
    [SLW_COST_CURVE] = {"curve_batch_tokens", "curve_steps_per_sec"},
};
const slw_probe_keys slw_request_keys = {"bs_probes", "alpha_seconds"};

static size_t table_size(size_t probes)
{
    return sizeof(slw_cost_table) + probes * sizeof(slw_probe);
}

static slw_status check_count(size_t count, const char *key, slw_status failure)
{
    if (count < 1 || count > SLW_COST_MAX_PROBES)
        return slw_fail(failure, "%s has %zu entries, but must have from 1 to %d", key, count,
                        SLW_COST_MAX_PROBES);
    return SLW_OK;
}

slw_status slw_cost_table_alloc(slw_cost_kind kind, size_t token_probes, size_t request_probes,
                                slw_status failure, slw_cost_table **table)
{
    SLW_TRY(check_count(token_probes, slw_token_keys[kind].at, failure));
    if (kind == SLW_COST_ADDITIVE)
        SLW_TRY(check_count(request_probes, slw_request_keys.at, failure));
    *table = calloc(1, table_size(token_probes + request_probes));
    if (!*table)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate a table of %zu probes", token_probes);
    (*table)->kind = kind;
    (*table)->token_probes = token_probes;
    (*table)->request_probes = request_probes;
    return SLW_OK;
}

static slw_status check_probes(const slw_probe *probes, size_t count, slw_probe_keys keys, int64_t lowest,
                               slw_status failure)
{
    for (size_t i = 0; i < count; i++) {
        int64_t at = probes[i].at;
        if (at < lowest || at > PROBE_LIMIT)
            return slw_fail(failure, "%s has %" PRId64 ", but probes must be from %" PRId64 " to 2^52",
                            keys.at, at, lowest);
        if (i > 0 && at == probes[i - 1].at)
            return slw_fail(failure, "%s has %" PRId64 " twice", keys.at, at);
        if (i > 0 && at < probes[i - 1].at)
            return slw_fail(failure, "%s[%zu] is %" PRId64 " after %" PRId64 ", but probes must increase",
                            keys.at, i, at, probes[i - 1].at);
        if (!(fabs(probes[i].value) <= SLW_MAX_FIGURE))
            return slw_fail(failure, "%s is %g at probe %" PRId64 ", but must be finite, and within %g of 0",
                            keys.value, probes[i].value, at, SLW_MAX_FIGURE);
    }
    return SLW_OK;
}

static const slw_probe *least(const slw_probe *probes, size_t count)
{
    const slw_probe *found = probes;
    for (size_t i = 1; i < count; i++)
        if (probes[i].value < found->value)
            found = &probes[i];
    return found;
}

static slw_status check_additive(const slw_cost_table *table, slw_status failure)
{
    const slw_probe *alpha = table->probes + table->token_probes;
    SLW_TRY(check_probes(alpha, table->request_probes, slw_request_keys, -PROBE_LIMIT, failure));
    if (!(table->bias > 0 && table->bias <= SLW_MAX_FIGURE))
        return slw_fail(failure, "bias_seconds is %g, but must be above 0 and at most %g", table->bias,
                        SLW_MAX_FIGURE);
    double shortest = table->bias + least(alpha, table->request_probes)->value +
                      least(table->probes, table->token_probes)->value;
    if (shortest < 1 / SLW_MAX_FIGURE)
        return slw_fail(failure,
                        "bias_seconds plus the least alpha_seconds and theta_seconds is %g, but a step must "
                        "take at least %g seconds",
                        shortest, 1 / SLW_MAX_FIGURE);
    return SLW_OK;
}

static slw_status check_table(const slw_cost_table *table, slw_status failure)
{
    slw_probe_keys keys = slw_token_keys[table->kind];
    SLW_TRY(check_probes(table->probes, table->token_probes, keys,
                         table->kind == SLW_COST_FLOOR ? 1 : -PROBE_LIMIT, failure));
    if (table->kind == SLW_COST_ADDITIVE)
        return check_additive(table, failure);
    const slw_probe *slowest = least(table->probes, table->token_probes);
    if (slowest->value < 1 / SLW_MAX_FIGURE)
        return slw_fail(failure, "%s is %g at probe %" PRId64 ", but must be at least %g", keys.value,
                        slowest->value, slowest->at, 1 / SLW_MAX_FIGURE);
    int64_t last = table->probes[table->token_probes - 1].at;
    if (table->kind == SLW_COST_FLOOR && table->max_tokens < last)
        return slw_fail(failure,
                        "max_batch_tokens is %" PRId64 ", but must be at least the last probe, %" PRId64,
                        table->max_tokens, last);
    return SLW_OK;
}

slw_status slw_cost_table_finish(slw_cost_table *draft, slw_status failure, slw_cost_table **table)
{
    slw_status status = check_table(draft, failure);
    if (status == SLW_OK)
        *table = draft;
    else
        free(draft);
    return status;
}

static void fill(slw_probe *probes, const int64_t *at, const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        probes[i] = (slw_probe){at[i], values[i]};
}

static int by_position(const void *left, const void *right)
{
    const slw_probe *a = left, *b = right;
    return (a->at > b->at) - (a->at < b->at);
}

static slw_status assemble(slw_cost_kind kind, const int64_t *tokens, const double *steps_per_sec,
                           size_t count, int64_t max_tokens, slw_cost_table **table)
{
    if (count > 0 && !(tokens && steps_per_sec))
        return slw_fail(SLW_ERR_ARG, "the table has %zu probes, but tokens or steps_per_sec is NULL", count);
    slw_cost_table *draft;
    SLW_TRY(slw_cost_table_alloc(kind, count, 0, SLW_ERR_ARG, &draft));
    fill(draft->probes, tokens, steps_per_sec, count);
    qsort(draft->probes, count, sizeof(slw_probe), by_position);
    if (kind == SLW_COST_FLOOR)
        draft->max_tokens = max_tokens ? max_tokens : draft->probes[count - 1].at;
    return slw_cost_table_finish(draft, SLW_ERR_ARG, table);
}

slw_status slw_cost_table_create_floor(const int64_t *tokens, const double *steps_per_sec, size_t count,
                                       int64_t max_batch_tokens, slw_cost_table **table)
{
    SLW_REQUIRE(table);
    *table = NULL;
    return assemble(SLW_COST_FLOOR, tokens, steps_per_sec, count, max_batch_tokens, table);
}

slw_status slw_cost_table_create_curve(const int64_t *tokens, const double *steps_per_sec, size_t count,
                                       slw_cost_table **table)
{
    SLW_REQUIRE(table);
    *table = NULL;
    return assemble(SLW_COST_CURVE, tokens, steps_per_sec, count, 0, table);
}

slw_status slw_cost_table_create_default(slw_cost_table **table)
{
    static const int64_t tokens[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512};
    static const double steps_per_sec[] = {200, 180, 150, 120, 90, 60, 35, 20, 10, 5};
    return slw_cost_table_create_curve(tokens, steps_per_sec, SLW_COUNT_OF(tokens), table);
}

slw_status slw_cost_table_create_placeholder(int64_t max_batch_tokens, slw_cost_table **table)
{
    SLW_REQUIRE(table);
    *table = NULL;
    if (max_batch_tokens < 1)
        return slw_fail(SLW_ERR_ARG, "max_batch_tokens is %" PRId64 ", but must be at least 1",
                        max_batch_tokens);
    return assemble(SLW_COST_FLOOR, &(int64_t){1}, &(double){1}, 1, max_batch_tokens, table);
}

slw_status slw_cost_table_create_additive(double bias_seconds, const int64_t *requests,
                                          const double *alpha_seconds, size_t request_count,
                                          const int64_t *tokens, const double *theta_seconds,
                                          size_t token_count, slw_cost_table **table)
{
    SLW_REQUIRE(table);
    *table = NULL;
    SLW_REQUIRE(requests);
    SLW_REQUIRE(alpha_seconds);
    SLW_REQUIRE(tokens);
    SLW_REQUIRE(theta_seconds);
    slw_cost_table *draft;
    SLW_TRY(slw_cost_table_alloc(SLW_COST_ADDITIVE, token_count, request_count, SLW_ERR_ARG, &draft));
    draft->bias = bias_seconds;
    fill(draft->probes, tokens, theta_seconds, token_count);
    fill(draft->probes + token_count, requests, alpha_seconds, request_count);
    return slw_cost_table_finish(draft, SLW_ERR_ARG, table);
}

slw_status slw_cost_table_copy(const slw_cost_table *table, slw_cost_table **copy)
{
    SLW_TRY(slw_cost_table_alloc(table->kind, table->token_probes, table->request_probes, SLW_ERR_ARG, copy));
    memcpy(*copy, table, table_size(table->token_probes + table->request_probes));
    return SLW_OK;
}

void slw_cost_table_destroy(slw_cost_table *table)
{
    free(table);
}

slw_cost_kind slw_cost_table_kind(const slw_cost_table *table)
{
    return table->kind;
}

int64_t slw_cost_table_max_batch_tokens(const slw_cost_table *table)
{
    return table->max_tokens;
}

size_t slw_cost_table_end(const slw_cost_table *table)
{
    int64_t end =
        table->kind == SLW_COST_FLOOR ? table->max_tokens : table->probes[table->token_probes - 1].at;
    return end < 1 ? 1 : (size_t)end;
}

int slw_cost_table_is_placeholder(const slw_cost_table *table)
{
    return table->kind == SLW_COST_FLOOR && table->token_probes == 1;
}

/* The last probe at or below `at`, or else the first. */
static const slw_probe *floor_probe(const slw_probe *probes, size_t count, int64_t at)
{
    while (count > 1) {
        size_t half = count / 2;
        if (probes[half].at <= at) {
            probes += half;
            count -= half;
        } else {
            count = half;
        }
    }
    return probes;
}

double slw_probes_interpolate(const slw_probe *probes, size_t count, int64_t at)
{
    const slw_probe *low = floor_probe(probes, count, at), *high = low + 1;
    if (at <= low->at || high == probes + count)
        return low->value;
    return low->value + (double)(at - low->at) / (double)(high->at - low->at) * (high->value - low->value);
}

static int64_t as_probe(size_t count)
{
    return (int64_t)slw_min(count, PROBE_LIMIT);
}

double slw_cost_table_steps_per_sec(const slw_cost_table *table, size_t requests, size_t tokens)
{
    if (table->kind == SLW_COST_FLOOR)
        return floor_probe(table->probes, table->token_probes, as_probe(tokens))->value;
    if (table->kind == SLW_COST_CURVE)
        return slw_probes_interpolate(table->probes, table->token_probes, as_probe(tokens));
    return 1 / slw_cost_table_seconds(table, requests, tokens);
}

double slw_cost_table_seconds(const slw_cost_table *table, size_t requests, size_t tokens)
{
    if (table->kind != SLW_COST_ADDITIVE)
        return 1 / slw_cost_table_steps_per_sec(table, requests, tokens);
    const slw_probe *alpha = table->probes + table->token_probes;
    return table->bias + slw_probes_interpolate(alpha, table->request_probes, as_probe(requests)) +
           slw_probes_interpolate(table->probes, table->token_probes, as_probe(tokens));
}
