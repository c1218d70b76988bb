/* Seeded chi-square tests of the draws, of verification and of scheduled verification. */
#include <math.h>
#include <string.h>

#include <slimwire/sample.h>
#include <slimwire/sched.h>

#include "support/test.h"

/* The chi-square statistic in standard deviations, by the Wilson-Hilferty form. */
static double deviations(const size_t *counts, const double *p, size_t cells)
{
    double trials = 0, statistic = 0, freedom = -1;
    for (size_t i = 0; i < cells; i++)
        trials += (double)counts[i];
    for (size_t i = 0; i < cells; i++) {
        if (p[i] == 0) {
            assert_int_equal(counts[i], 0);
            continue;
        }
        statistic += pow((double)counts[i] - trials * p[i], 2) / (trials * p[i]);
        freedom++;
    }
    double variance = 2 / (9 * freedom);
    return (cbrt(statistic / freedom) - 1 + variance) / sqrt(variance);
}

/* Chance exceeds this once in 300,000 times. */
#define BY_CHANCE 4.5

static void assert_distributed(const size_t *counts, const double *p, size_t cells)
{
    if (!(deviations(counts, p, cells) < BY_CHANCE))
        test_fail("chi-square is %g standard deviations too high", deviations(counts, p, cells));
}

static void take_logs(const double *p, size_t count, float *logits)
{
    for (size_t i = 0; i < count; i++)
        logits[i] = (float)log(p[i]);
}

static void each_draw_follows_the_distribution(void **unused)
{
    enum { VOCAB = 9 };
    static const double source[VOCAB] = {0.02, 0.3, 0, 0.08, 0.2, 0.001, 0.149, 0.13, 0.12};
    static const struct {
        int32_t top_k;
        float top_p;
        double want[VOCAB];
    } cases[] = {
        {0, 1, {0.02, 0.3, 0, 0.08, 0.2, 0.001, 0.149, 0.13, 0.12}},
        {5, 0.7f, {0, 0.3 / 0.649, 0, 0, 0.2 / 0.649, 0, 0.149 / 0.649}},
    };
    (void)unused;
    float logits[VOCAB];
    take_logs(source, VOCAB, logits);
    slw_sampler *sampler;
    assert_ok(slw_sampler_create(VOCAB, &sampler));
    slw_sampling settings = SLW_SAMPLING_INIT;
    settings.multiprocessors = 132;
    settings.threads_per_multiprocessor = 2048;
    assert_ok(slw_mt19937_create(5, &settings.generator));
    for (int run = 0; run < 3 * 2; run++) {
        size_t counts[VOCAB] = {0};
        settings.draw = (slw_draw)(run / 2);
        settings.top_k = cases[run % 2].top_k;
        settings.top_p = cases[run % 2].top_p;
        for (int trial = 0; trial < 60000; trial++) {
            int32_t token;
            ++*(trial < 30000 ? &settings.position : &settings.seed);
            assert_ok(slw_sample(sampler, SLW_LOGITS(.data = logits, .rows = 1), &settings, &token));
            counts[token]++;
        }
        assert_distributed(counts, cases[run % 2].want, VOCAB);
    }
    slw_mt19937_destroy(settings.generator);
    slw_sampler_destroy(sampler);
}

enum { TOKENS = 3, MOST_DRAFTS = 2 };

/* Two Markov chains, whose row is the token before. */
static const double target[TOKENS][TOKENS] = {{0.1, 0.6, 0.3}, {0.5, 0, 0.5}, {0.25, 0.7, 0.05}};
static const double guesser[TOKENS][TOKENS] = {{0.7, 0.28, 0.02}, {0.2, 0.2, 0.6}, {0, 0.9, 0.1}};

typedef struct speculation {
    slw_sampler *sampler;
    float target[TOKENS][TOKENS], guesser[TOKENS][TOKENS], guesser_probs[TOKENS][TOKENS];
    int32_t length;
    bool has_probs;
} speculation;

static void prepare(speculation *run)
{
    assert_ok(slw_sampler_create(TOKENS, &run->sampler));
    for (size_t i = 0; i < TOKENS; i++) {
        take_logs(target[i], TOKENS, run->target[i]);
        take_logs(guesser[i], TOKENS, run->guesser[i]);
    }
    assert_ok(slw_sample_probs(run->sampler, SLW_LOGITS(.data = run->guesser, .rows = TOKENS), NULL,
                               (float *)run->guesser_probs));
}

/* Drafts and verifies once, under one seed, and counts the new tokens. */
static size_t speculate(const speculation *run, int32_t before, uint64_t position, int32_t *tokens)
{
    float logits[MOST_DRAFTS + 1][TOKENS], probs[MOST_DRAFTS][TOKENS];
    slw_sampling settings[MOST_DRAFTS + 1];
    int32_t drafts[MOST_DRAFTS], count;
    for (int32_t i = 0; i <= run->length; i++) {
        settings[i] = (slw_sampling)SLW_SAMPLING_INIT;
        settings[i].seed = 11;
        settings[i].position = position + (uint64_t)i;
        memcpy(logits[i], run->target[before], sizeof logits[i]);
        if (i == run->length)
            break;
        memcpy(probs[i], run->guesser_probs[before], sizeof probs[i]);
        assert_ok(slw_sample(run->sampler, SLW_LOGITS(.data = run->guesser[before], .rows = 1), &settings[i],
                             &drafts[i]));
        before = drafts[i];
    }
    assert_ok(slw_verify(run->sampler, SLW_LOGITS(.data = logits, .rows = (size_t)run->length + 1), settings,
                         SLW_DRAFTS(.requests = 1, .lengths = &run->length, .tokens = drafts,
                                    .probs = run->has_probs ? (float *)probs : NULL),
                         tokens, &count));
    return (size_t)count;
}

static void a_million_verified_tokens_follow_the_target(void **unused)
{
    (void)unused;
    speculation run = {.length = 1, .has_probs = true};
    prepare(&run);
    size_t counts[TOKENS] = {0}, lengths[2] = {0};
    for (uint64_t trial = 0; trial < 1000000; trial++) {
        int32_t tokens[2];
        lengths[speculate(&run, 0, trial, tokens) - 1]++;
        counts[tokens[0]]++;
    }
    assert_distributed(counts, target[0], TOKENS);

    /* A draft stands with the probability that the two distributions share: 0.1 + 0.28 + 0.02. */
    assert_distributed(lengths, (const double[]){0.6, 0.4}, 2);
    slw_sampler_destroy(run.sampler);
}

enum { STEPS = 3, SEQUENCES = TOKENS * TOKENS * TOKENS };

/* The target's chance of each sequence after token 0. */
static void list_sequences(double *chances)
{
    for (size_t i = 0; i < SEQUENCES; i++)
        chances[i] = target[0][i / 9] * target[i / 9][i / 3 % 3] * target[i / 3 % 3][i % 3];
}

static void verified_sequences_follow_the_target(void **unused)
{
    (void)unused;
    double want[SEQUENCES];
    list_sequences(want);
    for (int has_probs = 0; has_probs < 2; has_probs++) {
        speculation run = {.length = MOST_DRAFTS, .has_probs = has_probs};
        prepare(&run);
        size_t counts[SEQUENCES] = {0};
        for (uint64_t trial = 0; trial < 40000; trial++) {
            int32_t text[1 + STEPS + MOST_DRAFTS] = {0};
            for (size_t made = 0; made < STEPS;)
                made += speculate(&run, text[made], trial * 8 + made, text + made + 1);
            counts[text[1] * 9 + text[2] * 3 + text[3]]++;
        }
        assert_distributed(counts, want, SEQUENCES);
        slw_sampler_destroy(run.sampler);
    }
}

/* Drafts all its tokens, lets the scheduler cut them, and verifies the rest. A draft is drawn with its
 * sequence's seed, so a position that is drafted again in the next step has the same noise. */
static size_t speculate_scheduled(speculation *run, slw_scheduler *scheduler, int32_t before,
                                  uint64_t position, int32_t *tokens)
{
    /* After each token. The middle one makes the next look hopeless, as a confidence head may. */
    static const float confidence[TOKENS] = {0.85f, 0.05f, 0.95f};
    float confidences[MOST_DRAFTS];
    for (int32_t i = 0, token = before; i < MOST_DRAFTS; i++) {
        slw_sampling settings = SLW_SAMPLING_INIT;
        settings.seed = 11;
        settings.position = position + (uint64_t)i;
        confidences[i] = confidence[token];
        assert_ok(
            slw_sample(run->sampler, SLW_LOGITS(.data = run->guesser[token], .rows = 1), &settings, &token));
    }
    assert_ok(slw_schedule(scheduler,
                           SLW_CONFIDENCES(.values = confidences, .requests = 1, .width = MOST_DRAFTS),
                           &run->length, NULL));
    return speculate(run, before, position, tokens);
}

/* On a table whose first draft token pays only with the second. `lengths` counts each verify length. */
static double scheduled_deviations(slw_policy policy, size_t *lengths)
{
    slw_cost_table *table;
    slw_scheduler *scheduler;
    assert_ok(slw_cost_table_create_floor((int64_t[]){1, 2, 3}, (double[]){1, 0.5, 0.45}, 3, 0, &table));
    assert_ok(slw_scheduler_create(SLW_SCHEDULER_OPTIONS(.table = table, .policy = policy), &scheduler));
    speculation run = {.has_probs = true};
    prepare(&run);
    size_t counts[SEQUENCES] = {0};
    for (uint64_t trial = 0; trial < 40000; trial++) {
        int32_t text[1 + STEPS + MOST_DRAFTS] = {0};
        for (size_t made = 0; made < STEPS; lengths[run.length]++)
            made += speculate_scheduled(&run, scheduler, text[made], trial * 8 + made, text + made + 1);
        counts[text[1] * 9 + text[2] * 3 + text[3]]++;
    }
    slw_sampler_destroy(run.sampler);
    slw_scheduler_destroy(scheduler);
    slw_cost_table_destroy(table);
    double want[SEQUENCES];
    list_sequences(want);
    return deviations(counts, want, SEQUENCES);
}

static void the_default_scheduler_keeps_the_target_and_a_search_does_not(void **unused)
{
    (void)unused;
    size_t lengths[MOST_DRAFTS + 1] = {0};
    assert_true(scheduled_deviations((slw_policy)0, lengths) < BY_CHANCE);
    /* It would be no feat if the policy always chose alike. */
    assert_true(lengths[0] > 5000 && lengths[MOST_DRAFTS] > 5000);
    assert_true(scheduled_deviations(SLW_POLICY_SEARCH, lengths) > 3 * BY_CHANCE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_draw_follows_the_distribution),
        cmocka_unit_test(a_million_verified_tokens_follow_the_target),
        cmocka_unit_test(verified_sequences_follow_the_target),
        cmocka_unit_test(the_default_scheduler_keeps_the_target_and_a_search_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
