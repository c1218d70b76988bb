#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "sched/golden_table.h"

static char *format(const slw_cost_table *table)
{
    size_t size;
    assert_ok(slw_cost_table_format(table, NULL, 0, &size));
    char *text = test_alloc(size + 1);
    assert_ok(slw_cost_table_format(table, text, size + 1, &size));
    return text;
}

static void assert_same_json(const char *got_text, const char *want_text)
{
    json_t *got = json_loads(got_text, 0, NULL), *want = json_loads(want_text, 0, NULL);
    if (!json_equal(got, want))
        test_fail("wrote %s, but want %s", got_text, want_text);
    for (void *a = json_object_iter(got), *b = json_object_iter(want); a;
         a = json_object_iter_next(got, a), b = json_object_iter_next(want, b))
        assert_string_equal(json_object_iter_key(a), json_object_iter_key(b));
    json_decref(got);
    json_decref(want);
}

static void check_made(const golden_case *test, slw_status status, slw_cost_table *table)
{
    if (!golden_succeeded(test, status)) {
        assert_null(table);
        return;
    }
    slw_cost_table *want = golden_table(json_object_get(test->want, "table"));
    char *text = format(table), *want_text = format(want);
    assert_string_equal(text, want_text);
    assert_same_json(text, json_string_value(json_object_get(test->want, "json")));
    assert_int_equal(slw_cost_table_is_placeholder(table),
                     json_is_true(json_object_get(test->want, "uninitialised")));
    free(text);
    free(want_text);
    slw_cost_table_destroy(want);
    slw_cost_table_destroy(table);
}

static int64_t max_tokens(const golden_case *test)
{
    return json_integer_value(json_object_get(test->in, "max_batch_tokens"));
}

static void check_load(const golden_case *test)
{
    const json_t *text = json_object_get(test->in, "text");
    slw_cost_table *table;
    slw_status status = slw_cost_table_parse(json_string_value(text), json_string_length(text), &table);
    check_made(test, status, table);
}

static void check_assemble(const golden_case *test)
{
    slw_cost_table *table;
    slw_status status =
        golden_points(json_object_get(test->in, "probes"), SLW_COST_FLOOR, max_tokens(test), &table);
    check_made(test, status, table);
}

static void check_placeholder(const golden_case *test)
{
    slw_cost_table *table;
    slw_status status = slw_cost_table_create_placeholder(max_tokens(test), &table);
    check_made(test, status, table);
}

static void check_speeds(const golden_case *test, slw_cost_table *table)
{
    const json_t *tokens = json_object_get(test->in, "tokens");
    const json_t *want = json_object_get(test->want, "steps_per_sec");
    assert_true(json_array_size(want) > 0);
    for (size_t i = 0; i < json_array_size(want); i++) {
        /* A count cannot be negative, and below the first probe all are alike. */
        json_int_t count = json_integer_value(json_array_get(tokens, i));
        assert_golden_real(slw_cost_table_steps_per_sec(table, 1, count < 0 ? 0 : (size_t)count),
                           json_array_get(want, i));
    }
    slw_cost_table_destroy(table);
}

static void check_lookup(const golden_case *test)
{
    check_speeds(test, golden_table(json_object_get(test->in, "table")));
}

static void check_profile(const golden_case *test)
{
    slw_cost_table *table;
    if (golden_succeeded(test, golden_points(json_object_get(test->in, "points"), SLW_COST_CURVE, 0, &table)))
        check_speeds(test, table);
}

static void check_step_time(const golden_case *test)
{
    slw_cost_table *table = golden_table(json_object_get(test->in, "table"));
    const json_t *want = json_object_get(test->want, "seconds");
    assert_true(json_array_size(want) > 0);
    for (size_t i = 0; i < json_array_size(want); i++) {
        const json_t *query = json_array_get(json_object_get(test->in, "queries"), i);
        size_t requests = (size_t)json_integer_value(json_array_get(query, 0));
        size_t budget = (size_t)json_integer_value(json_array_get(query, 1));
        assert_golden_real(slw_cost_table_seconds(table, requests, requests + budget),
                           json_array_get(want, i));
    }
    slw_cost_table_destroy(table);
}

int main(void)
{
    static const golden_op ops[] = {
        {"load", check_load},     {"assemble", check_assemble}, {"placeholder", check_placeholder},
        {"lookup", check_lookup}, {"profile", check_profile},   {"step_time", check_step_time},
    };
    return golden_run("cost_table.json", ops, SLW_COUNT_OF(ops));
}
