#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "sched/golden_table.h"

/* A case's input, with its rows padded to one width. */
struct step {
    slw_confidences drafts;
    float *confidences;
    int32_t *counts, *lengths;
    slw_cost_table *table;
    slw_scheduler *scheduler;
};

static double setting(const golden_case *test, const char *key)
{
    const json_t *value = json_object_get(test->in, key);
    if (!value || json_is_null(value))
        return 0;
    double number = json_is_integer(value) ? (double)json_integer_value(value) : golden_real(value);
    return number == 0 ? SLW_SCHEDULER_ZERO : number;
}

static void read_rows(const json_t *rows, struct step *step)
{
    size_t requests = json_array_size(rows), width = 0;
    for (size_t r = 0; r < requests; r++)
        width = slw_max(width, json_string_length(json_array_get(rows, r)) / 8);
    step->confidences = test_alloc(requests * width * sizeof(float));
    step->counts = test_alloc(requests * sizeof(int32_t));
    for (size_t r = 0; r < requests; r++) {
        size_t count;
        float *row = golden_floats(json_array_get(rows, r), &count);
        memcpy(step->confidences + r * width, row, count * sizeof *row);
        step->counts[r] = (int32_t)count;
        free(row);
    }
    step->drafts = *SLW_CONFIDENCES(.values = step->confidences, .requests = requests, .width = width,
                                    .counts = step->counts);
}

static slw_status begin(const golden_case *test, slw_policy policy, struct step *step)
{
    *step = (struct step){0};
    if (policy == SLW_POLICY_FIXED)
        step->drafts =
            *SLW_CONFIDENCES(.requests = (size_t)json_integer_value(json_object_get(test->in, "requests")),
                             .width = 64);
    else
        read_rows(json_object_get(test->in, "confidence"), step);
    step->lengths = test_alloc(step->drafts.requests * sizeof(int32_t));
    const json_t *keys = json_object_get(test->in, "table"), *points = json_object_get(test->in, "points");
    if (keys)
        step->table = policy == SLW_POLICY_PREFIX ? golden_table(keys) : golden_endless_table(keys);
    else if (points && golden_points(points, SLW_COST_CURVE, 0, &step->table) != SLW_OK)
        return SLW_ERR_ARG;
    return slw_scheduler_create(SLW_SCHEDULER_OPTIONS(.table = step->table, .policy = policy,
                                                      .max_draft = (int32_t)setting(test, "gamma"),
                                                      .min_survival = setting(test, "min_survival"),
                                                      .threshold = setting(test, "threshold")),
                                &step->scheduler);
}

static void end(struct step *step)
{
    slw_scheduler_destroy(step->scheduler);
    slw_cost_table_destroy(step->table);
    free(step->confidences);
    free(step->counts);
    free(step->lengths);
}

static void assert_lengths(const golden_case *test, const struct step *step)
{
    const json_t *want = json_object_get(test->want, "lengths");
    assert_int_equal(step->drafts.requests, json_array_size(want));
    for (size_t r = 0; r < step->drafts.requests; r++)
        assert_int_equal(step->lengths[r], json_integer_value(json_array_get(want, r)));
}

static void assert_forecast(const golden_case *test, const slw_forecast *forecast)
{
    assert_int_equal(forecast->budget, json_integer_value(json_object_get(test->want, "budget")));
    assert_golden_real(forecast->tokens_per_sec, json_object_get(test->want, "tokens_per_sec"));
    assert_golden_real(forecast->step_seconds, json_object_get(test->want, "step_seconds"));
}

static void check_policy(const golden_case *test, slw_policy policy)
{
    struct step step;
    slw_forecast forecast = SLW_FORECAST_INIT;
    slw_status status = begin(test, policy, &step);
    if (status == SLW_OK)
        status = slw_schedule(step.scheduler, &step.drafts, step.lengths, &forecast);
    if (golden_succeeded(test, status)) {
        assert_lengths(test, &step);
        if (policy == SLW_POLICY_SEARCH)
            assert_forecast(test, &forecast);
    }
    end(&step);
}

static void check_named_policy(const golden_case *test)
{
    slw_policy policy;
    assert_ok(slw_policy_parse(test->op, &policy));
    check_policy(test, policy);
}

/* The search, its two halves, and the lagged policy on a repeated input all give the same. */
static void check_budget(const golden_case *test)
{
    check_policy(test, SLW_POLICY_SEARCH);
    struct step step;
    slw_forecast forecast = SLW_FORECAST_INIT;
    size_t budget;
    assert_ok(begin(test, SLW_POLICY_LAGGED, &step));
    if (golden_succeeded(test, slw_schedule_budget(step.scheduler, &step.drafts, &budget, &forecast))) {
        assert_forecast(test, &forecast);
        assert_ok(slw_schedule_share(step.scheduler, &step.drafts, budget, step.lengths, NULL));
        assert_lengths(test, &step);
        for (int call = 0; call < 2; call++)
            assert_ok(slw_schedule(step.scheduler, &step.drafts, step.lengths, NULL));
        assert_lengths(test, &step);
    }
    end(&step);
}

static void check_survival(const golden_case *test)
{
    size_t count, want_count;
    float *values = golden_floats(json_object_get(test->in, "confidence"), &count);
    if (golden_succeeded(test, slw_survival(values, count, values))) {
        float *want = golden_floats(json_object_get(test->want, "survival"), &want_count);
        assert_int_equal(count, want_count);
        assert_memory_equal(values, want, count * sizeof *want);
        free(want);
    }
    free(values);
}

int main(void)
{
    static const golden_op ops[] = {
        {"survival", check_survival},  {"budget", check_budget},          {"prefix", check_named_policy},
        {"fixed", check_named_policy}, {"threshold", check_named_policy},
    };
    return golden_run("scheduler.json", ops, SLW_COUNT_OF(ops));
}
