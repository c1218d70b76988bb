/* The schedulers' speed against one qsort of their candidates, and their distance from the optimum. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/sched.h>

#include "bench/common/bench.h"
#include "cli/cli.h"
#include "core/error.h"
#include "core/util.h"

static const char help[] =
    "usage: slimwire bench sched [OPTION]...\n\n"
    "  --requests N  requests in a timed step (256)\n"
    "  --draft N     draft tokens of each (8)\n"
    "  --cases N     small cases to solve by brute force, for each kind of table (2000)\n"
    "  --rounds N    timings to take the median of (9)\n"
    "  --json FILE   also write the results there\n";

/* Timed calls cycle through several inputs, so that the CPU cannot learn the branches of one. */
enum { POLICIES = 6, INPUTS = 16 };

struct settings {
    long requests, draft, cases, rounds;
    const char *json_path;
    bool help;
};

static double uniform(double low, double high)
{
    return low + (high - low) * drand48();
}

/* Some requests are easier to guess than others. */
static void draw_confidences(float *values, size_t requests, size_t draft)
{
    for (size_t r = 0; r < requests; r++) {
        double least = uniform(0.2, 0.9);
        for (size_t j = 0; j < draft; j++)
            values[r * draft + j] = (float)uniform(least, 1);
    }
}

struct token {
    float survival;
    int32_t index;
};

struct timed {
    size_t requests, draft;
    float *confidences;
    struct token *unsorted, *sorted;
    int32_t *lengths;
    slw_scheduler *scheduler;
};

static int likeliest_first(const void *left, const void *right)
{
    const struct token *a = left, *b = right;
    return a->survival != b->survival ? (a->survival < b->survival) - (a->survival > b->survival)
                                      : a->index - b->index;
}

static slw_status run_qsort(void *context, long calls)
{
    const struct timed *timed = context;
    size_t count = timed->requests * timed->draft;
    for (long call = 0; call < calls; call++) {
        memcpy(timed->sorted, timed->unsorted + (size_t)(call % INPUTS) * count,
               count * sizeof *timed->sorted);
        qsort(timed->sorted, count, sizeof *timed->sorted, likeliest_first);
    }
    return SLW_OK;
}

static slw_status run_scheduler(void *context, long calls)
{
    const struct timed *timed = context;
    slw_forecast forecast = SLW_FORECAST_INIT;
    for (long call = 0; call < calls; call++) {
        const float *values = timed->confidences + (size_t)(call % INPUTS) * timed->requests * timed->draft;
        SLW_TRY(slw_schedule(
            timed->scheduler,
            SLW_CONFIDENCES(.values = values, .requests = timed->requests, .width = timed->draft),
            timed->lengths, &forecast));
    }
    return SLW_OK;
}

/* The slowest case: an additive table so nearly flat that no policy stops early. */
static slw_status make_timed_schedulers(struct timed *each)
{
    static const int64_t probes[] = {1, 4, 16, 64, 256, 512, 1024, 2048, 4096};
    static const double seconds[] = {0, 1e-9, 2e-9, 3e-9, 4e-9, 5e-9, 6e-9, 7e-9, 8e-9};
    slw_cost_table *table;
    SLW_TRY(slw_cost_table_create_additive(0.02, probes, seconds, SLW_COUNT_OF(probes), probes, seconds,
                                           SLW_COUNT_OF(probes), &table));
    slw_status status = SLW_OK;
    for (int p = 0; p < POLICIES && status == SLW_OK; p++)
        status = slw_scheduler_create(SLW_SCHEDULER_OPTIONS(.table = table, .policy = (slw_policy)p),
                                      &each[p].scheduler);
    slw_cost_table_destroy(table);
    return status;
}

static slw_status time_policies(const struct settings *settings, struct timed *input, json_t *results)
{
    draw_confidences(input->confidences, INPUTS * input->requests, input->draft);
    float survival = 1;
    for (size_t i = 0; i < INPUTS * input->requests * input->draft; i++) {
        survival = input->confidences[i] * (i % input->draft ? survival : 1);
        input->unsorted[i] = (struct token){survival, (int32_t)i};
    }
    struct timed each[POLICIES];
    bench_candidate candidates[POLICIES + 1] = {[POLICIES] = {.run = run_qsort, .context = input}};
    for (int p = 0; p < POLICIES; p++) {
        each[p] = *input;
        candidates[p] = (bench_candidate){.run = run_scheduler, .context = &each[p]};
    }
    bench_timer timer = BENCH_TIMER_INIT;
    timer.rounds = settings->rounds;
    slw_status status = make_timed_schedulers(each);
    if (status == SLW_OK)
        status = bench_time(&timer, candidates, POLICIES + 1);
    for (int p = 0; p < POLICIES; p++)
        slw_scheduler_destroy(each[p].scheduler);
    SLW_TRY(status);

    printf("# %zu requests of %zu draft tokens\n%-10s %10s %12s\n", input->requests, input->draft, "# policy",
           "time (us)", "times qsort");
    for (int p = 0; p <= POLICIES; p++) {
        const char *name = p < POLICIES ? slw_policy_name((slw_policy)p) : "qsort";
        printf("%-10s %10.1f %12.2f\n", name, 1e6 * candidates[p].seconds,
               candidates[p].seconds / candidates[POLICIES].seconds);
        json_object_set_new(results, name, bench_json_real(candidates[p].seconds));
    }
    return SLW_OK;
}

static slw_status measure_speed(const struct settings *settings, json_t *results)
{
    size_t requests = (size_t)settings->requests, count = requests * (size_t)settings->draft;
    struct timed input = {
        .requests = requests,
        .draft = (size_t)settings->draft,
        .confidences = calloc(INPUTS * count, sizeof(float)),
        .unsorted = calloc(INPUTS * count, sizeof(struct token)),
        .sorted = calloc(count, sizeof(struct token)),
        .lengths = calloc(requests, sizeof(int32_t)),
    };
    slw_status status = input.confidences && input.unsorted && input.sorted && input.lengths
                            ? time_policies(settings, &input, results)
                            : slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu draft tokens", INPUTS * count);
    free(input.confidences);
    free(input.unsorted);
    free(input.sorted);
    free(input.lengths);
    return status;
}

enum { SMALL_REQUESTS = 4, SMALL_DRAFT = 5, SMALL_TOKENS = SMALL_REQUESTS * (SMALL_DRAFT + 1) };

static const char *const shapes[] = {"linear", "default", "stepped"};

/* A fixed time, plus 1% to 30% of it for each token:
 * paid token by token, or at probes 1 to 8 tokens apart. */
static slw_status draw_table(size_t shape, slw_cost_table **table)
{
    if (shape == 1)
        return slw_cost_table_create_default(table);
    int64_t tokens[SMALL_TOKENS];
    double speeds[SMALL_TOKENS], slope = uniform(0.01, 0.3);
    size_t count = 0;
    for (int64_t at = 1; at <= SMALL_TOKENS; at += shape == 0 ? 1 : 1 + lrand48() % 8) {
        tokens[count] = at;
        speeds[count++] = 100 / (1 + slope * (double)at);
    }
    return slw_cost_table_create_floor(tokens, speeds, count, SMALL_TOKENS, table);
}

/* The best tokens a second over all lengths of the requests from `request` on. */
static double brute_force(const slw_cost_table *table, const float *confidences, size_t request, size_t batch,
                          double tokens)
{
    if (request == SMALL_REQUESTS)
        return tokens / slw_cost_table_seconds(table, SMALL_REQUESTS, batch);
    double best = 0, survival = 1;
    for (size_t length = 0; length <= SMALL_DRAFT; length++) {
        survival *= length ? confidences[request * SMALL_DRAFT + length - 1] : 1;
        tokens += survival;
        best = fmax(best, brute_force(table, confidences, request + 1, batch + length + 1, tokens));
    }
    return best;
}

/* Each policy's share of the optimum, in the second of two unrelated steps. */
static slw_status solve_case(const slw_cost_table *table, double *shares)
{
    float steps[2][SMALL_REQUESTS * SMALL_DRAFT];
    for (int step = 0; step < 2; step++)
        draw_confidences(steps[step], SMALL_REQUESTS, SMALL_DRAFT);
    double best = brute_force(table, steps[1], 0, 0, 0);
    for (int p = 0; p < POLICIES; p++) {
        slw_scheduler *scheduler;
        slw_forecast forecast = SLW_FORECAST_INIT;
        int32_t lengths[SMALL_REQUESTS];
        slw_status status =
            slw_scheduler_create(SLW_SCHEDULER_OPTIONS(.table = table, .policy = (slw_policy)p), &scheduler);
        for (int step = 0; step < 2 && status == SLW_OK; step++)
            status = slw_schedule(
                scheduler,
                SLW_CONFIDENCES(.values = steps[step], .requests = SMALL_REQUESTS, .width = SMALL_DRAFT),
                lengths, &forecast);
        slw_scheduler_destroy(scheduler);
        SLW_TRY(status);
        shares[p] = forecast.tokens_per_sec / best;
    }
    return SLW_OK;
}

static slw_status measure_gaps(const struct settings *settings, json_t *results)
{
    printf("\n# %% below the brute-force optimum, mean and worst, in %ld cases of %d requests of %d draft "
           "tokens\n"
           "%-10s",
           settings->cases, SMALL_REQUESTS, SMALL_DRAFT, "# table");
    for (int p = 0; p < POLICIES; p++)
        printf(" %12s", slw_policy_name((slw_policy)p));
    for (size_t shape = 0; shape < SLW_COUNT_OF(shapes); shape++) {
        double mean[POLICIES] = {0}, worst[POLICIES] = {0}, shares[POLICIES];
        srand48(1);
        for (long i = 0; i < settings->cases; i++) {
            slw_cost_table *table;
            SLW_TRY(draw_table(shape, &table));
            slw_status status = solve_case(table, shares);
            slw_cost_table_destroy(table);
            SLW_TRY(status);
            for (int p = 0; p < POLICIES; p++) {
                mean[p] += fabs(1 - shares[p]) / (double)settings->cases;
                worst[p] = fmax(worst[p], fabs(1 - shares[p]));
            }
        }
        printf("\n%-10s", shapes[shape]);
        for (int p = 0; p < POLICIES; p++) {
            printf(" %7.1f %4.1f", 100 * mean[p], 100 * worst[p]);
            json_array_append_new(results, json_pack("{ss ss sf sf}", "table", shapes[shape], "policy",
                                                     slw_policy_name((slw_policy)p), "mean", mean[p], "worst",
                                                     worst[p]));
        }
    }
    putchar('\n');
    return SLW_OK;
}

static slw_status parse_arguments(struct settings *settings, int argc, char **argv)
{
    static const struct option options[] = {
        {"requests", 1, NULL, 'r'},
        {"draft", 1, NULL, 'd'},
        {"cases", 1, NULL, 'c'},
        {"rounds", 1, NULL, 'n'},
        {"json", 1, NULL, 'j'},
        {"help", 0, NULL, 'h'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'r')
            SLW_TRY(cli_parse_int("--requests", optarg, 1, 16384, &settings->requests));
        else if (option == 'd')
            SLW_TRY(cli_parse_int("--draft", optarg, 1, 64, &settings->draft));
        else if (option == 'c')
            SLW_TRY(cli_parse_int("--cases", optarg, 1, 10000000, &settings->cases));
        else if (option == 'n')
            SLW_TRY(cli_parse_int("--rounds", optarg, 1, BENCH_MAX_ROUNDS, &settings->rounds));
        else if (option == 'j')
            settings->json_path = optarg;
        else if (option == 'h')
            settings->help = true;
        else
            return cli_bad_option(option, argv);
    }
    return optind < argc ? slw_fail(SLW_ERR_ARG, "unexpected argument \"%s\"; see --help", argv[optind])
                         : SLW_OK;
}

int bench_sched(int argc, char **argv)
{
    struct settings settings = {.requests = 256, .draft = 8, .cases = 2000, .rounds = 9};
    slw_status status = parse_arguments(&settings, argc, argv);
    if (status == SLW_OK && settings.help)
        fputs(help, stdout);
    if (status != SLW_OK || settings.help)
        return cli_finish(status);

    json_t *results = json_pack("{sI sI s{} s[]}", "requests", (json_int_t)settings.requests, "draft",
                                (json_int_t)settings.draft, "seconds", "below_optimum");
    srand48(1);
    status = measure_speed(&settings, json_object_get(results, "seconds"));
    if (status == SLW_OK)
        status = measure_gaps(&settings, json_object_get(results, "below_optimum"));
    slw_status saved = bench_json_save(status == SLW_OK ? settings.json_path : NULL, "sched", results);
    return cli_finish(status == SLW_OK ? saved : status);
}
