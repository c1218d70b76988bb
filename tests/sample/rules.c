/* Small cases, with answers that follow from the rules. */
#include <stdlib.h>

#include "core/util.h"
#include "sample/noise.h"
#include "sample/penalised.h"
#include "support/test.h"

#include <slimwire/sample.h>

enum { VOCAB = 4 };

static int create_sampler(void **state)
{
    return (int)slw_sampler_create(VOCAB, (slw_sampler **)state);
}

static int destroy_sampler(void **state)
{
    slw_sampler_destroy(*state);
    return 0;
}

static void settings_shape_the_distribution(void **state)
{
#define SETTINGS(t, p, r, ...) {sizeof(slw_sampling), t, p, r, __VA_ARGS__}
    const float half = logf(0.5f), quarter = logf(0.25f), eighth = logf(0.125f), ln2 = logf(2);
    const int32_t twice[] = {0, 1, 0};
    const struct {
        const char *name;
        float logits[VOCAB];
        slw_sampling settings;
        float weights[VOCAB];
    } cases[] = {
        {"top-p met exactly",
         {half, quarter, eighth, eighth},
         SETTINGS(1, 0.75f, 1, .seed = 0),
         {2, 1, 0, 0}},
        {"temperature", {half, quarter, eighth, eighth}, SETTINGS(0.5f, 1, 1, .seed = 0), {16, 4, 1, 1}},
        {"min-p", {half, quarter, eighth, eighth}, SETTINGS(1, 1, 1, .min_p = 0.3f), {2, 1, 0, 0}},
        {"top-p sees what min-p drops",
         {half, quarter, eighth, eighth},
         SETTINGS(1, 0.6f, 1, .min_p = 0.3f),
         {2, 1, 0, 0}},
        {"min-p of 1 keeps the maxima", {3, 2, 3, 1}, SETTINGS(1, 1, 1, .min_p = 1), {1, 0, 1, 0}},
        {"the lowest float masks", {0, -FLT_MAX, 0, -FLT_MAX}, SETTINGS(0.5f, 1, 1, .seed = 0), {1, 0, 1, 0}},
        {"a mask hides NaN",
         {NAN, 0, INFINITY, 0},
         SETTINGS(1, 1, 1, .allowed = (const uint32_t[]){0xfffffffa}),
         {0, 1, 0, 1}},
        {"biases add up",
         {0},
         SETTINGS(1, 1, 1, .bias_tokens = twice, .bias_values = (const float[]){ln2, -INFINITY, ln2},
                  .bias_count = 3),
         {4, 0, 1, 1}},
        {"repetition counts once",
         {2 * ln2, -ln2, ln2, 0},
         SETTINGS(1, 1, 2, .history = twice, .history_count = 3),
         {8, 1, 8, 4}},
        {"frequency counts each time",
         {0},
         SETTINGS(1, 1, 1, .frequency_penalty = ln2, .history = twice, .history_count = 3),
         {1, 2, 4, 4}},
        {"presence counts once",
         {0},
         SETTINGS(1, 1, 1, .presence_penalty = ln2, .history = twice, .history_count = 3),
         {1, 1, 2, 2}},
        {"logits that tie only after division",
         {0x1.733336p0f, 2, 0x1.733334p0f, 0},
         SETTINGS(0x1.7p100f, 1, 1, .top_k = 2),
         {1, 1, 1, 0}},
    };
    for (size_t c = 0; c < SLW_COUNT_OF(cases); c++) {
        const float *weights = cases[c].weights;
        float probs[VOCAB], total = weights[0] + weights[1] + weights[2] + weights[3];
        assert_ok(slw_sample_probs(*state, SLW_LOGITS(.data = cases[c].logits, .rows = 1), &cases[c].settings,
                                   probs));
        for (size_t i = 0; i < VOCAB; i++)
            if (!(fabsf(probs[i] * total - weights[i]) <= 1e-6f * weights[i]))
                test_fail("%s: token %zu has %g, not %g", cases[c].name, i, probs[i], weights[i] / total);
    }
}

static void the_largest_hash_does_not_force_its_token(void **state)
{
    enum { MANY = 1209 };
    (void)state;
    float logits[MANY];
    for (size_t i = 0; i < MANY; i++)
        logits[i] = i == 0 ? 0 : i == 1208 ? -60 : -INFINITY;
    slw_sampling settings = SLW_SAMPLING_INIT;
    settings.seed = 7847;
    settings.position = 12345;
    assert_int_equal(slw_hash_token(slw_hash_prefix(7847, 12345), 1208), UINT32_MAX);
    slw_sampler *sampler;
    int32_t token;
    assert_ok(slw_sampler_create(MANY, &sampler));
    assert_ok(slw_sample(sampler, SLW_LOGITS(.data = logits, .rows = 1), &settings, &token));
    assert_int_equal(token, 0);
    slw_sampler_destroy(sampler);
}

static void a_row_ignores_its_neighbours(void **state)
{
    static const int32_t want[] = {1, 3, 1, 1, 2, 1, 3, 3};
    const float padded[2][VOCAB + 1] = {{4, 3, 2, 1, NAN},
                                        {logf(0.05f), logf(0.55f), logf(0.1f), logf(0.3f), NAN}};
    slw_sampling settings[2] = {SLW_SAMPLING_INIT, SLW_SAMPLING_INIT};
    settings[0].top_k = 2;
    settings[1].position = 17;
    for (uint64_t seed = 0; seed < SLW_COUNT_OF(want); seed++) {
        int32_t alone, beside[2];
        settings[1].seed = seed;
        assert_ok(slw_sample(*state, SLW_LOGITS(.data = padded[1], .rows = 1), &settings[1], &alone));
        assert_ok(
            slw_sample(*state, SLW_LOGITS(.data = padded, .rows = 2, .stride = VOCAB + 1), settings, beside));
        assert_int_equal(alone, want[seed]);
        assert_int_equal(beside[1], want[seed]);
    }
}

static void two_samplers_agree_with_no_seed(void **state)
{
    const float logits[VOCAB] = {0, 0, -INFINITY, -INFINITY};
    slw_sampler *other;
    assert_ok(slw_sampler_create(VOCAB, &other));
    slw_sampling settings = SLW_SAMPLING_INIT;
    int32_t ones = 0, first, second;
    for (; settings.position < 64; settings.position++) {
        assert_ok(slw_sample(*state, SLW_LOGITS(.data = logits, .rows = 1), &settings, &first));
        assert_ok(slw_sample(other, SLW_LOGITS(.data = logits, .rows = 1), &settings, &second));
        assert_int_equal(first, second);
        ones += first;
    }
    assert_in_range(ones, 16, 48);
    slw_sampler_destroy(other);
}

static void a_coin_of_zero_rejects_an_impossible_draft(void **state)
{
    const float logits[2][VOCAB] = {{-INFINITY, 0, -INFINITY, -INFINITY}}, probs[VOCAB] = {1};
    slw_sampling settings[2] = {SLW_SAMPLING_INIT, SLW_SAMPLING_INIT};
    settings[0].position = 2444577581;
    assert_int_equal(slw_hash_token(slw_hash_prefix(0, settings[0].position), SLW_STREAM_COIN), 0);
    int32_t length = 1, draft = 0, tokens[2], count;
    assert_ok(slw_verify(*state, SLW_LOGITS(.data = logits, .rows = 2), settings,
                         SLW_DRAFTS(.requests = 1, .lengths = &length, .tokens = &draft, .probs = probs),
                         tokens, &count));
    assert_int_equal(count, 1);
    assert_int_equal(tokens[0], 1);
    assert_int_equal(tokens[1], SLW_NO_TOKEN);
}

static void a_plain_draft_stands_while_it_matches_plain_sampling(void **state)
{
    enum { ROWS = 8 };
    float logits[ROWS][VOCAB] = {{0}};
    slw_sampling settings[ROWS];
    for (size_t row = 0; row < ROWS; row++) {
        settings[row] = (slw_sampling)SLW_SAMPLING_INIT;
        settings[row].position = row;
    }
    int32_t plain[ROWS], tokens[ROWS], counts[3];
    assert_ok(slw_sample(*state, SLW_LOGITS(.data = logits, .rows = ROWS), settings, plain));

    /* All accepted; no draft; rejected at the second token, so that the bad row after it is never read. */
    const int32_t lengths[] = {2, 0, 3}, drafts[] = {plain[0], plain[1], plain[4], plain[5] ^ 1, plain[6]};
    logits[6][0] = NAN;
    assert_ok(slw_verify(*state, SLW_LOGITS(.data = logits, .rows = ROWS), settings,
                         SLW_DRAFTS(.requests = 3, .lengths = lengths, .tokens = drafts), tokens, counts));
    plain[6] = plain[7] = SLW_NO_TOKEN;
    assert_memory_equal(tokens, plain, sizeof plain);
    assert_memory_equal(counts, ((const int32_t[]){3, 1, 2}), sizeof counts);
}

static void penalised_drafts_end_as_plain_decoding_does(void **state)
{
    (void)state;
    slw_sampler *sampler;
    assert_ok(slw_sampler_create(PENALISED_VOCAB, &sampler));
    uint64_t seed = 1;
    for (int trial = 0; trial < 500; trial++) {
        penalised *made = penalised_make((history_style)(trial % HISTORY_STYLES), &seed);
        int32_t tokens[PENALISED_ROWS], counts[PENALISED_REQUESTS];
        assert_ok(slw_verify(sampler, SLW_LOGITS(.data = made->logits, .rows = made->rows), made->settings,
                             &made->drafts, tokens, counts));
        assert_memory_equal(tokens, made->want, made->rows * sizeof *tokens);
        assert_memory_equal(counts, made->want_counts, sizeof counts);
        free(made);
    }
    slw_sampler_destroy(sampler);
}

static void logprobs_outlive_underflow(void **state)
{
    const slw_logits *logits = SLW_LOGITS(.data = (const float[]){-500, -0.0f, -INFINITY, 0}, .rows = 1);
    int32_t tokens[5];
    float logprobs[5];
    assert_ok(slw_top_logprobs(*state, logits, NULL, 5, tokens, logprobs));
    assert_memory_equal(tokens, ((const int32_t[]){1, 3, 0, SLW_NO_TOKEN, SLW_NO_TOKEN}), sizeof tokens);
    assert_true(fabs(logprobs[0] + 0.693147) < 1e-6 && fabs(logprobs[2] + 500.693147) < 1e-4);
    assert_true(logprobs[3] == -INFINITY);

    slw_sampling settings = SLW_SAMPLING_INIT;
    settings.top_k = 2;
    assert_ok(slw_logprobs(*state, logits, &settings, &tokens[2], logprobs));
    assert_true(logprobs[0] == -INFINITY);
}

static void special_codes_are_options(void **state)
{
    slw_codebook_options options = SLW_CODEBOOK_OPTIONS_INIT;
    options.begin_code = 9;
    options.end_code = 0;
    options.stop_code = 7;
    slw_codebooks *codebooks;
    assert_ok(slw_codebooks_create(3, &options, &codebooks));
    const float logits[3][VOCAB] = {{200}, {0, 200}, {0, 0, 200}};
    static const int32_t want[][3] = {{0, 9, 9}, {0, 1, 9}, {0, 1, 2}, {0, 1, 2}, {0, 1, 2}, {7, 7, 7}};
    for (size_t step = 0; step < SLW_COUNT_OF(want); step++) {
        int32_t codes[3];
        int done;
        assert_ok(
            slw_codebooks_step(codebooks, *state, SLW_LOGITS(.data = logits, .rows = 3), NULL, codes, &done));
        assert_memory_equal(codes, want[step], sizeof codes);
        assert_int_equal(done, step >= 4);
    }
    slw_codebooks_destroy(codebooks);
}

static void settings_from_newer_headers_are_read_by_their_size(void **state)
{
    struct {
        slw_sampling known;
        uint64_t later;
    } rows[2] = {{SLW_SAMPLING_INIT, 0}, {SLW_SAMPLING_INIT, 0}};
    const uint32_t allowed[] = {1 << 3, 1 << 2};
    for (size_t row = 0; row < 2; row++) {
        rows[row].known.struct_size = sizeof rows[row];
        rows[row].known.allowed = &allowed[row];
    }
    const float logits[2][VOCAB] = {{0}};
    int32_t tokens[2];
    assert_ok(slw_sample(*state, SLW_LOGITS(.data = logits, .rows = 2), &rows[0].known, tokens));
    assert_true(tokens[0] == 3 && tokens[1] == 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(settings_shape_the_distribution),
        cmocka_unit_test(the_largest_hash_does_not_force_its_token),
        cmocka_unit_test(a_row_ignores_its_neighbours),
        cmocka_unit_test(two_samplers_agree_with_no_seed),
        cmocka_unit_test(a_coin_of_zero_rejects_an_impossible_draft),
        cmocka_unit_test(a_plain_draft_stands_while_it_matches_plain_sampling),
        cmocka_unit_test(penalised_drafts_end_as_plain_decoding_does),
        cmocka_unit_test(logprobs_outlive_underflow),
        cmocka_unit_test(special_codes_are_options),
        cmocka_unit_test(settings_from_newer_headers_are_read_by_their_size),
    };
    return cmocka_run_group_tests(tests, create_sampler, destroy_sampler);
}
