/* Random rows against the rules as written: full sorts, sequential sums and the C library's exp and log. */
#include <stdlib.h>

#include "sample/noise.h"
#include "sample/random_row.h"

static int descending(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a < b) - (a > b);
}

static float *sorted_copy(const float *values, size_t count)
{
    float *sorted = memcpy(test_alloc(count * sizeof *sorted), values, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, descending);
    return sorted;
}

static float edited_logit(const random_row *row, size_t token)
{
    const slw_sampling *settings = &row->settings;
    float logit = row->values[token], times = 0;
    for (size_t i = 0; i < settings->bias_count; i++)
        if (row->bias_tokens[i] == (int32_t)token)
            logit += row->bias_values[i];
    for (size_t i = 0; i < settings->history_count; i++)
        times += row->history[i] == (int32_t)token;
    if (times > 0) {
        logit = logit > 0 ? logit / settings->repetition_penalty : logit * settings->repetition_penalty;
        logit -= times * settings->frequency_penalty + settings->presence_penalty;
    }
    return settings->allowed && !(row->allowed[token / 32] & 1u << token % 32) ? -INFINITY : logit;
}

static void normalise(float *p, size_t vocab)
{
    double sum = 0;
    for (size_t i = 0; i < vocab; i++)
        sum += p[i];
    for (size_t i = 0; i < vocab; i++)
        p[i] *= (float)(1 / sum);
}

static void apply_top_p(float *p, size_t vocab, float top_p)
{
    normalise(p, vocab);
    float *sorted = sorted_copy(p, vocab), total = 0, last = 0;
    for (size_t i = 0; i < vocab && total < top_p; i++)
        total += last = sorted[i];
    for (size_t i = 0; i < vocab; i++)
        p[i] = p[i] >= last ? p[i] : 0;
    free(sorted);
}

/* False if the row is bad. */
static bool reference_probs(const random_row *row, float *scores, float *p)
{
    const slw_sampling *settings = &row->settings;
    bool greedy = settings->temperature == 0 || settings->top_k == 1;
    size_t vocab = row->vocab, best = 0, k = (size_t)settings->top_k;
    for (size_t i = 0; i < vocab; i++) {
        scores[i] = edited_logit(row, i) / (greedy ? 1 : settings->temperature);
        best = scores[i] > scores[best] ? i : best;
    }
    if (!isfinite(scores[best]))
        return false;
    p[best] = 1;
    if (greedy)
        return true;

    float *sorted = sorted_copy(scores, vocab), kth = k && k < vocab ? sorted[k - 1] : -INFINITY;
    free(sorted);
    for (size_t i = 0; i < vocab; i++)
        p[i] = scores[i] >= kth ? (float)exp((double)(scores[i] - scores[best])) : 0;
    if (settings->top_p < 1)
        apply_top_p(p, vocab, settings->top_p);
    float least = settings->min_p * p[best];
    for (size_t i = 0; i < vocab; i++)
        p[i] = p[i] >= least ? p[i] : 0;
    normalise(p, vocab);
    return true;
}

static int32_t reference_gumbel(const float *p, size_t vocab, const slw_sampling *settings)
{
    uint32_t prefix = slw_hash_prefix(settings->seed, settings->position), winner = 0;
    double best = -INFINITY;
    for (uint32_t token = 0; token < vocab; token++) {
        double rank = log((double)p[token]) - log(-log(slw_hash_token(prefix, token) / 4294967295.0));
        winner = rank > best ? token : winner;
        best = fmax(rank, best);
    }
    return (int32_t)winner;
}

static void check_logprobs(slw_sampler *sampler, const slw_logits *logits, const random_row *row,
                           const float *p)
{
    enum { COUNT = 6 };
    int32_t tokens[COUNT];
    float logprobs[COUNT], single, *sorted = sorted_copy(p, row->vocab);
    assert_ok(slw_top_logprobs(sampler, logits, &row->settings, COUNT, tokens, logprobs));
    for (size_t i = 0; i < COUNT && i < row->vocab; i++) {
        if (sorted[i] < 1e-30f) {
            assert_true(logprobs[i] < -69);
            continue;
        }
        assert_true(p[tokens[i]] == sorted[i]);
        assert_true(fabs(logprobs[i] - log((double)sorted[i])) <= 1e-5);
        assert_ok(slw_logprobs(sampler, logits, &row->settings, &tokens[i], &single));
        assert_true(single == logprobs[i]);
    }
    free(sorted);
}

static void check_row(slw_sampler *sampler, const random_row *row, uint64_t trial)
{
    size_t bytes = row->vocab * sizeof(float);
    float *scores = test_alloc(bytes), *want = test_alloc(bytes), *got = test_alloc(bytes);
    const slw_logits *logits = SLW_LOGITS(.data = row->logits, .rows = 1, .dtype = row->dtype);
    bool good = reference_probs(row, scores, want);
    assert_int_equal(slw_sample_probs(sampler, logits, &row->settings, got), good ? SLW_OK : SLW_ERR_ARG);
    for (size_t i = 0; i < row->vocab; i++)
        if ((got[i] > 0) != (want[i] > 0) || !(fabsf(got[i] - want[i]) <= want[i] * 0x1p-22f))
            test_fail("trial %d: token %zu has probability %a, not %a", (int)trial, i, got[i], want[i]);
    if (good) {
        int32_t token;
        assert_ok(slw_sample(sampler, logits, &row->settings, &token));
        assert_int_equal(token, reference_gumbel(want, row->vocab, &row->settings));
        check_logprobs(sampler, logits, row, want);
    }
    free(scores);
    free(want);
    free(got);
}

static void random_rows_follow_the_rules(void **unused)
{
    static const struct {
        size_t vocab, trials;
    } sizes[] = {{1, 50}, {2, 200}, {13, 1000}, {64, 500}, {129, 500}, {1026, 400}, {9001, 80}, {128256, 8}};
    (void)unused;
    for (size_t s = 0; s < sizeof sizes / sizeof *sizes; s++) {
        slw_sampler *sampler;
        assert_ok(slw_sampler_create(sizes[s].vocab, &sampler));
        for (uint64_t trial = 0; trial < sizes[s].trials; trial++) {
            uint64_t state = trial << 8 | s;
            random_row row;
            random_row_make(&row, &state, sizes[s].vocab, (slw_dtype)(trial % 3));
            check_row(sampler, &row, trial);
            random_row_free(&row);
        }
        slw_sampler_destroy(sampler);
    }
}

/* With top_p set to a running total, an error of one last place in it moves the cut. */
static void top_p_stops_on_the_exact_float_total(void **unused)
{
    enum { VOCAB = 20000 };
    (void)unused;
    slw_sampler *sampler;
    assert_ok(slw_sampler_create(VOCAB, &sampler));
    float *logits = test_alloc(VOCAB * sizeof *logits), *p = test_alloc(VOCAB * sizeof *p);
    for (uint64_t state = 1, trial = 0; trial < 12; trial++) {
        for (size_t i = 0; i < VOCAB; i++)
            logits[i] = test_gaussian(&state) * 0.25f * (float)(trial + 1);
        assert_ok(slw_sample_probs(sampler, SLW_LOGITS(.data = logits, .rows = 1), NULL, p));
        float *sorted = sorted_copy(p, VOCAB);
        for (int probe = 0; probe < 16; probe++) {
            size_t last = test_random(&state) % (VOCAB / 8), kept = 0, want = 0;
            float total = 0;
            for (size_t i = 0; i <= last; i++)
                total += sorted[i];
            slw_sampling settings = SLW_SAMPLING_INIT;
            settings.top_p = probe % 2 ? nextafterf(total, 1) : total;
            assert_ok(slw_sample_probs(sampler, SLW_LOGITS(.data = logits, .rows = 1), &settings, p));
            for (size_t i = 0; i < VOCAB; i++) {
                kept += p[i] > 0;
                want += sorted[i] >= sorted[last + probe % 2];
            }
            assert_int_equal(kept, want);
        }
        free(sorted);
    }
    free(logits);
    free(p);
    slw_sampler_destroy(sampler);
}

static void exp_and_log_agree_with_the_c_library(void **unused)
{
    (void)unused;
    size_t differences = 0;
    for (uint64_t state = 2, trial = 0; trial < 1000000; trial++) {
        float x = -110 * (float)pow(test_uniform(&state), 3), want = (float)exp((double)x);
        assert_true(slw_exp(x) >= nextafterf(want, 0) && slw_exp(x) <= nextafterf(want, 2));
        differences += slw_exp(x) != want;
        double y = exp(40 * test_uniform(&state) - 30);
        assert_true(fabs(slw_ln(y) - log(y)) <= 0x1p-51 * fabs(log(y)));
    }
    assert_true(differences <= 2);
    assert_true(slw_exp(0) == 1 && slw_exp(-INFINITY) == 0 && slw_ln(1) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_rows_follow_the_rules),
        cmocka_unit_test(top_p_stops_on_the_exact_float_total),
        cmocka_unit_test(exp_and_log_agree_with_the_c_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
