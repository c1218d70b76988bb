/* The policies against brute force, their freedom from bias, the cap and bad input. */
#include <math.h>
#include <string.h>

#include <slimwire/sched.h>

#include "core/util.h"
#include "support/test.h"

static const slw_policy policies[] = {SLW_POLICY_PREDICTIVE, SLW_POLICY_PREFIX, SLW_POLICY_LAGGED,
                                      SLW_POLICY_SEARCH,     SLW_POLICY_FIXED,  SLW_POLICY_THRESHOLD};

/* Steps a second at 1, 2, 3... batch tokens. */
static slw_scheduler *make(slw_policy policy, const double *speeds, size_t count, int64_t cap)
{
    int64_t tokens[32];
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int64_t)i + 1;
    slw_cost_table *table;
    slw_scheduler *scheduler;
    assert_ok(slw_cost_table_create_floor(tokens, speeds, count, 64, &table));
    assert_ok(slw_scheduler_create(
        SLW_SCHEDULER_OPTIONS(.table = table, .policy = policy, .max_batch_tokens = cap), &scheduler));
    slw_cost_table_destroy(table);
    return scheduler;
}

static int32_t length_of(slw_scheduler *scheduler, const float *confidences, size_t width)
{
    int32_t length;
    assert_ok(slw_schedule(scheduler, SLW_CONFIDENCES(.values = confidences, .requests = 1, .width = width),
                           &length, NULL));
    return length;
}

static void only_the_search_looks_ahead(void **state)
{
    (void)state;
    static const double speeds[] = {1, 0.5, 0.45};
    static const float likely[] = {0.8f, 0.9f}, hopeless[] = {0.8f, 0};
    slw_scheduler *prefix = make(SLW_POLICY_PREFIX, speeds, 3, 0),
                  *search = make(SLW_POLICY_SEARCH, speeds, 3, 0);
    slw_scheduler *lagged = make(SLW_POLICY_LAGGED, speeds, 3, 0);
    assert_int_equal(length_of(prefix, likely, 2), 0);
    assert_int_equal(length_of(prefix, hopeless, 2), 0);
    assert_int_equal(length_of(search, likely, 2), 2);
    assert_int_equal(length_of(search, hopeless, 2), 0);
    /* Whether the first token is verified follows from the call before. */
    assert_int_equal(length_of(lagged, likely, 2), 0);
    assert_int_equal(length_of(lagged, likely, 2), 2);
    assert_int_equal(length_of(lagged, hopeless, 2), 1);
    assert_int_equal(length_of(lagged, likely, 2), 0);
    slw_scheduler_destroy(prefix);
    slw_scheduler_destroy(search);
    slw_scheduler_destroy(lagged);
}

enum { REQUESTS = 3, WIDTH = 4, TOKENS = REQUESTS * (WIDTH + 1) };

struct problem {
    double speeds[TOKENS];
    float confidences[REQUESTS][WIDTH];
    int64_t cap;
};

static struct problem random_problem(uint64_t *seed)
{
    struct problem problem = {.cap = (int64_t)(test_random(seed) % (2 * TOKENS))};
    for (size_t i = 0; i < TOKENS; i++)
        problem.speeds[i] = i == 0 ? 100 : problem.speeds[i - 1] * (1.02 - 0.3 * pow(test_uniform(seed), 3));
    for (size_t r = 0; r < REQUESTS; r++)
        for (size_t j = 0; j < WIDTH; j++)
            problem.confidences[r][j] = (float)(1 + test_random(seed) % 8) / 8;
    return problem;
}

/* Schedules `before`, then `now`. */
static slw_forecast solve(slw_policy policy, const struct problem *before, const struct problem *now,
                          int32_t *lengths)
{
    slw_scheduler *scheduler = make(policy, now->speeds, TOKENS, now->cap);
    slw_forecast forecast = SLW_FORECAST_INIT;
    for (int call = 0; call < 2; call++)
        assert_ok(slw_schedule(scheduler,
                               SLW_CONFIDENCES(.values = (call ? now : before)->confidences[0],
                                               .requests = REQUESTS, .width = WIDTH),
                               lengths, &forecast));
    slw_scheduler_destroy(scheduler);
    return forecast;
}

/* Expected tokens a second, or 0 if the lengths break the cap. */
static double throughput(const struct problem *problem, const int32_t *lengths)
{
    double tokens = 0;
    int64_t batch = 0;
    for (size_t r = 0; r < REQUESTS; r++) {
        double after = 0;
        for (int j = lengths[r]; j-- > 0;)
            after = problem->confidences[r][j] * (1 + after);
        tokens += 1 + after;
        batch += 1 + lengths[r];
    }
    return problem->cap && batch > problem->cap && batch > REQUESTS ? 0 : tokens * problem->speeds[batch - 1];
}

static void the_search_is_optimal_and_forecasts_are_true(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 2000; trial++) {
        struct problem before = random_problem(&seed), problem = random_problem(&seed);
        double best = 0;
        for (int32_t code = 0; code < 125; code++)
            best = fmax(best, throughput(&problem, (int32_t[]){code % 5, code / 5 % 5, code / 25}));
        for (size_t p = 0; p < SLW_COUNT_OF(policies); p++) {
            int32_t lengths[REQUESTS];
            slw_forecast forecast = solve(policies[p], &before, &problem, lengths);
            double got = throughput(&problem, lengths);
            assert_true(fabs(forecast.tokens_per_sec - got) <= 1e-9 * got);
            assert_int_equal(forecast.budget, lengths[0] + lengths[1] + lengths[2]);
            if (policies[p] == SLW_POLICY_SEARCH)
                assert_true(got >= best * (1 - 1e-12));
        }
    }
}

/* A draft token decides the confidences after it, so they must not decide whether it is verified. */
static void later_confidences_never_decide_a_token(void **state)
{
    (void)state;
    for (size_t p = 0; p < SLW_COUNT_OF(policies); p++) {
        uint64_t seed = 2;
        int changes = 0;
        for (int trial = 0; trial < 3000; trial++) {
            struct problem before = random_problem(&seed), problem = random_problem(&seed), other = problem;
            size_t r = test_random(&seed) % REQUESTS;
            int32_t j = (int32_t)(test_random(&seed) % (WIDTH - 1)), lengths[REQUESTS],
                    other_lengths[REQUESTS];
            for (int32_t later = j + 1; later < WIDTH; later++)
                other.confidences[r][later] = (float)(test_random(&seed) % 9) / 8;
            solve(policies[p], &before, &problem, lengths);
            solve(policies[p], &before, &other, other_lengths);
            changes += (lengths[r] > j) != (other_lengths[r] > j);
        }
        assert_int_equal(changes > 0, policies[p] == SLW_POLICY_SEARCH);
    }
}

/* A drafter may stop early after a token that it doubts, so a row's length tells of its last token. */
static void the_default_reads_no_length_ahead(void **state)
{
    (void)state;
    static const double speeds[] = {1, 0.5, 0.45};
    static const float row[] = {0.9f, 0.9f};
    slw_scheduler *scheduler = make(SLW_POLICY_PREDICTIVE, speeds, 3, 0);
    int32_t length;
    assert_int_equal(length_of(scheduler, row, 2), 2);
    assert_int_equal(length_of(scheduler, row, 1), 1);
    assert_ok(slw_schedule(scheduler,
                           SLW_CONFIDENCES(.values = row, .requests = 1, .width = 2, .counts = &(int32_t){1}),
                           &length, NULL));
    assert_int_equal(length, 1);
    slw_scheduler_destroy(scheduler);

    slw_cost_table *table;
    assert_ok(slw_cost_table_create_floor((int64_t[]){1, 2, 3}, speeds, 3, 0, &table));
    for (int32_t max_draft = 1; max_draft <= 2; max_draft++) {
        assert_ok(
            slw_scheduler_create(SLW_SCHEDULER_OPTIONS(.table = table, .max_draft = max_draft), &scheduler));
        assert_int_equal(length_of(scheduler, row, 1), max_draft - 1);
        slw_scheduler_destroy(scheduler);
    }
    slw_cost_table_destroy(table);
}

static double steady(size_t position, double ease, uint64_t *seed)
{
    (void)position, (void)ease, (void)seed;
    return 0.862;
}

static double falling(size_t position, double ease, uint64_t *seed)
{
    (void)ease, (void)seed;
    return 0.95 - 0.14 * (double)position;
}

static double varied(size_t position, double ease, uint64_t *seed)
{
    (void)position;
    return ease + (1 - ease) * test_uniform(seed);
}

static double sure_or_lost(size_t position, double ease, uint64_t *seed)
{
    (void)position, (void)ease;
    return test_uniform(seed) < 0.7 ? 0.97 : 0.2;
}

/* Expected tokens a second of a fresh scheduler, averaged over some steps. */
static double mean_rate(const slw_scheduler_options *options, size_t requests,
                        double (*confidence)(size_t position, double ease, uint64_t *seed))
{
    enum { STEPS = 20, DRAFT = 5 };
    slw_scheduler *scheduler;
    assert_ok(slw_scheduler_create(options, &scheduler));
    uint64_t seed = requests;
    double total = 0;
    for (int step = 0; step < STEPS; step++) {
        float values[32 * DRAFT];
        int32_t lengths[32];
        double ease = 0;
        for (size_t i = 0; i < requests * DRAFT; i++) {
            ease = i % DRAFT ? ease : test_uniform(&seed);
            values[i] = (float)confidence(i % DRAFT, ease, &seed);
        }
        slw_forecast forecast = SLW_FORECAST_INIT;
        assert_ok(slw_schedule(scheduler,
                               SLW_CONFIDENCES(.values = values, .requests = requests, .width = DRAFT),
                               lengths, &forecast));
        total += forecast.tokens_per_sec;
    }
    slw_scheduler_destroy(scheduler);
    return total / STEPS;
}

static void the_default_is_near_the_best_on_stepped_tables(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        int64_t tokens[7];
        double speeds[7];
    } tables[] = {
        {"measured", {6, 12, 24, 48, 96, 144, 192}, {38.96, 38.48, 32.67, 26.45, 19.52, 17.11, 14.56}},
        {"powers of two", {1, 2, 4, 8, 16, 32, 64}, {100, 90, 80, 70, 55, 40, 28}},
        {"noisy", {1, 9, 17, 33, 49, 65, 129}, {60, 45, 47, 36, 38, 25, 26}},
    };
    double (*const kinds[])(size_t, double, uint64_t *) = {steady, falling, varied, sure_or_lost};
    for (size_t t = 0; t < SLW_COUNT_OF(tables); t++) {
        slw_cost_table *table;
        assert_ok(slw_cost_table_create_floor(tables[t].tokens, tables[t].speeds, 7, 192, &table));
        for (size_t k = 0; k < SLW_COUNT_OF(kinds); k++) {
            double loss = 0;
            for (size_t requests = 1; requests <= 32; requests++) {
                double got = mean_rate(SLW_SCHEDULER_OPTIONS(.table = table), requests, kinds[k]);
                double best = mean_rate(SLW_SCHEDULER_OPTIONS(.table = table, .policy = SLW_POLICY_SEARCH),
                                        requests, kinds[k]);
                double all = mean_rate(SLW_SCHEDULER_OPTIONS(.table = table, .policy = SLW_POLICY_FIXED),
                                       requests, kinds[k]);
                if (!(got >= 0.98 * all))
                    test_fail("%s, kind %zu, %zu requests: %g, against %g for verifying all", tables[t].name,
                              k, requests, got, all);
                loss += (1 - got / best) / 32;
            }
            if (!(loss <= 0.02))
                test_fail("%s, kind %zu: %g below the best", tables[t].name, k, loss);
        }
        slw_cost_table_destroy(table);
    }
}

/* Each table is flat at 10 ms, and ends at 10 tokens. */
static void tokens_beyond_a_table_are_not_free(void **state)
{
    (void)state;
    static const int64_t probes[] = {1, 10};
    slw_cost_table *tables[3];
    assert_ok(slw_cost_table_create_floor(probes, &(double){100}, 1, 10, &tables[0]));
    assert_ok(slw_cost_table_create_curve(probes, (double[]){100, 100}, 2, &tables[1]));
    assert_ok(slw_cost_table_create_additive(0.01, probes, &(double){0}, 1, probes, (double[]){0, 0}, 2,
                                             &tables[2]));
    static const struct {
        slw_policy policy;
        size_t requests, budget;
        double seconds;
    } cases[] = {
        {SLW_POLICY_PREDICTIVE, 4, 6, 0.01}, {SLW_POLICY_PREDICTIVE, 20, 0, 0.02},
        {SLW_POLICY_LAGGED, 4, 6, 0.01},     {SLW_POLICY_SEARCH, 4, 6, 0.01},
        {SLW_POLICY_FIXED, 4, 16, 0.02},     {SLW_POLICY_PREFIX, 4, 16, 0.01},
    };
    float certain[20 * 4];
    for (size_t i = 0; i < SLW_COUNT_OF(certain); i++)
        certain[i] = 1;
    for (size_t t = 0; t < SLW_COUNT_OF(tables); t++) {
        for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
            slw_scheduler *scheduler;
            assert_ok(slw_scheduler_create(
                SLW_SCHEDULER_OPTIONS(.table = tables[t], .policy = cases[i].policy, .max_batch_tokens = 99),
                &scheduler));
            for (int call = 0; call < 2; call++) {
                int32_t lengths[20];
                slw_forecast forecast = SLW_FORECAST_INIT;
                assert_ok(slw_schedule(
                    scheduler, SLW_CONFIDENCES(.values = certain, .requests = cases[i].requests, .width = 4),
                    lengths, &forecast));
                assert_int_equal(forecast.budget, cases[i].budget);
                assert_true(fabs(forecast.step_seconds - cases[i].seconds) <= 1e-12);
                assert_true(fabs(forecast.tokens_per_sec * cases[i].seconds - forecast.tokens) <= 1e-9);
            }
            slw_scheduler_destroy(scheduler);
        }
        slw_cost_table_destroy(tables[t]);
    }
}

static void a_lagged_budget_follows_the_number_of_requests(void **state)
{
    (void)state;
    static const double speeds[] = {9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 1};
    float confidences[4 * 8];
    for (size_t i = 0; i < SLW_COUNT_OF(confidences); i++)
        confidences[i] = 0.9f;
    slw_scheduler *scheduler = make(SLW_POLICY_LAGGED, speeds, SLW_COUNT_OF(speeds), 0);
    static const size_t requests[] = {1, 4, 3, 0, 2, 1}, want[] = {8, 6, 7, 0, 8, 8};
    for (size_t i = 0; i < SLW_COUNT_OF(requests); i++) {
        int32_t lengths[4];
        slw_forecast forecast = SLW_FORECAST_INIT;
        assert_ok(slw_schedule(scheduler,
                               SLW_CONFIDENCES(.values = confidences, .requests = requests[i], .width = 8),
                               lengths, &forecast));
        assert_int_equal(forecast.budget, want[i]);
    }
    slw_scheduler_destroy(scheduler);
}

static void counts_and_the_cap_cut_the_latest_tokens(void **state)
{
    (void)state;
    static const float confidences[3][3] = {{0.9f, 0.9f, 0.9f}, {0.9f, NAN, NAN}, {0.9f, 0.9f, 0.9f}};
    const slw_confidences *drafts =
        SLW_CONFIDENCES(.values = confidences[0], .requests = 3, .width = 3, .counts = (int32_t[]){3, 1, 3});
    static const struct {
        int64_t cap;
        int32_t want[3];
    } cases[] = {{0, {3, 1, 3}}, {9, {3, 1, 2}}, {7, {2, 1, 1}}, {3, {0, 0, 0}}, {1, {0, 0, 0}}};
    for (size_t p = 0; p < SLW_COUNT_OF(policies); p++) {
        for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
            slw_scheduler *scheduler = make(policies[p], &(double){50}, 1, cases[i].cap);
            int32_t lengths[3];
            assert_ok(slw_schedule(scheduler, drafts, lengths, NULL));
            assert_memory_equal(lengths, cases[i].want, sizeof lengths);
            slw_scheduler_destroy(scheduler);
        }
    }
}

static void negative_zero_ranks_last_in_a_large_batch(void **state)
{
    (void)state;
    enum { MANY = 300 };
    float confidences[MANY];
    int32_t lengths[MANY];
    for (size_t r = 0; r < MANY; r++)
        confidences[r] = r % 3 == 0 ? -0.0f : r % 3 == 1 ? 1e-42f : 1;
    slw_scheduler *scheduler;
    assert_ok(slw_scheduler_create(SLW_SCHEDULER_OPTIONS(.min_survival = SLW_SCHEDULER_ZERO), &scheduler));
    assert_ok(slw_schedule_share(
        scheduler, SLW_CONFIDENCES(.values = confidences, .requests = MANY, .width = 1), 150, lengths, NULL));
    for (size_t r = 0; r < MANY; r++)
        assert_int_equal(lengths[r], r % 3 == 2 || (r % 3 == 1 && r < 150));
    slw_scheduler_destroy(scheduler);
}

static void bad_drafts_change_nothing(void **state)
{
    (void)state;
    slw_scheduler *scheduler = make(SLW_POLICY_LAGGED, (double[]){1, 0.5, 0.45}, 3, 0);
    static const float likely[] = {0.8f, 0.9f}, bad[] = {0, 0, 0, 1.5f};
    length_of(scheduler, likely, 2);
    int32_t lengths[2] = {-7, -7};
    const struct {
        const slw_confidences *drafts;
        const char *words;
    } cases[] = {
        {SLW_CONFIDENCES(.values = bad, .requests = 2, .width = 2),
         "request 1: the confidence at position 1 is 1.5"},
        {SLW_CONFIDENCES(.values = bad, .requests = 1, .width = 2, .counts = &(int32_t){3}),
         "request 0: its count is 3"},
        {SLW_CONFIDENCES(.requests = 2, .width = 2), "values is NULL"},
        {SLW_CONFIDENCES(.values = bad, .requests = SIZE_MAX / 2 + 1, .width = 2), "more than the limit"},
        {NULL, "confidences is NULL"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++)
        assert_fails(slw_schedule(scheduler, cases[i].drafts, lengths, NULL), SLW_ERR_ARG, cases[i].words);
    assert_true(lengths[0] == -7 && lengths[1] == -7);
    assert_int_equal(length_of(scheduler, likely, 2), 2);
    assert_ok(slw_schedule(scheduler, SLW_CONFIDENCES(.width = 8), NULL, NULL));
    slw_scheduler_destroy(scheduler);
}

static void bad_options_are_named(void **state)
{
    (void)state;
    const struct {
        const slw_scheduler_options *options;
        const char *words;
    } cases[] = {
        {SLW_SCHEDULER_OPTIONS(.policy = (slw_policy)6), "policy is 6"},
        {SLW_SCHEDULER_OPTIONS(.max_draft = -2), "max_draft is -2"},
        {SLW_SCHEDULER_OPTIONS(.min_survival = NAN), "min_survival is nan"},
        {SLW_SCHEDULER_OPTIONS(.threshold = 1.5), "threshold is 1.5"},
        {SLW_SCHEDULER_OPTIONS(.max_batch_tokens = -1), "max_batch_tokens is -1"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_scheduler *scheduler;
        assert_fails(slw_scheduler_create(cases[i].options, &scheduler), SLW_ERR_ARG, cases[i].words);
        assert_null(scheduler);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_search_looks_ahead),
        cmocka_unit_test(the_search_is_optimal_and_forecasts_are_true),
        cmocka_unit_test(later_confidences_never_decide_a_token),
        cmocka_unit_test(the_default_reads_no_length_ahead),
        cmocka_unit_test(the_default_is_near_the_best_on_stepped_tables),
        cmocka_unit_test(tokens_beyond_a_table_are_not_free),
        cmocka_unit_test(a_lagged_budget_follows_the_number_of_requests),
        cmocka_unit_test(counts_and_the_cap_cut_the_latest_tokens),
        cmocka_unit_test(negative_zero_ranks_last_in_a_large_batch),
        cmocka_unit_test(bad_drafts_change_nothing),
        cmocka_unit_test(bad_options_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
