/* The scheduler's handle and options. */
#include "sched/scheduler.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/error.h"
#include "core/options.h"
#include "core/text.h"

static const char *const policy_names[] = {
    [SLW_POLICY_PREDICTIVE] = "predictive", [SLW_POLICY_LAGGED] = "lagged",
    [SLW_POLICY_SEARCH] = "search",         [SLW_POLICY_FIXED] = "fixed",
    [SLW_POLICY_THRESHOLD] = "threshold",   [SLW_POLICY_PREFIX] = "prefix",
};

const char *slw_policy_name(slw_policy policy)
{
    return (size_t)policy < SLW_COUNT_OF(policy_names) ? policy_names[policy] : "unknown";
}

slw_status slw_policy_parse(const char *name, slw_policy *policy)
{
    SLW_REQUIRE(name);
    SLW_REQUIRE(policy);
    for (size_t i = 0; i < SLW_COUNT_OF(policy_names); i++) {
        if (slw_is_name(name, policy_names[i])) {
            *policy = (slw_policy)i;
            return SLW_OK;
        }
    }
    return slw_fail(SLW_ERR_ARG,
                    "unknown policy \"%s\"; use predictive, prefix, lagged, search, fixed or threshold",
                    name);
}

static slw_status resolve_chance(double *value, double fallback, const char *name)
{
    if (*value == SLW_SCHEDULER_ZERO)
        *value = 0;
    else if (*value == 0)
        *value = fallback;
    else if (!(*value > 0 && *value <= 1))
        return slw_fail(SLW_ERR_ARG, "%s is %g, but must be in [0, 1]", name, *value);
    return SLW_OK;
}

static slw_status read_options(const slw_scheduler_options *given, slw_scheduler_options *options)
{
    SLW_TRY(slw_options_read(given, options, sizeof *options, "slw_scheduler_options"));
    if ((size_t)options->policy >= SLW_COUNT_OF(policy_names))
        return slw_fail(SLW_ERR_ARG, "policy is %d, which is no slw_policy", (int)options->policy);
    if (options->max_draft < SLW_SCHEDULER_ZERO)
        return slw_fail(SLW_ERR_ARG, "max_draft is %d, but must not be negative", options->max_draft);
    if (options->max_batch_tokens < 0)
        return slw_fail(SLW_ERR_ARG, "max_batch_tokens is %" PRId64 ", but must not be negative",
                        options->max_batch_tokens);
    if (options->max_draft == 0 && options->policy == SLW_POLICY_THRESHOLD)
        options->max_draft = 7;
    SLW_TRY(resolve_chance(&options->min_survival, 1e-6, "min_survival"));
    return resolve_chance(&options->threshold, 0.1, "threshold");
}

slw_status slw_scheduler_create(const slw_scheduler_options *options, slw_scheduler **scheduler)
{
    SLW_REQUIRE(scheduler);
    *scheduler = NULL;
    slw_scheduler made = {0};
    SLW_TRY(read_options(options, &made.options));
    SLW_TRY(made.options.table ? slw_cost_table_copy(made.options.table, &made.cost.table)
                               : slw_cost_table_create_default(&made.cost.table));
    made.options.table = NULL;
    made.cost.end = made.options.policy == SLW_POLICY_PREFIX ? SIZE_MAX : slw_cost_table_end(made.cost.table);
    *scheduler = malloc(sizeof made);
    if (!*scheduler) {
        slw_cost_table_destroy(made.cost.table);
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate a scheduler");
    }
    **scheduler = made;
    return SLW_OK;
}

slw_status slw_scheduler_add_transfer(slw_scheduler *scheduler, const slw_profile *profile,
                                      const slw_query *per_token, int times)
{
    SLW_REQUIRE(scheduler);
    SLW_REQUIRE(per_token);
    return slw_step_cost_add(&scheduler->cost, profile, per_token, times);
}

void slw_scheduler_destroy(slw_scheduler *scheduler)
{
    if (!scheduler)
        return;
    slw_cost_table_destroy(scheduler->cost.table);
    slw_buffer_free(&scheduler->scratch);
    slw_buffer_free(&scheduler->predictions);
    slw_buffer_free(&scheduler->past.memory);
    slw_buffer_free(&scheduler->now.memory);
    free(scheduler);
}
