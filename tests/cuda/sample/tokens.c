/* The GPU gives the CPU's tokens. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "cuda/sample/twins.h"
#include "sample/penalised.h"
#include "sample/random_row.h"

enum { BATCH = 6 };

static void random_batch(twins *pair, slw_dtype dtype, uint64_t *state)
{
    random_row rows[BATCH];
    slw_sampling settings[BATCH];
    size_t stride = pair->vocab + test_random(state) % 2, size = slw_dtype_size(dtype);
    char *data = memset(test_alloc(BATCH * stride * size), 0xff, BATCH * stride * size);
    for (size_t i = 0; i < BATCH; i++) {
        random_row_make(&rows[i], state, pair->vocab, dtype);
        memcpy(data + i * stride * size, rows[i].logits, pair->vocab * size);
        settings[i] = rows[i].settings;
        settings[i].draw = RANDOM_PICK(state, slw_draw, SLW_DRAW_GUMBEL, SLW_DRAW_GUMBEL, SLW_DRAW_PHILOX);
        settings[i].multiprocessors = RANDOM_PICK(state, int32_t, 1, 132);
        settings[i].threads_per_multiprocessor = RANDOM_PICK(state, int32_t, 1, 2048);
    }
    pair->offset = RANDOM_PICK(state, size_t, 0, 0, 0, 1, 2, 4, 12);
    twins_run(pair, SLW_LOGITS(.data = data, .rows = BATCH, .dtype = dtype, .stride = stride), settings,
              NULL);
    for (size_t i = 0; i < BATCH; i++)
        random_row_free(&rows[i]);
    free(data);
}

static void random_rows_give_the_same_tokens(void **unused)
{
    static const struct {
        size_t vocab, batches;
    } sizes[] = {{1, 1}, {2, 3}, {37, 9}, {1026, 9}, {9001, 9}, {128256, 3}};
    (void)unused;
    uint64_t state = 1;
    for (size_t s = 0; s < SLW_COUNT_OF(sizes); s++) {
        twins *pair = twins_create(sizes[s].vocab);
        for (size_t batch = 0; batch < sizes[s].batches; batch++) {
            gpu_set_order((int)(batch / 3 + batch) % gpu_order_count());
            random_batch(pair, (slw_dtype)(batch % 3), &state);
        }
        twins_destroy(pair);
    }
}

static void ties_go_to_the_first_token(void **unused)
{
    enum { VOCAB = 600 };
    (void)unused;
    twins *pair = twins_create(VOCAB);
    float logits[2][VOCAB] = {{0}};
    slw_sampling settings[2] = {SLW_SAMPLING_INIT, SLW_SAMPLING_INIT};
    settings[0].temperature = 0;
    for (size_t token = 0; token < 100; token++)
        logits[0][token] = token < 7 ? -1 : -0.0f;

    /* Tokens 187 and 371 have the same wait, and it is the shortest. */
    settings[1].draw = SLW_DRAW_PHILOX;
    settings[1].multiprocessors = 1;
    settings[1].threads_per_multiprocessor = 2048;
    settings[1].position = 23947;
    assert_ok(twins_run(pair, SLW_LOGITS(.data = logits, .rows = 2), settings, NULL));
    assert_true(pair->tokens[0] == 7 && pair->tokens[1] == 187);
    twins_destroy(pair);
}

/* A position at which `token` wins the draw from the whole vocabulary. */
static uint64_t position_won_by(twins *pair, const slw_logits *logits, int32_t token)
{
    slw_sampling settings = SLW_SAMPLING_INIT;
    for (int32_t drawn;; settings.position++) {
        assert_ok(slw_sample(pair->cpu, logits, &settings, &drawn));
        if (drawn == token)
            return settings.position;
    }
}

/* Most draws never find top-p's exact cut. These have winners on both sides of it, from near to far. */
static void winners_near_the_top_p_cut_stand_only_if_kept(void **unused)
{
    enum { VOCAB = 1500 };
    static const int distances[] = {-200, -30, -8, -2, -1, 0, 1, 8, 30};
    static const struct {
        float slope, top_p;
    } cases[] = {{1e-4f, 0.5f}, {1e-3f, 0.3f}, {2e-3f, 0.9f}, {0.1f, 0.95f}};
    (void)unused;
    twins *pair = twins_create(VOCAB);
    float values[VOCAB], p[VOCAB];
    const slw_logits *logits = SLW_LOGITS(.data = values, .rows = 1);
    for (size_t c = 0; c < SLW_COUNT_OF(cases); c++) {
        for (size_t token = 0; token < VOCAB; token++)
            values[token] = -cases[c].slope * (float)token;
        slw_sampling settings = SLW_SAMPLING_INIT;
        settings.top_p = cases[c].top_p;
        assert_ok(slw_sample_probs(pair->cpu, logits, &settings, p));
        int kept = 0;
        while (p[kept] > 0)
            kept++;
        for (size_t d = 0; d < SLW_COUNT_OF(distances); d++) {
            int32_t token = kept + distances[d] < 0 ? 0 : kept + distances[d];
            settings.position = position_won_by(pair, logits, token);
            gpu_set_order((int)d % gpu_order_count());
            assert_ok(twins_run(pair, logits, &settings, NULL));
            assert_int_equal(pair->tokens[0] == token, token < kept);
        }
    }
    twins_destroy(pair);
}

/* In a long, flat row, top-p's float total strays far from the true sum, and the winner's fate with it. */
static void the_last_place_of_top_p_decides_a_draw(void **unused)
{
    enum { VOCAB = 20000 };
    static const float spreads[] = {1e-4f, 0.02f, 1, 3};
    static float values[VOCAB], p[VOCAB];
    (void)unused;
    twins *pair = twins_create(VOCAB);
    const slw_logits *logits = SLW_LOGITS(.data = values, .rows = 1);
    uint64_t state = 12;
    for (size_t s = 0; s < SLW_COUNT_OF(spreads); s++) {
        for (size_t token = 0; token < VOCAB; token++)
            values[token] = spreads[s] * test_gaussian(&state);
        slw_sampling settings = SLW_SAMPLING_INIT;
        settings.position = s;
        int32_t winner;
        assert_ok(slw_sample(pair->cpu, logits, &settings, &winner));
        float drops = 1e-9f, keeps = 1;
        while (nextafterf(drops, 1) < keeps) {
            settings.top_p = drops + (keeps - drops) / 2;
            assert_ok(slw_sample_probs(pair->cpu, logits, &settings, p));
            *(p[winner] > 0 ? &keeps : &drops) = settings.top_p;
        }
        for (int is_kept = 0; is_kept < 2; is_kept++) {
            settings.top_p = is_kept ? keeps : drops;
            assert_ok(twins_run(pair, logits, &settings, NULL));
            assert_int_equal(pair->tokens[0] == winner, is_kept);
        }
    }
    twins_destroy(pair);
}

static void drafts_of_many_lengths_end_alike(void **unused)
{
    enum { VOCAB = 3, REQUESTS = 12, MOST_ROWS = 5 * REQUESTS };
    (void)unused;
    twins *pair = twins_create(VOCAB);
    uint64_t state = 4;
    float logits[MOST_ROWS][VOCAB], probs[MOST_ROWS][VOCAB];
    slw_sampling settings[MOST_ROWS];
    int32_t lengths[REQUESTS], drafts[MOST_ROWS];
    for (int trial = 0; trial < 3; trial++) {
        size_t rows = 0;
        for (size_t r = 0; r < REQUESTS; r++) {
            lengths[r] = (int32_t)(test_random(&state) % 5);
            for (int32_t step = 0; step <= lengths[r]; step++, rows++) {
                settings[rows] = (slw_sampling)SLW_SAMPLING_INIT;
                settings[rows].temperature = r % 4 ? 1 : 0;
                settings[rows].position = test_random(&state);
                drafts[rows - r] = RANDOM_PICK(&state, int32_t, 0, 1, 1, 1, 1, 1, 1, 2);
                for (size_t token = 0; token < VOCAB; token++) {
                    logits[rows][token] = test_gaussian(&state) + (token == 1 ? 2.0f : 0);
                    probs[rows - r][token] = token == 1 ? 0.8f : 0.1f;
                }
            }
        }
        gpu_set_order(trial % gpu_order_count());
        assert_ok(twins_run(pair, SLW_LOGITS(.data = logits, .rows = rows), settings,
                            SLW_DRAFTS(.requests = REQUESTS, .lengths = lengths, .tokens = drafts,
                                       .probs = trial ? (float *)probs : NULL)));
    }
    twins_destroy(pair);
}

static void penalised_drafts_end_as_plain_decoding_does(void **unused)
{
    (void)unused;
    twins *pair = twins_create(PENALISED_VOCAB);
    uint64_t state = 5;
    for (int style = 0; style < HISTORY_STYLES; style++) {
        penalised *made = penalised_make((history_style)style, &state);
        const slw_logits *logits = SLW_LOGITS(.data = made->logits, .rows = made->rows);
        gpu_set_order(style % gpu_order_count());
        assert_ok(twins_run(pair, logits, made->settings, &made->drafts));
        assert_memory_equal(pair->tokens, made->want, made->rows * sizeof *made->want);

        /* The GPU edits the rows after a bad draft token or history too, and must stay within its arrays. */
        if (style == ONE_ARRAY) {
            made->draft_tokens[0] = INT32_MAX;
            made->settings[made->rows - 1 - (size_t)made->lengths[PENALISED_REQUESTS - 1]].history = NULL;
            assert_fails(twins_run(pair, logits, made->settings, &made->drafts), SLW_ERR_ARG,
                         "first of 2 bad rows");
            assert_memory_equal(pair->counts, ((const int32_t[]){0, 1, made->want_counts[2], 0}),
                                sizeof made->want_counts);
        }
        free(made);
    }
    twins_destroy(pair);
}

static void there_may_be_more_requests_than_threads(void **unused)
{
    enum { REQUESTS = 259, ROWS = REQUESTS + 3 };
    (void)unused;
    twins *pair = twins_create(2);
    float logits[ROWS][2];
    slw_sampling settings[ROWS];
    for (size_t row = 0; row < ROWS; row++) {
        settings[row] = (slw_sampling)SLW_SAMPLING_INIT;
        settings[row].temperature = logits[row][0] = 0;
        logits[row][1] = (float)(row % 2);
    }
    const int32_t lengths[REQUESTS] = {[1] = 1, [REQUESTS - 1] = 2}, drafts[] = {1, 1, 1};
    assert_ok(twins_run(pair, SLW_LOGITS(.data = logits, .rows = ROWS), settings,
                        SLW_DRAFTS(.requests = REQUESTS, .lengths = lengths, .tokens = drafts)));
    assert_int_equal(pair->counts[1], 2);
    twins_destroy(pair);
}

/* Token 1,208 hashes to 2^32 - 1 in the first row, and the coin is 0 in the second. */
static void extreme_hashes_force_nothing(void **unused)
{
    enum { VOCAB = 1209 };
    (void)unused;
    twins *pair = twins_create(VOCAB);
    float logits[3][VOCAB] = {{0}}, probs[VOCAB] = {1};
    for (size_t i = 0; i < VOCAB; i++) {
        logits[0][i] = i == 0 ? 0 : i == 1208 ? -60 : -INFINITY;
        logits[1][i] = i == 1 ? 0 : -INFINITY;
    }
    slw_sampling settings[3] = {SLW_SAMPLING_INIT, SLW_SAMPLING_INIT, SLW_SAMPLING_INIT};
    settings[0].seed = 7847;
    settings[0].position = 12345;
    settings[1].position = 2444577581;
    assert_ok(twins_run(pair, SLW_LOGITS(.data = logits, .rows = 3), settings,
                        SLW_DRAFTS(.requests = 2, .lengths = (const int32_t[]){0, 1},
                                   .tokens = (const int32_t[]){0}, .probs = probs)));
    assert_memory_equal(pair->tokens, ((const int32_t[]){0, 1, SLW_NO_TOKEN}), 3 * sizeof(int32_t));
    twins_destroy(pair);
}

int main(void)
{
    gpu_require();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_rows_give_the_same_tokens),
        cmocka_unit_test(ties_go_to_the_first_token),
        cmocka_unit_test(winners_near_the_top_p_cut_stand_only_if_kept),
        cmocka_unit_test(the_last_place_of_top_p_decides_a_draw),
        cmocka_unit_test(drafts_of_many_lengths_end_alike),
        cmocka_unit_test(penalised_drafts_end_as_plain_decoding_does),
        cmocka_unit_test(there_may_be_more_requests_than_threads),
        cmocka_unit_test(extreme_hashes_force_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
