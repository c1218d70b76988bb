/* Stored tables, their errors, and the profiler. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <slimwire/sched.h>

#include "core/util.h"
#include "support/test.h"

static void assert_near(double got, double want)
{
    if (!(fabs(got - want) <= 1e-12 * want))
        test_fail("got %.17g, but want %.17g", got, want);
}

static void kept_samples_load_and_survive_saving(void **state)
{
    (void)state;
    static const struct {
        const char *path;
        slw_cost_kind kind;
        int64_t max_tokens;
        double seconds; /* For 5 requests and 37 batch tokens. */
    } samples[] = {
        {TEST_SOURCE_DIR "/sched/data/floor.json", SLW_COST_FLOOR, 128, 1 / 60.0},
        {TEST_SOURCE_DIR "/sched/data/additive.json", SLW_COST_ADDITIVE, 0, 0.008 + 0.001 + 0.009},
        {TEST_SOURCE_DIR "/sched/data/curve-v1.json", SLW_COST_CURVE, 0, 1 / 52.0},
    };
    char copy[] = "/tmp/slimwire-table-XXXXXX";
    close(mkstemp(copy));
    for (size_t i = 0; i < SLW_COUNT_OF(samples); i++) {
        for (int saved = 0; saved < 2; saved++) {
            slw_cost_table *table;
            assert_ok(slw_cost_table_load(saved ? copy : samples[i].path, &table));
            assert_int_equal(slw_cost_table_kind(table), samples[i].kind);
            assert_int_equal(slw_cost_table_max_batch_tokens(table), samples[i].max_tokens);
            assert_near(slw_cost_table_seconds(table, 5, 37), samples[i].seconds);
            assert_near(slw_cost_table_steps_per_sec(table, 5, 37), 1 / samples[i].seconds);
            assert_ok(slw_cost_table_save(table, copy));
            slw_cost_table_destroy(table);
        }
    }
    unlink(copy);
}

#define FLOOR(tokens, speeds)                                                                                \
    "{\"sample_batch_tokens\":" tokens ",\"sample_steps_per_sec\":" speeds ",\"max_batch_tokens\":8}"

static void errors_name_the_field(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {FLOOR("[1,8]", "[90,0]"), "sample_steps_per_sec is 0 at probe 8"},
        {FLOOR("[8,1]", "[9,9]"), "sample_batch_tokens[1] is 1 after 8"},
        {FLOOR("[2,2]", "[9,9]"), "sample_batch_tokens has 2 twice"},
        {FLOOR("[1,9]", "[9,9]"), "max_batch_tokens is 8, but must be at least the last probe, 9"},
        {FLOOR("[1,2.0]", "[9,9]"), "sample_batch_tokens[1] must be a whole number"},
        {FLOOR("[1,2]", "[9]"), "sample_batch_tokens has 2 entries, but sample_steps_per_sec has 1"},
        {FLOOR("1", "[9]"), "sample_batch_tokens must be a list"},
        {FLOOR("[1,9223372036854775807]", "[9,9]"), "probes must be from 1 to 2^52"},
        {FLOOR("[1,8]", "[90,5e-324]"), "at probe 8, but must be at least 1e-100"},
        {FLOOR("[1,8]", "[1.7e308,9]"), "sample_steps_per_sec is 1.7e+308 at probe 1"},
        {"{\"M_probes\":[1],\"M_PROBES\":[2]}", "both \"M_probes\" and \"M_PROBES\" could be m_probes"},
        {"{\"bias_seconds\":1}", "\"bs_probes\" is missing"},
        {"{\"slimwire_curve\":2}", "slimwire_curve is version 2"},
        {"{\n\"a\" 1}", "line 2"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_cost_table *table;
        assert_fails(slw_cost_table_parse(cases[i][0], strlen(cases[i][0]), &table), SLW_ERR_FORMAT,
                     cases[i][1]);
        assert_null(table);
    }
}

static void text_may_have_a_mark_crlf_and_capitals(void **state)
{
    (void)state;
    static const char text[] =
        "\xef\xbb\xbf\r\n{\"Sample_Batch_Tokens\": [1,\r\n8], \"MAX_BATCH_TOKENS\": 8,\r\n\r\n"
        "\"sample_steps_per_sec\": [90, 45], \"SAMPLE_STEPS_PER_SEC\": \"ignored\"}\r\n";
    slw_cost_table *table;
    assert_ok(slw_cost_table_parse(text, sizeof text - 1, &table));
    assert_near(slw_cost_table_steps_per_sec(table, 1, SIZE_MAX), 45);

    char small[8] = "intact";
    size_t size = 0;
    assert_fails(slw_cost_table_format(table, small, sizeof small, &size), SLW_ERR_ARG, "capacity is 8");
    assert_string_equal(small, "intact");
    assert_true(size > sizeof small);
    slw_cost_table_destroy(table);
}

struct engine {
    int calls, fail_at;
    int calls_of_size[16];
};

/* A millisecond a token, but the first call of a size is slow, and the third is held up. */
static slw_status noisy_step(void *context, size_t tokens, double *seconds)
{
    struct engine *engine = context;
    if (++engine->calls == engine->fail_at)
        return slw_set_error(SLW_ERR_DEVICE, "the engine stalled");
    int call = engine->calls_of_size[tokens]++;
    *seconds = call == 0 || call == 2 ? 9 : 1e-3 * (double)tokens;
    return SLW_OK;
}

static void measuring_takes_medians_after_a_warm_up(void **state)
{
    (void)state;
    struct engine engine = {0};
    slw_cost_table *table;
    assert_ok(slw_cost_table_measure(noisy_step, &engine,
                                     SLW_MEASURE_OPTIONS(.repeats = 3, .max_batch_tokens = 14), &table));
    static const int want_calls[16] = {
        [1] = 4, [2] = 4, [3] = 4, [4] = 4, [6] = 4, [8] = 4, [12] = 4, [14] = 4};
    assert_memory_equal(engine.calls_of_size, want_calls, sizeof want_calls);
    assert_near(slw_cost_table_seconds(table, 1, 7), 6e-3);
    assert_near(slw_cost_table_seconds(table, 1, 14), 14e-3);
    slw_cost_table_destroy(table);

    engine = (struct engine){0};
    assert_ok(slw_cost_table_measure(
        noisy_step, &engine,
        SLW_MEASURE_OPTIONS(.kind = SLW_COST_CURVE, .tokens = (int64_t[]){10, 2}, .count = 2), &table));
    assert_near(slw_cost_table_steps_per_sec(table, 1, 6), (500 + 100) / 2.0);
    slw_cost_table_destroy(table);
}

static slw_status sleeping_step(void *context, size_t tokens, double *seconds)
{
    (void)context, (void)seconds;
    usleep(1000 * (unsigned)tokens);
    return SLW_OK;
}

static void a_step_that_reports_no_time_is_timed(void **state)
{
    (void)state;
    slw_cost_table *table;
    assert_ok(slw_cost_table_measure(sleeping_step, NULL,
                                     SLW_MEASURE_OPTIONS(.repeats = 1, .tokens = (int64_t[]){3}, .count = 1),
                                     &table));
    assert_true(slw_cost_table_seconds(table, 1, 3) >= 3e-3);
    slw_cost_table_destroy(table);
}

static void measuring_passes_failures_on(void **state)
{
    (void)state;
    struct engine engine = {.fail_at = 2};
    slw_cost_table *table;
    assert_fails(slw_cost_table_measure(noisy_step, &engine,
                                        SLW_MEASURE_OPTIONS(.tokens = (int64_t[]){4, 4}, .count = 2), &table),
                 SLW_ERR_ARG, "4 twice");
    assert_int_equal(engine.calls, 0);
    assert_fails(slw_cost_table_measure(noisy_step, &engine, NULL, &table), SLW_ERR_DEVICE,
                 "the engine stalled");
    assert_null(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kept_samples_load_and_survive_saving),
        cmocka_unit_test(errors_name_the_field),
        cmocka_unit_test(text_may_have_a_mark_crlf_and_capitals),
        cmocka_unit_test(measuring_takes_medians_after_a_warm_up),
        cmocka_unit_test(a_step_that_reports_no_time_is_timed),
        cmocka_unit_test(measuring_passes_failures_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
