/* What "auto" and "auto:error=E" promise, on real calls. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "support/ranks.h"

enum { COUNT = 1 << 16 };

static const char slow[] =
    "{\"links\": {\"inter_node\": {\"bandwidth\": \"100 Mbit/s\", \"latency\": \"20 us\"}}}";

static slw_report sum(slw_comm *comm, void *values, size_t count, slw_dtype dtype, const char *codec)
{
    slw_report report = SLW_REPORT_INIT;
    rank_ok(slw_allreduce(values, values, count, dtype, SLW_SUM, comm,
                          SLW_CALL(.codec = codec, .report = &report)));
    return report;
}

/* Counts beside sums of coordinates, as in k-means; and zeros. */
static float mixed(size_t i)
{
    return i % 17 == 16 ? (float)(20 + i % 60) : i % 17 == 3 ? 0 : (float)(20000 + i % 997 * 40);
}

static void sum_mixed_values(slw_comm *comm, void *arg)
{
    (void)arg;
    float *x = test_alloc(COUNT * sizeof *x);
    double *wide = test_alloc(COUNT * sizeof *wide);
    for (size_t i = 0; i < COUNT; i++) {
        x[i] = mixed(i);
        wide[i] = i % 2 ? 1e50 : 1e-50;
    }
    rank_assert(strcmp(sum(comm, x, COUNT, SLW_FLOAT32, "auto").codec, "fp8") == 0);
    rank_assert(sum(comm, wide, COUNT, SLW_FLOAT64, "auto").expected_error == 0);
    rank_assert(sum(comm, wide, COUNT, SLW_FLOAT64, "auto:error=0.5").expected_error == 0);
    for (size_t i = 0; i < COUNT; i++)
        rank_assert(fabsf(x[i] - 2 * mixed(i)) <= 2 * mixed(i) / 16 &&
                    wide[i] == (i % 2 ? 4 * 1e50 : 4 * 1e-50));
    free(x);
    free(wide);
}

static void auto_keeps_small_values_and_leaves_fp64_exact(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 2, .profile = slow}, sum_mixed_values, NULL);
}

enum { GAUSSIAN, HEAVY_TAILS, SPARSE, SAME_ON_ALL_RANKS, CANCELLING, KINDS };

static void draw(int kind, int rank, float *x)
{
    uint64_t own = 1 + (uint64_t)rank, shared = 99;
    for (size_t i = 0; i < COUNT; i++) {
        float value = test_gaussian(&own), common = test_gaussian(&shared);
        x[i] = kind == HEAVY_TAILS         ? value * expf(test_gaussian(&own))
               : kind == SPARSE            ? (test_uniform(&own) < 0.1 ? value : 0)
               : kind == SAME_ON_ALL_RANKS ? common
               : kind == CANCELLING        ? (rank % 2 ? -common : common) + value / 4
                                           : value;
    }
}

struct budget {
    const char *text;
    double error;
    int ranks, per_node;
    const char *codec;
};

static void keep_budget(slw_comm *comm, void *arg)
{
    const struct budget *budget = arg;
    float *x = test_alloc(COUNT * sizeof *x);
    for (int kind = 0; kind < KINDS; kind++) {
        double *want = test_alloc(COUNT * sizeof *want), terms = 0, result = 0, error = 0;
        for (int rank = 0; rank < budget->ranks; rank++) {
            draw(kind, rank, x);
            for (size_t i = 0; i < COUNT; i++) {
                want[i] += x[i];
                terms += (double)x[i] * x[i];
            }
        }
        draw(kind, slw_comm_rank(comm), x);
        slw_report report = sum(comm, x, COUNT, SLW_FLOAT32, budget->text);
        for (size_t i = 0; i < COUNT; i++) {
            result += want[i] * want[i];
            error += pow(x[i] - want[i], 2);
        }
        error = sqrt(error / fmax(result, terms));
        if (strcmp(report.codec, budget->codec) != 0 || !(error <= report.expected_error + 1e-7) ||
            !(report.expected_error <= budget->error))
            rank_fail("%s on %d ranks, data %d: %s by %s expects %g and errs by %g", budget->text,
                      budget->ranks, kind, report.codec, report.algorithm, report.expected_error, error);
        free(want);
    }
    free(x);
}

static void a_budget_picks_the_bits_and_is_kept(void **state)
{
    (void)state;
    /* Two ranks encode each value once. More encode it twice, which multiplies the error by the root of 2. */
    static struct budget budgets[] = {
        {"auto:error=0.001", 0.001, 2, 1, "none"},
        {"auto:error=0.005", 0.005, 2, 1, "bfloat16"},
        {"auto:error=0.01", 0.01, 4, 1, "rot8"},
        {"auto:error=0.06", 0.06, 2, 1, "rot5"},
        {" Auto : Error = 6e-2", 0.06, 4, 1, "rot6"},
        {"auto:error=0.15", 0.15, 4, 2, "rot4"},
        {"auto:error=1", 1, 3, 1, "rot2"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(budgets); i++)
        test_ranks(&(test_world){.ranks = budgets[i].ranks, .per_node = budgets[i].per_node, .profile = slow},
                   keep_budget, &budgets[i]);
}

static void mistakes_are_named(void **state)
{
    (void)state;
    static const struct {
        slw_query query;
        const char *words;
    } cases[] = {
        {{.codec = "auto:error=0"}, "(0, 1]"},
        {{.codec = "auto:error=5%"}, "such as 0.05"},
        {{.codec = "auto:error=5"}, "(0, 1]"},
        {{.codec = "auto:block=64"}, "only error=E"},
        {{.codec = "auto:"}, "only error=E"},
        {{.codec = "none/auto:error=0.1"}, "is a choice"},
        {{.codec = "auto:error=0.01", .count = 999, .algorithm = "hierarchical", .intra_codec = "int4"},
         "int4 alone"},
        {{.codec = "auto", .count = 1000, .token_width = 300}, "whole number of tokens of 300"},
    };
    slw_profile *profile;
    assert_ok(slw_profile_create(&profile));
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_query query = cases[i].query;
        query.struct_size = sizeof query;
        query.nodes = query.ranks_per_node = 2;
        assert_fails(slw_explain(profile, &query, NULL, NULL, NULL), SLW_ERR_ARG, cases[i].words);
    }
    slw_profile_destroy(profile);
}

enum { CALLS = 2 * 6 };

struct chunking {
    size_t transports_chunk;
    char ways[CALLS][128];
};

static void note_choices(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    struct chunking *chunking = arg;
    slw_transport changed = *transport;
    changed.chunk_bytes = changed.intra_chunk_bytes = chunking->transports_chunk;
    slw_comm *comm;
    rank_ok(slw_comm_from_transport(&changed, options, &comm));
    float *x = test_alloc(4 * COUNT * sizeof *x);
    for (int call = 0; call < CALLS; call++) {
        slw_report report =
            sum(comm, x, (size_t)256 << call / 2 * 2, SLW_FLOAT32, call % 2 ? "auto" : "int8");
        if (transport->rank == 0)
            snprintf(chunking->ways[call], sizeof *chunking->ways, "%s by %s", report.codec,
                     report.algorithm);
    }
    free(x);
    test_ranks_barrier();
    slw_comm_destroy(comm);
}

static void chunk_sizes_change_neither_codec_nor_plan(void **state)
{
    (void)state;
    static const size_t chunks[][2] = {{0, 0}, {4096, 0}, {4 << 20, 0}, {0, 4096}, {0, 1 << 20}};
    static const char *const speeds[] = {"1", "25", "100"};
    for (size_t s = 0; s < SLW_COUNT_OF(speeds); s++) {
        char profile[256];
        snprintf(profile, sizeof profile,
                 "{\"links\": {\"inter_node\": {\"bandwidth\": \"%s Gbit/s\", \"latency\": \"30 us\", "
                 "\"overhead\": \"5 us\"}}}",
                 speeds[s]);
        struct chunking found[SLW_COUNT_OF(chunks)] = {0};
        for (size_t c = 0; c < SLW_COUNT_OF(chunks); c++) {
            found[c].transports_chunk = chunks[c][1];
            test_transports(&(test_world){.ranks = 3, .profile = profile, .chunk_bytes = chunks[c][0]},
                            note_choices, &found[c]);
            for (int call = 0; call < CALLS; call++)
                assert_string_equal(found[c].ways[call], found[0].ways[call]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(auto_keeps_small_values_and_leaves_fp64_exact),
        cmocka_unit_test(a_budget_picks_the_bits_and_is_kept),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(chunk_sizes_change_neither_codec_nor_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
